"""Views of part of a tensor, one or several at a time, and the triangles of a matrix."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from autograd_core.autograd.history import ViewKind, gradient_edge, make_view, set_history
from autograd_core.autograd.hooks import Grads
from autograd_core.autograd.node import Needs, Node, output_info
from autograd_core.autograd.state import state
from autograd_core.autograd.tangents import present_tangents
from autograd_core.dtypes import INT64
from autograd_core.memory import Array, row_major
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Out, Values, op, primitive, view_primitive
from autograd_core.ops.inplace import with_inplace
from autograd_core.ops.joining import cat, stack
from autograd_core.ops.views import along
from autograd_core.shapes import Ints, Shape, as_ints, wrap_dim
from autograd_core.summation import accurate_sum
from autograd_core.tensor_base import VersionCounter, is_inexact, needs_grad, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "chunk", "diag", "diag_embed", "diagonal", "narrow", "select", "split", "trace", "tril", "triu",
    "unbind", "unsafe_chunk", "unsafe_split",
]  # fmt: skip


@primitive("SliceBackwardBackward0", input=lambda grad, axis, key: _part(grad, axis, key))
@takes_complex
def _pad_part(input: Tensor, shape: Shape, axis: int, key: int | slice) -> Values:
    whole = np.zeros(shape, input._array.dtype)
    whole[along(axis, key)] = input._array
    return whole


def _part(input: Tensor, axis: int, key: int | slice) -> Tensor:
    return _slice(input, axis, key) if isinstance(key, slice) else select(input, axis, key)


@view_primitive(
    "SelectBackward0",
    input=lambda grad, input_shape, dim, index: _pad_part(
        grad, input_shape, dim % len(input_shape), index
    ),
)
def select(input: Tensor, dim: int, index: int) -> Values:
    array = input._array
    if not array.ndim:
        raise IndexError("select() cannot be applied to a 0-dim tensor.")
    axis = wrap_dim(dim, array.ndim)
    if not -array.shape[axis] <= index < array.shape[axis]:
        raise IndexError(
            f"index {index} is out of bounds for dimension {axis} with size {array.shape[axis]}"
        )
    return array[along(axis, operator.index(index))]


@view_primitive(
    "SliceBackward0",
    input=lambda grad, input_shape, axis, key: _pad_part(grad, input_shape, axis, key),
)
def _slice(input: Tensor, axis: int, key: slice) -> Values:
    return input._array[along(axis, key)]


@op
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    if not input.ndim:
        raise RuntimeError("narrow() cannot be applied to a 0-dim tensor.")
    size, start = input.size(dim), operator.index(start)
    if not -size <= start <= size:
        raise IndexError(
            f"start out of range (expected to be in range of [{-size}, {size}], but got {start})"
        )
    start += size if start < 0 else 0
    if length < 0 or start + length > size:
        raise RuntimeError(f"start ({start}) + length ({length}) exceeds dimension size ({size}).")
    return _slice(input, dim % input.ndim, slice(start, start + length))


class _PartsNode(Node):
    """Joins the gradients of the parts of a tensor."""

    __slots__ = ("axis",)

    axis: int

    def _join(self, parts: list[Tensor]) -> Tensor:
        return cat(parts, self.axis)

    def _apply(self, grads: Grads, needs: Needs) -> Grads:
        if all(grad is None for grad in grads):
            return [None]
        pairs = zip(grads, self._outputs, strict=True)
        return [
            self._join([wrap(np.zeros(*info)) if grad is None else grad for grad, info in pairs])
        ]


class SplitBackward0(_PartsNode):
    """The node of a split into parts of one size."""

    __slots__ = ()


class SplitWithSizesBackward0(_PartsNode):
    """The node of a split into parts of given sizes."""

    __slots__ = ()


class UnbindBackward0(_PartsNode):
    """The node of a split that removes the dimension."""

    __slots__ = ()

    def _join(self, parts: list[Tensor]) -> Tensor:
        return stack(parts, self.axis)


def _parts(
    node_class: type[_PartsNode], input: Tensor, axis: int, keys: Iterable[int | slice]
) -> tuple[Tensor, ...]:
    array = input._array
    parts = tuple(make_view(input, array[along(axis, key)], ViewKind.MULTI_OUTPUT) for key in keys)
    if state.recording and needs_grad(input):
        node = node_class((gradient_edge(input),), [*map(output_info, parts)])
        node.axis = axis
        for output_nr, part in enumerate(parts):
            set_history(part, node, output_nr)
    return parts


@op
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    length = input.size(dim)
    return _parts(UnbindBackward0, input, dim % input.ndim, range(length))


@op
def split(tensor: Tensor, split_size_or_sections: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    if not tensor.ndim:
        raise RuntimeError("split expects at least a 1-dimensional tensor")
    length, sizes = tensor.size(dim), as_ints(split_size_or_sections)
    node_class: type[_PartsNode] = SplitWithSizesBackward0
    if not isinstance(split_size_or_sections, Sequence):
        if sizes[0] < 0 or (length and not sizes[0]):
            raise RuntimeError(f"split expects a positive split_size, but got {sizes[0]}")
        node_class, sizes = SplitBackward0, sizes * (-(-length // sizes[0]) if length else 1)
    elif sum(sizes) != length or min(sizes, default=0) < 0:
        raise RuntimeError(
            f"split_with_sizes expects split_sizes to sum exactly to {length} (input tensor's size "
            f"at dimension {dim}), but got split_sizes={list(sizes)}"
        )
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return _parts(node_class, tensor, dim % tensor.ndim, itertools.starmap(slice, bounds))


def _split_method(input: Tensor, split_size: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    return split(input, split_size, dim)


@op
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    if not input.ndim or chunks <= 0:
        raise RuntimeError(
            "chunk expects at least a 1-dimensional tensor and `chunks` greater than 0, but got "
            f"shape {list(input.shape)} and {chunks}"
        )
    length = input.size(dim)
    return split(input, -(-length // chunks) if length else [0] * chunks, dim)


def _unguarded(parts: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Part the views from their base, so that each may be written to. The base will not know."""
    for part in parts:
        if state.dual_levels:
            part._tangents = present_tangents(part)
        part._base, part._counter = None, VersionCounter()
    return tuple(parts)


