"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core.dtypes import BOOL, FLOAT_KINDS, largest_float, real_type
from autograd_core.memory import Array
from autograd_core.ops.complex_support import holomorphic, takes_complex
from autograd_core.ops.define import Out, Values, op, primitive, zero_gradient
from autograd_core.ops.inplace import inplace, with_inplace
from autograd_core.ops.promotion import floating
from autograd_core.requirements import load
from autograd_core.tensor_base import is_inexact

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "digamma",
    "erf", "erfc", "exp", "expm1", "floor", "lgamma", "log", "log1p", "log2", "log10", "logit",
    "nan_to_num", "neg", "reciprocal", "relu", "round", "rsqrt", "sgn", "sigmoid", "sign", "sin",
    "sinh", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def special() -> Any:
    """SciPy's special functions, which take long to import."""
    return load("scipy.special")


def zero_unless(keep: Array, values: Array) -> Values:
    """`where(keep, values, 0)` without a branch an element: the bits are multiplied as integers."""
    if values.dtype.kind not in FLOAT_KINDS:
        return np.where(keep, values, values.dtype.type(0))
    return (values.view(f"i{values.itemsize}") * keep).view(values.dtype)


def _masked_gradient(grad: Tensor, keep: Tensor) -> Tensor:
    return _masked(grad, keep)


@primitive("WhereBackward0", input=_masked_gradient)
@takes_complex
def _masked(input: Tensor, keep: Tensor) -> Values:
    """Zero where `keep` is false, also for a NaN or an infinity."""
    return zero_unless(keep._array, input._array)


def _step(function: Callable[..., Values], input: Tensor) -> Values:
    return floating(function, input) if input.is_floating_point() else input._array.copy()


@primitive("AbsBackward0", input=lambda grad, input: grad * input.sgn())
@takes_complex
def abs(input: Tensor, *, out: Out = None) -> Values:
    return np.abs(input._array)


def _abs(input: Tensor) -> Tensor:
    if input.is_complex():
        raise RuntimeError("In-place abs is not supported for complex tensors.")
    return abs(input)


@primitive("AcosBackward0", input=lambda grad, input: grad * -(1 - input * input).rsqrt())
@holomorphic
def acos(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.arccos, input)


def _acosh_gradient(grad: Tensor, input: Tensor) -> Tensor:
    if input.is_complex():
        # One root of the product would have the wrong sign in the left half-plane.
        return grad * ((input + 1).rsqrt() * (input - 1).rsqrt())
    return grad * (input * input - 1).rsqrt()


@primitive("AcoshBackward0", input=_acosh_gradient)
@holomorphic
def acosh(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.arccosh, input)


@primitive("AsinBackward0", input=lambda grad, input: grad * (1 - input * input).rsqrt())
@holomorphic
def asin(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.arcsin, input)


@primitive("AsinhBackward0", input=lambda grad, input: grad * (input * input + 1).rsqrt())
@holomorphic
def asinh(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.arcsinh, input)


@primitive("AtanBackward0", input=lambda grad, input: grad / (input * input + 1))
@holomorphic
def atan(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.arctan, input)


@primitive("AtanhBackward0", input=lambda grad, input: grad / (1 - input * input))
@holomorphic
def atanh(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.arctanh, input)


@primitive("CeilBackward0", input=zero_gradient)
def ceil(input: Tensor, *, out: Out = None) -> Values:
    return _step(np.ceil, input)


@primitive("CosBackward0", input=lambda grad, input: grad * -input.sin())
@holomorphic
def cos(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.cos, input)


@primitive("CoshBackward0", input=lambda grad, input: grad * input.sinh())
@holomorphic
def cosh(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.cosh, input)


def _polygamma_gradient(grad: Tensor, n: int, input: Tensor) -> Tensor:
    return grad * _polygamma(n + 1, input)


@primitive("DigammaBackward0", input=lambda grad, input: _polygamma_gradient(grad, 0, input))
def digamma(input: Tensor, *, out: Out = None) -> Values:
    return floating(special().digamma, input)


@primitive("PolygammaBackward0", input=_polygamma_gradient)
def _polygamma(n: int, input: Tensor) -> Values:
    return floating(lambda x: special().polygamma(n, x).astype(x.dtype), input)


def _erf_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return 2 / math.sqrt(math.pi) * (-input * input).exp() * grad


@primitive("ErfBackward0", input=_erf_gradient)
def erf(input: Tensor, *, out: Out = None) -> Values:
    return floating(special().erf, input)


