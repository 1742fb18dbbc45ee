"""A parsed source file. Lines and columns count from 1, and columns count code points."""

import ast
import bisect
import functools
import re
import warnings
from collections.abc import Iterator, Sequence

from autograd_diagnosis.source.names import FunctionNode, Names

Position = tuple[int, int]
Located = ast.expr | ast.stmt | ast.keyword

MAX_CHARACTERS = 2_000_000


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, and like Python and editors, do not break at a form feed."""
    return re.split(r"\r\n|\r|\n", text)


def code_point_column(line: str, byte_offset: int) -> int:
    """Python counts columns from 0, in UTF-8 bytes."""
    return len(line.encode(errors="replace")[:byte_offset].decode(errors="ignore")) + 1


def as_operand(node: ast.expr, text: str) -> str:
    """Return the text of `node`, in parentheses if a method call could not follow it otherwise."""
    is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    return text if is_atom else f"({text})"


class Syntax:
    def __init__(self, source: str, tree: ast.Module) -> None:
        self.lines = split_lines(source)
        self.tree = tree
        self.names = functools.cache(Names)  # Call it with the tree, a class or a function.

    @functools.cached_property
    def imported_names(self) -> set[str]:
        aliases = (node for node in ast.walk(self.tree) if isinstance(node, ast.alias))
        return {alias.asname or alias.name.partition(".")[0] for alias in aliases}

    def scope_of(self, path: Sequence[ast.AST]) -> ast.AST:
        """Return the innermost function in a result of `enclosing`, or else the whole file."""
        return next((node for node in reversed(path) if isinstance(node, FunctionNode)), self.tree)

    def start(self, node: Located) -> Position:
        return node.lineno, code_point_column(self.lines[node.lineno - 1], node.col_offset)

    def end(self, node: Located) -> Position:
        line = node.end_lineno or node.lineno
        return line, code_point_column(self.lines[line - 1], node.end_col_offset or 0)

    def text(self, node: Located) -> str:
        return self.between(self.start(node), self.end(node))

    def between(self, start: Position, end: Position) -> str:
        lines = self.lines[start[0] - 1 : end[0]]
        lines[-1] = lines[-1][: end[1] - 1]
        lines[0] = lines[0][start[1] - 1 :]
        return "\n".join(lines)

    def enclosing(self, start: Position, end: Position) -> list[ast.expr | ast.stmt]:
        """The statements and expressions around a span, outermost first."""
        path: list[ast.expr | ast.stmt] = []
        body = self.tree.body
        first = bisect.bisect_left(body, start[0], key=lambda node: node.end_lineno or 0)
        last = bisect.bisect_right(body, start[0], key=lambda node: node.lineno)
        parent: ast.AST | None = ast.Module(body[first:last], [])
        while parent is not None:
            parent = next(
                (
                    child
                    for child in _located_children(parent)
                    if child.lineno <= start[0] <= (child.end_lineno or 0)
                    and self.start(child) <= start
                    and end <= self.end(child)
                ),
                None,
            )
            if isinstance(parent, ast.expr | ast.stmt):
                path.append(parent)
        return path


@functools.lru_cache(maxsize=16)
def parse(source: str) -> Syntax | None:
    """None where the source is not Python, is too long, or is nested too deeply."""
    if len(source) > MAX_CHARACTERS:
        return None
    source = source.removeprefix("\ufeff")
    try:
        with warnings.catch_warnings(action="ignore"):
            return Syntax(source, ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _located_children(node: ast.AST) -> Iterator[ast.expr | ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr | ast.stmt):
            yield child
        else:
            yield from _located_children(child)
