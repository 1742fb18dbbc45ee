"""Convolutions, as matrix products with the input's windows.

A convolution, its transpose and its weight gradient are each linear in both their tensors, and
each one's gradients are the other two.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from autograd_core.memory import Array
from autograd_core.nn.functional.layers import pad
from autograd_core.nn.functional.windows import Window
from autograd_core.ops.complex_support import holomorphic
from autograd_core.ops.define import Values, op, primitive
from autograd_core.ops.products import multiply_matrices
from autograd_core.ops.promotion import require_same_type
from autograd_core.shapes import Ints, Shape, per_dimension
from autograd_core.summation import accurate_sum

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
]  # fmt: skip


def _columns(input: Array, window: Window, groups: int) -> Array:
    """[batch, group, channel and place in the kernel, position]."""
    windows = window.slide(input)
    depth = input.shape[1] // groups * math.prod(window.kernel)
    return windows.reshape(len(input), groups, depth, math.prod(windows.shape[input.ndim :]))


def _by_group(array: Array, groups: int) -> Array:
    """[batch, group, channel, position]."""
    return array.reshape(len(array), groups, array.shape[1] // groups, math.prod(array.shape[2:]))


def _with_bias(result: Array, bias: Tensor | None) -> Array:
    if bias is not None:
        result += bias._array.reshape(-1, *(1,) * (result.ndim - 2))
    return result


def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum((0, *range(2, grad.ndim)))


def _convolution_gradients(
    grad: Tensor, needs: Sequence[bool], input: Tensor, weight: Tensor, window: Window, groups: int
) -> tuple[Tensor | None, ...]:
    return (
        _transposed(grad, weight, None, window, groups, input.shape[2:]) if needs[0] else None,
        _weight_gradient(input, grad, window, groups) if needs[1] else None,
        _bias_gradient(grad) if needs[2] else None,
    )


@primitive(
    "ConvolutionBackward0", **dict.fromkeys(("input", "weight", "bias"), _convolution_gradients)
)
@holomorphic
def _convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Values:
    filters = weight._array.reshape(groups, len(weight) // groups, -1)
    result = multiply_matrices(filters, _columns(input._array, window, groups))
    return _with_bias(
        result.reshape(len(input), len(weight), *window.positions(input.shape[2:])), bias
    )


def _transposed_gradients(
    grad: Tensor, needs: Sequence[bool], input: Tensor, weight: Tensor, window: Window, groups: int
) -> tuple[Tensor | None, ...]:
    return (
        _convolution(grad, weight, None, window, groups) if needs[0] else None,
        _weight_gradient(grad, input, window, groups) if needs[1] else None,
        _bias_gradient(grad) if needs[2] else None,
    )


@primitive(
    "ConvolutionBackward0", **dict.fromkeys(("input", "weight", "bias"), _transposed_gradients)
)
@holomorphic
def _transposed(
    input: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int, space: Shape
) -> Values:
    filters = weight._array.reshape(groups, len(weight) // groups, -1)
    columns = multiply_matrices(filters.swapaxes(1, 2), _by_group(input._array, groups))
    windows = columns.reshape(len(input), groups * weight.size(1), *window.kernel, *input.shape[2:])
    return _with_bias(window.overlay(windows, space), bias)


@primitive(
    "ConvolutionBackwardBackward0",
    input=lambda grad, input_shape, grad_output, window, groups: _transposed(
        grad_output, grad, None, window, groups, input_shape[2:]
    ),
    grad_output=lambda grad, input, window, groups: _convolution(input, grad, None, window, groups),
)
@holomorphic
def _weight_gradient(input: Tensor, grad_output: Tensor, window: Window, groups: int) -> Values:
    columns = _columns(input._array, window, groups).swapaxes(2, 3)
    by_sample = multiply_matrices(_by_group(grad_output._array, groups), columns)
    filters = accurate_sum(by_sample, (0,)).astype(by_sample.dtype, copy=False)
    return filters.reshape(grad_output.size(1), input.size(1) // groups, *window.kernel)


def _batched(
    name: str, dims: int, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int
) -> Tensor:
    """Check a convolution's tensors, and return the input with a batch dimension."""
    if input.ndim not in (dims + 1, dims + 2) or weight.ndim != dims + 2:
        raise RuntimeError(
            f"Expected {dims + 1}D (unbatched) or {dims + 2}D (batched) input to {name} and a "
            f"{dims + 2}D weight, but got input of size: {list(input.shape)} and weight of size: "
            f"{list(weight.shape)}"
        )
    require_same_type(name, input, weight, bias)
    channels_in, channels_out = weight.size(1) * groups, len(weight)
    if "transpose" in name:
        channels_in, channels_out = channels_out, channels_in
    given = f"Given groups={groups}, weight of size {list(weight.shape)}, expected"
    if groups <= 0 or len(weight) % groups:
        raise RuntimeError(f"{given} weight to be divisible by groups at dimension 0")
    if input.size(-dims - 1) != channels_in:
        raise RuntimeError(
            f"{given} input{list(input.shape)} to have {channels_in} channels, but got "
            f"{input.size(-dims - 1)} channels instead"
        )
    if bias is not None and bias.shape != (channels_out,):
        raise RuntimeError(f"{given} bias of size [{channels_out}], but got {list(bias.shape)}")
    return input if input.ndim == dims + 2 else input.unsqueeze(0)