@primitive("ErfcBackward0", input=lambda grad, input: _erf_gradient(-grad, input))
def erfc(input: Tensor, *, out: Out = None) -> Values:
    return floating(special().erfc, input)


@primitive("ExpBackward0", input=lambda grad, result: grad * result)
@holomorphic
def exp(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.exp, input)


@primitive("Expm1Backward0", input=lambda grad, result: grad * (result + 1))
@holomorphic
def expm1(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.expm1, input)


@primitive("FloorBackward0", input=zero_gradient)
def floor(input: Tensor, *, out: Out = None) -> Values:
    return _step(np.floor, input)


@primitive("LgammaBackward0", input=lambda grad, input: grad * input.digamma())
def lgamma(input: Tensor, *, out: Out = None) -> Values:
    return floating(lambda x: np.where(np.isinf(x), np.inf, special().gammaln(x)), input)


@primitive("LogBackward0", input=lambda grad, input: grad / input)
@holomorphic
def log(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.log, input)


@primitive("Log10Backward0", input=lambda grad, input: grad / (input * math.log(10)))
@holomorphic
def log10(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.log10, input)


@primitive("Log1PBackward0", input=lambda grad, input: grad / (input + 1))
@holomorphic
def log1p(input: Tensor, *, out: Out = None) -> Values:
    # NumPy's loses the digits of a small complex number.
    return floating(special().log1p if input.is_complex() else np.log1p, input)


@primitive("Log2Backward0", input=lambda grad, input: grad / (input * math.log(2)))
@holomorphic
def log2(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.log2, input)


def _logit_gradient(grad: Tensor, input: Tensor, eps: float | None) -> Tensor:
    low, outside = (0.0, math.nan) if eps is None else (eps, 0.0)
    return (grad / (input * (1 - input))).where(~((input < low) | (input > 1 - low)), outside)


@primitive("LogitBackward0", input=_logit_gradient)
def logit(input: Tensor, eps: float | None = None, *, out: Out = None) -> Values:
    def kernel(x: Array) -> Values:
        x = x if eps is None else np.where(x < eps, eps, np.minimum(x, 1 - eps))
        return np.log(x / (1 - x))

    return floating(kernel, input)


@primitive("NanToNumBackward0", input=lambda grad, input: grad * input.isfinite())
@takes_complex
def nan_to_num(
    input: Tensor,
    nan: float | None = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Out = None,
) -> Values:
    if not is_inexact(input):
        return input._array.copy()
    largest = largest_float(real_type(input._array.dtype))
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return floating(lambda x: np.nan_to_num(x, nan=nan or 0.0, posinf=high, neginf=low), input)


@primitive("NegBackward0", input=lambda grad: -grad)
@takes_complex
def neg(input: Tensor, *, out: Out = None) -> Values:
    if input._array.dtype == BOOL:
        raise RuntimeError(
            "Negation, the `-` operator, on a bool tensor is not supported. Use `~`."
        )
    return np.negative(input._array)


@primitive("ReciprocalBackward0", input=lambda grad, result: -grad * (result * result))
@holomorphic
def reciprocal(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.reciprocal, input)


@primitive("ReluBackward0", input=lambda grad, result: _masked(grad, result != 0))
def relu(input: Tensor) -> Values:
    return np.maximum(input._array, input._array.dtype.type(0))


@primitive("RoundBackward0", input=zero_gradient)
def round(input: Tensor, *, decimals: int = 0, out: Out = None) -> Values:
    return _step(lambda x: np.round(x, decimals), input)


@primitive("RsqrtBackward0", input=lambda grad, result: -0.5 * grad * result**3)
@holomorphic
def rsqrt(input: Tensor, *, out: Out = None) -> Values:
    return floating(lambda x: 1 / np.sqrt(x), input)


def logistic(x: Array) -> Values:
    return 1 / (1 + np.exp(-x))


def _sigmoid_gradient(grad: Tensor, result: Tensor) -> Tensor:
    return _sigmoid_backward(grad, result)


@primitive("SigmoidBackward0", input=_sigmoid_gradient)
@holomorphic
def sigmoid(input: Tensor, *, out: Out = None) -> Values:
    return floating(logistic, input)


@primitive(
    "SigmoidBackwardBackward0",
    grad_output=lambda grad, output: _sigmoid_gradient(grad, output),
    output=lambda grad, grad_output, output: grad * grad_output * (1 - 2 * output),
)
@holomorphic
def _sigmoid_backward(grad_output: Tensor, output: Tensor) -> Values:
    return grad_output._array * (1 - output._array) * output._array


