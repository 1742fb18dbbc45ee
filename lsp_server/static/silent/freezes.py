"""`failed-freeze`: `requires_grad` is turned off under a wrong name, on a module or on `.data`."""

import ast
import difflib
import re
from collections.abc import Iterator

from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.kinds import Kind

from .layers import class_of, has_weights, unmoved
from .scopes import CheckedFile, Scope, is_name, own_attribute, warning

FLAG = "requires_grad"
_LIKENESS = 0.85  # `requires_gradient` has more, and `requires_grad_sync` less
_PRETRAINED = re.compile(
    r"torchvision\.models\.[a-z]\w*|timm\.create_model|.*Model(For\w+)?\.from_pretrained"
)
_PARAMETER_LOOPS = ("parameters", "named_parameters")
_MODULE_LOOPS = ("children", "named_children", "modules", "named_modules")


def check(source: CheckedFile) -> Iterator[Finding]:
    for scope in source.scopes_with(r"(?i)\.r\w*g\w*(\s*=\s*|\()False"):
        freezes = [each for each in map(_freeze, scope.statements) if each]
        faults = [(each, _fault(source, scope, *each[1:])) for each in freezes]
        frozen = [_origin(scope, owner) for (_, owner, _), fault in faults if not fault]
        for (statement, owner, _), fault in faults:
            # If the same weights are also frozen properly, the line does no harm.
            if fault and not any(_overlap(_origin(scope, owner), each) for each in frozen):
                yield _finding(source, statement, owner, fault)


def _freeze(statement: ast.stmt) -> tuple[ast.stmt, ast.expr, str] | None:
    """Return an attempt to freeze, with its object and the attribute that it sets."""
    match statement:
        case ast.Assign(targets=[ast.Attribute(owner, name)], value=ast.Constant(value=False)):
            likeness = difflib.SequenceMatcher(None, name.lower(), FLAG).ratio()
            if likeness >= _LIKENESS and not name.startswith("_"):
                return statement, owner, name
        case ast.Expr(ast.Call(ast.Attribute(owner, "requires_grad_"), [ast.Constant(False)])):
            return statement, owner, ""
    return None


def _fault(source: CheckedFile, scope: Scope, owner: ast.expr, name: str) -> str | None:
    """Return why the attempt freezes nothing, or None where it may work."""
    tensor = _aliased(owner)
    if tensor is not owner:
        is_weight = _is_parameter(source, scope, tensor)
        return "this sets the flag of a detached alias, not of the weight" if is_weight else None
    if name == FLAG:
        is_stray = _is_module(source, scope, owner) and not _is_read(source, owner, name)
        return f"a module has no `{FLAG}`, so this only makes a new attribute" if is_stray else None
    has_flag = _is_parameter(source, scope, owner) or _is_module(source, scope, owner)
    if not name or not has_flag or _is_read(source, owner, name):
        return None
    if name == f"{FLAG}_":
        return f"`{name}` is a method, which this replaces instead of calling it"
    return f"`{name}` is not `{FLAG}`, so this only makes a new attribute"


def _aliased(node: ast.expr) -> ast.expr:
    match node:
        case ast.Attribute(tensor, "data") | ast.Call(func=ast.Attribute(tensor, "detach")):
            return tensor
    return node


def _is_read(source: CheckedFile, owner: ast.expr, name: str) -> bool:
    """If the program reads the attribute, it has a meaning of its own."""
    return source.syntax.names(source.syntax.tree).is_flag_read(name, ast.unparse(owner))


def _is_parameter(source: CheckedFile, scope: Scope, node: ast.expr) -> bool:
    match node:
        case ast.Attribute(attr="weight" | "bias"):
            return True
        case ast.Name() if looped := _looped(scope, node):
            return looped[1] in _PARAMETER_LOOPS
    values = _values(source, scope, node)
    callees = (source.program.dotted(getattr(value, "func", value)) for value in values)
    return bool(values) and all(callee.endswith(".Parameter") for callee in callees)


def _is_module(source: CheckedFile, scope: Scope, node: ast.expr) -> bool:
    if isinstance(node, ast.Name) and (looped := _looped(scope, node)):
        collection, method = looped
        return method in _MODULE_LOOPS or (not method and _holds_modules(source, scope, collection))
    if isinstance(node, ast.Subscript):
        return not isinstance(node.slice, ast.Slice) and _holds_modules(source, scope, node.value)
    values = _values(source, scope, node)
    return bool(values) and all(_makes_module(source, value) for value in values)


def _makes_module(source: CheckedFile, value: ast.expr) -> bool:
    call = unmoved(value)
    callee = source.program.dotted(call.func) if isinstance(call, ast.Call) else ""
    if "Parameter" in callee:
        return False
    return has_weights(source, value) or bool(_PRETRAINED.fullmatch(callee))


def _holds_modules(source: CheckedFile, scope: Scope, node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
        node = node.value
    values = [unmoved(value) for value in _values(source, scope, node)]
    callees = {source.program.dotted(getattr(value, "func", value)) for value in values}
    return bool(callees) and callees <= {"torch.nn.Sequential", "torch.nn.ModuleList"}


def _values(source: CheckedFile, scope: Scope, node: ast.expr) -> list[ast.expr]:
    """Return all that is assigned to a variable, or to an attribute of a class in this file."""
    if isinstance(node, ast.Name):
        return scope.names.values_of(node.id)
    if not isinstance(node, ast.Attribute):
        return []
    if is_name(node.value, "self"):
        owners = {scope.owner}
    else:
        owners = {class_of(source, value) for value in _values(source, scope, node.value)}
    if len(owners) != 1 or not (owner := owners.pop()):
        return []
    assignments = (pair for method in source.methods_of(owner) for pair in method.assignments)
    return [value for target, value in assignments if own_attribute(target) == node.attr]


def _looped(scope: Scope, variable: ast.Name) -> tuple[ast.expr, str] | None:
    """For a loop's variable, return the object looped over and the method that lists its parts."""
    loop = scope.loop_over(variable)
    if loop is None:
        return None
    target, iterable = loop.target, loop.iter
    match target, iterable:
        case ast.Tuple(elts=[_, target]), ast.Call(ast.Name("enumerate"), [iterable, *_]):
            pass
    match iterable:
        case ast.Call(func=ast.Attribute(value=owner, attr=method)):
            if method.startswith("named_"):
                target = target.elts[-1] if isinstance(target, ast.Tuple) else iterable
            return (owner, method) if is_name(target, variable.id) else None
    return (iterable, "") if is_name(target, variable.id) else None


def _origin(scope: Scope, node: ast.expr) -> str:
    """Name the module that an object came from: `net`, for `p` in `net.parameters()`."""
    match node:
        case ast.Attribute(value=owner, attr=name) if name != "data":
            return f"{_origin(scope, owner)}.{name}"
        case ast.Attribute(value=owner) | ast.Subscript(value=owner):
            return _origin(scope, owner)
        case ast.Name() if (looped := _looped(scope, node)) and node not in ast.walk(looped[0]):
            return _origin(scope, looped[0])
    return ast.unparse(node)


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _finding(source: CheckedFile, statement: ast.stmt, owner: ast.expr, fault: str) -> Finding:
    fix = f"{source.syntax.text(_aliased(owner))}.{FLAG}_(False)"
    cause = source.span(Role.CAUSE, statement, "the weights still get gradients")
    return warning(Kind.FAILED_FREEZE, fault, f"write `{fix}`", [cause], fix)
