"""Rewrites that clear the gradients once for each step: insert `zero_grad()`, or move it."""

import ast
import re
from collections.abc import Iterator, Sequence

from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.source.fixes import Rewrite
from autograd_diagnosis.source.syntax import Syntax, as_operand

from ..markers import Marker, Place
from ..tracking import code_of, outline

_JUMPS = (ast.Return, ast.Continue, ast.Break, ast.Raise, ast.Yield, ast.YieldFrom)
_TRAINING_CALL = re.compile(r"\.(zero_grad|backward|step)\(")


def insert_zero_grad(syntax: Syntax, marker: Marker) -> tuple[str, Rewrite] | None:
    """Return a title and a rewrite for `stale-gradient`, whose cause is the step."""
    path = syntax.enclosing(marker.cause.start, marker.cause.end)
    if not (step := _statement_of(path, "step")):
        return None
    call = path[-1]
    assert isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    is_scaled = any("grad_scaler" in frame.path for frame in marker.finding.cause.stack)
    optimizer = arguments[0] if is_scaled and arguments else call.func.value
    if any(isinstance(node, ast.Call) for node in ast.walk(optimizer)):
        return None  # It may not give the same optimizer twice.
    code = f"{as_operand(optimizer, syntax.text(optimizer))}.zero_grad()"
    if arguments and not is_scaled:
        closure = _closure(syntax, path, arguments[0])
        first = closure and closure.body[ast.get_docstring(closure) is not None]
        if not first or not _has_its_own_lines(syntax, first):
            return None
        start = syntax.start(first)
        rewrite = Rewrite(start, start, f"{code}\n{_indent(syntax, first)}")
        return f"Call `{code}` at the start of the closure", rewrite
    last = _end_of_step(syntax, step)
    if not _has_its_own_lines(syntax, last):
        return None
    end = _end_of_line(syntax, _last_line(last))
    return f"Call `{code}` after the step", Rewrite(end, end, f"\n{_indent(syntax, last)}{code}")


def move_zero_grad(syntax: Syntax, marker: Marker) -> tuple[str, Rewrite] | None:
    """Return a title and a rewrite for `lost-gradient`, whose cause is the call that clears."""
    path = syntax.enclosing(marker.cause.start, marker.cause.end)
    clear = _statement_of(path, "zero_grad")
    steps = (_step_at(syntax, place, marker, syntax.scope_of(path)) for place in marker.others)
    if not clear or not (step := next(filter(None, steps), None)):
        return None
    removed = _with_its_condition(syntax, path, clear)
    last = _end_of_step(syntax, step, leaving_out=removed)
    if not removed or not all(_has_its_own_lines(syntax, each) for each in (removed, last)):
        return None
    code = syntax.text(clear)
    block = _block_of(syntax, step)
    later = [each for each in block[block.index(step) :] if each is not removed]
    is_there = any(ast.dump(each) == ast.dump(clear) for each in later)

    gone = range(removed.lineno, _last_line(removed) + 1)
    first_line, last_line = min(gone[0], _last_line(last)), max(gone[-1], _last_line(last))
    lines = []
    for number in range(first_line, last_line + 1):
        lines += [] if number in gone else [syntax.lines[number - 1]]
        if number == _last_line(last) and not is_there:
            end = _end_of_line(syntax, _last_line(clear))  # Its comment goes with it.
            lines.append(_indent(syntax, last) + syntax.between(syntax.start(clear), end))
    rewrite = Rewrite((first_line, 1), _end_of_line(syntax, last_line), "\n".join(lines))
    if is_there:
        return f"Remove this `{code}`, as another follows the step", rewrite
    return f"Move `{code}` after the step on line {step.lineno}", rewrite


def has_another_order(then: str, now: str, line_then: int, line_now: int) -> bool:
    """Tell whether a function's calls of `zero_grad`, `backward` and `step` were rearranged."""
    return list(_training_calls(then, line_then)) != list(_training_calls(now, line_now))


