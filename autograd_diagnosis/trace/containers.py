"""Walks the containers that a batch is made of."""

import dataclasses
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from autograd_diagnosis.trace.engine import Tensor

_MAX_DEPTH = 8
_MAX_ITEMS = 64  # Of a longer list, such as one of tokens, so many are searched for tensors.
_PLAIN = {int, float, bool, str, bytes, slice, type(None)}


def rebuilt(
    value: Any, tensor_type: type, convert: Callable[[Tensor], Tensor], depth: int = _MAX_DEPTH
) -> Any:
    """Return `value` in new containers, with each tensor converted. No method of the user's runs.

    An object counts as a container if it cannot be called, and has a tensor as an attribute.
    """
    kind = type(value)
    if issubclass(kind, tensor_type):
        return convert(value)
    if kind in _PLAIN or not depth:
        return value

    if kind is not tuple and kind is not list and kind is not dict:
        return _rebuilt_object(value, tensor_type, convert, depth)
    # This runs for the arguments of each noted op, so plain items and tensors cost no call.
    twin = value.copy() if kind is dict else list(value)
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) is tensor_type:
            twin[key] = convert(item)
        elif type(item) not in _PLAIN:
            twin[key] = rebuilt(item, tensor_type, convert, depth - 1)
    return tuple(twin) if kind is tuple else twin


def _rebuilt_object(
    value: Any, tensor_type: type, convert: Callable[[Tensor], Tensor], depth: int
) -> Any:
    def inner(item: Any) -> Any:
        return rebuilt(item, tensor_type, convert, depth - 1)

    kind = type(value)
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return tuple.__new__(kind, map(inner, value))
    attributes = _attributes(value)
    if issubclass(kind, dict):
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        twin = base.__new__(kind)
        for key, item in base.items(value):
            base.__setitem__(twin, key, inner(item))
        if issubclass(kind, defaultdict):
            twin.default_factory = value.default_factory
    elif _is_record(value, attributes, tensor_type):
        twin = object.__new__(kind)
    else:
        return value
    if attributes is value:  # This is one way to make a dict's keys its attributes.
        object.__setattr__(twin, "__dict__", twin)
    elif kind.__dictoffset__:
        _attributes(twin).update(inner(attributes))
    else:
        for name, item in attributes.items():
            object.__setattr__(twin, name, inner(item))
    return twin


def _attributes(value: Any) -> dict[str, Any]:
    kind = type(value)
    if kind.__dictoffset__:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(kind) else ()
    return {each.name: getattr(value, each.name, None) for each in fields}


def _is_record(value: Any, attributes: dict[str, Any], tensor_type: type) -> bool:
    kind: Any = type(value)
    if kind.__new__ is not object.__new__ or hasattr(kind, "__del__") or callable(value):
        return False
    if issubclass(kind, UserDict) or dataclasses.is_dataclass(kind):
        return True
    return any(issubclass(type(each), tensor_type) for each in attributes.values())


def tensors_of(value: Any, tensor_type: type, depth: int = _MAX_DEPTH) -> Iterator[Tensor]:
    """Yield the tensors in a batch, which may be nested in lists, dicts and dataclasses."""
    kind = type(value)  # Unlike `isinstance`, this wakes no lazy object of the user's.
    if issubclass(kind, tensor_type):
        yield value
        return
    if issubclass(kind, list | tuple):
        items = value[:_MAX_ITEMS]
    elif issubclass(kind, dict):
        items = list(dict.values(value))[:_MAX_ITEMS]
    elif issubclass(kind, UserDict) or dataclasses.is_dataclass(kind):
        items = list(_attributes(value).values())
    else:
        return
    for item in items if depth else ():
        yield from tensors_of(item, tensor_type, depth - 1)


def cloned(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)
