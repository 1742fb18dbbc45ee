"""Changes some samples or positions of a model's inputs.

New values are taken from other entries of the same tensor, so that they are valid: token ids stay
in the vocabulary, probabilities sum to 1, and sorted lengths stay sorted.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from autograd_diagnosis.trace.engine import Array, Tensor, is_inexact
from pytest_autograd.rerun.probe.subject import Replacements, Subject

_MAX_TRIES = 4


@dataclass(frozen=True)
class Change:
    """Other inputs for one run."""

    changed: Array  # It is true for each sample or position that was changed.
    inputs: Replacements
    is_of_positions: bool


def change_samples(subject: Subject, batched: Sequence[int], dim: int, changed: Array) -> Change:
    """Give each changed sample the values of its nearest neighbour that is not changed.

    `batched` are the positions of the inputs that have a sample for each entry of `dim`.
    """
    kept = np.flatnonzero(~changed)
    nearest = np.abs(np.arange(len(changed))[:, None] - kept).argmin(axis=1)
    inputs = {each: _take(subject, subject.inputs[each], dim, kept[nearest]) for each in batched}
    first = batched[0]
    if inputs[first].equal(subject.inputs[first]):
        where = _along(changed, dim, inputs[first].ndim)
        inputs[first] = _altered(subject, inputs[first], where)
    return Change(changed, inputs, is_of_positions=False)


def change_positions(
    subject: Subject,
    sequence: int,
    dim: int,
    cut: int,
    donors: Sequence[int],
    sample: int | None = None,
) -> Change:
    """Give the positions from `cut` on the values that the input has at the positions `donors`.

    With a `sample`, only that one is changed. The batch and the sequence are then the first two
    dimensions.
    """
    tensor = subject.inputs[sequence]
    everything = np.arange(tensor.shape[dim])
    changed = everything >= cut
    where = _along(changed, dim, tensor.ndim)
    if sample is not None:
        where = where & _along(np.arange(tensor.shape[1 - dim]) == sample, 1 - dim, tensor.ndim)
    for turn in range(min(len(donors), _MAX_TRIES)):
        index = np.where(changed, np.take(donors, everything + turn, mode="wrap"), everything)
        new = _merged(subject, where, _take(subject, tensor, dim, index), tensor)
        if not new.select(dim, cut).equal(tensor.select(dim, cut)):
            return Change(changed, {sequence: new}, is_of_positions=True)
    return Change(changed, {sequence: _altered(subject, tensor, where)}, is_of_positions=True)


def coprime_first(cuts: Iterable[int], length: int) -> list[int]:
    """Put first the cuts that share no factor with the length.

    With a common factor, a wrong reshape can move exactly some whole heads, which looks right.
    """
    return sorted(dict.fromkeys(cuts), key=lambda cut: math.gcd(cut, length) > 1)


def resized(subject: Subject, tensor: Tensor, dims: Sequence[int], step: int) -> Tensor:
    """Return a tensor with the last entry along `dims` dropped (-1) or repeated (+1)."""
    for dim in dims:
        size = tensor.shape[dim]
        tensor = _take(subject, tensor, dim, np.minimum(np.arange(size + step), size - 1))
    return tensor


def _take(subject: Subject, tensor: Tensor, dim: int, index: Array) -> Tensor:
    return tensor.detach().index_select(dim, _on_device(subject, index, tensor))


def _altered(subject: Subject, tensor: Tensor, where: Array) -> Tensor:
    """Make up new values, for a tensor whose entries are all alike."""
    tensor = tensor.detach()
    if is_inexact(tensor):
        noise = np.random.default_rng(0).uniform(0.1, 0.5, tuple(tensor.shape)).astype(np.float32)
        shares = _on_device(subject, noise, tensor).to(tensor.dtype)
        new = tensor * shares + shares / 2  # Positive values stay so, and below 1 if they were.
    elif "bool" in str(tensor.dtype):
        new = ~tensor
    else:
        new = subject.state.extras.api.where(tensor > 0, tensor - 1, tensor + 1)
    return _merged(subject, where, new, tensor)


def _merged(subject: Subject, where: Array, new: Tensor, old: Tensor) -> Tensor:
    return subject.state.extras.api.where(_on_device(subject, where, old), new, old.detach())


def _along(mask: Array, dim: int, ndim: int) -> Array:
    return mask.reshape([-1 if axis == dim % ndim else 1 for axis in range(ndim)])


def _on_device(subject: Subject, values: Array, like: Tensor) -> Tensor:
    return subject.state.extras.api.tensor(values, device=like.device)
