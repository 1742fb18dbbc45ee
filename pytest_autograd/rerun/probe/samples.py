"""Looks for a sample whose output depends on another sample."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from autograd_diagnosis.trace.engine import Tensor
from pytest_autograd.rerun.probe.changes import Change, change_samples, resized
from pytest_autograd.rerun.probe.search import Dependence, Output, Search
from pytest_autograd.rerun.probe.subject import CannotProbeError, OutputKey


@dataclass
class Batch:
    """Which of a model's inputs and outputs have an entry for each sample."""

    dim: int
    size: int
    inputs: list[int]  # Their positions among the subject's inputs. The first is the main one.
    outputs: Mapping[OutputKey, Output]
    is_resizable: bool


def main_input(inputs: list[Tensor], dim: int) -> int | None:
    """Return the position of the input that holds the data. A square one may be a mask."""
    candidates = [at for at, x in enumerate(inputs) if -x.ndim <= dim < x.ndim]

    def rank(position: int) -> tuple[bool, bool]:
        shape = inputs[position].shape
        return len(shape) < 2, len(shape) == 2 and shape[0] == shape[1]

    return min(candidates, key=rank, default=None)


def find_batch(search: Search, main: int, dim: int, may_resize: bool = True) -> Batch:
    """Sizes may coincide, so the model is given one sample more, to see what else must grow."""
    subject = search.subject
    size = subject.inputs[main].shape[dim]
    others = {at: x for at, x in enumerate(subject.inputs) if at != main and size in x.shape}
    for grown in ([{}, others] if others else [{}]) if may_resize else ():
        larger = {main: resized(subject, subject.inputs[main], [dim], 1)}
        for position, tensor in grown.items():
            axis = dim if _has_size(tensor, dim, size) else list(tensor.shape).index(size)
            larger[position] = resized(subject, tensor, [axis], 1)
        if (outputs := search.outputs_that_follow(larger, size, size + 1)) is not None:
            batched = [at for at, tensor in grown.items() if _has_size(tensor, dim, size)]
            return Batch(dim, size, [main, *batched], outputs, is_resizable=True)
    return Batch(dim, size, [main], search.first_output_with(size), is_resizable=False)


def find_mixing(search: Search, dim: int) -> Dependence | None:
    """Search thoroughly. A model may take several batches that do not meet, as two towers do."""
    inputs = search.subject.inputs
    first = main_input(inputs, dim)
    if first is None or inputs[first].shape[dim] < 2:
        raise CannotProbeError(f"no input has two or more samples along dimension {dim}")
    waiting = [at for at, x in enumerate(inputs) if _has_size(x, dim, inputs[first].shape[dim])]
    has_outputs = False
    for main in dict.fromkeys([first, *waiting]):
        if main not in waiting:
            continue
        batch = find_batch(search, main, dim)
        if batch.outputs and (main == first or batch.is_resizable):
            waiting = [at for at in waiting if at not in batch.inputs]
            has_outputs = True
            changes = sample_changes(search, batch, is_thorough=True)
            if found := search.find(changes, batch.outputs, lambda x: x.is_in_batch_norm):
                return found
    if not has_outputs:
        raise CannotProbeError(f"no output has an entry for each sample along dimension {dim}")
    search.require_an_effect()
    return None


def sample_changes(search: Search, batch: Batch, is_thorough: bool) -> Iterator[Change]:
    """Change the middle sample, and then all the others.

    A thorough search goes on to split the batch by each bit of a sample's number, so that each
    sample is changed once while any other one is not.
    """
    numbers = np.arange(batch.size)
    halves = [numbers == batch.size // 2]
    if is_thorough and batch.size > 2:
        halves += [(numbers >> bit) % 2 == 1 for bit in range((batch.size - 1).bit_length())]
    for half in halves:
        for changed in (half, ~half):
            yield change_samples(search.subject, batch.inputs, batch.dim, changed)


def _has_size(tensor: Tensor, dim: int, size: int) -> bool:
    return bool(-tensor.ndim <= dim < tensor.ndim and tensor.shape[dim] == size)
