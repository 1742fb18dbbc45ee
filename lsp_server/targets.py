"""Tests: whether one still exists, and the pytest arguments that select it."""

import ast
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from autograd_diagnosis.source.names import FunctionNode
from autograd_diagnosis.source.syntax import parse

from .tracking import outline

_SET_UP = re.compile(r"^(pytest|sys|os|warnings|logging|globals\(\))\.|seed$|\.set_\w+$")


class Target(TypedDict):
    """What the client gives to pytest, as a list of arguments and never through a shell."""

    cwd: str
    args: list[str]


@dataclass(frozen=True)
class Test:
    """A test that made a finding."""

    root: Path
    node_id: str

    @property
    def path(self) -> str:
        return os.path.normpath(self.root / self.node_id.partition("::")[0])

    @property
    def name(self) -> str:
        return self.node_id.partition("::")[2] or self.node_id

    def exists(self, then: str | None, now: str) -> bool:
        """Compare the file's text now with its text at the time of the run, if that is known."""
        names = tuple(self.node_id.partition("[")[0].split("::")[1:])
        if then is not None:
            # An inherited or imported test was never defined here, but its class may have been.
            before, after = outline(then).definitions, outline(now).definitions
            parts = (names[:depth] for depth in range(1, len(names) + 1))
            if any(part in before and part not in after for part in parts):
                return False
        if not names or not names[0].isidentifier():  # a doctest
            return True
        was_generated = then is not None and not _may_define(then, names[0])
        return was_generated or _may_define(now, names[0])

    def target(self) -> Target | None:
        # The id comes from a report. After "./" it can be neither an option nor an @file.
        if not self.node_id.isprintable() or os.path.isabs(self.node_id):
            return None
        return {"cwd": str(self.root), "args": ["--rootdir=.", f"./{self.node_id}"]}


def _may_define(text: str, name: str) -> bool:
    return name in outline(text).words or outline(text).imports_everything


def has_tests(path: Path, text: str) -> bool:
    """Tell whether pytest may be given this file. It imports the file, which would run a script."""
    syntax = parse(text)
    is_named_for_tests = path.name.startswith("test_") or path.stem.endswith("_test")
    if syntax is None:
        return is_named_for_tests  # pytest will show the syntax error.
    body = syntax.tree.body
    classes = [node for node in body if isinstance(node, ast.ClassDef) and _is_test_class(node)]
    # A bare `test(model, loader)` is how scripts name their evaluation.
    functions = [
        node
        for node in (*body, *(member for each in classes for member in each.body))
        if isinstance(node, FunctionNode) and node.name.startswith("test") and node.name != "test"
    ]
    if is_named_for_tests:  # Its tests may also be imported, inherited or named by a setting.
        return bool(functions) or not any(map(_does_work, body))
    needs_no_fixture = any(
        all(argument.arg == "self" for argument in function.args.args) for function in functions
    )
    is_for_pytest = needs_no_fixture or not syntax.imported_names.isdisjoint({"pytest", "unittest"})
    return bool(functions) and is_for_pytest and not any(map(_does_work, body))


def _is_test_class(node: ast.ClassDef) -> bool:
    return node.name.startswith("Test") or any("TestCase" in ast.unparse(b) for b in node.bases)


def _does_work(statement: ast.stmt) -> bool:
    """Tell whether a top-level statement looks like a script's main code, not like set-up."""
    match statement:
        case ast.For() | ast.While() | ast.With():
            return True
        case ast.Expr(value=ast.Call(func=callee)):
            return not _SET_UP.search(ast.unparse(callee))
        case ast.If(test=test) if "__name__" in ast.unparse(test):
            return False
        case ast.If() | ast.Try():
            return any(map(_does_work, [*statement.body, *statement.orelse]))
    return False


def test_at(text: str, line: int) -> list[str]:
    """The names that select the test, or the class of tests, around a line."""
    syntax = parse(text)
    names = []
    body = syntax.tree.body if syntax else []
    while found := next((node for node in body if _spans(node, line)), None):
        if not isinstance(found, ast.ClassDef | FunctionNode):
            break
        names.append(found.name)
        body = found.body if isinstance(found, ast.ClassDef) else []
    return names if names and names[-1].lower().startswith("test") else []


def _spans(node: ast.stmt, line: int) -> bool:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return first <= line <= (node.end_lineno or first)
