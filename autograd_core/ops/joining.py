"""Ops that copy elements into a new arrangement: joining, repeating, flipping and rolling."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from autograd_core import dtypes
from autograd_core.autograd.history import gradient_edge, set_history
from autograd_core.autograd.hooks import Grads
from autograd_core.autograd.node import Needs, Node, output_info
from autograd_core.autograd.state import state
from autograd_core.autograd.tangents import Level, set_tangent, tangent_of
from autograd_core.dtypes import INT64, NumpyType
from autograd_core.memory import Array, row_major
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Out, Values, op, primitive
from autograd_core.ops.promotion import values_of
from autograd_core.shapes import Dims, Ints, Shape, as_ints, from_varargs, wrap_dim, wrap_dims
from autograd_core.tensor_base import is_tensor, needs_grad, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "cat", "flip", "repeat", "repeat_interleave", "roll", "stack", "tile",
]  # fmt: skip


class CatBackward0(Node):
    """Cuts a gradient into those of the joined tensors."""

    __slots__ = ("axis", "shapes")

    axis: int
    shapes: list[Shape]

    @property
    def _saved_dim(self) -> int:
        return self.axis

    def _part(self, grad: Tensor, start: int, shape: Shape) -> tuple[Tensor, int]:
        """The gradient of the input that begins at `start`, and that input's length."""
        if shape == (0,):
            return grad.new_zeros(0), 0
        return grad.narrow(self.axis, start, shape[self.axis]), shape[self.axis]

    def _apply(self, grads: Grads, needs: Needs) -> Grads:
        results: Grads = [None] * len(self.shapes)
        start = 0
        if grads[0] is not None:
            for position, shape in enumerate(self.shapes):
                results[position], length = self._part(grads[0], start, shape)
                start += length
        return results


class StackBackward0(CatBackward0):
    """Gives each stacked tensor its slice of the gradient."""

    __slots__ = ()

    def _part(self, grad: Tensor, start: int, shape: Shape) -> tuple[Tensor, int]:
        return grad.select(self.axis, start), 1


def _check_tensors(name: str, tensors: Sequence[Tensor]) -> NumpyType:
    """Return their common type."""
    if not isinstance(tensors, tuple | list) or not all(map(is_tensor, tensors)):
        raise TypeError(f"{name}(): argument 'tensors' must be a tuple or list of Tensors")
    if not tensors:
        error = ValueError if name == "cat" else RuntimeError
        raise error(f"{name}(): expected a non-empty list of Tensors")
    return functools.reduce(dtypes.promote, {tensor._array.dtype for tensor in tensors})


def _joined(
    node_class: type[CatBackward0], array: Array, tensors: Sequence[Tensor], axis: int
) -> Tensor:
    result = wrap(array)
    if state.recording and any(map(needs_grad, tensors)):
        node = node_class(tuple(map(gradient_edge, tensors)), (output_info(result),))
        node.axis, node.shapes = axis, [tensor._array.shape for tensor in tensors]
        set_history(result, node, 0)
    for level in state.dual_levels:
        _join_tangents(stack if node_class is StackBackward0 else cat, tensors, axis, result, level)
    return result


def _join_tangents(
    join: Callable[..., Tensor], tensors: Sequence[Tensor], axis: int, result: Tensor, level: Level
) -> None:
    tangents = [tangent_of(tensor, level) for tensor in tensors]
    if any(tangent is not None for tangent in tangents):
        pairs = zip(tensors, tangents, strict=True)
        with level.outside():
            parts = [
                each.new_zeros(each.shape) if known is None else known for each, known in pairs
            ]
            set_tangent(result, level, join(parts, axis))


@op
def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Out = None) -> Tensor:
    dtype = _check_tensors("cat", tensors)
    # An empty vector joins with anything.
    arrays = [tensor._array for tensor in tensors if tensor._array.shape != (0,)]
    if not arrays:
        return _joined(CatBackward0, np.zeros(0, dtype), tensors, 0)
    if not all(array.ndim for array in arrays):
        raise RuntimeError("zero-dimensional tensor cannot be concatenated")
    axis = wrap_dim(dim, arrays[0].ndim)
    try:
        array = np.concatenate(arrays, axis, dtype=dtype, casting="unsafe")
    except ValueError:
        raise RuntimeError(
            f"Sizes of tensors must match except in dimension {axis}, but got "
            f"{', '.join(str(list(tensor.shape)) for tensor in tensors)}"
        ) from None
    return _joined(CatBackward0, np.ascontiguousarray(array), tensors, axis)


