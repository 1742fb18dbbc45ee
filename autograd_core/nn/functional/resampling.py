"""Resizing and warping images. Each output is a weighted sum of a few inputs, its taps."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from autograd_core.dtypes import FLOAT32, HALF_TYPES, INT64
from autograd_core.memory import Array
from autograd_core.nn.functional.activations import hardtanh
from autograd_core.nn.functional.pooling import adaptive_means
from autograd_core.ops.complex_support import require_real
from autograd_core.ops.define import op
from autograd_core.ops.joining import stack
from autograd_core.ops.promotion import require_floating, require_same_type
from autograd_core.ops.unary import _masked
from autograd_core.shapes import Ints, Shape, as_ints, with_size
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "affine_grid", "grid_sample", "interpolate", "upsample", "upsample_bilinear",
    "upsample_nearest",
]  # fmt: skip


# For each output position along one dimension, the input positions that it reads and their weights.
Taps: TypeAlias = tuple[Array, Array]

_DIMS_OF_MODE = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_UNALIGNED_MODES = ("nearest", "nearest-exact", "area")


def _cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys's cubic kernel, for a distance below 1 and for one between 1 and 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return near, a * (((distance - 5) * distance + 8) * distance - 4)


def _weights_around(fraction: Any, is_cubic: bool) -> dict[int, Any]:
    """The weight of each tap, by its offset from the last input at or before the point."""
    if not is_cubic:
        return {0: 1 - fraction, 1: fraction}
    return {step: _cubic(abs(fraction - step), -0.75)[step in (-1, 2)] for step in (-1, 0, 1, 2)}


def _nearest_taps(size: int, count: int, step: float, mode: str) -> Array:
    if mode == "nearest" and count in (size, 2 * size):
        step = size / count
    # PyTorch finds these in single precision, which decides the points that fall on a boundary.
    points = (np.arange(count, dtype=FLOAT32) + (mode != "nearest") / 2) * np.float32(step)
    return np.asarray(np.minimum(points, size - 1), INT64)


def _interpolating_taps(size: int, count: int, step: float, aligned: bool, is_cubic: bool) -> Taps:
    points = np.arange(count) * step if aligned else (np.arange(count) + 0.5) * step - 0.5
    points = points if is_cubic else np.maximum(points, 0)
    before = np.floor(points)
    weights = _weights_around(points - before, is_cubic)
    positions = np.clip(np.add.outer([*weights], before.astype(INT64)), 0, size - 1)
    return positions, np.array([*weights.values()])


def _antialiased_taps(size: int, count: int, step: float, is_cubic: bool) -> Taps:
    """The kernel widens as the image shrinks, and is renormalized at the edges."""
    width, centres = max(step, 1), (np.arange(count) + 0.5) * step
    reach = math.ceil(width * (1 + is_cubic))
    positions = np.add.outer(np.arange(-reach, reach + 1), centres.astype(INT64))
    distance = np.abs(positions + 0.5 - centres) / width
    weights = np.select(
        [distance < 1, distance < 2], _cubic(distance, -0.5) if is_cubic else (1 - distance, 0)
    )
    weights *= (positions >= 0) & (positions < size)
    return np.clip(positions, 0, size - 1), weights / weights.sum(0)


def _apply_taps(input: Tensor, axis: int, taps: Taps) -> Tensor:
    along = with_size((1,) * input.ndim, axis, -1)
    terms = (
        input.index_select(axis, wrap(positions)) * wrap(weights.reshape(along)).to(input)
        for positions, weights in zip(*taps, strict=True)
    )
    return functools.reduce(operator.add, terms)


def _output_space(
    space: Shape, size: Ints | None, scale_factor: Any
) -> tuple[Shape, Sequence[float] | None]:
    """The output's spatial sizes, and the scale factors if those were given."""
    if (size is None) == (scale_factor is None):
        raise ValueError("exactly one of size or scale_factor should be defined")
    given = scale_factor if size is None else size
    values = given if isinstance(given, Sequence) else (given,) * len(space)
    if len(values) != len(space):
        raise ValueError(
            "Input and output must have the same number of spatial dimensions, but got input with "
            f"spatial dimensions of {list(space)} and {list(values)}."
        )
    counts = (
        as_ints(values)
        if size is not None
        else tuple(map(math.floor, map(operator.mul, space, values)))
    )
    if min(*space, *counts) <= 0:
        raise RuntimeError(
            f"Input and output sizes should be greater than 0, but got {list(space)} and "
            f"{list(counts)}"
        )
    return counts, values if size is None else None


def _check_mode(mode: str, dims: int, align_corners: bool | None, antialias: bool) -> None:
    if mode in _UNALIGNED_MODES and align_corners is not None:
        raise ValueError(
            "align_corners option can only be set with the interpolating modes: linear | bilinear "
            "| bicubic | trilinear"
        )
    if not 1 <= dims <= 3 or (mode not in _UNALIGNED_MODES and _DIMS_OF_MODE.get(mode) != dims):
        raise NotImplementedError(
            f"interpolate: mode '{mode}' is not supported for {dims + 2}D input"
        )
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError("Anti-alias option is restricted to bilinear and bicubic modes")


