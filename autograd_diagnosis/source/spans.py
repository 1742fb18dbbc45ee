"""From recorded sites to lines, columns and source text."""

import ast
import functools
import itertools
import linecache
import os
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from autograd_diagnosis.model.finding import Frame, Role, Span
from autograd_diagnosis.source import syntax
from autograd_diagnosis.source.cells import origin_of
from autograd_diagnosis.source.edits import was_edited
from autograd_diagnosis.source.names import variables_in
from autograd_diagnosis.source.paths import relative_path
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.syntax import Located, Position, Syntax
from autograd_diagnosis.source.user_code import (
    UserCode,
    is_engine_code,
    is_our_machinery,
    package_of,
)

_DISPATCH = "handle_torch_function"  # The engine's op calls this to hand over to our mode.
# These frames of an engine only pass a call on.
_PLUMBING = {
    *("__call__", "_call_impl", "_wrapped_call_impl", "inner", _DISPATCH),
    *("decorate_context", "_engine_run_backward", "_use_grad", "observed_step"),
    *("compile_wrapper", "_fn"),  # The second is its name in PyTorch 2.7.
}
_DECORATORS = {"wrapper", "wrapped"}
_MAX_READ_FILES = 64
_MAX_READ_CODES = 64


class _Lines(tuple[str, ...]):
    """A whole file, without line ends."""

    @functools.cached_property
    def syntax(self) -> Syntax | None:
        return syntax.parse("\n".join(self)) if self else None


_read_files: dict[str, tuple[list[str], _Lines]] = {}  # with the list that `linecache` gave
_positions: dict[int, tuple[CodeType, list[Any]]] = {}  # By id, as hashing code is slow.


@dataclass(frozen=True)
class Location:
    """An expression in the user's code."""

    path: str
    function: str
    start: Position
    end: Position
    lines: _Lines  # empty where the file is gone or was changed

    @property
    def syntax(self) -> Syntax | None:
        return self.lines.syntax

    def enclosing(self) -> list[ast.expr | ast.stmt]:
        """Outermost first, down to the expression itself."""
        return self.syntax.enclosing(self.start, self.end) if self.syntax else []

    @property
    def expression(self) -> ast.expr | ast.stmt | None:
        return next(reversed(self.enclosing()), None)

    @property
    def statement(self) -> ast.stmt | None:
        return next((n for n in reversed(self.enclosing()) if isinstance(n, ast.stmt)), None)

    @property
    def scope(self) -> ast.AST | None:
        """The function around the expression, or else the whole module."""
        return self.syntax.scope_of(self.enclosing()) if self.syntax else None

    @property
    def is_result_unused(self) -> bool:
        """Whether the expression is a statement of its own."""
        statement = self.statement
        return isinstance(statement, ast.Expr) and statement.value is self.expression

    def has_literal_first_argument(self) -> bool:
        """Say whether this is a call such as `torch.tensor(1e9)` or `torch.zeros(1)`."""
        call = self.expression
        if not isinstance(call, ast.Call) or not call.args:
            return False
        return not variables_in(call.args[0])

    def replacing(self, node: Located, text: str) -> str:
        """Return this expression's source, with `text` in place of `node`, which lies inside."""
        assert self.syntax is not None
        before = self.syntax.between(self.start, self.syntax.start(node))
        return before + text + self.syntax.between(self.syntax.end(node), self.end)

    def as_statements(self, statements: list[str]) -> str:
        """Return the text that puts several statements in the place of this one."""
        before = self.lines[self.start[0] - 1][: self.start[1] - 1]
        return ("; " if before.strip() else f"\n{before}").join(statements)

    def text(self, node: Located) -> str:
        return " ".join(self.syntax.text(node).split()) if self.syntax else ""

    def of(self, node: Located) -> "Location":
        assert self.syntax is not None
        start, end = self.syntax.start(node), self.syntax.end(node)
        return Location(self.path, self.function, start, end, self.lines)

    def whole_statement(self) -> "Location":
        """Return the place of the statement around this, or this where there is no source."""
        statement = self.statement
        return self if statement is None else self.of(statement)

    def span(self, role: Role, label: str, stack: tuple[Frame, ...] = (), module: str = "") -> Span:
        source = self.lines[self.start[0] - 1 : self.end[0]]
        place = (*self.start, *self.end)
        return Span(role, self.path, *place, label, stack, self.function, module, source)