def window_of(weight: Tensor, stride: Ints, padding: Ints | str, dilation: Ints) -> Window:
    dims = weight.ndim - 2
    pads = per_dimension(0 if isinstance(padding, str) else padding, dims, "padding")
    strides = per_dimension(stride, dims, "stride")
    window = Window(
        weight.shape[2:], strides, per_dimension(dilation, dims, "dilation"), pads, pads
    )
    if padding == "same":
        if set(strides) != {1}:
            raise RuntimeError("padding='same' is not supported for strided convolutions")
        before = tuple((reach - 1) // 2 for reach in window.reach)
        return window._replace(before=before, after=tuple(reach // 2 for reach in window.reach))
    if isinstance(padding, str) and padding != "valid":
        raise RuntimeError(f"Invalid padding string: '{padding}'")
    return window


def _convolve(
    dims: int, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int, *steps: Any
) -> Tensor:
    batch = _batched(f"conv{dims}d", dims, input, weight, bias, groups)
    result = _convolution(batch, weight, bias, window_of(weight, *steps), groups)
    return result if batch is input else result.squeeze(0)


@op
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    return _convolve(1, input, weight, bias, groups, stride, padding, dilation)


@op
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    return _convolve(2, input, weight, bias, groups, stride, padding, dilation)


@op
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    return _convolve(3, input, weight, bias, groups, stride, padding, dilation)


def _convolve_transposed(
    dims: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    output_padding: Ints,
    *steps: Any,
) -> Tensor:
    batch = _batched(f"conv_transpose{dims}d", dims, input, weight, bias, groups)
    window = window_of(weight, *steps)
    extra = per_dimension(output_padding, dims, "output_padding")
    if any(map(operator.ge, extra, map(max, window.stride, window.dilation))):
        raise RuntimeError("output padding must be smaller than either stride or dilation")
    space = tuple(map(operator.add, window.covered(batch.shape[2:]), extra))
    if min(space) <= 0:
        raise RuntimeError(f"Output size {list(space)} is too small, for input {list(input.shape)}")
    # Output padding of a stride or more adds window positions. Their input is zero.
    missing = [
        count - size for count, size in zip(window.positions(space), batch.shape[2:], strict=True)
    ]
    amounts = [amount for count in reversed(missing) for amount in (0, count)]
    padded = pad(batch, amounts) if any(missing) else batch
    result = _transposed(padded, weight, bias, window, groups, space)
    return result if batch is input else result.squeeze(0)


@op
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    steps = stride, padding, dilation
    return _convolve_transposed(1, input, weight, bias, groups, output_padding, *steps)


@op
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    steps = stride, padding, dilation
    return _convolve_transposed(2, input, weight, bias, groups, output_padding, *steps)


@op
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    steps = stride, padding, dilation
    return _convolve_transposed(3, input, weight, bias, groups, output_padding, *steps)
