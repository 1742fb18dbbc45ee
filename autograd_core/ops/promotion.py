"""Running NumPy functions in the types that PyTorch would use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOAT_KINDS,
    INEXACT_KINDS,
    NumpyType,
    working_type,
)
from autograd_core.memory import Array
from autograd_core.ops.define import Values
from autograd_core.tensor_base import Operand, TensorBase
from autograd_core.warn import warn_once

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


def common_type(*operands: Operand) -> NumpyType:
    """A 0-d tensor, and after it a number, widens the result only from a higher category."""
    tiers: dict[int, NumpyType] = {}
    for operand in operands:
        if isinstance(operand, TensorBase):
            tier, dtype = 0 if operand._array.ndim else 1, operand._array.dtype
        else:
            tier, dtype = 2, dtypes.numpy_type_of_number(operand)
        tiers[tier] = dtypes.promote(tiers[tier], dtype) if tier in tiers else dtype
    return functools.reduce(_widen_category, [tiers[tier] for tier in sorted(tiers)])


def _widen_category(leading: NumpyType, other: NumpyType) -> NumpyType:
    if other.kind == "c" and leading.kind in FLOAT_KINDS:
        return dtypes.complex_type(leading)
    return max(leading, other, key=dtypes.category)


def as_float_type(dtype: NumpyType) -> NumpyType:
    return dtype if dtype.kind in INEXACT_KINDS else dtypes.get_default_dtype().numpy


def values_of(operand: Operand, dtype: NumpyType) -> Array:
    array = operand._array if isinstance(operand, TensorBase) else np.asarray(operand)
    return array.astype(dtype, copy=False)


def castable(array: Array, dtype: NumpyType) -> Array:
    """The values that a cast to `dtype` keeps: of complex ones, a real type takes the real part."""
    if array.dtype.kind != "c" or dtype.kind in "cb":
        return array
    warn_once("Casting complex values to real discards the imaginary part")
    return array.real


def compute(function: Callable[..., Values], dtype: NumpyType, *operands: Operand) -> Values:
    working = working_type(dtype)
    result = function(*[values_of(operand, working) for operand in operands])
    return (
        result if working is dtype or result.dtype.kind not in FLOAT_KINDS else result.astype(dtype)
    )


def promoted(function: Callable[..., Values], first: Operand, second: Operand) -> Values:
    """Apply `function` to two operands in their common type."""
    # In the usual case, one float type and perhaps a Python number, NumPy promotes as PyTorch does.
    if isinstance(first, TensorBase):
        array = first._array
        dtype = array.dtype
        if dtype is FLOAT32 or dtype is FLOAT64:
            if isinstance(second, TensorBase):
                if second._array.dtype is dtype:
                    return function(array, second._array)
            elif type(second) is float or type(second) is int:
                return function(array, second)
    return compute(function, common_type(first, second), first, second)


def promoted_all(function: Callable[..., Values], *operands: Operand) -> Values:
    return compute(function, common_type(*operands), *operands)


def floating(function: Callable[..., Values], input: Tensor) -> Values:
    """Apply a function of real or complex numbers. Integers become the default float type."""
    array = input._array
    if array.dtype is FLOAT32 or array.dtype is FLOAT64:
        return function(array)
    return compute(function, as_float_type(array.dtype), input)


def floating_pair(function: Callable[..., Values], first: Operand, second: Operand) -> Values:
    if isinstance(first, TensorBase) and first._array.dtype.kind in FLOAT_KINDS:
        return promoted(function, first, second)
    return compute(function, as_float_type(common_type(first, second)), first, second)


def require_floating(name: str, *tensors: Tensor) -> None:
    """Refuse integers and booleans."""
    for tensor in tensors:
        if tensor._array.dtype.kind not in INEXACT_KINDS:
            raise NotImplementedError(
                f"\"{name}\" not implemented for '{tensor.dtype.legacy_name}'"
            )


def require_same_type(name: str, first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other._array.dtype != first._array.dtype:
            raise RuntimeError(
                f"{name}(): expected all tensors to have the same dtype, but got "
                f"{first.dtype.legacy_name} and {other.dtype.legacy_name}"
            )


def _fits(number: complex, dtype: NumpyType) -> bool:
    if dtype.kind == "c":
        return all(_fits(part, dtypes.real_type(dtype)) for part in (number.real, number.imag))
    if number.imag:
        return False
    if dtype.kind in FLOAT_KINDS:
        return not dtypes.largest_float(dtype) < abs(float(number.real)) < np.inf
    limits = np.iinfo(dtype)
    return (limits.min or -limits.max) <= number.real <= limits.max


def checked_value(value: Operand, dtype: NumpyType) -> Array:
    """`value` as a 0-d array. A finite number that the type cannot hold is refused."""
    if not isinstance(value, TensorBase) and dtype.kind != "b":
        dtypes.numpy_type_of_number(value)
        if dtype.kind != "c" and not value.imag:
            value = value.real
        if not _fits(value, dtype):
            raise RuntimeError(f"value cannot be converted to type {dtype.name} without overflow")
    return values_of(value, dtype)
