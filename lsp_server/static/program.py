"""What a file defines and imports, and which of its functions to read."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.source.names import FunctionNode
from autograd_diagnosis.source.syntax import Syntax

from .graph import SyntaxNode
from .guesses import is_loss_function
from .ops import NO_GRAD
from .values import Class, Function, Imported, Value

_ENGINES = ("torch", "autograd_core")
_SHOWS_GRADIENT = re.compile(r"backward\(|grad\((?!\))|Sequential")
_CALLED_NAME = re.compile(r"\b(\w++)\(")
_UNRECORDED_BASES = ("Function", "Optimizer")
BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases")


@dataclass(frozen=True)
class EntryPoint:
    """A function or a method, from which the check may start to read."""

    definition: FunctionNode
    owner: ast.ClassDef | None
    outermost: FunctionNode | ast.ClassDef

    @property
    def is_forward(self) -> bool:
        return self.definition.name == "forward" and bool(self.owner and self.owner.bases)

    @property
    def returns_loss(self) -> bool:
        return is_loss_function(self.definition.name)


class Program:
    """The imports, classes and functions of one file."""

    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self.names: dict[str, Value] = {}
        self.functions: list[EntryPoint] = []
        self._outermost: FunctionNode | ast.ClassDef  # the one being collected
        self._texts: dict[ast.stmt, str] = {}
        self._methods: dict[ast.ClassDef, dict[str, FunctionNode]] = {}
        self._collect(syntax.tree, None, is_global=True)

    @property
    def uses_autograd(self) -> bool:
        imported = (value.name for value in self.names.values() if type(value) is Imported)
        return any(name.partition(".")[0] == "torch" for name in imported)

    def entries(self) -> Iterator[EntryPoint]:
        """Yield the functions to check: forward methods, losses, and those that call backward."""
        texts = {entry: self.text(entry.definition) for entry in self.functions}
        showing = {each.definition.name for each in texts if _SHOWS_GRADIENT.search(texts[each])}
        for entry, text in texts.items():
            calls_backward = not showing.isdisjoint(_CALLED_NAME.findall(text))
            is_wanted = entry.is_forward or entry.returns_loss or calls_backward
            if is_wanted and not (
                is_without_grad(entry.definition) or self.is_not_recorded(entry.owner)
            ):
                yield entry

    def is_not_recorded(self, owner: ast.ClassDef | None) -> bool:
        """Autograd does not record ops inside a `Function`, an optimizer or a custom backward."""
        return owner is not None and any(
            "backward" in self._methods[each]
            or any(self.dotted(base).endswith(_UNRECORDED_BASES) for base in each.bases)
            or any(self.dotted(base).startswith("torch.optim") for base in each.bases)
            for each in self.lineage(owner)
        )

    def method(self, owner: ast.ClassDef, name: str) -> FunctionNode | None:
        methods = (self._methods[each] for each in self.lineage(owner))
        return next((each[name] for each in methods if name in each), None)

    def dotted(self, node: ast.expr) -> str:
        """The full name that an expression like `F.relu` spells, else ""."""
        if type(node) is ast.Attribute:
            return f"{self.dotted(node.value)}.{node.attr}"
        if type(node) is not ast.Name:
            return ""
        value = self.names.get(node.id)
        return value.name if type(value) is Imported else node.id

    def lineage(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """A class and its first bases, as far as this file defines them."""
        lineage = [owner]
        while lineage[-1].bases:
            base = self.names.get(self.dotted(lineage[-1].bases[0]))
            if type(base) is not Class or base.definition in lineage:
                break
            lineage.append(base.definition)
        return lineage

    def text(self, definition: FunctionNode | ast.ClassDef) -> str:
        if definition not in self._texts:
            first = min(each.lineno for each in (definition, *definition.decorator_list))
            lines = self.syntax.lines[first - 1 : definition.end_lineno]
            self._texts[definition] = "\n".join(lines)
        return self._texts[definition]

    def span(self, path: str, role: Role, site: SyntaxNode, label: str) -> Span:
        start, end = self.syntax.start(site), self.syntax.end(site)
        lines = tuple(self.syntax.lines[start[0] - 1 : end[0]])
        return Span(role, path, *start, *end, label, source=lines)

    def _collect(self, parent: ast.AST, owner: ast.ClassDef | None, is_global: bool) -> None:
        for block in BLOCKS:
            for node in getattr(parent, block, ()):
                if is_global and isinstance(node, FunctionNode | ast.ClassDef):
                    self._outermost = node
                self._collect_one(node, owner, is_global)

    def _collect_one(self, node: ast.AST, owner: ast.ClassDef | None, is_global: bool) -> None:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                if is_global:
                    self._assigned(name, value)
            case ast.Expr() | ast.Assign() | ast.Return():
                pass
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.functions.append(EntryPoint(node, owner, self._outermost))
                if owner:
                    self._methods[owner][node.name] = node
                elif is_global:
                    self.names[node.name] = Function(node)
                self._collect(node, None, is_global=False)
            case ast.ClassDef():
                self._methods[node] = {}
                if is_global:
                    self.names[node.name] = Class(node)
                self._collect(node, node, is_global=False)
            case ast.Import(names=aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    self._import(alias.asname or top, alias.name if alias.asname else top)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                for alias in aliases:
                    self._import(alias.asname or alias.name, f"{'.' * level}{module}.{alias.name}")
            case _:
                self._collect(node, owner, is_global)

    def _assigned(self, name: str, value: ast.expr) -> None:
        match value:
            case ast.Call(func=callee, args=[ast.Constant(value=str(module)), *_]) if (
                self.dotted(callee) == "pytest.importorskip"
            ):
                self._import(name, module)
            case ast.Attribute() | ast.Name() if self.dotted(value).partition(".")[0] == "torch":
                self._import(name, self.dotted(value))
            case _:
                self.names.pop(name, None)

    def _import(self, name: str, dotted: str) -> None:
        top, dot, rest = dotted.partition(".")
        self.names[name] = Imported(f"torch{dot}{rest}" if top in _ENGINES else dotted)


def is_without_grad(definition: FunctionNode) -> bool:
    return any(NO_GRAD.search(ast.unparse(each)) for each in definition.decorator_list)
