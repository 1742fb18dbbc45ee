"""The activations that gate, shrink or threshold their input."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from autograd_core.nn.functional.activations import leaky_relu, softplus
from autograd_core.ops.complex_support import require_real
from autograd_core.ops.define import Values, op, primitive
from autograd_core.ops.inplace import inplace
from autograd_core.ops.promotion import checked_value, floating, require_floating, require_same_type
from autograd_core.ops.unary import _masked

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "glu", "hardshrink", "hardsigmoid", "hardswish", "mish", "prelu", "rrelu", "softshrink",
    "softsign", "tanhshrink", "threshold",
]  # fmt: skip


@op
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return (_threshold_in_place if inplace else _threshold)(input, threshold, value)


@primitive("ThresholdBackward0", input=lambda grad, input, limit: _masked(grad, ~(input <= limit)))
def _threshold(input: Tensor, limit: float, value: float) -> Values:
    return np.where(input._array <= limit, checked_value(value, input._array.dtype), input._array)


_threshold_in_place = inplace(_threshold)


@op
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return (_hardsigmoid_in_place if inplace else _hardsigmoid)(input)


@primitive("HardsigmoidBackward0", input=lambda grad, input: _masked(grad / 6, input.abs() < 3))
def _hardsigmoid(input: Tensor) -> Values:
    require_floating("hardsigmoid", input)
    return floating(lambda x: np.clip(x + 3, 0, 6) / 6, input)


_hardsigmoid_in_place = inplace(_hardsigmoid)


@op
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return (_hardswish_in_place if inplace else _hardswish)(input)


@primitive(
    "HardswishBackward0",
    input=lambda grad, input: _masked(
        grad.where(input >= 3, grad * (input / 3 + 0.5)), ~(input <= -3)
    ),
)
def _hardswish(input: Tensor) -> Values:
    require_floating("hardswish", input)
    return floating(lambda x: x * np.clip(x + 3, 0, 6) / 6, input)


_hardswish_in_place = inplace(_hardswish)


@op
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return (_mish_in_place if inplace else _mish)(input)


def _mish_gradient(grad: Tensor, input: Tensor) -> Tensor:
    gate = softplus(input).tanh()
    return grad * (gate + input * input.sigmoid() * (1 - gate * gate))


@primitive("MishBackward0", input=_mish_gradient)
def _mish(input: Tensor) -> Values:
    require_floating("mish", input)
    return floating(lambda x: x * np.tanh(np.logaddexp(x, 0)), input)


_mish_in_place = inplace(_mish)


@op
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    require_same_type("prelu", input, weight)
    channels = input.size(1) if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            "Mismatch of parameter numbers and input channel size. Found parameter numbers = "
            f"{weight.numel()} and channel size = {channels}."
        )
    slopes = weight.reshape((-1, *(1,) * (input.ndim - 2)) if input.ndim else ())
    return input.where(input > 0, input * slopes)


@op
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    if not training:
        return leaky_relu(input if inplace else input.contiguous(), (lower + upper) / 2, inplace)
    slopes = input.new_empty(input.shape).uniform_(lower, upper).masked_fill(input > 0, 1)
    return input.mul_(slopes) if inplace else input * slopes


@op
def glu(input: Tensor, dim: int = -1) -> Tensor:
    require_real("glu", input)
    if not input.ndim or input.size(dim) % 2:
        raise RuntimeError(
            f"Halving dimension must be even, but dimension {dim} of {list(input.shape)} is not"
        )
    values, gates = input.tensor_split(2, dim)
    return values * gates.sigmoid()


@op
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    require_real("hardshrink", input)
    return _masked(input, ~(input.abs() <= lambd))


@op
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    if lambd < 0:
        raise RuntimeError(f"lambda must be greater or equal to 0, but found to be {lambd}.")
    return _masked(input - input.sign() * lambd, ~(input.abs() <= lambd))


@op
def softsign(input: Tensor) -> Tensor:
    return input / (input.abs() + 1)


@op
def tanhshrink(input: Tensor) -> Tensor:
    return input - input.tanh()
