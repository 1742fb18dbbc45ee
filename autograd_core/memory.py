"""Where an array's elements lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from autograd_core.shapes import Shape

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def allocation(array: Array) -> Array:
    """The array that holds the memory of which `array` may be a view."""
    found, link = array, array.base
    while link is not None:
        if isinstance(link, np.ndarray):
            found = link
        link = getattr(link, "base", None)
    return found


def restride(array: Array, shape: Sequence[int], byte_strides: Sequence[int]) -> Array:
    """A writable view that starts where `array` does. The caller keeps it within bounds."""
    if array.flags.c_contiguous and array.size:
        return np.ndarray(shape, array.dtype, array, 0, byte_strides)
    return np.lib.stride_tricks.as_strided(array, shape, byte_strides)


def real_pairs(array: Array) -> Array:
    """A view of a complex array, with the real and the imaginary part along a new last axis."""
    return array[..., None].view(array.real.dtype)


class Geometry(NamedTuple):
    """A strided layout, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, array: Array, origin: Array) -> Geometry:
        """The layout of `array`, with its offset counted from the start of `origin`."""
        width = array.itemsize
        offset = (address(array) - address(origin)) // width if array.size else 0
        return cls(array.shape, tuple(stride // width for stride in array.strides), offset)

    @property
    def end(self) -> int:
        """One past the position of the last element."""
        if 0 in self.shape:
            return self.offset
        return self.offset + 1 + sum((size - 1) * stride for stride, size in self._steps())

    @property
    def may_overlap(self) -> bool:
        reach = 0
        for stride, size in self._steps():
            if stride <= reach:
                return True
            reach += stride * (size - 1)
        return False

    @property
    def is_dense(self) -> bool:
        expected = 1
        for stride, size in self._steps():
            if stride != expected:
                return False
            expected *= size
        return True

    def positions(self) -> Array:
        """Each element's position in memory, flattened."""
        positions = np.array(self.offset)
        for size, stride in zip(self.shape, self.strides, strict=True):
            positions = positions[..., None] + np.arange(size) * stride
        return positions.reshape(-1)

    def _steps(self) -> list[tuple[int, int]]:
        pairs = zip(self.strides, self.shape, strict=True)
        return sorted((stride, size) for stride, size in pairs if size > 1)


def copy_order(array: Array) -> Literal["C", "K"]:
    """A copy keeps the order of the dimensions in memory only where they fill it without gaps."""
    return "K" if array.flags.c_contiguous or Geometry.of(array, array).is_dense else "C"


def row_major(values: Any) -> Any:
    """For a result that PyTorch makes contiguous, where NumPy would follow the input's layout."""
    return np.asarray(values, order="C")
