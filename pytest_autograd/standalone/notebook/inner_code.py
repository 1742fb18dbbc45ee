"""Keeps the source of what a cell runs through `%time`, `%%capture` or `run_cell`."""

import ast
from types import CodeType
from typing import Any

from autograd_diagnosis.source import cells
from pytest_autograd.run.patches import Function, Patches

_ORIGIN = "_autograd_origin"  # An attribute that we set on syntax nodes.


class InnerCode:
    """Follows source through the shell's compiler. The code and its tracebacks stay as they are."""

    def __init__(self, shell: Any) -> None:
        self._compiler = shell.compile
        self._cell = ""
        self._name: str | None = ""  # It is None until the shell has parsed the cell itself.

    def install(self, patches: Patches) -> None:
        compiler = self._compiler
        patches.set(compiler, "ast_parse", self._parsing(compiler.ast_parse))
        patches.set(type(compiler), "__call__", _compiling(type(compiler).__call__))

    def start_cell(self, cell: str) -> None:
        self._cell, self._name = cell, None

    def _parsing(self, parse: Function) -> Function:
        def wrapper(source: str, filename: str = "<unknown>", *args: Any, **options: Any) -> Any:
            tree = parse(source, filename, *args, **options)
            if self._name is None:
                self._name = cells.cell_name(filename)
            elif self._name:
                origin = cells.keep_inner_source(source, self._cell, self._name)
                for node in ast.walk(tree):  # A magic compiles parts of the tree, one by one.
                    if isinstance(node, ast.stmt | ast.expr):
                        setattr(node, _ORIGIN, origin)
            return tree

        return wrapper


def _compiling(compile: Function) -> Function:
    def wrapper(compiler: Any, source: Any, *args: Any, **options: Any) -> Any:
        code: CodeType = compile(compiler, source, *args, **options)
        nodes = ast.walk(source) if isinstance(source, ast.AST) else ()
        if origin := next((getattr(x, _ORIGIN) for x in nodes if hasattr(x, _ORIGIN)), None):
            cells.set_origin(code, origin)
        return code

    return wrapper
