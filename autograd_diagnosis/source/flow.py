"""Follows a value through its function's source, for values that make no ops, such as floats."""

import ast
from collections.abc import Iterator
from enum import Enum, auto

from autograd_diagnosis.source.names import (
    FunctionNode,
    Names,
    assignments,
    last_name,
    variables_in,
)
from autograd_diagnosis.source.spans import Location

_OUTPUTS = {"print", "debug", "info", "warning", "log", "write", "add_scalar", "set_postfix"}
_COLLECTIONS = ast.Tuple | ast.List | ast.Dict | ast.ListComp | ast.DictComp | ast.GeneratorExp


class Fate(Enum):
    """What a function does with a value."""

    DROPPED = auto()
    RETURNED = auto()  # It is all that the function returns.
    UNKNOWN = auto()


def is_only_looked_at(location: Location) -> bool:
    """Say whether the value at `location` is only printed, logged or tested."""
    statements = _reached_statements(location)
    return bool(statements) and all(_receivers(each) is not None for each in statements)


def decides_a_branch(*stack: Location) -> bool:
    """Say whether a value goes into the test of an `if`, also once it is returned to a caller.

    `stack` has the value's own location, and then those of its callers.
    """
    for location in stack:
        statements = _reached_statements(location)
        if any(isinstance(each, ast.If | ast.While) for each in statements):
            return True
        if not any(isinstance(each, ast.Return) for each in statements):
            break
    return False


def flows_into(location: Location, other: Location) -> bool:
    """Say whether the value at `location` goes into the statement at `other`."""
    return location.path == other.path and other.statement in _reached_statements(location)


def fate(location: Location) -> tuple[Fate, Location]:
    """Follow a value through assignments. Also return the last statement that has it."""
    statement, names = location.statement, _names_around(location)
    if statement is None or names is None:
        return Fate.UNKNOWN, location
    reached = [statement]
    result = Fate.DROPPED
    for each in reached:
        match each, assignments(each):
            case ast.Return(value=value), _ if not _packs_values(value):
                result = Fate.RETURNED
            case _, [(ast.Name(id=name), _)] if name[0] != "_" and name not in names.nonlocals:
                for read in names.reads_after(each, name):
                    if any(isinstance(node, FunctionNode) for node in names.path_to(read)):
                        return Fate.UNKNOWN, location
                    if (reader := names.statement_of(read)) not in reached:
                        reached.append(reader)
            case ast.Expr(value=value), _ if value is location.expression:
                pass
            case _:
                return Fate.UNKNOWN, location
    last = max(reached, key=lambda each: each.lineno)
    return result, location if last is statement else location.of(last)


def has_an_optional_use(location: Location) -> bool:
    """Say whether what the statement at `location` sets is printed, or is read in a branch."""
    return any(
        (isinstance(node, ast.If | ast.IfExp) and node not in location.enclosing())
        or isinstance(node, ast.JoinedStr)
        or (isinstance(node, ast.Call) and last_name(node.func) in _OUTPUTS)
        for path in _paths_to_reads(location)
        for node in path
    )


def joins_in_a_branch(location: Location) -> bool:
    """Say whether a branch computes with what the statement at `location` sets."""
    return any(
        isinstance(path[1], ast.BinOp | ast.AugAssign | ast.Assign | ast.IfExp | ast.Return)
        and any(isinstance(x, ast.If | ast.IfExp) and x not in location.enclosing() for x in path)
        for path in _paths_to_reads(location)
    )


def never_calls_method(location: Location, method: str) -> bool:
    """Say whether the object made at `location` stays in a variable, with `method` never called."""
    name, names = assigned_variable(location), _names_around(location)
    statement = location.statement
    if not name or names is None or getattr(statement, "value", None) is not location.expression:
        return False
    for read in names.reads(name):
        match names.path_to(read)[1:3]:
            case [ast.Attribute(attr=used), outer] if used != method or isinstance(outer, ast.Expr):
                pass
            case _:  # It is called, or is passed on.
                return False
    return name not in names.nonlocals


def count_mentions(location: Location, attribute: str) -> int:
    """Return how often the file of `location` names an attribute, of whatever object."""
    nodes = ast.walk(location.syntax.tree) if location.syntax else ()
    return sum(isinstance(each, ast.Attribute) and each.attr == attribute for each in nodes)


def is_rounded_down(location: Location) -> bool:
    """Say whether a factor of the product at `location` comes from `//` or `int()` in its file."""
    product = location.expression
    if not isinstance(product, ast.BinOp) or location.syntax is None:
        return False
    values: dict[str, list[ast.expr]] = {}
    for node in ast.walk(location.syntax.tree):
        for name, value in _named_values(node):
            values.setdefault(name, []).append(value)
    waiting = [product.left, product.right]
    for each in waiting:
        match each:
            case ast.BinOp(op=ast.FloorDiv()):
                return True
            case ast.Call(ast.Name("int" | "round"), [value]):
                if not isinstance(value, ast.Compare | ast.BoolOp | ast.Call):  # A switch or count.
                    return True
            case ast.Call(ast.Name("min" | "max"), arguments):
                waiting += arguments
            case ast.Call(func=value):
                waiting.append(value)
            case _:
                waiting += values.pop(_key(each), [])
    return False