@op
def stack(tensors: Sequence[Tensor], dim: int = 0, *, out: Out = None) -> Tensor:
    dtype, shape = _check_tensors("stack", tensors), tensors[0]._array.shape
    axis = wrap_dim(dim, len(shape) + 1)
    for position, tensor in enumerate(tensors):
        if tensor._array.shape != shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(shape)} at entry 0 and "
                f"{list(tensor.shape)} at entry {position}"
            )
    array = np.stack([tensor._array for tensor in tensors], axis, dtype=dtype, casting="unsafe")
    return _joined(StackBackward0, np.ascontiguousarray(array), tensors, axis)


def _sum_of_repeats(grad: Tensor, input_shape: Shape, repeats: Shape) -> Tensor:
    padded = (1,) * (len(repeats) - len(input_shape)) + input_shape
    interleaved = [size for pair in zip(repeats, padded, strict=True) for size in pair]
    return grad.reshape(interleaved).sum(tuple(range(0, len(interleaved), 2))).reshape(input_shape)


@op
def repeat(input: Tensor, *sizes: Ints, repeats: Ints | None = None) -> Tensor:
    return _repeat(input, from_varargs(sizes, repeats))


@primitive("RepeatBackward0", input=_sum_of_repeats)
@takes_complex
def _repeat(input: Tensor, repeats: Shape) -> Values:
    if len(repeats) < input.ndim:
        raise RuntimeError(
            f"Number of dimensions of repeat dims {list(repeats)} can not be smaller than number "
            f"of dimensions of tensor {list(input.shape)}"
        )
    return np.array(np.tile(input._array, repeats), order="C")


@op
def tile(input: Tensor, *sizes: Ints, dims: Ints | None = None) -> Tensor:
    repeats = from_varargs(sizes, dims)
    return _repeat(input, (1,) * (input.ndim - len(repeats)) + repeats)


@op
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    if repeats is None:
        input, repeats = wrap(np.arange(len(input))), input
    if dim is None:
        input, dim = input.flatten(), 0
    counts, length = values_of(repeats, INT64), input.size(dim)
    if counts.ndim > 1 or counts.size not in (1, length) or (counts < 0).any():
        raise RuntimeError(
            f"repeats must be non-negative and have the same size as input along dim ({length}), "
            f"but got {counts.tolist()}"
        )
    positions = np.arange(length).repeat(counts)
    if output_size not in (None, len(positions)):
        raise RuntimeError(f"Invalid output_size, expected {len(positions)} but got {output_size}")
    return input.index_select(dim, wrap(positions))


@op
def flip(input: Tensor, *axes: Ints, dims: Ints | None = None) -> Tensor:
    return _flip(input, from_varargs(axes, dims))


@primitive("FlipBackward0", input=lambda grad, dims: grad.flip(dims))
@takes_complex
def _flip(input: Tensor, dims: Shape) -> Values:
    axes = wrap_dims(dims, input.ndim)
    return np.flip(input._array, axes if input.ndim else ()).copy()


@primitive(
    "RollBackward0",
    input=lambda grad, shifts, dims: grad.roll([-shift for shift in as_ints(shifts)], dims),
)
@takes_complex
def roll(input: Tensor, shifts: Ints, dims: Dims = None) -> Values:
    steps = as_ints(shifts)
    axes = tuple(input._existing_dim(dim) for dim in as_ints(() if dims is None else dims))
    if len(steps) != (len(axes) or 1):
        raise RuntimeError(
            f"shifts and dimensions must align. shifts: {len(steps)}, dims:{len(axes)}"
        )
    return row_major(np.roll(input._array, steps, axes or None))


class JoiningMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    flip = flip
    repeat = repeat
    repeat_interleave = repeat_interleave
    roll = roll
    tile = tile
