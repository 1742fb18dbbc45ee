"""Elementwise choices between values: by a mask, or by bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast, overload

import numpy as np

from autograd_core.dtypes import BOOL, uint8
from autograd_core.memory import row_major
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Out, Values, op, primitive
from autograd_core.ops.inplace import with_inplace
from autograd_core.ops.promotion import checked_value, common_type, promoted, promoted_all
from autograd_core.ops.unary import _masked
from autograd_core.tensor_base import Operand, is_tensor
from autograd_core.warn import warn_once

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "clamp", "clamp_max", "clamp_min", "masked_fill", "where",
]  # fmt: skip


def check_mask(name: str, mask: Tensor) -> None:
    if mask._array.dtype != BOOL:
        raise RuntimeError(
            f"{name} only supports boolean masks, but got mask with dtype {mask.dtype.name}"
        )


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand, *, out: Out = None) -> Tensor: ...
@op
def where(
    condition: Tensor,
    input: Operand | None = None,
    other: Operand | None = None,
    *,
    out: Out = None,
) -> Tensor | tuple[Tensor, ...]:
    if input is None and other is None:
        return tuple(condition.nonzero(as_tuple=True))
    if input is None or other is None:
        raise TypeError("where() takes a condition alone, or a condition and two values")
    if is_tensor(condition) and condition.dtype is uint8:
        warn_once("where received a uint8 condition tensor. This behavior is deprecated.")
        condition = condition.bool()
    return _where(condition, input, other)


@primitive(
    "WhereBackward0",
    input=lambda grad, condition: _masked(grad, condition),
    other=lambda grad, condition: _masked(grad, ~condition),
)
@takes_complex
def _where(condition: Tensor, input: Operand, other: Operand) -> Values:
    if condition._array.dtype != BOOL:
        raise RuntimeError(
            "where expected condition to be a boolean tensor, but got a tensor with dtype "
            f"{condition.dtype.legacy_name}"
        )
    dtype = common_type(input, other)
    return np.where(condition._array, checked_value(input, dtype), checked_value(other, dtype))


@op
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if not is_tensor(value):
        return _masked_fill_with_number(input, mask, value)
    if value.ndim:
        raise RuntimeError(
            "masked_fill only supports a 0-dimensional value tensor, but got tensor with "
            f"{value.ndim} dimension(s)."
        )
    return _masked_fill(input, mask, value)


def _filled(input: Tensor, mask: Tensor, value: Operand) -> Values:
    check_mask("masked_fill", mask)
    return row_major(np.where(mask._array, checked_value(value, input._array.dtype), input._array))


@primitive("MaskedFillBackward0", input=lambda grad, mask: _masked(grad, ~mask))
@takes_complex
def _masked_fill_with_number(input: Tensor, mask: Tensor, value: float) -> Values:
    return _filled(input, mask, value)


@primitive(
    "MaskedFillBackward1",
    input=lambda grad, mask: _masked(grad, ~mask),
    value=lambda grad, mask: _masked(grad, mask),
)
@takes_complex
def _masked_fill(input: Tensor, mask: Tensor, value: Tensor) -> Values:
    return _filled(input, mask, value)


@op
def clamp(
    input: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Out = None
) -> Tensor:
    if min is None and max is None:
        raise RuntimeError("torch.clamp: At least one of 'min' or 'max' must not be None")
    if is_tensor(min) or is_tensor(max):
        return _clamp(input, min, max)
    return _clamp_by_numbers(input, min, max)


def _clamped(input: Tensor, low: Operand | None, high: Operand | None) -> Values:
    if low is None:
        return promoted(np.minimum, input, cast(Operand, high))
    if high is None:
        return promoted(np.maximum, input, low)
    return promoted_all(lambda x, a, b: np.minimum(np.maximum(x, a), b), input, low, high)


def _within(grad: Tensor, input: Tensor, min: Operand | None, max: Operand | None) -> Tensor:
    if min is not None:
        grad = _masked(grad, input >= min)
    return grad if max is None else _masked(grad, input <= max)


@primitive("ClampBackward1", input=_within)
def _clamp_by_numbers(input: Tensor, min: float | None, max: float | None) -> Values:
    return _clamped(input, min, max)


@primitive(
    "ClampBackward0",
    input=_within,
    min=lambda grad, input, min, max: _masked(
        grad, input < min if max is None else (input < min) & (min < max)
    ),
    max=lambda grad, input, min, max: _masked(
        grad, input > max if min is None else (input > max) | (max < min)
    ),
)
def _clamp(input: Tensor, min: Operand | None, max: Operand | None) -> Values:
    return _clamped(input, min, max)


@op
def clamp_min(input: Tensor, min: Operand, *, out: Out = None) -> Tensor:
    return _clamp(input, min, None) if is_tensor(min) else _clamp_min(input, min)


@primitive("ClampMinBackward0", input=lambda grad, input, min: _masked(grad, input >= min))
def _clamp_min(input: Tensor, min: float) -> Values:
    return _clamped(input, min, None)


@op
def clamp_max(input: Tensor, max: Operand, *, out: Out = None) -> Tensor:
    return _clamp(input, None, max) if is_tensor(max) else _clamp_max(input, max)


@primitive("ClampMaxBackward0", input=lambda grad, input, max: _masked(grad, input <= max))
def _clamp_max(input: Tensor, max: float) -> Values:
    return _clamped(input, None, max)


def _where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return where(condition, input, other)


class SelectionMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    clamp, clamp_ = with_inplace(clamp)
    clamp_max, clamp_max_ = with_inplace(clamp_max)
    clamp_min, clamp_min_ = with_inplace(clamp_min)
    clip, clip_ = clamp, clamp_
    masked_fill, masked_fill_ = with_inplace(masked_fill)
    where = _where_method
