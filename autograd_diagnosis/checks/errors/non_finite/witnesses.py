"""Remembers where a large tensor is not finite, so that it is not searched at each use.

Otherwise each batch would scan a whole data set for its one NaN.
"""

from typing import NamedTuple

import numpy as np

from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import WeakTable

LARGE = 16_384  # In elements. A smaller tensor is simply searched again.


class Search(NamedTuple):
    """What the last search of one tensor found."""

    shape: tuple[int, ...]
    version: int | None
    witnesses: list[tuple[int, ...]]  # The indices of its first and last non-finite elements.


class Witnesses:
    """Answers whether tensors on tainted storages are finite."""

    def __init__(self, state: TraceState) -> None:
        self._state = state
        self._engine = state.engine
        self._searches: WeakTable[Search] = WeakTable()

    def is_finite(self, tensor: Tensor) -> bool:
        if tensor.numel() <= LARGE:
            return self._engine.is_finite(tensor)
        space = self._state.workspace([tensor])
        values, last = space.values(tensor), self._searches.find(tensor)
        shape = tuple(values.shape)
        if last is not None and last.witnesses and last.shape == shape:
            seen = space.read([values[index] for index in last.witnesses])
            if not np.isfinite(seen).all():
                return False
        witnesses = []
        if not self._engine.is_finite(tensor):
            # Keep the first and the last, as a table is often filled in from one end.
            bad = ~space.xp.isfinite(values).reshape(-1)
            first, from_end = space.read([space.first(bad), space.first(space.xp.flip(bad, (0,)))])
            witnesses = [unravel(each, shape) for each in (first, len(bad) - 1 - from_end)]
        self._searches.put(tensor, Search(shape, self._engine.version(tensor), witnesses))
        return not witnesses

    def seems_finite(self, tensor: Tensor) -> bool:
        """Trust an earlier search of the same version. This misses a write through an alias."""
        last = self._searches.find(tensor)
        if last is not None and not last.witnesses and last.version is not None:
            return last.version == self._engine.version(tensor) or self.is_finite(tensor)
        return self.is_finite(tensor)


def unravel(position: object, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.asarray(position, int), shape)))
