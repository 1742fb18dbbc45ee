"""Quick fixes: rewrites that change nothing but the fault, and the ignore comment."""

import ast
import contextlib
import io
import re
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, replace

from lsprotocol import types

from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output.text import printable
from autograd_diagnosis.source.fixes import (
    Rewrite,
    WriteStatement,
    copy_reads,
    out_of_place,
    write_at,
)
from autograd_diagnosis.source.ignores import IGNORE
from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.syntax import Syntax, parse, split_lines

from .. import diagnostics
from ..markers import Marker, MarkerState, Place
from ..static.ops import FACTORIES, OPS
from .aliases import Aliases
from .layers import NodePath, calls_in_place_layer, calls_of, is_class, maker_of
from .saves import may_be_saved_before
from .zero_grad import insert_zero_grad, move_zero_grad

IGNORING = "Ignore "  # The title of such a fix starts with this.
_MAX_QUOTED = 70


@dataclass(frozen=True)
class Fix:
    """One entry in the list of quick fixes."""

    title: str
    rewrite: Rewrite
    preferred: bool = False


def code_actions(marker: Marker) -> list[types.CodeAction]:
    document = marker.cause.document

    def action(fix: Fix) -> types.CodeAction:
        text = fix.rewrite.text.replace("\n", document.newline)
        edit = types.TextEdit(document.range(fix.rewrite.start, fix.rewrite.end), text)
        return types.CodeAction(
            title=printable(fix.title),
            kind=types.CodeActionKind.QuickFix,
            diagnostics=[diagnostics.of_cause(marker)],
            is_preferred=fix.preferred,
            edit=types.WorkspaceEdit(changes={document.uri: [edit]}),
        )

    return [action(fix) for fix in fixes(marker)]


def fixes(marker: Marker) -> list[Fix]:
    if marker.state is not MarkerState.FOUND:
        return []
    # The fix for a conflict may rebind a name, so `_repair_conflict` first looks for its aliases.
    found = [
        _given_fix(each, marker.cause)
        for each in (marker, *marker.static_markers)
        if each.finding.fix and each.finding.kind is not Kind.INPLACE_CONFLICT
    ]
    repairs = {
        Kind.INPLACE_CONFLICT: _repair_conflict,
        Kind.STALE_GRADIENT: _clear_once_a_step,
        Kind.LOST_GRADIENT: _clear_once_a_step,
    }
    repair = repairs.get(marker.finding.kind)
    if not found and repair and (syntax := parse(marker.cause.document.text)):
        with contextlib.suppress(RecursionError):
            found.append(repair(syntax, marker))
    return [*[fix for fix in found if fix][:1], *filter(None, [_ignore(marker)])]


def _given_fix(marker: Marker, offered_at: Place) -> Fix | None:
    """Offer the finding's own fix, unless its lines were edited since the run."""
    cause, ran = marker.cause, marker.finding.cause
    then = split_lines(marker.run.baselines[ran.path].text or "")[ran.line - 1 : ran.end_line - 1]
    if then != cause.document.lines[cause.span.line - 1 : cause.span.end_line - 1]:
        return None
    rewrite = Rewrite(cause.start, cause.end, "\n".join(split_lines(marker.finding.fix)))
    where = "" if cause.start[0] in offered_at.lines else f" on line {cause.start[0]}"
    return Fix(_change_to(rewrite) + where, rewrite, preferred=True)


def _clear_once_a_step(syntax: Syntax, marker: Marker) -> Fix | None:
    is_missing = marker.finding.kind is Kind.STALE_GRADIENT
    found = (insert_zero_grad if is_missing else move_zero_grad)(syntax, marker)
    return found and Fix(*found, preferred=True)


def _repair_conflict(syntax: Syntax, marker: Marker) -> Fix | None:
    cause = marker.cause
    path = syntax.enclosing(cause.start, cause.end)
    rewrite = out_of_place(syntax, cause.start, cause.end)
    if rewrite and not rewrite.rebinds:
        return _keyword_fix(syntax, path)
    if rewrite and (fix := _rebinding(_change_to(rewrite), rewrite, syntax, path)):
        return fix
    write = write_at(syntax, cause.start, cause.end)
    if write and write.reads:
        return _copy_reads(syntax, path, write, marker)
    if rewrite:
        return None
    if copy := _copy_first(syntax, path):
        return copy
    is_call = path and isinstance(path[-1], ast.Call)
    maker = maker_of(syntax, path, cause.span.module) if is_call else None
    return _keyword_fix(syntax, maker) if maker else None


def _change_to(rewrite: Rewrite) -> str:
    return f"Change to `{_short(rewrite.text)}`"


def _copy_reads(
    syntax: Syntax, path: NodePath, write: WriteStatement, marker: Marker
) -> Fix | None:
    """Clone the operands of a statement that reads the tensor which it overwrites."""
    rewrite = copy_reads(syntax, marker.cause.start, marker.cause.end)
    if rewrite is None or calls_in_place_layer(syntax, write.statement):
        return None
    if marker.finding.fix:  # The run has seen which ops saved the tensor, and its help says so.
        is_enough = not marker.finding.fix.startswith(f"{write.base} = ")
    else:
        is_enough = _is_saved_by(write.statement, marker)
        is_enough = is_enough and not may_be_saved_before(syntax, path, write)
    if is_enough:
        return Fix(f"Copy what it reads: `{_short(rewrite.text)}`", rewrite, preferred=True)
    copy = _copy_first(syntax, path, then=rewrite)
    return copy and replace(
        copy, title=copy.title.replace("Write", "Copy what it reads, and write")
    )