def _training_calls(text: str, near_line: int) -> Iterator[tuple[int, list[str]]]:
    whole = outline(text)
    for number, line in enumerate(whole.lines, 1):
        calls = [] if line.lstrip().startswith("#") else _TRAINING_CALL.findall(line)
        # A closure is a part of its function, so definitions are compared by their outermost name.
        if calls and whole.definition_above(number)[:1] == whole.definition_above(near_line)[:1]:
            yield len(line) - len(line.lstrip()), calls


def _statement_of(path: Sequence[ast.expr | ast.stmt], method: str) -> ast.stmt | None:
    """Return the statement that does no more than call `method`, at the end of `path`."""
    match path[-2:]:
        case [ast.Expr() | ast.Assign() as statement, ast.Call(func=ast.Attribute(attr=name))]:
            return statement if name == method else None
    return None


def _step_at(syntax: Syntax, place: Place, marker: Marker, scope: ast.AST) -> ast.stmt | None:
    if place.span.role is not Role.STEP or place.document is not marker.cause.document:
        return None
    path = syntax.enclosing(place.start, place.end)
    return _statement_of(path, "step") if syntax.scope_of(path) is scope else None


def _closure(
    syntax: Syntax, path: Sequence[ast.expr | ast.stmt], argument: ast.expr
) -> ast.FunctionDef | None:
    found = [
        node
        for node in ast.walk(syntax.scope_of(path))
        if isinstance(node, ast.FunctionDef) and node.name == getattr(argument, "id", None)
    ]
    return found[0] if len(found) == 1 and _calls(found[0], "backward") else None


def _end_of_step(syntax: Syntax, step: ast.stmt, leaving_out: ast.stmt | None = None) -> ast.stmt:
    """Return the statement after which the step's gradients are needed no more.

    Later statements may log or apply them. In a GAN, the other network's pass adds to them.
    """
    block = [each for each in _block_of(syntax, step) if each is not leaving_out]
    position, last = block.index(step), step
    has_its_pass = any(_calls(each, "backward") for each in block[:position])
    for each in block[position + 1 :]:
        nodes = list(ast.walk(each))
        is_step_again = _calls(step, "step") & _calls(each, "step")
        is_next_pass = _calls(each, "backward") and not has_its_pass
        if is_step_again or is_next_pass or any(isinstance(node, _JUMPS) for node in nodes):
            break
        reads = any("grad" in getattr(x, "attr", getattr(x, "id", "")).split("_") for x in nodes)
        if reads or any(_calls(each, method) for method in ("backward", "step", "update")):
            last = last if _calls(each, "zero_grad") else each
    return last


def _with_its_condition(
    syntax: Syntax, path: Sequence[ast.expr | ast.stmt], statement: ast.stmt
) -> ast.stmt | None:
    """Return what to remove with `statement`, or None if that would leave a block empty."""
    if len(_block_of(syntax, statement)) > 1:
        return statement
    match path[-3:-2]:
        case [ast.If(test=test, orelse=[]) as branch] if len(_block_of(syntax, branch)) > 1:
            has_effects = any(isinstance(x, ast.Call | ast.NamedExpr) for x in ast.walk(test))
            return None if has_effects else branch
    return None


def _calls(statement: ast.stmt, method: str) -> set[str]:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return {ast.dump(call) for call in calls if getattr(call.func, "attr", "") == method}


def _block_of(syntax: Syntax, statement: ast.stmt) -> list[ast.stmt]:
    fields = (value for node in ast.walk(syntax.tree) for _, value in ast.iter_fields(node))
    return next(each for each in fields if isinstance(each, list) and statement in each)


def _has_its_own_lines(syntax: Syntax, statement: ast.stmt) -> bool:
    line, column = syntax.end(statement)
    has_more = code_of(syntax.lines[line - 1])[column - 1 :].strip()
    return not (_indent(syntax, statement).strip() or has_more)


def _indent(syntax: Syntax, statement: ast.stmt) -> str:
    return syntax.between((statement.lineno, 1), syntax.start(statement))


def _last_line(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def _end_of_line(syntax: Syntax, line: int) -> tuple[int, int]:
    return line, len(syntax.lines[line - 1]) + 1