@op
def unsafe_split(input: Tensor, split_size: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _unguarded(split(input, split_size, dim))


@op
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _unguarded(chunk(input, chunks, dim))


def _diagonal_of(array: Array, offset: int, dim1: int, dim2: int) -> Array:
    axes = wrap_dim(dim1, array.ndim), wrap_dim(dim2, array.ndim)
    if axes[0] == axes[1]:
        raise RuntimeError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    read_only = array.diagonal(offset, *axes)
    read_only.flags.writeable = array.flags.writeable
    return read_only


@primitive(
    "DiagEmbedBackward0", input=lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2)
)
@takes_complex
def _pad_diagonal(input: Tensor, shape: Shape, offset: int, dim1: int, dim2: int) -> Values:
    whole = np.zeros(shape, input._array.dtype)
    _diagonal_of(whole, offset, dim1, dim2)[...] = input._array
    return whole


@view_primitive(
    "DiagonalBackward0",
    input=lambda grad, input_shape, offset, dim1, dim2: _pad_diagonal(
        grad, input_shape, offset, dim1, dim2
    ),
)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Values:
    return _diagonal_of(input._array, offset, dim1, dim2)


@op
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    side, shape = input.size(-1) + abs(offset), list(input.shape[:-1])
    for axis in sorted(wrap_dim(dim, input.ndim + 1) for dim in (dim1, dim2)):
        shape.insert(axis, side)
    return _pad_diagonal(input, tuple(shape), offset, dim1, dim2)


@op
def diag(input: Tensor, diagonal: int = 0, *, out: Out = None) -> Tensor:
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag(): Supports 1D or 2D tensors. Got {input.ndim}D")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@primitive(
    "TraceBackward0",
    input=lambda grad, input_shape: _pad_diagonal(
        grad.expand(min(input_shape)), input_shape, 0, 0, 1
    ),
)
@takes_complex
def trace(input: Tensor) -> Values:
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got tensor with dim {input.ndim}")
    if not is_inexact(input):
        return input._array.trace(dtype=INT64)
    return accurate_sum(input._array.diagonal()).astype(input._array.dtype)


def _triangle(function: Callable[..., Values], input: Tensor, diagonal: int) -> Values:
    if input.ndim < 2:
        raise RuntimeError(f"{function.__name__}: input tensor must have at least 2 dimensions")
    return row_major(function(input._array, diagonal))


@primitive("TrilBackward0", input=lambda grad, diagonal: grad.tril(diagonal))
@takes_complex
def tril(input: Tensor, diagonal: int = 0, *, out: Out = None) -> Values:
    return _triangle(np.tril, input, diagonal)


@primitive("TriuBackward0", input=lambda grad, diagonal: grad.triu(diagonal))
@takes_complex
def triu(input: Tensor, diagonal: int = 0, *, out: Out = None) -> Values:
    return _triangle(np.triu, input, diagonal)


class SlicingMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    chunk = chunk
    diag = diag
    diag_embed = diag_embed
    diagonal = diagonal
    narrow = narrow
    select = select
    split = split_with_sizes = _split_method
    trace = trace
    unbind = unbind
    unsafe_chunk = unsafe_chunk
    unsafe_split = unsafe_split
    tril, tril_ = with_inplace(tril)
    triu, triu_ = with_inplace(triu)
