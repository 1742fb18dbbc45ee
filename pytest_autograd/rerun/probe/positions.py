"""Looks for a position whose output depends on a later position of the inputs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from autograd_diagnosis.trace.engine import Tensor
from pytest_autograd.rerun.probe.changes import change_positions, coprime_first, resized
from pytest_autograd.rerun.probe.search import Dependence, Output, Search
from pytest_autograd.rerun.probe.subject import CannotProbeError, OutputKey, Subject

_MAX_CUTS = 16
_MAX_RESIZED_RUNS = 64


def find_leak(search: Search, dim: int) -> Dependence | None:
    """Change each input that the outputs run along, from several positions on."""
    subject = search.subject
    candidates = [
        at
        for at, tensor in enumerate(subject.inputs)
        if -tensor.ndim <= dim < tensor.ndim and tensor.shape[dim] > 1
        if not _is_mask(subject, at) and "position" not in subject.names[at]
    ]
    if not candidates:
        raise CannotProbeError(f"no input has two or more positions along dimension {dim}")
    sequences, outputs = _by_resizing(search, candidates, dim)
    is_sure = bool(outputs)
    if not is_sure:
        sequences, outputs = _by_size(search, candidates, dim)
    leak = None
    for at in sequences:
        length = subject.inputs[at].shape[dim]
        changes = [change_positions(subject, at, dim, cut, range(length)) for cut in _cuts(length)]
        effects = search.effects
        found = search.find(changes, outputs)
        if found is not None and is_sure:
            return found
        if found is None and not is_sure and search.effects > effects:
            return None  # This input is the decoder's, so another may be an encoder's.
        leak = leak or found
    search.require_an_effect()
    return leak


def _by_resizing(
    search: Search, candidates: list[int], dim: int
) -> tuple[Sequence[int], Mapping[OutputKey, Output]]:
    """Return the fewest inputs that make the first output shorter, and the outputs that follow.

    That tells a decoder's input from an encoder's, and positions from features of the same size.
    """
    keys = [key for key, values in search.first.values.items() if values.ndim]
    keys.sort(key=lambda key: key[0] == "loss")
    best: tuple[Sequence[int], Mapping[OutputKey, Output]] = (), {}
    best_rank = len(keys)
    tries = _shorter_inputs(search.subject, candidates, dim)
    for length, shorter in itertools.islice(tries, _MAX_RESIZED_RUNS):
        outputs = search.outputs_that_follow(shorter, length, length - 1) or {}
        if (rank := min(map(keys.index, outputs), default=best_rank)) < best_rank:
            best, best_rank = ([at for at in shorter if at in candidates], outputs), rank
        if best_rank == 0:
            break
    return best


def _by_size(
    search: Search, candidates: list[int], dim: int
) -> tuple[Sequence[int], Mapping[OutputKey, Output]]:
    """Guess at the sequences of a model that takes only one length."""
    lengths = {at: search.subject.inputs[at].shape[dim] for at in candidates}
    for length in lengths.values():
        if outputs := search.first_output_with(length):
            return [at for at in candidates if lengths[at] == length], outputs
    raise CannotProbeError(f"no output has an entry for each position along dimension {dim}")


def _shorter_inputs(
    subject: Subject, candidates: list[int], dim: int
) -> Iterator[tuple[int, dict[int, Tensor]]]:
    """Yield a length, and some inputs of that length without their last position, few first."""
    inputs = subject.inputs
    for count in range(1, len(inputs) + 1):
        for length in dict.fromkeys(inputs[at].shape[dim] for at in candidates):
            alike = [at for at, tensor in enumerate(inputs) if length in tensor.shape]
            for group in itertools.combinations(alike, count):
                if set(group).isdisjoint(candidates):
                    continue
                choices = [_time_axes(subject, at, dim, length) for at in group]
                for axes in itertools.product(*choices):
                    pairs = zip(group, axes, strict=True)
                    yield length, {at: resized(subject, inputs[at], x, -1) for at, x in pairs}


def _time_axes(subject: Subject, at: int, dim: int, length: int) -> list[list[int]]:
    """Return the ways in which an input may hold the positions. A mask may hold them twice."""
    shape = tuple(subject.inputs[at].shape)
    if not (_is_mask(subject, at) or "position" in subject.names[at]):
        return [[dim]] if -len(shape) <= dim < len(shape) and shape[dim] == length else []
    return [axes for axes in ([-2, -1], [-1]) if shape[axes[0] :] == (length,) * len(axes)]


def _is_mask(subject: Subject, at: int) -> bool:
    """The first input holds the data, whatever its values."""
    tensor = subject.inputs[at]
    if "mask" in subject.names[at]:
        return True
    is_square = tensor.ndim > 1 and tensor.shape[-1] == tensor.shape[-2]
    is_additive = is_square and tensor.is_floating_point() and bool((tensor < -1e3).any())
    return at > 0 and (is_additive or "bool" in str(tensor.dtype))


def _cuts(length: int) -> list[int]:
    """Return the positions from which to change a sequence. The middle shows the cause best."""
    ends = [start + step for start in (length // 2, length - 3, 1) for step in range(3)]
    spread = range(1, length, max(length // (_MAX_CUTS - len(ends)), 1))
    cuts = [*ends, *(range(1, length) if length <= _MAX_CUTS else spread)]
    return coprime_first([x for x in dict.fromkeys(cuts) if 0 < x < length][:_MAX_CUTS], length)
