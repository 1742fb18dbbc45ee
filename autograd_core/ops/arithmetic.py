"""Elementwise functions of several tensors, which broadcast and promote."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np

from autograd_core.dtypes import BOOL, INEXACT_KINDS, INT64
from autograd_core.memory import Array, row_major
from autograd_core.ops import optimizer_kernels
from autograd_core.ops.complex_support import holomorphic, takes_complex
from autograd_core.ops.define import Out, Values, op, primitive, same_gradient, zero_gradient
from autograd_core.ops.inplace import with_inplace
from autograd_core.ops.promotion import (
    common_type,
    compute,
    floating_pair,
    promoted,
    promoted_all,
    require_floating,
    require_same_type,
    values_of,
)
from autograd_core.ops.unary import _masked, special
from autograd_core.tensor_base import Operand, TensorBase, is_inexact, is_tensor

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "add", "addcdiv", "addcmul", "atan2", "div", "floor_divide", "hypot", "lerp", "logaddexp",
    "maximum", "minimum", "mul", "pow", "remainder", "square", "sub", "xlogy",
]  # fmt: skip


def scaled(tensor: Tensor, alpha: float) -> Tensor:
    return tensor if alpha == 1 else tensor * alpha


def _check_alpha(alpha: float, *operands: Operand) -> None:
    if isinstance(alpha, float) and common_type(*operands).kind not in INEXACT_KINDS:
        raise RuntimeError(
            "For integral input tensors, argument alpha must not be a floating point number."
        )
    if isinstance(alpha, complex) and common_type(*operands).kind != "c":
        raise RuntimeError(
            "For non-complex input tensors, argument alpha must not be a complex number."
        )


@primitive("AddBackward0", input=same_gradient, other=scaled)
@holomorphic
def add(input: Operand, other: Operand, *, alpha: float = 1, out: Out = None) -> Values:
    if alpha == 1:
        return promoted(operator.add, input, other)
    _check_alpha(alpha, input, other)
    return promoted(lambda x, y: x + alpha * y, input, other)


def _is_boolean(operand: Operand) -> bool:
    return (
        operand._array.dtype == BOOL if isinstance(operand, TensorBase) else type(operand) is bool
    )


def _subtract(input: Operand, other: Operand, alpha: float) -> Values:
    if _is_boolean(input) or _is_boolean(other):
        raise RuntimeError(
            "Subtraction, the `-` operator, with a bool tensor is not supported. Use `~` or `^`."
        )
    if alpha == 1:
        return promoted(operator.sub, input, other)
    _check_alpha(alpha, input, other)
    return promoted(lambda x, y: x - alpha * y, input, other)


@primitive("SubBackward0", input=same_gradient, other=lambda grad, alpha: grad * -alpha)
@holomorphic
def sub(input: Operand, other: Operand, *, alpha: float = 1, out: Out = None) -> Values:
    return _subtract(input, other, alpha)


@primitive("RsubBackward1", input=lambda grad: -grad)
@takes_complex
def _subtract_from_number(number: float, input: Tensor) -> Values:
    return _subtract(number, input, 1)


@primitive(
    "MulBackward0", input=lambda grad, other: grad * other, other=lambda grad, input: grad * input
)
@holomorphic
def mul(input: Operand, other: Operand, *, out: Out = None) -> Values:
    return promoted(operator.mul, input, other)


@op
def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Out = None
) -> Tensor:
    if rounding_mode is None:
        return _true_divide(input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise RuntimeError(
            "div expected rounding_mode to be one of None, 'trunc', or 'floor' "
            f"but found '{rounding_mode}'"
        )
    return _rounded_divide(input, other, rounding_mode)


@primitive(
    "DivBackward0",
    input=lambda grad, other: grad / other,
    other=lambda grad, input, other: -grad * (input / other / other),
)
@holomorphic
def _true_divide(input: Operand, other: Operand) -> Values:
    return floating_pair(np.true_divide, input, other)


def check_divisor(dividend: Operand, divisor: Operand) -> None:
    if (
        common_type(dividend, divisor).kind not in INEXACT_KINDS
        and not values_of(divisor, INT64).all()
    ):
        raise RuntimeError("ZeroDivisionError")


@primitive("DivBackward2", input=zero_gradient, other=zero_gradient)
def _rounded_divide(input: Operand, other: Operand, rounding_mode: str) -> Values:
    def truncated(x: Array, y: Array) -> Values:
        is_real = np.result_type(x, y).kind in INEXACT_KINDS
        return np.trunc(x / y) if is_real else (x - np.fmod(x, y)) // y

    check_divisor(input, other)
    return promoted(np.floor_divide if rounding_mode == "floor" else truncated, input, other)


def _no_gradient_of_floor_divide(grad: Tensor) -> Tensor:
    raise RuntimeError("derivative for aten::floor_divide is not implemented")


@primitive(
    "torch::autograd::NotImplemented",
    input=_no_gradient_of_floor_divide,
    other=_no_gradient_of_floor_divide,
)
def floor_divide(input: Operand, other: Operand, *, out: Out = None) -> Values:
    check_divisor(input, other)
    return promoted(np.floor_divide, input, other)


@op
def remainder(input: Operand, other: Operand, *, out: Out = None) -> Tensor:
    check_divisor(input, other)
    return _remainder(input, other) if is_tensor(other) else _remainder_of_number(input, other)


@primitive("RemainderBackward0", input=same_gradient)
def _remainder_of_number(input: Operand, other: float) -> Values:
    return promoted(np.remainder, input, other)


@primitive(
    "RemainderBackward1",
    input=same_gradient,
    other=lambda grad, input, other: -grad * div(input, other, rounding_mode="floor"),
)
def _remainder(input: Operand, other: Tensor) -> Values:
    return promoted(np.remainder, input, other)


@op
def pow(input: Operand, exponent: Operand, *, out: Out = None) -> Tensor:
    if not is_tensor(exponent):
        return _power_by_number(input, exponent)
    return _power(input, exponent) if is_tensor(input) else _power_of_number(input, exponent)


def _power_rule(grad: Tensor, input: Tensor, exponent: float) -> Tensor:
    return zero_gradient(grad) if exponent == 0 else grad * (exponent * input ** (exponent - 1))


@primitive("PowBackward0", input=_power_rule)
@holomorphic
def _power_by_number(input: Operand, exponent: float) -> Values:
    dtype = common_type(input, exponent)
    if dtype.kind not in INEXACT_KINDS and exponent < 0:
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    if exponent == 3:
        return compute(lambda x: x * x * x, dtype, input)
    # The operator, unlike `np.power`, has fast paths for the common exponents.
    return compute(lambda x: x ** x.dtype.type(exponent).item(), dtype, input)


def _raise_to(base: Array, exponent: Array) -> Values:
    if np.result_type(base, exponent).kind in INEXACT_KINDS:
        return np.power(base, exponent)
    return np.power(base, np.abs(exponent)) * ((exponent >= 0) | (np.abs(base) == 1))


def _exponent_gradient(grad: Tensor, input: Tensor, exponent: Tensor, result: Tensor) -> Tensor:
    slope = result * input.to(result.dtype).log()
    return grad * _masked(slope, ~((input == 0) & exponent.isreal() & (exponent.real >= 0)))


def _base_gradient(grad: Tensor, input: Tensor, exponent: Tensor, result: Tensor) -> Tensor:
    return _masked(grad * (exponent * input ** (exponent - 1)), exponent != 0).to(result.dtype)


@primitive("PowBackward1", input=_base_gradient, exponent=_exponent_gradient)
@holomorphic
def _power(input: Tensor, exponent: Tensor) -> Values:
    return promoted(_raise_to, input, exponent)


@primitive(
    "PowBackward2",
    exponent=lambda grad, base, exponent, result: _exponent_gradient(
        grad, result.new_tensor(base), exponent, result
    ),
)
@holomorphic
def _power_of_number(base: float, exponent: Tensor) -> Values:
    return row_major(promoted(_raise_to, base, exponent))


@op
def square(input: Tensor, *, out: Out = None) -> Tensor:
    return _power_by_number(input, 2)


def _over_squared_radius(grad: Tensor, numerator: Tensor, input: Tensor, other: Tensor) -> Tensor:
    squared = input * input + other * other
    return grad * numerator * _masked(squared.reciprocal(), squared != 0)


@primitive(
    "Atan2Backward0",
    input=lambda grad, input, other: _over_squared_radius(grad, other, input, other),
    other=lambda grad, input, other: _over_squared_radius(grad, -input, input, other),
)
def atan2(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return floating_pair(np.arctan2, input, other)


@primitive(
    "HypotBackward0",
    input=lambda grad, input, result: grad * (input / result),
    other=lambda grad, other, result: grad * (other / result),
)
def hypot(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return floating_pair(np.hypot, input, other)


def log_add_exp(x: Array, y: Array) -> Values:
    if x.dtype.kind != "c":
        return np.logaddexp(x, y)
    larger, smaller = np.where(x.real < y.real, y, x), np.where(x.real < y.real, x, y)
    total = larger + special().log1p(np.exp(smaller - larger))
    return np.where(np.isneginf(smaller.real), larger, total)


@primitive(
    "LogaddexpBackward0",
    input=lambda grad, input, other: grad / (1 + (other - input).exp()),
    other=lambda grad, input, other: grad / (1 + (input - other).exp()),
)
@holomorphic
def logaddexp(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return floating_pair(log_add_exp, input, other)


def x_log_y(x: Array, y: Array) -> Values:
    y = np.asarray(y, x.dtype)
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))


@primitive(
    "XlogyBackward0",
    input=lambda grad, input, other: _masked(grad.xlogy(other), ~((input == 0) & (other <= 0))),
    other=lambda grad, input, other: grad * input / other,
)
def xlogy(input: Operand, other: Operand, *, out: Out = None) -> Values:
    return floating_pair(x_log_y, input, other)


def _gradient_of_larger(grad: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Equal operands share the gradient."""
    return _masked((grad / 2).where(first == second, grad), ~(first < second))


