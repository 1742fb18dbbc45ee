"""Finds tensors in the program's variables. A list's `append` makes no event."""

import ast
import functools
import inspect
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.search import statements_in
from autograd_diagnosis.source.sites import Site, variables_of
from autograd_diagnosis.source.spans import Location, Spans
from autograd_diagnosis.trace.engine import Tensor

MAX_OBJECTS = 200_000
MAX_DEPTH = 8
MAX_ITEMS = 1000  # Of one container, from its end.
KEEPING = {"append", "appendleft", "add", "extend", "insert", "update", "setdefault", "put"}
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
        for name, value in {**frame.f_globals, **variables_of(frame)}.items()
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


def statements_that_keep(
    spans: Spans, frames: Sequence[FrameType], holder: Holder, made: Site
) -> list[Location]:
    """Return the statements that may have put the tensor from `made` into a container."""
    files = [code.co_filename for code, _ in spans.user_frames(made)]
    if holder.owner is not None:
        files.append(getattr(inspect.getmodule(holder.owner), "__file__", None) or "")
    files = [file for file in files if file and spans.is_user_code(file)]
    keeps = functools.partial(_keeps, holder.name)
    return statements_in(frames, files, holder.name, keeps, holder.owner)


def _keeps(name: str, statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(func=ast.Attribute(value=container, attr=method), args=args)):
            is_kept = method in KEEPING and not any(map(_has_no_graph, args[-1:]))
        case ast.Assign(targets=[ast.Subscript(value=container)], value=value):
            is_kept = not _has_no_graph(value)
        case ast.AugAssign(target=container, value=value):
            is_kept = not _has_no_graph(value)
        case _:
            return False
    return is_kept and name in map(last_name, ast.walk(container))


def _has_no_graph(value: ast.expr) -> bool:
    match value:
        case ast.Call(func=ast.Attribute(attr="item" | "detach") | ast.Name(id="float")):
            return True
    return isinstance(value, ast.Constant) or ast.unparse(value) == "[]"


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
        for registry in ("_buffers", "_parameters"):  # A module shows these as its attributes.
            if type(attributes.get(registry)) in (dict, OrderedDict):
                attributes.update(attributes.pop(registry))
        return [(each, Holder(str(name), kind, id(each))) for name, each in attributes.items()]
    is_bounded = holder.is_bounded or (kind is deque and value.maxlen is not None)
    inner = holder._replace(depth=holder.depth + 1, is_bounded=is_bounded)
    return [(each, inner) for each in items[-MAX_ITEMS:] if not isinstance(each, str | float)]
