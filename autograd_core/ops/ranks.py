"""Quantiles, modes and running extremes. Each finds positions, and gathers what lies there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_core import dtypes
from autograd_core.memory import Array, row_major
from autograd_core.ops.complex_support import require_real
from autograd_core.ops.define import Out, Outs, op
from autograd_core.ops.ordering import ValuesAndIndices, _axis_to_pick_from, _order
from autograd_core.ops.promotion import require_same_type
from autograd_core.ops.reductions import keep_dims
from autograd_core.ops.unary import ceil, floor, round
from autograd_core.quiet import quiet_context
from autograd_core.shapes import with_size, wrap_dim
from autograd_core.tensor_base import Operand, is_tensor, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "aminmax", "cummax", "cummin", "kthvalue", "mode", "msort", "nanmedian", "nanquantile",
    "quantile",
]  # fmt: skip


class MinAndMax(NamedTuple):
    """The result of `aminmax`."""

    min: Tensor
    max: Tensor


@op
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Outs = None
) -> MinAndMax:
    dims = () if dim is None else dim
    return MinAndMax(input.amin(dims, keepdim), input.amax(dims, keepdim))


@op
def msort(input: Tensor, *, out: Out = None) -> Tensor:
    return input.sort(0).values


def _gathered(input: Tensor, positions: Array, axis: int, keepdim: bool) -> ValuesAndIndices:
    indices = wrap(row_major(positions if input.ndim else positions.reshape(())))
    values = input.gather(axis, indices)
    if keepdim:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(values.squeeze(axis), indices.squeeze(axis))


@op
def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Outs = None
) -> ValuesAndIndices:
    require_real("kthvalue", input)
    axis = _axis_to_pick_from("kthvalue", input, dim)
    order = _order(input._array, axis, False)
    if not 1 <= k <= order.shape[axis]:
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {axis}")
    return _gathered(input, order.take([k - 1], axis), axis, keepdim)


@op
def nanmedian(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Outs = None
) -> Any:
    require_real("nanmedian", input)
    if dim is None:
        return input.masked_select(~input.isnan()).median()
    axis = _axis_to_pick_from("nanmedian", input, dim)
    counts = (~np.isnan(np.atleast_1d(input._array))).sum(axis, keepdims=True)
    middle = np.maximum(counts - 1, 0) // 2
    positions = np.take_along_axis(_order(input._array, axis, False), middle, axis)
    return _gathered(input, positions, axis, keepdim)


@op
def mode(
    input: Tensor, dim: int = -1, keepdim: bool = False, *, out: Outs = None
) -> ValuesAndIndices:
    """The smallest of the commonest values, at its last position."""
    require_real("mode", input)
    axis = _axis_to_pick_from("mode", input, dim)
    order = _order(input._array, axis, False)
    ordered = np.take_along_axis(np.atleast_1d(input._array), order, axis)
    places = _places(ordered, axis)
    starts_run = ordered != np.roll(ordered, 1, axis)
    run_lengths = places - np.maximum.accumulate(places * starts_run, axis)
    positions = np.take_along_axis(order, run_lengths.argmax(axis, keepdims=True), axis)
    return _gathered(input, positions, axis, keepdim)


def _places(array: Array, axis: int) -> Array:
    """Each element's position along `axis`, in a shape that broadcasts."""
    return np.arange(array.shape[axis]).reshape(with_size((1,) * array.ndim, axis, -1))


def _running_extreme(function: np.ufunc, input: Tensor, dim: int) -> ValuesAndIndices:
    axis, array = wrap_dim(dim, input.ndim), np.atleast_1d(input._array)
    is_record = (array == quiet_context().run(function.accumulate, array, axis)) | np.isnan(array)
    positions = np.maximum.accumulate(_places(array, axis) * is_record, axis)
    return _gathered(input, positions, axis, True)


@op
def cummax(input: Tensor, dim: int, *, out: Outs = None) -> ValuesAndIndices:
    require_real("cummax", input)
    return _running_extreme(np.maximum, input, dim)


@op
def cummin(input: Tensor, dim: int, *, out: Outs = None) -> ValuesAndIndices:
    require_real("cummin", input)
    return _running_extreme(np.minimum, input, dim)


_ROUNDINGS = {"lower": floor, "higher": ceil, "nearest": round}


def _check_quantile(input: Tensor, levels: Tensor, interpolation: str) -> None:
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError("quantile() input tensor must be either float or double dtype")
    if not input.numel():
        raise RuntimeError("quantile() input tensor must be non-empty")
    require_same_type("quantile", input, levels)
    if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
        raise RuntimeError("quantile() q must be a scalar or 1D tensor in the range [0, 1]")
    if interpolation not in ("linear", "midpoint", *_ROUNDINGS):
        raise RuntimeError(
            "quantile() interpolation must be one of linear, lower, higher, midpoint or nearest, "
            f"but got {interpolation}"
        )


def _quantile(
    input: Tensor, q: Operand, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Tensor:
    levels = q if is_tensor(q) else input.new_tensor(q)
    _check_quantile(input, levels, interpolation)
    rows = input.reshape(-1) if dim is None or not input.ndim else input.movedim(dim, -1)
    ordered, last = rows.sort().values, rows.size(-1) - 1
    # NaN is sorted last.
    missing = rows.isnan().sum(-1, True)
    ranks = levels.reshape(-1) * (last - missing).clamp_min(0)
    if not skips_nan:
        ranks = ranks.masked_fill(missing > 0, last)
    if interpolation in _ROUNDINGS:
        result = ordered.gather(-1, _ROUNDINGS[interpolation](ranks).long())
    else:
        below, above = (ordered.gather(-1, each(ranks).long()) for each in (floor, ceil))
        result = below.lerp(above, ranks.frac() if interpolation == "linear" else 0.5)
    shape = keep_dims(result[..., 0], input.shape, dim).shape if keepdim else rows.shape[:-1]
    return result.movedim(-1, 0).contiguous().view(levels.shape + shape)


@op
def quantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Out = None,
) -> Tensor:
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=False)


@op
def nanquantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Out = None,
) -> Tensor:
    return _quantile(input, q, dim, keepdim, interpolation, skips_nan=True)


class RankMethods:
    """This file's ops, as methods of `Tensor`."""

    aminmax = aminmax
    cummax = cummax
    cummin = cummin
    kthvalue = kthvalue
    mode = mode
    msort = msort
    nanmedian = nanmedian
    nanquantile = nanquantile
    quantile = quantile
