"""Sums that stay accurate however many terms they have.

NumPy adds pairwise only along the dimensions that are innermost in memory. Along any other it adds
one term at a time, and a long float32 total then stops growing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_core.dtypes import COMPLEX64, FLOAT32, double_type, working_type
from autograd_core.memory import Array
from autograd_core.shapes import Shape

# This many float32 terms can be added one at a time with an error of a few last bits.
_BLOCK = 32
_sum: Callable[..., Any] = np.add.reduce


def accurate_sum(array: Array, axes: Shape | None = None, keepdims: bool = False) -> Any:
    """The sum over the non-negative `axes`, or over all. Half precision gives float32."""
    dtype = working_type(array.dtype)
    if array.size <= _BLOCK or (dtype is not FLOAT32 and dtype is not COMPLEX64):
        return _sum(array, axes, dtype, keepdims=keepdims)
    outer = _long_outer_axes(array.shape, axes, array.flags.c_contiguous)
    if not outer:
        return _sum(array, axes, dtype, keepdims=keepdims)
    # Adding in float64 is slow, so whole blocks are first added in float32.
    for axis in outer:
        before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
        if length % _BLOCK == 0:
            blocks = array.reshape(*before, _BLOCK, length // _BLOCK, *after)
            array = _sum(blocks, axis, dtype)
            break
    return _sum(array, axes, double_type(dtype), keepdims=keepdims).astype(dtype)


@functools.lru_cache(maxsize=1024)
def _long_outer_axes(shape: Shape, axes: Shape | None, is_contiguous: bool) -> Shape:
    """The axes along which NumPy may add one term at a time, if those terms are too many."""
    outer = tuple(range(len(shape))) if axes is None else axes
    if is_contiguous:
        kept = [axis for axis, size in enumerate(shape) if axis not in outer and size > 1]
        outer = tuple(axis for axis in outer if kept and axis < kept[-1])
    return outer if math.prod(shape[axis] for axis in outer) > 2 * _BLOCK else ()