def _key(node: ast.AST | None) -> str:
    """Return "beta" for `beta`, `config.beta`, `config["beta"]` and `"beta"`."""
    match node:
        case ast.Subscript(slice=ast.Constant(str(key))) | ast.Constant(str(key)):
            return key
    return last_name(node) if node else ""


def _named_values(node: ast.AST) -> list[tuple[str, ast.expr]]:
    match node:
        case ast.keyword(str(name), value):
            return [(name, value)]
        case ast.FunctionDef(name=name):
            return [
                (name, x.value) for x in ast.walk(node) if isinstance(x, ast.Return) and x.value
            ]
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else None
    return [(_key(key), value) for key, value in pairs or assignments(node) if _key(key)]


def assigned_variable(location: Location) -> str:
    """Return the variable that the statement at `location` sets or adds to, or ""."""
    match location.statement:
        case ast.Assign([ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
            return name
    return ""


def overwrites(later: Location, earlier: Location) -> bool:
    """Say whether the statement at `later` replaces what `earlier` has set, with no read between.

    A default that only a branch replaces does not count, unless it was a running total.
    """
    name, first, second = assigned_variable(earlier), earlier.statement, later.statement
    if not name or name != assigned_variable(later) or earlier.scope is not later.scope:
        return False
    if first is None or not isinstance(second, ast.Assign) or name in variables_in(second.value):
        return False
    blocks = [each for each in later.enclosing() if isinstance(each, ast.stmt)][:-1]
    if first is second:
        loops = [each for each in blocks if isinstance(each, ast.For | ast.While)]
        if not loops:
            return False
        lines = range(loops[-1].lineno, (loops[-1].end_lineno or 0) + 1)
    else:
        is_total = isinstance(first, ast.AugAssign) or name in variables_in(first.value)  # type: ignore[attr-defined]
        is_in_branch = any(isinstance(x, ast.If) and x not in earlier.enclosing() for x in blocks)
        if (is_in_branch and not is_total) or second.lineno < first.lineno:
            return False
        lines = range((first.end_lineno or 0) + 1, second.lineno)
    names = _names_around(earlier)
    return names is not None and all(x.lineno not in lines for x in names.reads_after(first, name))


def _packs_values(value: ast.expr | None) -> bool:
    """Say whether a returned expression may bundle several results, as `Output(a=a, b=b)` does."""
    if isinstance(value, ast.Call):
        return len(value.args) + len(value.keywords) > 1 and last_name(value.func)[:1].isupper()
    return isinstance(value, _COLLECTIONS | ast.IfExp)


def _paths_to_reads(location: Location) -> Iterator[list[ast.AST]]:
    """For each read of what the statement at `location` assigns, yield the nodes around it."""
    statement, names = location.statement, _names_around(location)
    if not isinstance(statement, ast.Assign) or names is None:
        return
    variables = {name for target in statement.targets for name in variables_in(target)}
    for name in variables:
        yield from map(names.path_to, names.reads_after(statement, name))


def _reached_statements(location: Location) -> list[ast.stmt]:
    """Return the value's own statement, and those that read a variable which it is passed on to."""
    statement, names = location.statement, _names_around(location)
    if statement is None or names is None:
        return []
    reached = [statement]
    for each in reached:
        reads = (read for name in _receivers(each) or () for read in names.reads_after(each, name))
        reached += [
            new for new in dict.fromkeys(map(names.statement_of, reads)) if new not in reached
        ]
    return reached


def _receivers(statement: ast.stmt) -> set[str] | None:
    """Return the variables that a statement passes a value on to, or None if it may go anywhere."""
    match statement:
        case ast.Assert() | ast.If() | ast.While():
            return set()
        case (
            ast.Assign([ast.Name(id=name)], value)
            | ast.AnnAssign(target=ast.Name(id=name), value=value)
            | ast.AugAssign(target=ast.Name(id=name), value=value)
        ):
            return (
                None if isinstance(value, ast.Call) and last_name(value.func) == "grad" else {name}
            )
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(id=name), "append" | "extend" | "add"))):
            return {name}
        case ast.Expr(ast.Call(func=callee)) if last_name(callee) in _OUTPUTS:
            return set()
    return None


def _names_around(location: Location) -> Names | None:
    """Return None without source, and in a lambda or a signature, whose values are not followed."""
    path, syntax = location.enclosing(), location.syntax
    if syntax is None or any(isinstance(node, ast.Lambda) for node in path):
        return None
    scope = syntax.scope_of(path)
    return None if scope is location.statement else syntax.names(scope)
