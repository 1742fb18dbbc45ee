"""Finds in the source the statement that made an object, where the trace did not see it run."""

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import FrameType, FunctionType

from autograd_diagnosis.source.names import FunctionNode, assignments, last_name, start_of
from autograd_diagnosis.source.search import loaded_files, statements_in
from autograd_diagnosis.source.sites import variables_of
from autograd_diagnosis.source.spans import Location, locate

_REGISTERS = ("register_buffer", "register_parameter", "register_module", "add_module")


def attribute_definition(
    owner: object, name: str, is_user_code: Callable[[str], bool]
) -> Location | None:
    """Return the first statement of the user's classes that sets an attribute of `owner`."""

    def sets_it(statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(ast.Call(func=function, args=[ast.Constant(first), *_])):
                return first == name and last_name(function) in _REGISTERS
        targets = (target for target, _ in assignments(statement))
        return any(isinstance(each, ast.Attribute) and each.attr == name for each in targets)

    for kind in type(owner).__mro__:
        methods = [each for each in vars(kind).values() if isinstance(each, FunctionType)]
        files = filter(is_user_code, {each.__code__.co_filename for each in methods})
        found = [
            location
            for location in statements_in((), files, name, sets_it, kind)
            if any(getattr(each, "name", "") == kind.__name__ for each in location.enclosing())
        ]
        if found:
            return min(found, key=lambda location: location.start)
    return None


def definition_of(
    value: object,
    frames: Sequence[FrameType],
    is_user_code: Callable[[str], bool],
    owners: Iterable[object] = (),
) -> Location | None:
    """Return where an attribute of `owners` or of a frame's `self`, or a variable, got `value`."""
    if value is None:
        return None
    for owner in (*owners, *(variables_of(frame).get("self") for frame in frames)):
        members = dict(getattr(owner, "__dict__", {}))
        members |= {**members.get("_buffers", {}), **members.get("_modules", {})}
        for name in (name for name, member in members.items() if member is value):
            if found := attribute_definition(owner, name, is_user_code):
                return found
    for frame in frames:
        here = locate(frame.f_code, frame.f_lasti)
        variables = frame.f_globals | variables_of(frame)
        found_here = [_last_assignment(here, name) for name, x in variables.items() if x is value]
        if any(found_here):
            return max(filter(None, found_here), key=lambda location: location.start)
    return None


def construction_of(
    value: object, frames: Sequence[FrameType], is_user_code: Callable[[str], bool]
) -> Location | None:
    """Return the statement that calls the class of `value`, or else its definition."""
    name = type(value).__name__

    def calls_it(statement: ast.stmt) -> bool:
        calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
        return any(last_name(call.func) == name for call in calls)

    defined = definition_of(value, frames, is_user_code)
    if defined is not None and defined.statement is not None and calls_it(defined.statement):
        return defined
    calls = statements_in(frames, loaded_files(is_user_code), name, calls_it)
    return calls[0] if len(calls) == 1 else defined


def _last_assignment(here: Location, name: str) -> Location | None:
    """Return the last assignment of `name` before `here`, in its function or in one around it."""
    if here.syntax is None:
        return None
    for scope in reversed([each for each in here.enclosing() if isinstance(each, FunctionNode)]):
        names = here.syntax.names(scope)
        if any(each.arg == name for each in ast.walk(scope.args) if isinstance(each, ast.arg)):
            return None
        if earlier := [each for each in names.bindings(name) if each.lineno <= here.start[0]]:
            statement = names.statement_of(max(earlier, key=start_of))
            return replace(here.of(statement), function=scope.name)
    for statement in reversed(here.syntax.tree.body):
        if any(ast.unparse(target) == name for target, _ in assignments(statement)):
            return replace(here.of(statement), function="<module>")
    return None
