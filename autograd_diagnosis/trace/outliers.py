"""Looks for a row that stands out from its batch. This runs only where a gradient has jumped."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autograd_diagnosis.history.clues import Outlier
from autograd_diagnosis.source.sites import Site, live_frames, variables_of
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
    site: Site | None  # Where it was fetched, or where a variable holds it.
    variable: str = ""
    holds: int = 1  # How many tensors that variable holds. Many may be a list of all batches.
    indices: Sequence[int] = ()  # Those of its rows in the data set, where they are known.


def row_in_words(row: int, name: str, indices: Sequence[int]) -> str:
    index = f" (index {indices[row]} of the data set)" if indices else ""
    return f"row {row} of {name}{index}"


def outlier_of_step(
    state: TraceState, is_user_code: Callable[[str], bool], since: int
) -> Outlier | None:
    """Return the row that stands out from a step's batch, if one does.

    Of the batches that loaders gave, those from after the time `since` count.
    """
    loaded = [
        Candidate("the batch", tensor, batch.fetch_site, indices=batch.indices)
        for tensor, batch in state.batches.pairs()
        if batch.loaded_at > since
    ]
    in_variables = _batches_in_variables(state, is_user_code)
    return _find_outlier(state.engine, loaded) or _find_outlier(state.engine, in_variables)


def _find_outlier(engine: Engine, candidates: Iterable[Candidate]) -> Outlier | None:
    """Return the most extreme row among the smallest of the batches that have one."""
    found = []
    for name, tensor, site, variable, holds, indices in candidates:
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
            found.append((rows, -peak / usual, holds, Outlier(words, site, variable)))
    return min(found, key=lambda each: each[:3])[3] if found else None


def _batches_in_variables(
    state: TraceState, is_user_code: Callable[[str], bool]
) -> Iterator[Candidate]:
    """A loop holds its batch in a variable while it steps, however it has got that batch."""
    for frame in live_frames(sys._getframe(1)):
        code = frame.f_code
        is_users = is_user_code(code.co_filename)
        if not is_users and not any(name in code.co_varnames for name in _NAMES_IN_LIBRARIES):
            continue
        site = state.sites.capture("step", frame) if is_users else None
        for name, value in variables_of(frame).items():
            if is_users or name in _NAMES_IN_LIBRARIES:
                tensors = list(tensors_of(value, state.engine.tensor_type, depth=2))
                for tensor in tensors:
                    if tensor.ndim and tensor.shape[0] <= _MAX_ROWS_OF_A_VARIABLE:
                        words, variable = (f"`{name}`", name) if is_users else ("the batch", "")
                        yield Candidate(words, tensor, site, variable, len(tensors))