@primitive("SignBackward0", input=zero_gradient)
def sign(input: Tensor, *, out: Out = None) -> Values:
    x = input._array
    return x.copy() if x.dtype == BOOL else np.subtract(x > 0, x < 0, dtype=x.dtype)


@op
def sgn(input: Tensor, *, out: Out = None) -> Tensor:
    return _unit_direction(input) if input.is_complex() else sign(input)


def _direction_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    across = _masked(grad - result * result * grad.conj(), input != 0)
    return across / (2 * input.abs().masked_fill(input == 0, 1))


@primitive("SgnBackward0", input=_direction_gradient)
@takes_complex
def _unit_direction(input: Tensor) -> Values:
    z = input._array
    return zero_unless(z != 0, z / np.abs(z))


@primitive("SinBackward0", input=lambda grad, input: grad * input.cos())
@holomorphic
def sin(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.sin, input)


@primitive("SinhBackward0", input=lambda grad, input: grad * input.cosh())
@holomorphic
def sinh(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.sinh, input)


@primitive("SqrtBackward0", input=lambda grad, result: grad / (2 * result))
@holomorphic
def sqrt(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.sqrt, input)


@primitive("TanBackward0", input=lambda grad, result: grad * (1 + result * result))
@holomorphic
def tan(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.tan, input)


def _tanh_gradient(grad: Tensor, result: Tensor) -> Tensor:
    return _tanh_backward(grad, result)


@primitive("TanhBackward0", input=_tanh_gradient)
@holomorphic
def tanh(input: Tensor, *, out: Out = None) -> Values:
    return floating(np.tanh, input)


@primitive(
    "TanhBackwardBackward0",
    grad_output=lambda grad, output: _tanh_gradient(grad, output),
    output=lambda grad, grad_output, output: grad * (-2 * output * grad_output),
)
@holomorphic
def _tanh_backward(grad_output: Tensor, output: Tensor) -> Values:
    y = output._array
    return grad_output._array * (1.0 - y * y)


@primitive("TruncBackward0", input=zero_gradient)
def trunc(input: Tensor, *, out: Out = None) -> Values:
    return _step(np.trunc, input)


class UnaryMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    abs, abs_ = abs, inplace(_abs)
    acos, acos_ = with_inplace(acos)
    acosh, acosh_ = with_inplace(acosh)
    asin, asin_ = with_inplace(asin)
    asinh, asinh_ = with_inplace(asinh)
    atan, atan_ = with_inplace(atan)
    atanh, atanh_ = with_inplace(atanh)
    ceil, ceil_ = with_inplace(ceil)
    cos, cos_ = with_inplace(cos)
    cosh, cosh_ = with_inplace(cosh)
    digamma, digamma_ = with_inplace(digamma)
    erf, erf_ = with_inplace(erf)
    erfc, erfc_ = with_inplace(erfc)
    exp, exp_ = with_inplace(exp)
    expm1, expm1_ = with_inplace(expm1)
    floor, floor_ = with_inplace(floor)
    lgamma, lgamma_ = with_inplace(lgamma)
    log, log_ = with_inplace(log)
    log10, log10_ = with_inplace(log10)
    log1p, log1p_ = with_inplace(log1p)
    log2, log2_ = with_inplace(log2)
    logit, logit_ = with_inplace(logit)
    nan_to_num, nan_to_num_ = with_inplace(nan_to_num)
    neg, neg_ = with_inplace(neg)
    reciprocal, reciprocal_ = with_inplace(reciprocal)
    relu, relu_ = with_inplace(relu)
    round, round_ = with_inplace(round)
    rsqrt, rsqrt_ = with_inplace(rsqrt)
    sgn, sgn_ = with_inplace(sgn)
    sigmoid, sigmoid_ = with_inplace(sigmoid)
    sign, sign_ = with_inplace(sign)
    sin, sin_ = with_inplace(sin)
    sinh, sinh_ = with_inplace(sinh)
    sqrt, sqrt_ = with_inplace(sqrt)
    tan, tan_ = with_inplace(tan)
    tanh, tanh_ = with_inplace(tanh)
    trunc, trunc_ = with_inplace(trunc)
    absolute, negative = abs, neg
    arccos, arcsin, arctan = acos, asin, atan
    absolute_, negative_ = abs_, neg_
    arccos_, arcsin_, arctan_ = acos_, asin_, atan_
    arccosh_, arcsinh_, arctanh_, fix_ = acosh_, asinh_, atanh_, trunc_
    arccosh, arcsinh, arctanh, fix = acosh, asinh, atanh, trunc
