"""Ops that work along one dimension and keep the shape: running totals and softmax."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import INEXACT_KINDS, double_type
from autograd_core.memory import Array
from autograd_core.ops.arithmetic import log_add_exp
from autograd_core.ops.complex_support import holomorphic, takes_complex
from autograd_core.ops.define import Out, Values, op, primitive
from autograd_core.ops.inplace import with_inplace
from autograd_core.ops.joining import cat
from autograd_core.ops.promotion import castable, floating, require_floating
from autograd_core.ops.reductions import accumulation_type, product_before
from autograd_core.shapes import Shape, reduced_axes, with_size, wrap_dim
from autograd_core.summation import accurate_sum
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "cumprod", "cumsum", "log_softmax", "logcumsumexp", "softmax",
]  # fmt: skip


def _running(function: np.ufunc, input: Tensor, dim: int, dtype: dtypes.dtype | None) -> Values:
    result_type = accumulation_type(input, dtype)
    array = np.atleast_1d(castable(input._array, result_type).astype(result_type, copy=False))
    working = double_type(result_type) if result_type.kind in INEXACT_KINDS else result_type
    totals = function.accumulate(array, wrap_dim(dim, input.ndim), working)
    return totals.astype(result_type, "C", copy=False).reshape(input.shape)


def _sum_from_the_end(grad: Tensor, dim: int) -> Tensor:
    return grad.flip(dim).cumsum(dim).flip(dim)


@primitive("CumsumBackward0", input=_sum_from_the_end)
@takes_complex
def cumsum(
    input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None, out: Out = None
) -> Values:
    return _running(np.add, input, dim, dtype)


def _cumprod_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    if input.numel() <= 1:
        return grad
    if input.all():
        return _sum_from_the_end(grad * result, dim) / input

    # With a zero there is no dividing.
    return product_before(input, dim) * _chained_sums(grad, input, dim)


def _chained_sums(grad: Tensor, factors: Tensor, dim: int) -> Tensor:
    """Solve total[k] = grad[k] + factors[k + 1] * total[k + 1], doubling the reach each round."""

    def ahead(tensor: Tensor, steps: int) -> Tensor:
        padding = tensor.new_zeros(with_size(tensor.shape, dim, steps))
        return cat([tensor.narrow(dim, steps, length - steps), padding], dim)

    length, reach = grad.size(dim), 1
    total, factor = grad, ahead(factors, 1)
    while reach < length:
        total, factor = total + factor * ahead(total, reach), factor * ahead(factor, reach)
        reach *= 2
    return total


@primitive("CumprodBackward0", input=_cumprod_gradient)
@holomorphic
def cumprod(
    input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None, out: Out = None
) -> Values:
    return _running(np.multiply, input, dim, dtype)


def _logcumsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    if input.numel() <= 1:
        return grad
    # Each total over the next is at most 1, so nothing overflows. The first entry is not used.
    steps = result.roll(1, dim) - result
    is_first = wrap(np.arange(input.size(dim)) == 0).view(with_size((1,) * input.ndim, dim, -1))
    ratios = steps.masked_fill(is_first, 0).exp()
    return (input - result).exp() * _chained_sums(grad, ratios, dim)


@primitive("LogcumsumexpBackward0", input=_logcumsumexp_gradient)
@holomorphic
def logcumsumexp(input: Tensor, dim: int, *, out: Out = None) -> Values:
    require_floating("logcumsumexp", input)
    if not input.is_complex():
        return _running(np.logaddexp, input, dim, None)
    totals = np.atleast_1d(input._array).copy()
    along = np.moveaxis(totals, wrap_dim(dim, input.ndim), 0)
    for place in range(1, len(along)):
        along[place] = log_add_exp(along[place - 1], along[place])
    return totals.reshape(input.shape)


def _shifted(x: Array, axes: Shape) -> Array:
    return np.asarray(x - np.maximum.reduce(x, axes, keepdims=True, initial=-np.inf), order="C")


@op
def softmax(
    input: Tensor, dim: int, dtype: dtypes.dtype | None = None, *, out: Out = None
) -> Tensor:
    return _softmax(input if dtype is None else input.to(dtype), dim)


@primitive(
    "SoftmaxBackward0",
    input=lambda grad, result, dim: result * (grad - (grad * result).sum(dim, True)),
)
def _softmax(input: Tensor, dim: int, masked_rows_are_zero: bool = False) -> Values:
    def kernel(x: Array) -> Values:
        shares = _shifted(x, axes)
        np.exp(shares, out=shares)
        total = accurate_sum(shares, axes, True)
        shares /= total
        if masked_rows_are_zero and np.isnan(total).any():
            return np.where(np.isneginf(x).all(axes, keepdims=True), 0, shares)
        return shares

    require_floating("softmax", input)
    axes = reduced_axes(operator.index(dim), input.ndim)
    return floating(kernel, input)


@op
def log_softmax(
    input: Tensor, dim: int, dtype: dtypes.dtype | None = None, *, out: Out = None
) -> Tensor:
    return _log_softmax(input if dtype is None else input.to(dtype), dim)


@primitive(
    "LogSoftmaxBackward0",
    input=lambda grad, result, dim: grad - result.exp() * grad.sum(dim, True),
)
def _log_softmax(input: Tensor, dim: int) -> Values:
    def kernel(x: Array) -> Values:
        shifted = _shifted(x, axes)
        return shifted - np.log(accurate_sum(np.exp(shifted), axes, True))

    require_floating("log_softmax", input)
    axes = reduced_axes(operator.index(dim), input.ndim)
    return floating(kernel, input)


class ScanMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    cumprod, cumprod_ = with_inplace(cumprod)
    cumsum, cumsum_ = with_inplace(cumsum)
    log_softmax = log_softmax
    logcumsumexp = logcumsumexp
    softmax = softmax