@op
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    require_real("interpolate", input)
    space, is_cubic = input.shape[2:], mode == "bicubic"
    _check_mode(mode, len(space), align_corners, antialias)
    counts, factors = _output_space(space, size, scale_factor)
    if mode == "area":
        return adaptive_means(len(space), input, counts)
    if mode not in _UNALIGNED_MODES:
        require_floating("interpolate", input)
    for number, (length, count) in enumerate(zip(space, counts, strict=True)):
        axis = number + 2
        if align_corners:
            step = (length - 1) / (count - 1) if count > 1 else 0
        else:
            step = (
                length / count if factors is None or recompute_scale_factor else 1 / factors[number]
            )
        if mode in _UNALIGNED_MODES:
            input = input.index_select(axis, wrap(_nearest_taps(length, count, step, mode)))
        elif antialias:
            input = _apply_taps(input, axis, _antialiased_taps(length, count, step, is_cubic))
        else:
            step = 1 if count == length and not is_cubic else step
            input = _apply_taps(
                input, axis, _interpolating_taps(length, count, step, bool(align_corners), is_cubic)
            )
    return input


@op
def upsample(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    return interpolate(input, size, scale_factor, mode, align_corners)


@op
def upsample_nearest(input: Tensor, size: Ints | None = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor)


@op
def upsample_bilinear(input: Tensor, size: Ints | None = None, scale_factor: Any = None) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", True)


@op
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    if not theta.is_floating_point():
        raise ValueError(f"Expected theta to have floating point type, but got {theta.dtype}")
    batch, _, *space = size
    if len(space) not in (2, 3) or theta.shape != (batch, len(space), len(space) + 1):
        raise ValueError(
            "Expected a batch of affine matrices of shape Nx2x3 for a 4D size or Nx3x4 for a 5D "
            f"size, but got {list(theta.shape)} for {list(size)}."
        )
    # A dimension of one pixel has only its centre.
    ends = [float(count > 1) if align_corners else 1 - 1 / count for count in space]
    lines = [np.linspace(-end, end, count) for end, count in zip(ends, space, strict=True)]
    points = np.stack([*reversed(np.meshgrid(*lines, indexing="ij")), np.ones(space)], -1)
    moved = wrap(points).to(theta).view(-1, len(space) + 1) @ theta.mT
    return moved.view(batch, *space, len(space))


def _into_bounds(points: Tensor, size: int, padding_mode: str, aligned: bool) -> Tensor:
    if padding_mode == "zeros":
        return points
    if padding_mode == "reflection" and size > 1:
        low, length = (0, size - 1) if aligned else (-0.5, size)
        points = low + length - ((points - low) % (2 * length) - length).abs()
    return hardtanh(points, 0, size - 1)


def _grid_taps(
    coordinates: Tensor, size: int, mode: str, padding_mode: str, aligned: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one dimension, the position and the weight of each tap of every point."""
    points = (coordinates + 1) / 2 * (size - 1) if aligned else ((coordinates + 1) * size - 1) / 2
    if mode != "bicubic":
        points = _into_bounds(points, size, padding_mode, aligned)
    if mode == "nearest":
        return [(points.detach().round(), points.round().clamp(1, 1))]
    before = points.detach().floor()
    taps = [
        (before + step, weight)
        for step, weight in _weights_around(points - before, mode == "bicubic").items()
    ]
    if mode == "bicubic":
        return [
            (_into_bounds(place, size, padding_mode, aligned), weight) for place, weight in taps
        ]
    return taps


_GRID_MODES = ("bilinear", "nearest", "bicubic")
_GRID_PADDINGS = ("zeros", "border", "reflection")


@op
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    if mode not in _GRID_MODES:
        raise ValueError(
            "grid_sample(): expected mode to be 'bilinear', 'nearest' or 'bicubic', but got: "
            f"'{mode}'"
        )
    if padding_mode not in _GRID_PADDINGS:
        raise ValueError(
            "grid_sample(): expected padding_mode to be 'zeros', 'border' or 'reflection', but "
            f"got: '{padding_mode}'"
        )
    space = input.shape[2:]
    if (
        len(space) not in (2, 3)
        or grid.ndim != input.ndim
        or (len(grid), grid.size(-1)) != (len(input), len(space))
    ):
        raise RuntimeError(
            "grid_sample(): expected a 4D or 5D input, and a grid with the same batch size and a "
            f"coordinate a dimension, but got {list(input.shape)} and {list(grid.shape)}"
        )
    require_same_type("grid_sample", input, grid)
    if input._array.dtype in HALF_TYPES:
        # Half precision cannot tell the pixels of a large image apart.
        return grid_sample(input.float(), grid.float(), mode, padding_mode, align_corners).to(input)
    # The grid lists the coordinate of the last dimension first.
    coordinates = reversed(grid.flatten(1, -2).unsqueeze(1).unbind(-1))
    taps = [
        _grid_taps(each, size, mode, padding_mode, bool(align_corners))
        for each, size in zip(coordinates, space, strict=True)
    ]
    planes = input.flatten(2)
    terms = (_corner_term(planes, space, corner) for corner in itertools.product(*taps))
    return functools.reduce(operator.add, terms).view(input.shape[:2] + grid.shape[1:-1])


@op
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`grid_sample`, with its modes given by number."""
    modes = _GRID_MODES[interpolation_mode], _GRID_PADDINGS[padding_mode]
    return grid_sample(input, grid, *modes, align_corners)


def _corner_term(planes: Tensor, space: Shape, corner: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """What one tap in each dimension adds to every point. Outside the image it adds nothing."""
    places, weights = zip(*corner, strict=True)
    is_inside = stack(
        [(place >= 0) & (place < size) for place, size in zip(places, space, strict=True)]
    ).all(0)
    positions = np.ravel_multi_index(
        [_masked(each, is_inside).long()._array for each in places], space
    )
    values = planes.gather(2, wrap(positions).expand(*planes.shape[:2], -1))
    return _masked(functools.reduce(operator.mul, weights, values), is_inside)
