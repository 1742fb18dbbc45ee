"""Finds in the source the statement that made an object, where the trace did not see it run."""

import ast
from collections.abc import Callable, Sequence
from types import FrameType, FunctionType

from autograd_diagnosis.source.names import assignments, last_name, start_of
from autograd_diagnosis.source.search import statements_in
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


def variable_definition(value: object, frames: Sequence[FrameType]) -> Location | None:
    """Return the assignment of a variable that holds `value` in one of some running frames."""
    for frame in frames:
        here = locate(frame.f_code, frame.f_lasti)
        for name, held in (frame.f_globals | variables_of(frame)).items():
            if held is value and (found := _last_assignment(here, name)) is not None:
                return found
    return None


def _last_assignment(here: Location, name: str) -> Location | None:
    """Return the last assignment of `name` before `here`, in its function or else in its file."""
    if here.syntax is None or here.scope is None:
        return None
    names = here.syntax.names(here.scope)
    if any(each.arg == name for each in names.parameters):
        return None
    earlier = [each for each in names.bindings(name) if each.lineno <= here.start[0]]
    if earlier:
        return here.of(names.statement_of(max(earlier, key=start_of)))
    for statement in reversed(here.syntax.tree.body):
        if any(ast.unparse(target) == name for target, _ in assignments(statement)):
            return here.of(statement)
    return None
