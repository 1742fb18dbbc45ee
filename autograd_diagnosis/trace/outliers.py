"""Looks for a row that stands out from its batch. This runs only where a gradient has jumped."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autograd_diagnosis.source.sites import live_frames, variables_of
from autograd_diagnosis.trace.containers import tensors_of
from autograd_diagnosis.trace.engine import Engine, Tensor
from autograd_diagnosis.trace.state import TraceState

FACTOR = 20.0  # An outlier's largest value is this many times that of the median row.
_MAX_ROWS_OF_A_VARIABLE = 2048  # A longer variable is the data set, rather than a batch of it.
_NAMES_IN_LIBRARIES = ("batch", "batch_samples")  # Lightning's and the Trainer's.


class Candidate(NamedTuple):
    """A tensor that may be a batch, or a part of one."""

    name: str
    tensor: Tensor
    indices: Sequence[int] = ()  # Those of its rows in the data set, where they are known.


def row_in_words(row: int, name: str, indices: Sequence[int]) -> str:
    index = f" (index {indices[row]} of the data set)" if indices else ""
    return f"row {row} of {name}{index}"


def outlier_of_step(state: TraceState, is_user_code: Callable[[str], bool], since: int) -> str:
    """Describe the row that stands out from a step's batch, or return "" if none does.

    Of the batches that loaders gave, those from after the time `since` count.
    """
    loaded = [
        Candidate("the batch", tensor, batch.indices)
        for tensor, batch in state.batches.pairs()
        if batch.loaded_at > since
    ]
    in_variables = _batches_in_variables(state.engine, is_user_code)
    return _find_outlier(state.engine, loaded) or _find_outlier(state.engine, in_variables)


def _find_outlier(engine: Engine, candidates: Iterable[Candidate]) -> str:
    """Describe the most extreme row among the smallest of the batches that have one."""
    found = []
    for name, tensor, indices in candidates:
        is_data = tensor.is_floating_point() and not tensor.requires_grad
        if not is_data or not tensor.ndim or engine.storage(tensor) is None:
            continue
        rows = tensor.shape[0]
        if rows < 3 or not tensor.numel():
            continue
        values = np.abs(engine.array(tensor)).reshape(rows, -1)
        peaks = np.where(np.isfinite(values), values, 0).max(axis=1)
        row, peak, usual = int(peaks.argmax()), float(peaks.max()), float(np.median(peaks))
        if usual > 0 and peak >= FACTOR * usual:
            words = row_in_words(row, name, indices if len(indices) == rows else ())
            words += f" reaches {peak:.3g}, where the usual row reaches {usual:.3g}"
            found.append((rows, -peak / usual, words))
    return min(found)[2] if found else ""


def _batches_in_variables(
    engine: Engine, is_user_code: Callable[[str], bool]
) -> Iterator[Candidate]:
    """A loop holds its batch in a variable while it steps, however it has got that batch."""
    for frame in live_frames(sys._getframe(1)):
        code = frame.f_code
        is_users = is_user_code(code.co_filename)
        if not is_users and not any(name in code.co_varnames for name in _NAMES_IN_LIBRARIES):
            continue
        for name, value in variables_of(frame).items():
            if is_users or name in _NAMES_IN_LIBRARIES:
                for tensor in tensors_of(value, engine.tensor_type, depth=2):
                    if tensor.ndim and tensor.shape[0] <= _MAX_ROWS_OF_A_VARIABLE:
                        yield Candidate(f"`{name}`" if is_users else "the batch", tensor)
