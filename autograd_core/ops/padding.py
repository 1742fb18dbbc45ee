"""Padding and cropping the last dimensions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Values, op, primitive
from autograd_core.ops.promotion import checked_value
from autograd_core.ops.scatter import index_select
from autograd_core.shapes import Shape, as_ints
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

_NUMPY_PAD_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@op
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """`pad` holds a pair for each of the last dimensions, the last one first. Negative crops."""
    _check_pairs(input, pad)
    if mode == "constant":
        return _constant_pad(input, as_ints(pad), value or 0)
    if mode not in _NUMPY_PAD_MODES or not 1 <= input.ndim - len(pad) // 2 <= 2:
        raise NotImplementedError(
            f"Padding {list(pad)} in mode '{mode}' is not supported for shape {list(input.shape)}"
        )
    if value:
        raise RuntimeError(f'Padding mode "{mode}" doesn\'t take in value argument')
    for axis, before, after in _pads_by_axis(input.ndim, pad):
        size = input.size(axis)
        if size + before + after < 0:
            raise RuntimeError(f"Padding {list(pad)} crops more than {list(input.shape)} has")
        if mode == "circular" and min(before, after) < 0:
            # Here alone, what is cropped is not a source for the other side.
            size += min(before, 0) + min(after, 0)
            input, before, after = (
                input.narrow(axis, max(-before, 0), size),
                max(before, 0),
                max(after, 0),
            )
        if mode != "replicate" and max(before, after) > size - (mode == "reflect"):
            raise RuntimeError(
                f"Padding size ({before}, {after}) is too large for dimension {axis} of input "
                f"{list(input.shape)} in mode '{mode}'"
            )
        margin = max(before, after, 0)
        sources = np.pad(np.arange(size), margin, _NUMPY_PAD_MODES[mode])
        input = index_select(input, axis, wrap(sources[margin - before : margin + size + after]))
    return input


@op
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    _check_pairs(input, pad)
    return _constant_pad(input, as_ints(pad), value)


def _check_pairs(input: Tensor, pad: Sequence[int]) -> None:
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(
            f"Padding length must be even and at most twice the input's {input.ndim} dimensions, "
            f"but got {list(pad)}"
        )


def _pads_by_axis(ndim: int, pad: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    return zip(reversed(range(ndim)), pad[::2], pad[1::2], strict=False)


def _crop(grad: Tensor, pad: Shape) -> Tensor:
    return _constant_pad(grad, tuple(-amount for amount in pad), 0)


@primitive("ConstantPadNdBackward0", input=_crop)
@takes_complex
def _constant_pad(input: Tensor, pad: Shape, value: float) -> Values:
    shape = list(input.shape)
    source, target = [slice(None)] * input.ndim, [slice(None)] * input.ndim
    for axis, before, after in _pads_by_axis(input.ndim, pad):
        kept = shape[axis] + min(before, 0) + min(after, 0)
        if kept < 0:
            raise RuntimeError(
                f"Padding {list(pad)} crops more than the input {list(input.shape)} has"
            )
        shape[axis] += before + after
        source[axis] = slice(max(-before, 0), max(-before, 0) + kept)
        target[axis] = slice(max(before, 0), max(before, 0) + kept)
    padded = np.full(shape, checked_value(value, input._array.dtype))
    padded[tuple(target)] = input._array[tuple(source)]
    return padded
