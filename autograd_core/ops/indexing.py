"""`tensor[key]` and `tensor[key] = value`.

As in PyTorch, and unlike NumPy, the integers, slices and None of a key are applied first, as
views. The index tensors then apply to that view.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import INT64
from autograd_core.memory import row_major
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Out, Values, named, op, primitive
from autograd_core.ops.inplace import inplace
from autograd_core.ops.promotion import checked_value, values_of
from autograd_core.ops.selection import check_mask
from autograd_core.ops.slicing import _slice, select
from autograd_core.ops.views import WHOLE, _alias, unsqueeze
from autograd_core.shapes import broadcast_shapes, expanded_axes
from autograd_core.tensor_base import is_inexact, is_tensor, wrap
from autograd_core.warn import warn

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "index_put", "masked_select",
]  # fmt: skip

# One entry a dimension, from the first. None keeps its dimension whole.
Indices: TypeAlias = "tuple[Tensor | None, ...]"


def _numpy_key(indices: Indices) -> tuple[Any, ...]:
    return tuple(WHOLE if index is None else index._array for index in indices)


@contextlib.contextmanager
def _index_errors(input: Tensor, indices: Indices) -> Iterator[None]:
    """Put NumPy's complaints about an index in PyTorch's words."""
    try:
        yield
    except IndexError as error:
        message = str(error).replace("axis", "dimension").replace("arrays", "tensors")
        if message.startswith("boolean index"):
            masks = [each for each in indices if each is not None and each.dtype is dtypes.bool_]
            message = (
                f"The shape of the mask {', '.join(str(list(each.shape)) for each in masks)} does "
                f"not match the shape of the indexed tensor {list(input.shape)}"
            )
        raise IndexError(message) from None


@primitive(
    "IndexBackward0",
    input=lambda grad, input_shape, indices: grad.new_zeros(input_shape).index_put(
        indices, grad, True
    ),
)
@takes_complex
def _index(input: Tensor, indices: tuple[Tensor | None, ...]) -> Values:
    with _index_errors(input, indices):
        return row_major(input._array[_numpy_key(indices)])


@op
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    return _index_put(input, tuple(indices), values, accumulate)


@primitive(
    "IndexPutBackward0",
    input=lambda grad, indices, accumulate: (
        grad if accumulate else grad.index_put(indices, grad.new_zeros(()))
    ),
    values=lambda grad, indices: _index(grad, indices),
)
@takes_complex
def _index_put(
    input: Tensor, indices: tuple[Tensor | None, ...], values: Tensor, accumulate: bool
) -> Values:
    given = [index for index in indices if index is not None]
    # One value under one mask is a fill, which casts.
    is_fill = values.numel() == len(given) == 1 and given[0].dtype is dtypes.bool_
    if values.dtype is not input.dtype and (accumulate or not is_fill):
        raise RuntimeError(
            "Index put requires the source and destination dtypes match, got "
            f"{input.dtype.legacy_name} for the destination and {values.dtype.legacy_name} for the "
            "source."
        )
    if values.is_complex() and not input.is_complex():
        values = wrap(checked_value(values.item(), input._array.dtype))
    result = input._array.copy()
    key = _numpy_key(indices)
    with _index_errors(input, indices):
        # NumPy has rules and errors of its own for a mask.
        if values.ndim and expanded_axes(values.shape, picked := result[key].shape) is None:
            raise RuntimeError(
                f"shape mismatch: value tensor of shape {list(values.shape)} cannot be broadcast "
                f"to indexing result of shape {list(picked)}"
            )
        if accumulate:
            np.add.at(result, key, values_of(values, result.dtype))
        else:
            result[key] = np.broadcast_to(values._array, picked) if values.ndim else values._array
    return result


_index_put_in_place = inplace(index_put)


@op
def masked_select(input: Tensor, mask: Tensor, *, out: Out = None) -> Tensor:
    check_mask("masked_select", mask)
    return _masked_select(input, mask)


def _masked_select_gradient(grad: Tensor, input: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shapes(input.shape, mask.shape)
    flat = grad.new_zeros(shape.numel()).index_put((mask.expand(shape).reshape(-1),), grad)
    return flat.reshape(shape)


@primitive("MaskedSelectBackward0", input=_masked_select_gradient)
@takes_complex
def _masked_select(input: Tensor, mask: Tensor) -> Values:
    array, keep = np.broadcast_arrays(input._array, mask._array)
    return array[keep]


def _read_entry(entry: Any) -> Any:
    """Turn one entry of a key into an int, a bool, a slice, None, `...` or an index tensor."""
    if type(entry) is int or entry is None or entry is ... or isinstance(entry, bool | slice):
        return entry
    if isinstance(entry, list | tuple | range | np.ndarray):
        array = np.array(entry)
        entry = wrap(array if array.size else array.astype(INT64))
    if is_tensor(entry):
        if is_inexact(entry):
            raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
        if entry.dtype is dtypes.uint8:
            warn(
                "indexing with dtype torch.uint8 is now deprecated, please use torch.bool instead."
            )
            entry = entry.bool()
        return entry if entry.ndim else entry._array.item()
    if isinstance(entry, np.bool_ | np.integer):
        return entry.item()
    if hasattr(entry, "__index__"):
        return operator.index(entry)
    raise IndexError(
        "only integers, slices (`:`), ellipsis (`...`), None and long or byte Variables are valid "
        f"indices (got {type(entry).__name__})"
    )


def _dims_used(entry: Any) -> int:
    if entry is None or entry is ... or isinstance(entry, bool):
        return 0
    return entry.ndim if is_tensor(entry) and entry.dtype is dtypes.bool_ else 1


def _is_several_entries(key: object) -> bool:
    """By an old rule of NumPy's, a short list that holds more than numbers counts as a tuple."""
    if isinstance(key, list) and len(key) < 32:
        if all(isinstance(item, int | float | np.generic) for item in key):
            return False
        warn("Using a non-tuple sequence for multidimensional indexing is deprecated.")
        return True
    return isinstance(key, tuple)


