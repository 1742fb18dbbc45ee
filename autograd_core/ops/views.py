"""Ops whose result shares memory with their input."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from autograd_core import dtypes
from autograd_core.autograd.placement import as_strided_gradient
from autograd_core.memory import Array, Geometry, allocation, restride
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Values, op, primitive, same_gradient, view_primitive
from autograd_core.ops.inplace import inplace_view
from autograd_core.shapes import (
    Dims,
    Ints,
    Shape,
    as_ints,
    broadcast_shapes,
    from_varargs,
    with_size,
    wrap_dim,
    wrap_dims,
)

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "as_strided", "broadcast_tensors", "broadcast_to", "expand", "expand_as", "flatten", "movedim",
    "permute", "reshape", "reshape_as", "squeeze", "t", "transpose", "unflatten", "unsqueeze",
    "view", "view_as",
]  # fmt: skip

WHOLE = slice(None)


def along(axis: int, key: int | slice) -> tuple[Any, ...]:
    """A NumPy index for one axis. The ellipsis keeps a 0-d result an array, and so a view."""
    return (*(WHOLE,) * axis, key, ...)


def _restore_shape(grad: Tensor, input_shape: Shape) -> Tensor:
    return grad.reshape(input_shape)


def _infer_shape(input: Tensor, shape: Shape) -> Shape:
    count, known = input._array.size, math.prod(shape)
    if min(shape, default=0) >= 0 and known == count:
        return shape
    if shape.count(-1) > 1:
        raise RuntimeError("only one dimension can be inferred")
    if min(shape, default=0) < -1:
        raise RuntimeError(f"invalid shape dimension {min(shape)} in {list(shape)}")
    if -1 in shape and known == 0 == count:
        raise RuntimeError(
            f"cannot reshape tensor of 0 elements into shape {list(shape)} because the "
            "unspecified dimension size -1 can be any value and is ambiguous"
        )
    if -1 not in shape or not known or count % -known:
        raise RuntimeError(f"shape '{list(shape)}' is invalid for input of size {count}")
    return tuple(count // -known if size == -1 else size for size in shape)


def _can_view(array: Array, shape: Shape) -> bool:
    """Each run of dimensions that is contiguous in itself must be split into whole new ones."""
    if array.flags.c_contiguous:
        return True
    boundaries = set(itertools.accumulate(shape, operator.mul))
    dims = [pair for pair in zip(array.shape, array.strides, strict=True) if pair[0] > 1]
    count = 1
    for (size, stride), (next_size, next_stride) in itertools.pairwise(dims):
        count *= size
        if stride != next_size * next_stride and count not in boundaries:
            return False
    return True


@view_primitive("ViewBackward0", input=_restore_shape)
def _view(input: Tensor, shape: Shape) -> Values:
    return input._array.reshape(shape)


@view_primitive("ReshapeAliasBackward0", input=_restore_shape)
def _reshape_alias(input: Tensor, shape: Shape) -> Values:
    return input._array.reshape(shape)


@primitive("UnsafeViewBackward0", input=_restore_shape)
@takes_complex
def _reshape_temporary(input: Tensor, shape: Shape) -> Values:
    """Reshape a tensor that nothing else holds, so that the result need not count as a view."""
    return input._array.reshape(shape)


@op
def view(input: Tensor, *shape: Ints, size: Ints | None = None) -> Tensor:
    if shape and isinstance(shape[0], dtypes.dtype):
        raise NotImplementedError("view(dtype) is not supported by autograd_core")
    sizes = _infer_shape(input, from_varargs(shape, size))
    if not _can_view(input._array, sizes):
        raise RuntimeError(
            "view size is not compatible with input tensor's size and stride (at least one "
            "dimension spans across two contiguous subspaces). Use .reshape(...) instead."
        )
    return _view(input, sizes)


@op
def reshape(input: Tensor, *sizes: Ints, shape: Ints | None = None) -> Tensor:
    shape = _infer_shape(input, from_varargs(sizes, shape))
    if input._array.flags.c_contiguous:
        return _view(input, shape)
    if _can_view(input._array, shape):
        return _reshape_alias(input, shape)
    return _reshape_temporary(input.contiguous(), shape)


@op
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, other.shape)


@op
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


@op
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input._array.shape
    start, end = wrap_dim(start_dim, len(shape)), wrap_dim(end_dim, len(shape)) + 1
    if start >= end:
        raise RuntimeError("flatten() has invalid args: start_dim cannot come after end_dim")
    if shape and end - start == 1:
        return input
    return reshape(input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@op
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    length, known = input.size(dim), math.prod(sizes)
    inferred = [length // -known if size == -1 and known < 0 else size for size in sizes]
    if not sizes or math.prod(inferred) != length:
        raise RuntimeError(
            f"unflatten: Provided sizes {list(sizes)} don't multiply up to the size of dim {dim} "
            f"({length}) in the input tensor"
        )
    return view(input, with_size(input.shape, dim, *inferred))


@view_primitive("AliasBackward0", input=same_gradient)
def _alias(input: Tensor) -> Values:
    return input._array[...]


@op
def squeeze(input: Tensor, *dims: Ints, dim: Dims = None) -> Tensor:
    if not dims and dim is None:
        return _squeeze_all(input)
    given = dims[0] if len(dims) == 1 else dim
    chosen = from_varargs(dims, dim)
    return _squeeze_one(input, chosen) if isinstance(given, int) else _squeeze_many(input, chosen)


def _squeezed(input: Tensor, dims: Shape) -> Values:
    axes = wrap_dims(dims, input.ndim)
    return input._array[...].squeeze(tuple(a for a in axes if input.shape[a : a + 1] == (1,)))


@view_primitive("SqueezeBackward0", input=_restore_shape)
def _squeeze_all(input: Tensor) -> Values:
    return input._array[...].squeeze()


@view_primitive("SqueezeBackward1", input=_restore_shape)
def _squeeze_one(input: Tensor, dims: Shape) -> Values:
    return _squeezed(input, dims)


@view_primitive("SqueezeBackward2", input=_restore_shape)
def _squeeze_many(input: Tensor, dims: Shape) -> Values:
    return _squeezed(input, dims)


@view_primitive("UnsqueezeBackward0", input=lambda grad, dim: grad.squeeze(dim))
def unsqueeze(input: Tensor, dim: int) -> Values:
    array = input._array
    axis = wrap_dim(dim, array.ndim + 1)
    return array.reshape((*array.shape[:axis], 1, *array.shape[axis:]))


@view_primitive("TBackward0", input=lambda grad: grad.t())
def t(input: Tensor) -> Values:
    if input._array.ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {input.ndim}D")
    return input._array.T


@view_primitive("TransposeBackward0", input=lambda grad, dim0, dim1: grad.transpose(dim0, dim1))
def transpose(input: Tensor, dim0: int, dim1: int) -> Values:
    array = input._array
    axes = wrap_dim(dim0, array.ndim), wrap_dim(dim1, array.ndim)
    return array.swapaxes(*axes) if array.ndim else array[...]


@op
def permute(input: Tensor, *order: Ints, dims: Ints | None = None) -> Tensor:
    axes = from_varargs(order, dims)
    if len(axes) != input.ndim:
        raise RuntimeError(
            f"permute(): number of dimensions in the tensor input ({input.ndim}) does not match "
            f"the length of the desired ordering of dimensions ({len(axes)})"
        )
    return _permute(input, wrap_dims(axes, input.ndim))


@view_primitive(
    "PermuteBackward0",
    input=lambda grad, dims: grad.permute([dims.index(axis) for axis in range(len(dims))]),
)
def _permute(input: Tensor, dims: Shape) -> Values:
    return input._array.transpose(dims)


@op
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    sources, destinations = wrap_dims(source, input.ndim), wrap_dims(destination, input.ndim)
    if len(sources) != len(destinations):
        raise RuntimeError(
            f"movedim: source {list(sources)} and destination {list(destinations)} should contain "
            "the same number of dims"
        )
    if not input.ndim:
        return _alias(input)
    order = [axis for axis in range(input.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return _permute(input, tuple(order))


@op
def expand(input: Tensor, *sizes: Ints, size: Ints | None = None) -> Tensor:
    return _expand(input, from_varargs(sizes, size))


@view_primitive("ExpandBackward0", input=lambda grad, input_shape: grad.sum_to_size(input_shape))
def _expand(input: Tensor, sizes: Shape) -> Values:
    array = input._array
    added = len(sizes) - array.ndim
    if added < 0:
        raise RuntimeError(
            f"expand({list(array.shape)}, size={list(sizes)}): the number of sizes provided "
            f"({len(sizes)}) must be greater or equal to the number of dimensions in the tensor"
        )
    shape, strides = [1] * added + list(array.shape), [0] * added + list(array.strides)
    for axis, size in enumerate(sizes):
        if size == shape[axis] or (size == -1 and axis >= added):
            continue
        if shape[axis] != 1 or size < 0:
            raise RuntimeError(
                f"The expanded size of the tensor ({size}) must match the existing size "
                f"({shape[axis]}) at non-singleton dimension {axis}. Target sizes: {list(sizes)}. "
                f"Tensor sizes: {list(array.shape)}"
            )
        shape[axis], strides[axis] = size, 0
    return restride(array, shape, strides)


@op
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return _expand(input, other._array.shape)


@op
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return _expand(input, as_ints(size))


@op
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(tensor if tensor.shape == shape else _expand(tensor, shape) for tensor in tensors)


@op
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    memory = allocation(input._array)
    source = Geometry.of(input._array, memory)
    offset = source.offset if storage_offset is None else storage_offset
    wanted = Geometry(as_ints(size), as_ints(stride), offset)
    if len(size) != len(stride) or min((offset, *size, *stride)) < 0:
        raise RuntimeError(f"as_strided: invalid sizes, strides or offset: {tuple(wanted)}")
    whole = Geometry.of(memory, memory)
    if wanted.end * input.itemsize > whole.end * memory.itemsize and 0 not in size:
        raise RuntimeError(
            f"setStorage: sizes {list(size)}, strides {list(stride)} and storage offset {offset} "
            f"are out of bounds for storage of size {memory.nbytes}"
        )
    return _as_strided(input, source, wanted)


@view_primitive("AsStridedBackward0", input=as_strided_gradient)
def _as_strided(input: Tensor, source: Geometry, view: Geometry) -> Values:
    memory, width = allocation(input._array), input.itemsize
    as_bytes = restride(memory, (Geometry.of(memory, memory).end,), (memory.itemsize,)).view("u1")
    start = as_bytes[: as_bytes.size // width * width].view(input._array.dtype)[view.offset :]
    return restride(start, view.shape, [stride * width for stride in view.strides])


class ViewMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    as_strided, as_strided_ = as_strided, inplace_view(as_strided)
    broadcast_to = broadcast_to
    expand = expand
    expand_as = expand_as
    flatten = flatten
    movedim = movedim
    moveaxis = movedim
    swapaxes = swapdims = transpose
    permute = permute
    reshape = reshape
    reshape_as = reshape_as
    unflatten = unflatten
    view = view
    view_as = view_as
    squeeze, squeeze_ = squeeze, inplace_view(squeeze)
    t, t_ = t, inplace_view(t)
    transpose, transpose_ = transpose, inplace_view(transpose)
    unsqueeze, unsqueeze_ = unsqueeze, inplace_view(unsqueeze)
