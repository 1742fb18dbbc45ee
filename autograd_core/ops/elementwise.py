"""The less common elementwise functions, most of which are a line of other ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autograd_core.dtypes import BY_NUMPY_TYPE, double_type
from autograd_core.ops.arithmetic import pow, sub
from autograd_core.ops.complex_support import require_real
from autograd_core.ops.define import (
    Out,
    Outs,
    Values,
    constant,
    multi_primitive,
    op,
    primitive,
    same_gradient,
    zero_gradient,
)
from autograd_core.ops.inplace import with_copying_inplace, with_inplace
from autograd_core.ops.promotion import (
    as_float_type,
    common_type,
    floating_pair,
    require_floating,
    require_same_type,
    values_of,
)
from autograd_core.ops.selection import where
from autograd_core.ops.unary import _masked
from autograd_core.tensor_base import Operand, is_tensor

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "copysign", "deg2rad", "fill", "float_power", "fmax", "fmin", "frexp", "heaviside", "ldexp",
    "logaddexp2", "nextafter", "positive", "rad2deg", "rsub", "signbit", "sinc",
]  # fmt: skip


def _as_inexact(input: Tensor) -> Tensor:
    return input.to(BY_NUMPY_TYPE[as_float_type(input._array.dtype)])


@op
def positive(input: Tensor) -> Tensor:
    return +input


@op
def rsub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


@op
def fill(input: Tensor, value: Operand) -> Tensor:
    return input.clone().fill_(value)


@op
def deg2rad(input: Tensor, *, out: Out = None) -> Tensor:
    require_real("deg2rad", input)
    return input * (math.pi / 180)


@op
def rad2deg(input: Tensor, *, out: Out = None) -> Tensor:
    require_real("rad2deg", input)
    return input * (180 / math.pi)


@primitive(
    "CopysignBackward0",
    input=lambda grad, input, result: grad * (input.sign() * result.sign()),
    other=zero_gradient,
)
def copysign(input: Tensor, other: Operand, *, out: Out = None) -> Values:
    return floating_pair(np.copysign, input, other)


@constant
def signbit(input: Tensor, *, out: Out = None) -> Values:
    return np.signbit(input._array)


@constant
def heaviside(input: Tensor, values: Tensor, *, out: Out = None) -> Values:
    require_same_type("heaviside", input, values)
    x = input._array
    return np.where(x == 0, values._array, (x > 0).astype(x.dtype))


@primitive("NextafterBackward0", input=same_gradient, other=zero_gradient)
def nextafter(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    dtype = as_float_type(common_type(input, other))
    return np.nextafter(values_of(input, dtype), values_of(other, dtype))


@op
def float_power(input: Operand, exponent: Operand, *, out: Out = None) -> Tensor:
    dtype = BY_NUMPY_TYPE[double_type(common_type(input, exponent))]
    return pow(*(each.to(dtype) if is_tensor(each) else each for each in (input, exponent)))


@op
def fmax(input: Tensor, other: Tensor, *, out: Out = None) -> Tensor:
    return where((input >= other) | other.isnan(), input, other)


@op
def fmin(input: Tensor, other: Tensor, *, out: Out = None) -> Tensor:
    return where((input <= other) | other.isnan(), input, other)


class MantissaAndExponent(NamedTuple):
    """The result of `frexp`."""

    mantissa: Tensor
    exponent: Tensor


@op
def frexp(input: Tensor, *, out: Outs = None) -> MantissaAndExponent:
    require_floating("frexp", input)
    return MantissaAndExponent(*_frexp(input))


@multi_primitive(
    "FrexpBackward0",
    MantissaAndExponent._fields,
    input=lambda grad, exponent: grad / exponent.to(grad).exp2(),
)
def _frexp(input: Tensor) -> Values:
    return np.frexp(input._array)


@op
def ldexp(input: Tensor, other: Tensor, *, out: Out = None) -> Tensor:
    dtype = BY_NUMPY_TYPE[as_float_type(common_type(input, other))]
    return input * other.to(dtype).exp2()


@primitive(
    "Logaddexp2Backward0",
    input=lambda grad, input, other: grad / (1 + (other - input).exp2()),
    other=lambda grad, input, other: grad / (1 + (input - other).exp2()),
)
def logaddexp2(input: Tensor, other: Tensor, *, out: Out = None) -> Values:
    return floating_pair(np.logaddexp2, input, other)


@op
def sinc(input: Tensor, *, out: Out = None) -> Tensor:
    turn = _as_inexact(input) * math.pi
    # Near zero the quotient's derivatives cancel badly, so the series takes over.
    is_small = turn.abs() < 1e-2
    small, large = _masked(turn, is_small).square(), turn.masked_fill(is_small, 1)
    return (1 - small / 6 * (1 - small / 20 * (1 - small / 42))).where(
        is_small, large.sin() / large
    )


class ElementwiseMethods:
    """This file's ops, as methods of `Tensor`."""

    fmax = fmax
    fmin = fmin
    frexp = frexp
    logaddexp2 = logaddexp2
    positive = positive
    signbit = signbit
    copysign, copysign_ = with_copying_inplace(copysign)
    deg2rad, deg2rad_ = with_copying_inplace(deg2rad)
    float_power, float_power_ = with_copying_inplace(float_power)
    heaviside, heaviside_ = with_inplace(heaviside)
    ldexp, ldexp_ = with_copying_inplace(ldexp)
    nextafter, nextafter_ = with_inplace(nextafter)
    rad2deg, rad2deg_ = with_copying_inplace(rad2deg)
    sinc, sinc_ = with_copying_inplace(sinc)
