"""Walks the containers that a batch is made of."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterator
from typing import Any

from autograd_diagnosis.trace.engine import Tensor

_MAX_DEPTH = 8
_MAX_ITEMS = 64  # Of a longer list, such as one of tokens, so many are searched for tensors.


def rebuilt(
    value: Any, tensor_type: type, convert: Callable[[Tensor], Tensor], depth: int = _MAX_DEPTH
) -> Any:
    """Return `value` in new containers, with each tensor converted. A loop may empty its own."""
    if isinstance(value, tensor_type):
        return convert(value)
    if not depth:
        return value

    def inner(item: Any) -> Any:
        return rebuilt(item, tensor_type, convert, depth - 1)

    if type(value) in (list, tuple):
        return type(value)(map(inner, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(inner, value))
    if isinstance(value, dict | UserDict):
        twin = copy.copy(value)
        for key, item in value.items():
            twin[key] = inner(item)
        return twin
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, inner(getattr(value, field.name, None)))
        return record
    return value


def tensors_of(value: Any, tensor_type: type, depth: int = _MAX_DEPTH) -> Iterator[Tensor]:
    """Yield the tensors in a batch, which may be nested in lists, dicts and dataclasses."""
    kind = type(value)  # Unlike `isinstance`, this wakes no lazy object of the user's.
    if issubclass(kind, tensor_type):
        yield value
        return
    if issubclass(kind, list | tuple):
        items = value[:_MAX_ITEMS]
    elif issubclass(kind, dict | UserDict):
        items = list(value.values())[:_MAX_ITEMS]
    elif dataclasses.is_dataclass(kind):
        items = [getattr(value, each.name, None) for each in dataclasses.fields(value)]
    else:
        return
    for item in items if depth else ():
        yield from tensors_of(item, tensor_type, depth - 1)


def cloned(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)