class Spans:
    """Resolves call sites to the lines that a finding shows."""

    def __init__(self, root: Path, user_code: UserCode) -> None:
        self.root = root
        self.is_user_code = user_code

    def span(self, site: Site, role: Role, label: str) -> Span:
        return self.locate(site).span(role, label, self.stack(site), site.module)

    def library_spans(self, site: Site) -> list[Span]:
        """Return the line of an installed package, other than the engine, that called the op."""
        for code, offset in self._shown_frames(site):
            file = code.co_filename
            if self.is_user_code(file):
                break
            if package_of(file) and not is_engine_code(file) and self.user_frames(site):
                label = f"{package_of(file)} runs it here"
                return [locate(code, offset).span(Role.STEP, label)]
        return []

    def shown(self, path: str) -> str:
        return relative_path(path, self.root)

    def locate(self, site: Site) -> Location:
        """Return the innermost frame of the user's code, or else the innermost library frame."""
        frames = self.user_frames(site) or self._shown_frames(site) or list(site.frames())
        return locate(*frames[0]) if frames else Location("<unknown>", "", (1, 1), (1, 1), _Lines())

    def place(self, site: Site) -> str:
        location = self.locate(site)
        return f"{self.shown(location.path)}:{location.start[0]}"

    def is_same_line(self, first: Site, second: Site) -> bool:
        return self.place(first) == self.place(second)

    def user_frames(self, site: Site) -> list[tuple[CodeType, int]]:
        return [frame for frame in site.frames() if self.is_user_code(frame[0].co_filename)]

    def is_direct(self, site: Site) -> bool:
        """Whether the user's code called the op directly, not through a module or an optimizer."""
        for code, _ in self._shown_frames(site):
            if self.is_user_code(code.co_filename):
                return True
            is_op_itself = code.co_name.strip("_") in site.op or code.co_name.startswith("__")
            if not (is_op_itself and is_engine_code(code.co_filename)):
                return False
        return False

    def stack(self, site: Site) -> tuple[Frame, ...]:
        frames = []
        for code, offset in reversed(self._shown_frames(site)):
            location = locate(code, offset)
            line = location.start[0]
            source = "".join(location.lines[line - 1 : line]).strip()
            library = not self.is_user_code(code.co_filename)
            frames.append(Frame(location.path, line, code.co_name, source, library))
        # Frames above the user's first are whatever started the code: a thread, an event loop.
        return tuple(itertools.dropwhile(lambda frame: frame.library, frames)) or tuple(frames)

    def _shown_frames(self, site: Site) -> list[tuple[CodeType, int]]:
        shown = []
        callee = ""
        for code, offset in site.frames():
            file, name = code.co_filename, code.co_name
            is_plumbing = name in _DECORATORS or (
                is_engine_code(file) and (name in _PLUMBING or callee == _DISPATCH)
            )
            if self.is_user_code(file) or not (is_plumbing or is_our_machinery(file)):
                shown.append((code, offset))
            callee = code.co_name
        return shown


def positions(code: CodeType, offset: int) -> tuple[int, int, int | None, int | None]:
    """Line, end line and the two byte columns of an instruction."""
    # Python decodes these from the start, which in a long script is slow to do for each span.
    known = _positions.get(id(code))
    if known is None:
        if len(_positions) >= _MAX_READ_CODES:
            _positions.clear()
        known = _positions[id(code)] = code, list(code.co_positions())
    table, index = known[1], max(offset, 0) // 2
    line, end_line, column, end_column = table[index] if index < len(table) else (None,) * 4
    line = line or code.co_firstlineno or 1
    return line, max(end_line or line, line), column, end_column


def locate(code: CodeType, offset: int) -> Location:
    """An `offset` of -1 stands for the function's first line."""
    file, lines_above = origin_of(code)
    path = file if file.startswith("<") else os.path.abspath(file)
    line, end_line, column, end_column = positions(code, offset)
    line, end_line = line + lines_above, end_line + lines_above
    lines = _source_lines(file)
    if offset < 0:
        line = end_line = _definition_line(code, lines)
        column = end_column = None
    if was_edited(code, lines, line, end_line):
        start = (line, (column or 0) + 1)
        end = max(start, (end_line, (end_column or 0) + 1))
        return Location(path, code.co_name, start, end, _Lines())
    first, last = lines[line - 1], lines[end_line - 1]
    if column is None or end_column is None:
        start, end = (line, len(first) - len(first.lstrip()) + 1), (end_line, len(last) + 1)
    else:
        start = (line, syntax.code_point_column(first, column))
        end = (end_line, syntax.code_point_column(last, end_column))
    return Location(path, code.co_name, start, max(start, end), lines)


def whole_file(file: str) -> Location:
    """Return the start of a file, from which `of` gives any of its nodes."""
    path = file if file.startswith("<") else os.path.abspath(file)
    return Location(path, "", (1, 1), (1, 1), _source_lines(file))


def _source_lines(file: str) -> _Lines:
    raw, known = linecache.getlines(file), _read_files.get(file)
    if known is None or known[0] is not raw:
        if len(_read_files) >= _MAX_READ_FILES:
            _read_files.clear()
        known = _read_files[file] = raw, _Lines(line.rstrip("\r\n") for line in raw)
    return known[1]


def _definition_line(code: CodeType, lines: tuple[str, ...]) -> int:
    """`co_firstlineno` is that of the first decorator."""
    first = code.co_firstlineno + origin_of(code).lines_above
    if code.co_name.isidentifier():
        for number, text in enumerate(lines[first - 1 :], first):
            if f"def {code.co_name}" in text:
                return number
    return first
