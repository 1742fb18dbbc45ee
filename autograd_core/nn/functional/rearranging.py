"""Moving values between the channels and the spatial dimensions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from autograd_core.nn.functional.windows import Window
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Values, op, primitive
from autograd_core.ops.view_copies import _dense_copy
from autograd_core.shapes import Ints, Shape, per_dimension

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "unfold",
]  # fmt: skip


@op
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    factor = upscale_factor
    if input.ndim < 3 or factor <= 0 or input.size(-3) % factor**2:
        raise RuntimeError(
            "pixel_shuffle expects its input's 'channel' dimension to be divisible by the square "
            f"of a positive upscale_factor, but got {list(input.shape)} and {factor}"
        )
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels // factor**2, factor, factor, height, width)
    moved = blocks.movedim((-4, -3), (-3, -1))
    return _dense_copy(moved).view(*batch, channels // factor**2, height * factor, width * factor)


@op
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    factor = downscale_factor
    if input.ndim < 3 or factor <= 0 or input.size(-2) % factor or input.size(-1) % factor:
        raise RuntimeError(
            "pixel_unshuffle expects height and width to be divisible by a positive "
            f"downscale_factor, but got {list(input.shape)} and {factor}"
        )
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels, height // factor, factor, width // factor, factor)
    moved = blocks.movedim((-3, -1), (-4, -3))
    return _dense_copy(moved).view(*batch, channels * factor**2, height // factor, width // factor)


@op
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    if input.ndim < 3 or groups <= 0 or input.size(1) % groups:
        raise RuntimeError(
            "channel_shuffle expects more than 2 dimensions, and channels that are divisible by "
            f"groups, but got {list(input.shape)} and {groups}"
        )
    grouped = input.unflatten(1, (groups, input.size(1) // groups))
    return _dense_copy(grouped.transpose(1, 2)).view(input.shape)


def _window(kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Window:
    kernel, pads = (
        per_dimension(kernel_size, 2, "kernel_size"),
        per_dimension(padding, 2, "padding"),
    )
    return Window(
        kernel,
        per_dimension(stride, 2, "stride"),
        per_dimension(dilation, 2, "dilation"),
        pads,
        pads,
    )


def _unfold_gradient(grad: Tensor, input_shape: Shape, window: Window) -> Tensor:
    return _fold(grad, input_shape[2:], window)


@primitive("Im2ColBackward0", input=_unfold_gradient)
@takes_complex
def _unfold(input: Tensor, window: Window) -> Values:
    windows = window.slide(input._array).copy()
    return windows.reshape(len(input), math.prod(windows.shape[1:4]), math.prod(windows.shape[4:]))


def _fold_gradient(grad: Tensor, window: Window) -> Tensor:
    return _unfold(grad, window)


@primitive("Col2ImBackward0", input=_fold_gradient)
@takes_complex
def _fold(input: Tensor, space: Shape, window: Window) -> Values:
    channels = input.size(1) // math.prod(window.kernel)
    windows = input._array.reshape(len(input), channels, *window.kernel, *window.positions(space))
    return window.overlay(windows, space)


@op
def unfold(
    input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    if input.ndim not in (3, 4):
        raise RuntimeError(
            f"unfold: Expected 3D or 4D (batch mode) input, but got {list(input.shape)}"
        )
    window = _window(kernel_size, dilation, padding, stride)
    return _unfold(input, window) if input.ndim == 4 else _unfold(input[None], window)[0]


@op
def fold(
    input: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    window, space = (
        _window(kernel_size, dilation, padding, stride),
        per_dimension(output_size, 2, "output_size"),
    )
    area, count = math.prod(window.kernel), math.prod(window.positions(space))
    if input.ndim not in (2, 3) or input.size(-2) % area or input.size(-1) != count:
        raise RuntimeError(
            f"fold: Expected input of shape [batch, channels * {area}, {count}], or the same "
            f"without a batch, but got {list(input.shape)}"
        )
    return _fold(input, space, window) if input.ndim == 3 else _fold(input[None], space, window)[0]
