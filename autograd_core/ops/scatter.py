"""Reading and writing along one dimension at positions that a tensor gives."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core.dtypes import INT64
from autograd_core.memory import Array
from autograd_core.ops.complex_support import holomorphic, takes_complex
from autograd_core.ops.define import Out, Values, op, primitive, same_gradient
from autograd_core.ops.inplace import with_inplace
from autograd_core.ops.promotion import checked_value, require_same_type, values_of
from autograd_core.ops.views import WHOLE
from autograd_core.shapes import with_size, wrap_dim
from autograd_core.tensor_base import Operand, is_tensor

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "gather", "index_add", "index_select", "scatter", "scatter_add",
]  # fmt: skip


def _check_positions(
    name: str, index: Tensor, axis: int, size: int, error: type[Exception]
) -> None:
    positions = index._array
    if not positions.size:
        return
    if positions.dtype not in (np.int64, np.int32):
        raise RuntimeError(f"{name}(): Expected dtype int32/int64 for index")
    for position in (positions.min(), positions.max()):
        if not 0 <= position < size:
            raise error(f"index {position} is out of bounds for dimension {axis} with size {size}")


def _element_key(name: str, input: Tensor, dim: int, index: Tensor) -> tuple[Array, ...]:
    """A NumPy index that picks, for each element of `index`, the one that it names."""
    axis = wrap_dim(dim, input.ndim)
    shape, positions = input.shape or (1,), np.atleast_1d(index._array)
    sizes = enumerate(zip(positions.shape, shape, strict=False))
    if len(shape) != positions.ndim or any(own > room for n, (own, room) in sizes if n != axis):
        raise RuntimeError(
            f"{name}(): Expected index {list(index.shape)} to have the same number of dimensions "
            f"as self {list(input.shape)}, and to be no larger apart from dimension {axis}"
        )
    _check_positions(name, index, axis, shape[axis], RuntimeError)
    key: list[Array] = list(np.indices(positions.shape, sparse=True))
    key[axis] = positions.astype(INT64, copy=False)
    return tuple(key)


def _gather_gradient(grad: Tensor, input: Tensor, dim: int, index: Tensor) -> Tensor:
    zeros = grad.new_zeros(input.shape)
    return zeros.scatter_add(dim, index, grad) if index.numel() else zeros


@primitive(
    "GatherBackward0",
    input=_gather_gradient,
)
@takes_complex
def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Out = None
) -> Values:
    if sparse_grad:
        raise NotImplementedError("sparse gradients are not supported by autograd_core")
    if not index.numel():
        return np.zeros(index.shape, input._array.dtype)
    picked = np.atleast_1d(input._array)[_element_key("gather", input, dim, index)]
    return np.ascontiguousarray(picked).reshape(index.shape)


def _source(name: str, input: Tensor, index: Tensor, src: Tensor) -> Array:
    require_same_type(name, input, src)
    values, shape = np.atleast_1d(src._array), index.shape or (1,)
    if values.ndim != len(shape) or any(map(operator.gt, shape, values.shape)):
        raise RuntimeError(
            f"{name}(): Expected index {list(index.shape)} to be no larger than src "
            f"{list(src.shape)}"
        )
    return values[tuple(map(slice, shape))]


def _to_source(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return grad.gather(dim, index)


def _to_the_rest(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return grad.scatter(dim, index, 0)


@op
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
    out: Out = None,
) -> Tensor:
    source = value if src is None else src
    if source is None:
        raise TypeError("scatter() needs `src` or `value`")
    if reduce == "add":
        addends = source if is_tensor(source) else input.new_full(index.shape, source)
        return scatter_add(input, dim, index, addends)
    if reduce is not None:
        raise NotImplementedError(
            f"scatter(reduce={reduce!r}) is not supported: use scatter_reduce"
        )
    if is_tensor(source):
        return _scatter(input, dim, index, source)
    return _scatter_number(input, dim, index, source)


@primitive("ScatterBackward0", input=_to_the_rest, src=_to_source)
@takes_complex
def _scatter(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Values:
    result, key = input._array.copy(), _element_key("scatter", input, dim, index)
    np.atleast_1d(result)[key] = _source("scatter", input, index, src)
    return result


@primitive("ScatterBackward1", input=_to_the_rest)
@takes_complex
def _scatter_number(input: Tensor, dim: int, index: Tensor, value: float) -> Values:
    result, key = input._array.copy(), _element_key("scatter", input, dim, index)
    np.atleast_1d(result)[key] = checked_value(value, result.dtype)
    return result


@primitive("ScatterAddBackward0", input=same_gradient, src=_to_source)
@takes_complex
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Out = None) -> Values:
    result, key = input._array.copy(), _element_key("scatter_add", input, dim, index)
    np.add.at(np.atleast_1d(result), key, _source("scatter_add", input, index, src))
    return result


def _slice_key(name: str, input: Tensor, dim: int, index: Tensor) -> tuple[int, Array]:
    axis = wrap_dim(dim, input.ndim)
    if index.ndim > 1:
        raise IndexError(f"{name}(): Index is supposed to be a vector, but got {list(index.shape)}")
    _check_positions(name, index, axis, (input.shape or (1,))[axis], IndexError)
    return axis, values_of(index, INT64).reshape(-1)


@primitive(
    "IndexSelectBackward0",
    input=lambda grad, input_shape, dim, index: grad.new_zeros(input_shape).index_add(
        dim, index, grad
    ),
)
@takes_complex
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Out = None) -> Values:
    axis, positions = _slice_key("index_select", input, dim, index)
    picked = np.atleast_1d(input._array).take(positions, axis)
    return picked if input.ndim else picked.reshape(())


@primitive(
    "IndexAddBackward0",
    input=same_gradient,
    source=lambda grad, dim, index, source, alpha: (
        grad.index_select(dim, index).reshape(source.shape) * alpha
    ),
)
@holomorphic
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Out = None
) -> Values:
    require_same_type("index_add", input, source)
    axis, positions = _slice_key("index_add", input, dim, index)
    result, values = input._array.copy(), np.atleast_1d(source._array)
    if values.shape != with_size(input.shape or (1,), axis, len(positions)):
        raise RuntimeError(
            f"index_add(): source {list(source.shape)} must match self {list(input.shape)}, with "
            f"one slice along dimension {axis} for each of the {len(positions)} indices"
        )
    key: Any = (*(WHOLE,) * axis, positions)
    np.add.at(np.atleast_1d(result), key, values if alpha == 1 else values * alpha)
    return result


class ScatterMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    gather = gather
    index_select = index_select
    index_add, index_add_ = with_inplace(index_add)
    scatter, scatter_ = with_inplace(scatter)
    scatter_add, scatter_add_ = with_inplace(scatter_add)
