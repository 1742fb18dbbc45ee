"""Finds tensors in the program's variables. A list's `append` makes no event."""

from collections import deque
from collections.abc import Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from autograd_diagnosis.trace.engine import Tensor

MAX_OBJECTS = 200_000
MAX_DEPTH = 8
MAX_ITEMS = 1000  # Of one container, from its end.
_HOLD_NO_DATA = (str, bytes, int, float, type, ModuleType, FunctionType, type(None))


class Holder(NamedTuple):
    """A variable, or an attribute of an object."""

    name: str
    owner: type | None  # The class of that object.
    identity: int
    depth: int = 0  # How many containers lie between it and a tensor.
    is_bounded: bool = False  # One of those has a fixed length.


def tensors_of_program(
    frames: Sequence[FrameType], tensor_type: type
) -> Iterator[tuple[Tensor, Holder]]:
    """Yield each tensor that the variables of `frames` lead to, with each name that holds it."""
    waiting = deque(
        (value, Holder(name, None, id(value)), 0)
        for frame in frames
        for name, value in {**frame.f_globals, **frame.f_locals}.items()
        if name.isidentifier() and not name.startswith("__")
    )
    seen: set[int] = set()
    while waiting and len(seen) < MAX_OBJECTS:
        value, holder, depth = waiting.popleft()
        if issubclass(type(value), tensor_type):
            yield value, holder
        elif id(value) not in seen and depth < MAX_DEPTH:
            seen.add(id(value))
            waiting += [(*member, depth + 1) for member in _members(value, holder)]


def _members(value: Any, holder: Holder) -> list[tuple[Any, Holder]]:
    """It asks for types and dicts alone, as a property or a proxy would run the user's code."""
    kind = type(value)
    if issubclass(kind, _HOLD_NO_DATA):
        return []
    if issubclass(kind, dict):
        items = list(dict.values(value))
    elif kind in (list, tuple, set, deque) or issubclass(kind, tuple):
        items = list(value)
    else:
        try:
            attributes = dict(object.__getattribute__(value, "__dict__"))
        except (AttributeError, TypeError):
            return []
        # A record in a list, such as a dataclass, is held by that list.
        if holder.depth and "_modules" not in attributes:
            inner = holder._replace(depth=holder.depth + 1)
            return [(each, inner) for each in attributes.values()]
        return [(each, Holder(str(name), kind, id(each))) for name, each in attributes.items()]
    is_bounded = holder.is_bounded or (kind is deque and value.maxlen is not None)
    inner = holder._replace(depth=holder.depth + 1, is_bounded=is_bounded)
    return [(each, inner) for each in items[-MAX_ITEMS:] if not isinstance(each, str | float)]
