"""Sums, means and products over dimensions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import (
    BY_NUMPY_TYPE,
    INEXACT_KINDS,
    INT64,
    NumpyType,
    numpy_type_of,
    working_type,
)
from autograd_core.memory import Array, row_major
from autograd_core.ops.complex_support import holomorphic, takes_complex
from autograd_core.ops.define import Out, Values, op, primitive
from autograd_core.ops.joining import cat
from autograd_core.ops.promotion import castable, floating, require_floating
from autograd_core.shapes import (
    Dims,
    Ints,
    Shape,
    expanded_axes,
    from_varargs,
    reduced_axes,
    with_size,
)
from autograd_core.summation import accurate_sum
from autograd_core.tensor_base import is_inexact, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "logsumexp", "mean", "nanmean", "nansum", "prod", "sum", "sum_to_size",
]  # fmt: skip


def keep_dims(reduced: Tensor, shape: Shape, dim: Dims) -> Tensor:
    """Put back, with size 1, the dimensions that a reduction of `shape` removed."""
    axes = reduced_axes(dim, len(shape))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return reduced if reduced._array.shape == kept else reduced.reshape(kept)


def _spread(grad: Tensor, input_shape: Shape, dim: Dims = None) -> Tensor:
    return keep_dims(grad, input_shape, dim).expand(input_shape)


def reduced_count(shape: Shape, dim: Dims) -> int:
    return math.prod(shape[axis] for axis in reduced_axes(dim, len(shape)))


def accumulation_type(input: Tensor, dtype: dtypes.dtype | None) -> NumpyType:
    return numpy_type_of(dtype, input._array.dtype if is_inexact(input) else INT64)


def _reduce(
    function: np.ufunc, input: Tensor, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None
) -> Values:
    axes, result_type = reduced_axes(dim, input._array.ndim), accumulation_type(input, dtype)
    array = castable(input._array, result_type).astype(result_type, copy=False)
    if function is np.add:
        total = accurate_sum(array, axes, keepdim)
    else:
        total = function.reduce(array, axes, working_type(result_type), keepdims=keepdim)
    return np.asarray(total, result_type, order="C")


@op
def sum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Out = None,
) -> Tensor:
    if dim is None and not keepdim:
        return _sum_all(input, dtype)
    return _sum(input, dim, keepdim, dtype)


@primitive("SumBackward0", input=lambda grad, input_shape: grad.expand(input_shape))
@takes_complex
def _sum_all(input: Tensor, dtype: dtypes.dtype | None) -> Values:
    return _reduce(np.add, input, None, False, dtype)


@primitive("SumBackward1", input=_spread)
@takes_complex
def _sum(input: Tensor, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None) -> Values:
    return _reduce(np.add, input, dim, keepdim, dtype)


@op
def sum_to_size(input: Tensor, *size: Ints) -> Tensor:
    """Undo broadcasting from `size`."""
    shape = from_varargs(size)
    axes = expanded_axes(shape, input._array.shape)
    if axes is None:
        raise RuntimeError(f"size {list(shape)} is not expandable to size {list(input.shape)}.")
    return input if shape == input._array.shape else _sum_to(input, axes, shape)


@primitive("SumBackward1", input=lambda grad, input_shape: grad.expand(input_shape))
@takes_complex
def _sum_to(input: Tensor, axes: Shape, shape: Shape) -> Values:
    array = input._array
    total = accurate_sum(array, axes, True)
    return total.astype(array.dtype, copy=False).reshape(shape)


@primitive(
    "NansumBackward0",
    input=lambda grad, input, dim: _spread(grad, input.shape, dim) * ~input.isnan(),
)
def nansum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Out = None,
) -> Values:
    array = input._array
    return _reduce(np.add, wrap(np.where(np.isnan(array), 0, array)), dim, keepdim, dtype)


@op
def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Out = None,
) -> Tensor:
    if dim is None and not keepdim:
        return _mean_all(input, dtype)
    return _mean(input, dim, keepdim, dtype)


def _average(input: Tensor, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None) -> Values:
    result_type = numpy_type_of(dtype, input._array.dtype)
    if result_type.kind not in INEXACT_KINDS:
        raise RuntimeError(
            "mean(): could not infer output dtype. Input dtype must be a floating point dtype. "
            f"Got: {dtypes.legacy_name(result_type)}"
        )
    total = _reduce(np.add, input, dim, keepdim, BY_NUMPY_TYPE[working_type(result_type)])
    return (total / reduced_count(input._array.shape, dim)).astype(result_type, copy=False)


@primitive(
    "MeanBackward0",
    input=lambda grad, input_shape: grad.expand(input_shape) / math.prod(input_shape),
)
@takes_complex
def _mean_all(input: Tensor, dtype: dtypes.dtype | None) -> Values:
    return _average(input, None, False, dtype)


def _mean_gradient(grad: Tensor, input_shape: Shape, dim: Dims) -> Tensor:
    return _spread(grad, input_shape, dim) / reduced_count(input_shape, dim)


@primitive("MeanBackward1", input=_mean_gradient)
@takes_complex
def _mean(input: Tensor, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None) -> Values:
    return _average(input, dim, keepdim, dtype)


@op
def nanmean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Out = None,
) -> Tensor:
    require_floating("nanmean", input)
    return nansum(input, dim, keepdim, dtype=dtype) / (~input.isnan()).sum(dim, keepdim)


@op
def prod(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Out = None,
) -> Tensor:
    return _prod_all(input, dtype) if dim is None else _prod(input, dim, keepdim, dtype)


def _prod_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    grad = keep_dims(grad, input.shape, dim)
    if not input.ndim:
        return grad
    if input.all():
        return grad * (keep_dims(result, input.shape, dim) / input)
    # With a zero there is no dividing: multiply what lies before each element and what lies after.
    return grad * (product_before(input, dim) * product_before(input.flip(dim), dim).flip(dim))


def product_before(input: Tensor, dim: int) -> Tensor:
    one = input.new_ones(with_size(input.shape, dim, 1))
    return cat([one, input.narrow(dim, 0, input.size(dim) - 1)], dim).cumprod(dim)


@primitive(
    "ProdBackward0",
    input=lambda grad, input, result: _prod_gradient(grad, input.reshape(-1), result, 0).reshape(
        input.shape
    ),
)
@holomorphic
def _prod_all(input: Tensor, dtype: dtypes.dtype | None) -> Values:
    return _reduce(np.multiply, input, None, False, dtype)


@primitive("ProdBackward1", input=_prod_gradient)
@holomorphic
def _prod(input: Tensor, dim: int, keepdim: bool, dtype: dtypes.dtype | None) -> Values:
    return _reduce(np.multiply, input, dim, keepdim, dtype)


@primitive(
    "LogsumexpBackward0",
    input=lambda grad, input, result, dim: (
        keep_dims(grad, input.shape, dim) * (input - keep_dims(result, input.shape, dim)).exp()
    ),
)
@holomorphic
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False, *, out: Out = None) -> Values:
    def kernel(x: Array) -> Values:
        peak = np.max(x.real, axes, keepdims=True, initial=-np.inf)
        peak = np.where(np.isinf(peak), 0, peak)
        total = np.log(accurate_sum(np.exp(x - peak), axes, True)) + peak
        return total if keepdim else total.squeeze(axes)

    axes = reduced_axes(dim, input.ndim)
    return row_major(floating(kernel, input))


class ReductionMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    logsumexp = logsumexp
    mean = mean
    nanmean = nanmean
    nansum = nansum
    prod = prod
    sum = sum
    sum_to_size = sum_to_size
