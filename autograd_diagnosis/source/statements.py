"""The statements at which a program failed: one for each frame of the user's code."""

import ast
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import NamedTuple

from autograd_diagnosis.model.errors import traceback_entries
from autograd_diagnosis.source.cells import origin_of
from autograd_diagnosis.source.flow import flows_into
from autograd_diagnosis.source.names import last_name, variables_in
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, Spans, locate


class Statement(NamedTuple):
    """A statement that failed, or the test of the `if` that led to it."""

    frame: FrameType
    location: Location
    lines: range
    tree: ast.expr | ast.stmt | None


class FailingStatements:
    """The statements of the user's code that an exception passed through."""

    def __init__(self, spans: Spans, error: BaseException) -> None:
        self._spans = spans
        self.statements: list[Statement] = []
        for entry in traceback_entries(error.__traceback__):
            frame = entry.tb_frame
            if spans.is_user_code(frame.f_code.co_filename):
                location = locate(frame.f_code, entry.tb_lasti)
                trees = _deciding_code(location)
                for tree in trees:
                    lines = range(tree.lineno, (tree.end_lineno or tree.lineno) + 1)
                    self.statements.append(Statement(frame, location, lines, tree))
                if not trees:
                    lines = range(location.start[0], location.start[0] + 1)
                    self.statements.append(Statement(frame, location, lines, None))

    def made(self, site: Site, also_through_helpers: bool = False) -> bool:
        """Whether one of the statements made the call at `site`."""
        frames = self._spans.user_frames(site)
        return any(
            origin_of(code).file == origin_of(statement.frame.f_code).file
            and locate(code, offset).start[0] in statement.lines
            for code, offset in (frames if also_through_helpers else frames[:1])
            for statement in self.statements
        )

    def read(self, site: Site) -> bool:
        """Say whether the result of the call at `site` went into one of the statements."""
        location = self._spans.locate(site)
        return any(
            flows_into(location, each.location.of(each.tree))
            for each in self.statements
            if each.tree is not None
        )

    def mentions(self, word: str) -> bool:
        return any(each.tree and word in each.location.text(each.tree) for each in self.statements)

    def mentioned_values(self) -> list[object]:
        """Return the values of the variables that the statements name."""
        return [
            each.frame.f_locals[name]
            for each in self.statements
            for name in variables_in(each.tree).intersection(each.frame.f_locals)
        ]

    def values_of(self, name: str, codes: Sequence[CodeType]) -> list[object]:
        """The local `name`, for each statement in one of `codes` that mentions it."""
        return [
            each.frame.f_locals[name]
            for each in self.statements
            if each.frame.f_code in codes and name in each.frame.f_locals
            if name in variables_in(each.tree)
        ]


def _deciding_code(location: Location) -> list[ast.expr | ast.stmt]:
    statements = [node for node in location.enclosing() if isinstance(node, ast.stmt)]
    match statements[-2:]:
        case [ast.If(test=test), statement] if _only_fails(statement):
            return [test, statement]
        case [*_, ast.If(test=head) | ast.While(test=head) | ast.For(iter=head)]:
            return [head]
        case [*_, statement] if not hasattr(statement, "body"):
            return [statement]
    return []


def _only_fails(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise() | ast.Assert(test=ast.Constant()):
            return True
        case ast.Expr(value=ast.Call(func=callee)):
            return last_name(callee) in ("fail", "exit", "quit")
    return False