@primitive(
    "MaximumBackward0",
    input=lambda grad, input, other: _gradient_of_larger(grad, input, other),
    other=lambda grad, input, other: _gradient_of_larger(grad, other, input),
)
def maximum(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return promoted(np.maximum, input, other)


@primitive(
    "MinimumBackward0",
    input=lambda grad, input, other: _gradient_of_larger(grad, other, input),
    other=lambda grad, input, other: _gradient_of_larger(grad, input, other),
)
def minimum(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return promoted(np.minimum, input, other)


@primitive(
    "AddcmulBackward0",
    input=same_gradient,
    tensor1=lambda grad, tensor2, value: grad * scaled(tensor2, value),
    tensor2=lambda grad, tensor1, value: grad * scaled(tensor1, value),
)
@holomorphic
def addcmul(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1, out: Out = None
) -> Values:
    return promoted_all(lambda x, a, b: x + value * a * b, input, tensor1, tensor2)


@primitive(
    "AddcdivBackward0",
    input=lambda grad, tensor2: grad,
    tensor1=lambda grad, tensor2, value: grad * (value / tensor2),
    tensor2=lambda grad, tensor1, tensor2, value: -grad * (value * tensor1 / (tensor2 * tensor2)),
)
@holomorphic
def addcdiv(
    input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1, out: Out = None
) -> Values:
    if not (is_inexact(tensor1) or is_inexact(tensor2)):
        raise RuntimeError("Integer division with addcdiv is not supported")
    return promoted_all(lambda x, a, b: x + value * a / b, input, tensor1, tensor2)


@op
def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Out = None) -> Tensor:
    require_floating("lerp", input)
    require_same_type("lerp", input, end)
    return (
        _lerp(input, end, weight)
        if is_tensor(weight)
        else _lerp_by_number(input, end, weight if isinstance(weight, complex) else float(weight))
    )


@primitive(
    "LerpBackward0",
    input=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
)
@holomorphic
def _lerp_by_number(input: Tensor, end: Tensor, weight: float) -> Values:
    # Starting from the nearer end makes both ends exact.
    if abs(weight) < 0.5:
        return promoted(lambda a, b: a + (b - a) * weight, input, end)
    return promoted(lambda a, b: b - (b - a) * (1 - weight), input, end)


@primitive(
    "LerpBackward1",
    input=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
    weight=lambda grad, input, end, weight: grad * (end - input),
)
@holomorphic
def _lerp(input: Tensor, end: Tensor, weight: Tensor) -> Values:
    def kernel(a: Array, b: Array, w: Array) -> Values:
        return np.where(np.abs(w) < 0.5, a + (b - a) * w, b - (b - a) * (1 - w))

    return promoted_all(kernel, input, end, weight)


class ArithmeticMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    logaddexp = logaddexp
    maximum = maximum
    minimum = minimum
    add, add_ = with_inplace(add, optimizer_kernels.add)
    addcdiv, addcdiv_ = with_inplace(addcdiv, optimizer_kernels.addcdiv)
    addcmul, addcmul_ = with_inplace(addcmul, optimizer_kernels.addcmul)
    atan2, atan2_ = with_inplace(atan2)
    div, div_ = with_inplace(div)
    floor_divide, floor_divide_ = with_inplace(floor_divide)
    hypot, hypot_ = with_inplace(hypot)
    lerp, lerp_ = with_inplace(lerp, optimizer_kernels.lerp)
    mul, mul_ = with_inplace(mul, optimizer_kernels.mul)
    pow, pow_ = with_inplace(pow)
    remainder, remainder_ = with_inplace(remainder)
    square, square_ = with_inplace(square)
    sub, sub_ = with_inplace(sub)
    xlogy, xlogy_ = with_inplace(xlogy)
    arctan2 = atan2
    subtract, subtract_ = sub, sub_
    multiply, multiply_ = mul, mul_
    divide, divide_ = true_divide, true_divide_ = div, div_