def _apply_views(input: Tensor, key: Any) -> tuple[Tensor, Indices]:
    """The view that the key's plain entries select, and the index tensors that remain."""
    entries = [*map(_read_entry, key if _is_several_entries(key) else (key,))]
    spare = input.ndim - sum(map(_dims_used, entries))
    if spare < 0 and not input.ndim:
        raise IndexError("invalid index of a 0-dim tensor. Use `tensor.item()` to get its number")
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {input.ndim}")
    view, axis, covered = input, 0, 0
    indices: list[Tensor | None] = []
    for entry in entries:
        if type(entry) is int:
            view = select(view, axis, entry)
        elif entry is ...:
            axis, spare = axis + spare, 0
        elif isinstance(entry, slice):
            if entry.step is not None and entry.step <= 0:
                raise ValueError("step must be greater than zero")
            length = view._array.shape[axis]
            bounds = entry.indices(length)
            if len(entries) == 1 or bounds != (0, length, 1):
                view = _slice(view, axis, slice(*bounds))
            axis += 1
        elif entry is None:
            view, axis = unsqueeze(view, axis), axis + 1
        else:
            if isinstance(entry, bool):
                view, entry = unsqueeze(view, axis), wrap(np.array([entry]))
            indices += [*[None] * (axis - covered), entry]
            covered = axis = axis + _dims_used(entry)
    return view, tuple(indices)


def _getitem(input: Tensor, key: Any) -> Tensor:
    view, indices = _apply_views(input, key)
    if indices:
        return _index(view, indices)
    return _alias(input) if view is input else view


def _setitem(input: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"can't assign a {type(value).__name__} to a {input.type()}")
    view, indices = _apply_views(input, key)
    if not is_tensor(value):
        value = wrap(checked_value(value, input._array.dtype))
    # Leading dimensions of size 1 are dropped, as in NumPy.
    leading = next((axis for axis, size in enumerate(value.shape) if size != 1), value.ndim)
    if leading:
        value = value.view(value.shape[leading:])
    if indices:
        _index_put_in_place(view, indices, value)
    elif value.ndim:
        view.copy_(value if value.shape == view.shape else value.expand(view.shape))
    else:
        view.fill_(value)


def _delitem(input: Tensor, key: Any) -> NoReturn:
    raise TypeError("Tensor does not support deleting items")


class IndexingMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    __delitem__ = _delitem
    __getitem__ = named("__getitem__", _getitem)
    __setitem__ = named("__setitem__", _setitem)
    index_put, index_put_ = index_put, _index_put_in_place
    masked_select = masked_select
