"""Scatters that combine the values that meet at one position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autograd_core import dtypes
from autograd_core.ops.complex_support import holomorphic, require_real
from autograd_core.ops.define import Out, Values, op, primitive
from autograd_core.ops.inplace import with_copying_inplace
from autograd_core.ops.scatter import _element_key, _source
from autograd_core.ops.unary import _masked
from autograd_core.shapes import with_size
from autograd_core.tensor_base import is_inexact

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "index_reduce", "put", "scatter_reduce",
]  # fmt: skip


def _combined(function: np.ufunc, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Values:
    result, key = input._array.copy(), _element_key("scatter_reduce", input, dim, index)
    function.at(np.atleast_1d(result), key, _source("scatter_reduce", input, index, src))
    return result


def _extreme_gradients(
    grad: Tensor,
    needs: Sequence[bool],
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    result: Tensor,
) -> tuple[Tensor, Tensor]:
    """The elements that tie share the gradient."""
    input_wins, src_wins = input == result, src == result.gather(dim, index)
    share = grad / input_wins.to(grad).scatter_add(dim, index, src_wins.to(grad))
    return share * input_wins, share.gather(dim, index) * src_wins


@primitive("ScatterReduceBackward0", input=_extreme_gradients, src=_extreme_gradients)
def _scatter_extreme(input: Tensor, dim: int, index: Tensor, src: Tensor, is_max: bool) -> Values:
    return _combined(np.maximum if is_max else np.minimum, input, dim, index, src)


@primitive(
    "ScatterReduceBackward0",
    src=lambda grad, dim, index, src, result: (grad * result).gather(dim, index) / src,
)
@holomorphic
def _scatter_nonzero_factors(ones: Tensor, dim: int, index: Tensor, src: Tensor) -> Values:
    return _combined(np.multiply, ones, dim, index, src)


def _scatter_product(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Zeros are multiplied in apart, since the gradient of the other factors divides by them."""
    is_zero, zeros = src == 0, input.new_zeros(input.shape)
    others = _scatter_nonzero_factors(zeros + 1, dim, index, src.masked_fill(is_zero, 1))
    zero_count = zeros.scatter_add(dim, index, is_zero.to(zeros))
    lone_zero = _masked(zeros.scatter_add(dim, index, _masked(src, is_zero)), zero_count == 1)
    return input * others * lone_zero.masked_fill(zero_count == 0, 1)


def _identity(reduce: str, dtype: dtypes.dtype) -> float:
    """The value that leaves a reduction's result as it is."""
    if reduce in ("sum", "mean", "prod"):
        return int(reduce == "prod")
    if dtype.is_floating_point:
        return -math.inf if reduce == "amax" else math.inf
    if dtype is dtypes.bool_:
        return reduce == "amin"
    return dtypes.iinfo(dtype).min if reduce == "amax" else dtypes.iinfo(dtype).max


@op
def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Out = None,
) -> Tensor:
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise RuntimeError(
            f"reduce argument must be either sum, prod, mean, amax or amin, got {reduce}"
        )
    if reduce in ("amax", "amin"):
        require_real("scatter_reduce", input)
    src = src[tuple(map(slice, index.shape))] if src.ndim == index.ndim else src
    if not include_self:
        input = input.scatter(dim, index, _identity(reduce, input.dtype))
    if reduce in ("amax", "amin"):
        return _scatter_extreme(input, dim, index, src, reduce == "amax")
    if reduce == "prod":
        return _scatter_product(input, dim, index, src)
    total = input.scatter_add(dim, index, src)
    if reduce == "sum":
        return total
    counts = index.new_full(input.shape, int(include_self))
    counts = counts.scatter_add(dim, index, index.new_ones(index.shape)).clamp_min(1)
    return total / counts if is_inexact(total) else total // counts.to(total)


@op
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Out = None,
) -> Tensor:
    require_real("index_reduce", input)
    if reduce == "sum":
        raise RuntimeError("index_reduce(): Expected reduce to be one of prod, mean, amax or amin")
    if index.ndim > 1 or with_size(input.shape, dim, index.numel()) != (source.shape or (1,)):
        raise IndexError(
            f"index_reduce(): source {list(source.shape)} must match self {list(input.shape)}, "
            f"with one slice along dimension {dim} for each entry of the vector {list(index.shape)}"
        )
    along = with_size((1,) * source.ndim, dim, index.numel()) if source.ndim else ()
    positions = index.reshape(along).expand(source.shape)
    return scatter_reduce(input, dim, positions, source, reduce, include_self=include_self)


@op
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if index.numel() != source.numel():
        raise IndexError(
            "put_(): Expected source and index to have the same number of elements, but got "
            f"{source.numel()} and {index.numel()}"
        )
    flat = input.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate)
    return flat.view(input.shape)


class ScatterReduceMethods:
    """This file's ops, as methods of `Tensor`."""

    index_reduce, index_reduce_ = with_copying_inplace(index_reduce)
    put, put_ = with_copying_inplace(put)
    scatter_reduce, scatter_reduce_ = with_copying_inplace(scatter_reduce)
