"""`untrained-parameter`: a module keeps its layers in a plain list, tuple or dict."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.names import FunctionNode

from ..program import is_without_grad
from .layers import has_weights, is_layer, is_parameter
from .scopes import CheckedFile, Scope, contains, is_name, own_attribute, warning

_MODULE_METHODS = {
    *("apply", "buffers", "children", "clear", "compile", "cpu", "cuda", "double", "eval", "float"),
    *("forward", "half", "items", "keys", "modules", "parameters", "pop", "to", "train"),
    *("training", "type", "update", "values"),
}


@dataclass
class Container:
    """A plain list, tuple or dict, with everything that its method adds to it."""

    kind: str  # "list", "tuple" or "dict"
    items: list[ast.expr]
    keys: list[ast.expr | None] = field(default_factory=list)
    additions: list[ast.stmt] = field(default_factory=list)


def check(source: CheckedFile) -> Iterator[Finding]:
    for scope in source.scopes:
        if not source.is_module(scope.owner):
            continue
        for target, value in scope.assignments:
            name = own_attribute(target)
            if name is None or not _is_used_as_collection(source, scope, name):
                continue
            if container := _stored(source, scope, target, value):
                is_hidden = any(has_weights(source, item) for item in container.items)
                filling = [value, *container.additions]
                if is_hidden and not source.is_managed_elsewhere(name, filling):
                    yield _finding(source, name, value, container)


def _stored(
    source: CheckedFile, scope: Scope, target: ast.expr, value: ast.expr
) -> Container | None:
    """Return the collection that `target = value` stores, which the caller may have made."""
    match value:
        case ast.Name(id=name) | ast.Call(ast.Name("list"), [ast.Name(id=name)]):
            if given := _given_to_init(source, scope, name):
                is_only_stored = len(_mentions(scope, {name, ast.unparse(target)})) == 2
                container = _container(source, *given) if is_only_stored else None
                return container and replace(container, additions=[])
    return _container(source, scope, value, target)


def _given_to_init(
    source: CheckedFile, scope: Scope, parameter: str
) -> tuple[Scope, ast.expr] | None:
    """Return the argument for a parameter of `__init__`, where the file makes one such module."""
    if not (scope.owner and isinstance(scope.node, FunctionNode) and scope.node.name == "__init__"):
        return None
    names = [each.arg for each in scope.node.args.args[1:]]
    if parameter not in names:
        return None
    calls = {
        node: caller  # The innermost scope comes last.
        for caller in source.scopes_with(rf"{scope.owner.name}\(")
        for statement in caller.statements
        if isinstance(statement, ast.Assign | ast.Return)
        if scope.owner.name in source.lines_of(statement)
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and is_name(node.func, scope.owner.name)
    }
    if len(calls) != 1:
        return None
    ((call, caller),) = calls.items()
    given = dict(zip(names, call.args, strict=False)) | {
        keyword.arg: keyword.value for keyword in call.keywords if keyword.arg
    }
    return (caller, given[parameter]) if parameter in given else None


def _container(
    source: CheckedFile, scope: Scope, value: ast.expr, target: ast.expr | None = None
) -> Container | None:
    """Return the collection, or None if the function does anything with it besides filling it."""
    names = {ast.unparse(target)} if target else set()
    allowed_mentions = len(names)
    if isinstance(value, ast.Name):
        names.add(value.id)
        allowed_mentions += 2  # where it is made, and where it is handed on
        values = scope.names.values_of(value.id)
        value = values[0] if len(values) == 1 else value
    container = _literal(value)
    if container is None:
        return None
    for statement in scope.statements:
        _note_addition(container, statement, names)
    if len(_mentions(scope, names)) != allowed_mentions + len(container.additions):
        return None
    if _has_one_element(scope, container, value):
        return None  # That is the usual way to hide a module on purpose.
    return replace(container, items=[_made(source, scope, item) for item in container.items])


def _mentions(scope: Scope, names: set[str]) -> list[ast.expr]:
    """Return where a function names one of these, other than to take its length."""
    return [
        node
        for name in names
        for node in scope.names.mentions(name)
        if not is_name(getattr(scope.names.path_to(node)[1], "func", node), "len")
    ]


def _has_one_element(scope: Scope, container: Container, literal: ast.expr) -> bool:
    loops = [each for each in scope.statements if isinstance(each, ast.For | ast.While)]
    is_repeated = any(contains(loop, each) for loop in loops for each in container.additions)
    is_generated = any(isinstance(each, ast.comprehension) for each in ast.walk(literal))
    return len(container.items) < 2 and not is_repeated and not is_generated


def _literal(node: ast.expr) -> Container | None:
    match node:
        case ast.List(elts=items):
            return Container("list", list(items))
        case ast.Tuple(elts=items):
            return Container("tuple", list(items))
        case ast.ListComp(elt=item):
            return Container("list", [item])
        case ast.Dict(keys=keys, values=items):
            return Container("dict", list(items), list(keys))
        case ast.DictComp(key=key, value=item):
            return Container("dict", [item], [key])
        case ast.Call(
            func=ast.Name(id="list" | "tuple" as kind), args=[ast.GeneratorExp(elt=item)]
        ):
            return Container(kind, [item])
        case ast.Call(func=ast.Name(id="list" | "dict" as kind), args=[], keywords=keywords):
            return Container(kind, [keyword.value for keyword in keywords])
    return None


def _note_addition(container: Container, statement: ast.stmt, names: set[str]) -> None:
    keys: list[ast.expr] = []
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(holder, "append" | "insert"), args=[*_, item])):
            items = [item]
        case (
            ast.Expr(ast.Call(ast.Attribute(holder, "extend"), args=[more]))
            | ast.AugAssign(target=holder, op=ast.Add(), value=more)
        ):
            added = _literal(more)
            items = added.items if added else [more]
        case ast.Assign(targets=[ast.Subscript(value=holder, slice=key)], value=item):
            items, keys = [item], [key]
        case _:
            return
    if ast.unparse(holder) in names:
        container.items += items
        container.keys += keys
        container.additions.append(statement)


def _made(source: CheckedFile, scope: Scope, item: ast.expr) -> ast.expr:
    """Follow a variable to the call that made it, unless it is also put somewhere else."""
    if not isinstance(item, ast.Name) or len(values := scope.names.values_of(item.id)) != 1:
        return item
    mentions = len(scope.names.mentions(item.id))
    initialised = sum(len(scope.names.mentions(f"{item.id}.{each}")) for each in ("weight", "bias"))
    is_frozen = "requires_grad" in source.text_of(scope)
    return values[0] if mentions == 2 + initialised and not is_frozen else item


def _is_used_as_collection(source: CheckedFile, scope: Scope, name: str) -> bool:
    """Tell whether another method indexes the attribute, loops over it or passes it on."""
    assert scope.owner is not None
    others = (
        each
        for each in source.methods_of(scope.owner)
        if each is not scope and isinstance(each.node, FunctionNode)
        if not is_without_grad(each.node)  # Layers that only run there are not meant to learn.
    )
    texts = (text for text in map(source.text_of, others) if f"self.{name}" in text)
    return any(
        re.search(rf"self\.{name}(\.(values|items|get)\b|(?![\w(.]))", text) for text in texts
    )


def _finding(source: CheckedFile, name: str, value: ast.expr, container: Container) -> Finding:
    items = container.items
    are_parameters = all(is_parameter(source, item) for item in items)
    shape = "Dict" if container.kind == "dict" else "List"
    wrapper = f"{'Parameter' if are_parameters else 'Module'}{shape}"
    spelled = source.spelling(f"torch.nn.{wrapper}")
    fits = are_parameters or all(is_layer(source, item) for item in items)
    fix = ""
    if spelled and fits and all(map(_is_attribute_name, container.keys)):
        fix = _wrapped(source, spelled, value, container)
    label = f"a plain {container.kind} hides them from parameters()"
    spans = [source.span(Role.CAUSE, value, label)]
    spans += [source.span(Role.STEP, each, "added here") for each in container.additions]
    message = f"the weights in `self.{name}` are not registered, so they are not trained or saved"
    return warning(Kind.UNTRAINED_PARAMETER, message, f"keep them in an `nn.{wrapper}`", spans, fix)


def _wrapped(source: CheckedFile, wrapper: str, value: ast.expr, container: Container) -> str:
    text = source.syntax.text(value)
    if isinstance(value, ast.Name):
        # The wrapper copies the collection, and so would miss what is added to that later.
        is_complete = all(each.lineno < value.lineno for each in container.additions)
        return f"{wrapper}({text})" if is_complete else ""
    if isinstance(value, ast.Tuple):
        return f"{wrapper}([{', '.join(map(source.syntax.text, value.elts))}])"
    return f"{wrapper}({'' if text in ('[]', '{}', 'list()', 'dict()') else text})"


def _is_attribute_name(key: ast.expr | None) -> bool:
    """A `ModuleDict` takes only strings, and neither dots nor the names of its own methods."""
    match key:
        case ast.Constant(value=str(name)):
            return bool(re.fullmatch(r"[\w-]+", name)) and name not in _MODULE_METHODS
        case ast.JoinedStr(values=parts):
            return not any(
                isinstance(part, ast.Constant) and "." in str(part.value) for part in parts
            )
    return False
