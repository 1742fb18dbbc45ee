"""Comparisons, tests of values and boolean algebra. None has a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import HALF_TYPES, INEXACT_KINDS, INT64
from autograd_core.memory import row_major
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Out, Values, constant, op
from autograd_core.ops.inplace import with_inplace
from autograd_core.ops.promotion import common_type, compute, promoted, require_same_type, values_of
from autograd_core.shapes import Dims, reduced_axes
from autograd_core.tensor_base import Operand, is_inexact, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "all", "allclose", "any", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "count_nonzero", "eq", "equal", "ge", "gt", "isclose",
    "isfinite", "isinf", "isnan", "isneginf", "isposinf", "le", "logical_and", "logical_not",
    "logical_or", "logical_xor", "lt", "ne", "nonzero",
]  # fmt: skip


def _compare(function: Callable[..., Values], input: Tensor, other: Operand) -> Values:
    if input._array.dtype in HALF_TYPES:
        # Arithmetic keeps a number in single precision, but a comparison rounds it first.
        dtype = common_type(input, other)
        return function(values_of(input, dtype), values_of(other, dtype))
    return promoted(function, input, other)


@constant
@takes_complex
def eq(input: Tensor, other: Operand, *, out: Out = None) -> Values:
    return _compare(np.equal, input, other)


@constant
@takes_complex
def ne(input: Tensor, other: Operand, *, out: Out = None) -> Values:
    return _compare(np.not_equal, input, other)


@constant
def lt(input: Tensor, other: Operand, *, out: Out = None) -> Values:
    return _compare(np.less, input, other)


@constant
def le(input: Tensor, other: Operand, *, out: Out = None) -> Values:
    return _compare(np.less_equal, input, other)


@constant
def gt(input: Tensor, other: Operand, *, out: Out = None) -> Values:
    return _compare(np.greater, input, other)


@constant
def ge(input: Tensor, other: Operand, *, out: Out = None) -> Values:
    return _compare(np.greater_equal, input, other)


@constant
@takes_complex
def isnan(input: Tensor) -> Values:
    return np.isnan(input._array)


@constant
@takes_complex
def isinf(input: Tensor) -> Values:
    return np.isinf(input._array)


@constant
@takes_complex
def isfinite(input: Tensor) -> Values:
    return np.isfinite(input._array)


@constant
def isneginf(input: Tensor, *, out: Out = None) -> Values:
    return np.isneginf(input._array)


@constant
def isposinf(input: Tensor, *, out: Out = None) -> Values:
    return np.isposinf(input._array)


@constant
@takes_complex
def logical_and(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return np.logical_and(input._array, other._array)


@constant
@takes_complex
def logical_or(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return np.logical_or(input._array, other._array)


@constant
@takes_complex
def logical_xor(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return np.logical_xor(input._array, other._array)


@constant
@takes_complex
def logical_not(input: Tensor, *, out: Out = None) -> Values:
    return np.logical_not(input._array)


def _bitwise(function: Callable[..., Values], *operands: Operand) -> Values:
    dtype = common_type(*operands)
    if dtype.kind in INEXACT_KINDS:
        raise NotImplementedError(
            f'"{function.__name__}" not implemented for {dtypes.legacy_name(dtype)!r}'
        )
    return compute(function, dtype, *operands)


@constant
def bitwise_and(input: Operand, other: Operand, *, out: Out = None) -> Values:
    return _bitwise(np.bitwise_and, input, other)


@constant
def bitwise_or(input: Operand, other: Operand, *, out: Out = None) -> Values:
    return _bitwise(np.bitwise_or, input, other)


@constant
def bitwise_xor(input: Operand, other: Operand, *, out: Out = None) -> Values:
    return _bitwise(np.bitwise_xor, input, other)


@constant
def bitwise_left_shift(input: Operand, other: Operand, *, out: Out = None) -> Values:
    return _bitwise(np.left_shift, input, other)


@constant
def bitwise_right_shift(input: Operand, other: Operand, *, out: Out = None) -> Values:
    return _bitwise(np.right_shift, input, other)


@constant
def bitwise_not(input: Tensor, *, out: Out = None) -> Values:
    if is_inexact(input):
        raise TypeError(
            "~ (operator.invert) is only implemented on integer and Boolean-type tensors"
        )
    return np.invert(input._array)


@constant
@takes_complex
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Values:
    if rtol < 0 or atol < 0:
        raise RuntimeError(
            f"rtol and atol must be greater than or equal to zero, but got {rtol} and {atol}"
        )
    require_same_type("isclose", input, other)
    return np.isclose(input._array, other._array, rtol, atol, equal_nan)


@op
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan)._array.all())


@op
def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(eq(input, other)._array.all())


def _truth(function: np.ufunc, input: Tensor, dim: Dims, keepdim: bool) -> Values:
    axes = () if dim in ((), []) else reduced_axes(dim, input.ndim)
    result = row_major(function.reduce(input._array, axes, bool, keepdims=keepdim))
    return result.astype(np.uint8) if input.dtype is dtypes.uint8 else result


@constant
@takes_complex
def all(input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Out = None) -> Values:
    return _truth(np.logical_and, input, dim, keepdim)


@constant
@takes_complex
def any(input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Out = None) -> Values:
    return _truth(np.logical_or, input, dim, keepdim)


@constant
@takes_complex
def count_nonzero(input: Tensor, dim: Dims = None) -> Values:
    return np.add.reduce(input._array != 0, reduced_axes(dim, input.ndim), INT64)


@op
def nonzero(input: Tensor, *, as_tuple: bool = False, out: Out = None) -> Any:
    if as_tuple:
        return tuple(wrap(each.copy()) for each in np.atleast_1d(input._array).nonzero())
    return wrap(np.argwhere(input._array))


class LogicMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    all = all
    allclose = allclose
    any = any
    count_nonzero = count_nonzero
    equal = equal
    isclose = isclose
    isfinite = isfinite
    isinf = isinf
    isnan = isnan
    isneginf = isneginf
    isposinf = isposinf
    nonzero = nonzero
    bitwise_and, bitwise_and_ = with_inplace(bitwise_and)
    bitwise_left_shift, bitwise_left_shift_ = with_inplace(bitwise_left_shift)
    bitwise_not, bitwise_not_ = with_inplace(bitwise_not)
    bitwise_or, bitwise_or_ = with_inplace(bitwise_or)
    bitwise_right_shift, bitwise_right_shift_ = with_inplace(bitwise_right_shift)
    bitwise_xor, bitwise_xor_ = with_inplace(bitwise_xor)
    eq, eq_ = with_inplace(eq)
    ge, ge_ = with_inplace(ge)
    gt, gt_ = with_inplace(gt)
    le, le_ = with_inplace(le)
    logical_and, logical_and_ = with_inplace(logical_and)
    logical_not, logical_not_ = with_inplace(logical_not)
    logical_or, logical_or_ = with_inplace(logical_or)
    logical_xor, logical_xor_ = with_inplace(logical_xor)
    lt, lt_ = with_inplace(lt)
    ne, ne_ = with_inplace(ne)
    greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
