"""Which elements of a result moved when an input was changed, and whether only the right ones did.

A result is *confined* if it has an axis of samples or positions, and only the entries that were
changed in the input have moved along it.
"""

import itertools
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from autograd_diagnosis.trace.engine import Array

_MASKED = 1e4  # A larger value is a mask's, and says nothing of a tensor's usual size.


class Layout(Enum):
    """How the elements that moved lie in a result."""

    UNMOVED = auto()
    AXIS = auto()  # They are confined along an axis of their own.
    MERGED = auto()  # That axis is merged with a later one, as in (batch * heads).
    TILED = auto()  # It is merged with an earlier one, as in (heads * batch).
    SPLIT = auto()  # It is split in two, as in (blocks, positions in a block).
    PAIRS = auto()  # There are two such axes, as in attention scores.
    SPREAD = auto()  # They are not confined.
    UNKNOWN = auto()  # The two runs have no values to compare.

    @property
    def is_confined(self) -> bool:
        return self not in (Layout.SPREAD, Layout.UNKNOWN)


def moved_elements(before: Array, after: Array, tolerance: float) -> Array:
    """Compare two arrays of one shape. The tolerance is relative to an element and its peers."""
    moved: Array = np.asarray(before != after)
    if before.dtype.kind not in "fc" or not moved.any():
        return moved
    with np.errstate(all="ignore"):
        sizes = np.abs(before)
        usual = np.mean(sizes, where=sizes < _MASKED, dtype=float) if (sizes < _MASKED).any() else 0
        is_close = np.abs(before - after) <= tolerance * (sizes + usual)
    is_close = (is_close & np.isfinite(before)) | (np.isnan(before) & np.isnan(after))
    return np.asarray(moved & ~is_close)


def common_part(first: Array, second: Array) -> tuple[Array, Array]:
    """Cut two arrays to one shape. A batch may be padded to its longest sample."""
    part: Any = (*(slice(min(x)) for x in zip(first.shape, second.shape, strict=True)), ...)
    return first[part], second[part]


class Confinement:
    """Knows, for each length of an axis, which of its entries may move."""

    def __init__(self, changed: Array, is_of_positions: bool) -> None:
        """`changed` is true for the samples or positions that were changed in the input."""
        self._is_of_positions = is_of_positions
        self._may_move = {len(changed): changed}
        if is_of_positions and len(changed) > 2:  # The last position has no target.
            self._may_move[len(changed) - 1] = changed[:-1]

    def has_axis(self, shape: Sequence[int]) -> bool:
        return any(length in self._may_move for length in shape)

    def layout(
        self, moved: Array, axes: Sequence[int] | None = None, may_merge: bool = True
    ) -> Layout:
        """`axes` are those that may hold samples or positions; by default, any may."""
        if not moved.any():
            return Layout.UNMOVED
        readings = [
            (layout, axis, may_move)
            for axis in (range(moved.ndim) if axes is None else axes)
            for layout, may_move in self._readings(moved.shape[axis])
            if may_merge or layout is Layout.AXIS
        ]
        along = {axis: _moved_along(moved, axis) for axis in {each[1] for each in readings}}
        fits = [layout for layout, axis, may_move in readings if not along[axis][~may_move].any()]
        if fits:
            return min(fits, key=lambda layout: layout.value)
        for (_, first, rows), (_, second, columns) in itertools.combinations(readings, 2):
            are_alike = first < second and np.array_equal(rows, columns)
            if are_alike and not _moved_along(moved, first, second)[~rows][:, ~columns].any():
                return Layout.PAIRS
        for axis in range(moved.ndim - 1) if may_merge and axes is None else ():
            fitting = self._may_move.get(moved.shape[axis] * moved.shape[axis + 1])
            if (
                fitting is not None
                and not _moved_along(moved, axis, axis + 1).ravel()[~fitting].any()
            ):
                return Layout.SPLIT
        return Layout.SPREAD

    def learn_longer_axis(self, moved: Array, operand_shape: Sequence[int]) -> None:
        """An op has padded or joined confined tensors. What moved in its result may move again."""
        for axis, (old, new) in enumerate(zip(operand_shape, moved.shape, strict=False)):
            if old < new and old in self._may_move and new not in self._may_move:
                along = _moved_along(moved, axis)
                along = np.maximum.accumulate(along) if self._is_of_positions else along
                if along.any() and not along.all():
                    self._may_move[new] = along

    def _readings(self, length: int) -> Iterator[tuple[Layout, Array]]:
        """Yield each way in which an axis of this length may hold the samples or positions."""
        for size, may_move in self._may_move.items():
            factor, rest = divmod(length, size)
            for inner in _divisors(factor) if not rest else ():
                outer = factor // inner
                layout = Layout.TILED if outer > 1 else Layout.MERGED if inner > 1 else Layout.AXIS
                yield layout, np.tile(np.repeat(may_move, inner), outer)


def _moved_along(moved: Array, *axes: int) -> Array:
    return np.asarray(moved.any(axis=tuple(x for x in range(moved.ndim) if x not in axes)))


def _divisors(number: int) -> list[int]:
    candidates = np.arange(1, number + 1)
    return list(map(int, candidates[number % candidates == 0]))
