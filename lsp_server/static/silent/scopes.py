"""The scopes and classes of a file, for the checks that give warnings."""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.source.names import FunctionNode, Names, assignments

from ..graph import SyntaxNode
from ..program import BLOCKS, Program
from ..values import Imported

_MODULE_BASES = re.compile(
    r"^torch\.nn\.(?!.*(Parameter|Buffer)$)|LightningModule$|PreTrainedModel$"
)
# A statement with one of these words registers weights, hands them on, or freezes them.
_MANAGES_WEIGHTS = re.compile(
    r"Module(List|Dict)|Sequential|Parameter|add_module|register_|setattr|_modules\b|parameters\b"
    r"|[Oo]ptim|param_group|params\b|requires_grad|\.grad\b|\.eval\(|no_grad|[Ff]reeze"
)
_CUSTOM_REGISTRY = ("parameters", "named_parameters", "__setattr__")


@dataclass(frozen=True, eq=False)
class Scope:
    """A function's body, or the top level of the file."""

    node: FunctionNode | ast.Module
    owner: ast.ClassDef | None  # the class, for a method

    @functools.cached_property
    def statements(self) -> list[ast.stmt]:
        """At any depth, but without those of nested functions and classes."""
        return list(statements_in(self.node))

    @functools.cached_property
    def names(self) -> Names:
        return Names(self.node)

    @functools.cached_property
    def assignments(self) -> list[tuple[ast.expr, ast.expr]]:
        """The target and the value of each assignment."""
        return [pair for statement in self.statements for pair in assignments(statement)]

    def loop_over(self, variable: ast.Name) -> ast.For | None:
        """Return the innermost loop around a variable, if only that loop's target binds it."""
        for loop in self.names.path_to(variable):
            if isinstance(loop, ast.For):
                bindings = self.names.bindings(variable.id)
                if inside := [each for each in bindings if contains(loop, each)]:
                    return loop if len(inside) == 1 and inside[0] in ast.walk(loop.target) else None
        return None


class CheckedFile:
    """One file, with the questions that several checks ask of it."""

    def __init__(self, program: Program, path: str) -> None:
        self.program = program
        self.syntax = program.syntax
        self._path = path
        self._text = "\n".join(self.syntax.lines)
        functions = (Scope(entry.definition, entry.owner) for entry in program.functions)
        self.scopes = [Scope(self.syntax.tree, None), *functions]
        self._methods: defaultdict[ast.ClassDef | None, list[Scope]] = defaultdict(list)
        for scope in self.scopes:
            self._methods[scope.owner].append(scope)

    def text_of(self, scope: Scope) -> str:
        return self._text if isinstance(scope.node, ast.Module) else self.program.text(scope.node)

    def lines_of(self, statement: ast.stmt) -> str:
        return "\n".join(self.syntax.lines[statement.lineno - 1 : statement.end_lineno])

    def scopes_with(self, pattern: str) -> list[Scope]:
        """Return the scopes whose text matches. This is much faster than walking every scope."""
        search = re.compile(pattern).search
        return [each for each in self.scopes if search(self.text_of(each))]

    def methods_of(self, owner: ast.ClassDef) -> list[Scope]:
        return [scope for each in self.program.lineage(owner) for scope in self._methods[each]]

    def is_module(self, owner: ast.ClassDef | None) -> bool:
        """Tell whether a class finds its weights as `nn.Module` does."""
        if owner is None or any(self.program.method(owner, name) for name in _CUSTOM_REGISTRY):
            return False
        bases = (base for each in self.program.lineage(owner) for base in each.bases)
        return any(_MODULE_BASES.search(self.program.dotted(base)) for base in bases)

    def is_managed_elsewhere(self, attribute: str, besides: Iterable[ast.AST]) -> bool:
        """Tell whether code anywhere in the file may register, optimize or freeze an attribute."""
        mention = rf"\.{attribute}\b|[\"']{attribute}[\"']"
        for scope in self.scopes_with(mention):
            for statement in scope.statements:
                if isinstance(statement, FunctionNode | ast.ClassDef | ast.If):
                    continue
                if not any(contains(statement, node) for node in besides):
                    text = self.lines_of(statement)
                    if re.search(mention, text) and _MANAGES_WEIGHTS.search(text):
                        return True
        return False

    def spelling(self, dotted: str) -> str | None:
        """Return how this file's imports would spell a name such as `torch.nn.ModuleList`."""
        spellings = [
            name + dotted.removeprefix(value.name)
            for name, value in self.program.names.items()
            if isinstance(value, Imported) and f"{dotted}.".startswith(f"{value.name}.")
        ]
        return min(spellings, key=len, default=None)

    def span(self, role: Role, site: SyntaxNode, label: str) -> Span:
        return self.program.span(self._path, role, site, label)


def warning(kind: Kind, message: str, advice: str, spans: Iterable[Span], fix: str) -> Finding:
    return Finding(
        kind, message, advice, tuple(spans), engine="static", severity=Severity.WARNING, fix=fix
    )


def statements_in(parent: ast.AST) -> Iterator[ast.stmt]:
    for block in BLOCKS:
        for node in getattr(parent, block, ()):
            if isinstance(node, ast.stmt):
                yield node
            if not isinstance(node, FunctionNode | ast.ClassDef):
                yield from statements_in(node)


def contains(outer: SyntaxNode, inner: ast.AST) -> bool:
    return outer.lineno <= getattr(inner, "lineno", 0) <= (outer.end_lineno or outer.lineno)


def is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def own_attribute(node: ast.AST) -> str | None:
    """Return the `name` of `self.name`."""
    return node.attr if isinstance(node, ast.Attribute) and is_name(node.value, "self") else None