def _is_saved_by(statement: ast.stmt, marker: Marker) -> bool:
    """Tell whether the op that saved the tensor ran in this statement, or in a call from it."""
    ran, saver = marker.finding.cause, marker.finding.forward
    shift = marker.cause.span.line - ran.line
    lines = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
    places = [(saver.path, saver.line), *((frame.path, frame.line) for frame in saver.stack)]
    return any(path == ran.path and line + shift in lines for path, line in places)


def _rebinding(title: str, rewrite: Rewrite, syntax: Syntax, path: NodePath) -> Fix | None:
    name = rewrite.rebinds
    aliases = Aliases(syntax, path, ast.Name(name))
    return _fix(title, rewrite, aliases.belongs_to_caller) if aliases.can_rebind(name) else None


def _fix(title: str, rewrite: Rewrite, belongs_to_caller: bool) -> Fix:
    if belongs_to_caller:
        return Fix(f"{title}, which leaves the caller's tensor unchanged", rewrite)
    return Fix(title, rewrite, preferred=True)


def _copy_first(syntax: Syntax, path: NodePath, then: Rewrite | None = None) -> Fix | None:
    """`y[:, 0] *= 2` and `y.zero_()` have no out-of-place form, but may write to a copy.

    `then` is a rewrite of the statement itself, to be made as well.
    """
    statement = next((node for node in reversed(path) if isinstance(node, ast.stmt)), None)
    if statement is None or not (name := _written_name(syntax, statement, path)):
        return None
    start = syntax.start(statement)
    indent = syntax.between((start[0], 1), start)
    if indent.strip():
        return None
    copy = f"{name} = {name}.clone()"
    end, rest = (then.end, then.text) if then else (start, "")
    rewrite = Rewrite(start, end, f"{copy}\n{indent}{rest}", name)
    return _rebinding(f"Write to a copy: `{copy}`", rewrite, syntax, path)


def _written_name(syntax: Syntax, statement: ast.stmt, path: NodePath) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name)) as write]):
            return name if path[-1] in (statement, write) else None
        case ast.Assign(targets=[ast.Tuple()]):
            swap = write_at(syntax, syntax.start(path[-1]), syntax.end(path[-1]))
            return swap.base if swap and swap.base.isidentifier() else None
        case ast.AugAssign(target=ast.Subscript(value=ast.Name(id=name), slice=index) as write):
            # `rows[0] += 1` also writes to a tensor where `rows` is a list, which has no `clone`.
            parts = index.elts if isinstance(index, ast.Tuple) else [index]
            is_tensor = any(isinstance(part, ast.Slice | ast.Compare) for part in parts)
            is_tensor = is_tensor or _is_made_by_ops(syntax, path, name)
            return name if is_tensor and path[-1] in (statement, write) else None
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method))):
            return name if method.endswith("_") and path[-1] is statement.value else None
    return None


def _is_made_by_ops(syntax: Syntax, path: NodePath, name: str) -> bool:
    values = syntax.names(syntax.scope_of(path)).values_of(name)
    ops = [last_name(value.func) if isinstance(value, ast.Call) else "" for value in values]
    return bool(ops) and all(op in OPS or op.removesuffix("_like") in FACTORIES for op in ops)


def _keyword_fix(syntax: Syntax, path: NodePath) -> Fix | None:
    """Turn off `inplace=True` in the call that ends `path`: a function's, or a layer's."""
    call = path[-1]
    rewrite = out_of_place(syntax, syntax.start(call), syntax.end(call))
    if rewrite is None or rewrite.rebinds or not isinstance(call, ast.Call):
        return None
    calls = calls_of(syntax, path) if is_class(call.func) else [path]
    if calls is None:
        return None
    belongs_to_caller = False
    for each in calls:
        match each[-2:]:
            case [parent, ast.Call(args=[written, *_])] if not isinstance(parent, ast.Expr):
                aliases = Aliases(syntax, each, written)
                if not aliases.can_leave_unwritten():
                    return None
                belongs_to_caller |= aliases.belongs_to_caller
            case _:
                return None
    return _fix(f"Change to `inplace=False` on line {rewrite.start[0]}", rewrite, belongs_to_caller)


def _ignore(marker: Marker) -> Fix | None:
    cause, kind = marker.cause, marker.finding.kind
    if not re.fullmatch(r"[\w-]+", kind):
        return None  # The name comes from a report, and must not break out of the comment.
    title = f"{IGNORING}{kind} on this line"
    if marker.fails_if_ignored:
        title += ", though the code will still fail"
    # A line that ends in a backslash, or inside a string, can take no comment.
    for token in _line_ends(cause.document.text):
        line = token.start[0]
        if line > cause.span.end_line:
            break
        if line in cause.lines:
            text = cause.document.lines[line - 1]
            comment = token.start[1] if token.type == tokenize.COMMENT else len(text)
            if listed := IGNORE.search(text, comment):
                end = (line, listed.end(1) + 1)
                return Fix(title, Rewrite(end, end, f", {kind}" if listed[1].strip() else kind))
            start, end = (line, len(text.rstrip()) + 1), (line, len(text) + 1)
            return Fix(title, Rewrite(start, end, f"  # autograd: ignore[{kind}]"))
    return None


def _line_ends(text: str) -> Iterator[tokenize.TokenInfo]:
    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
            if token.type in (tokenize.COMMENT, tokenize.NEWLINE, tokenize.NL):
                yield token


def _short(code: str) -> str:
    code = " ".join(code.split())
    return code if len(code) <= _MAX_QUOTED else f"{code[:_MAX_QUOTED]}…"
