"""`untrained-parameter`: a module stores the result of an op on a new `Parameter`."""

import ast
from collections.abc import Iterator

from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.syntax import as_operand

from .layers import is_parameter
from .scopes import CheckedFile, own_attribute, warning

# `float`, `cpu` and `contiguous` are left out: they mostly return the parameter itself.
_NEW_TENSOR_METHODS = {
    *("to", "cuda", "double", "half", "bfloat16", "type", "type_as", "clone", "t", "transpose"),
    *("permute", "view", "reshape", "squeeze", "unsqueeze", "expand", "repeat"),
}
_DEFAULTS = {"'cpu'", "torch.float", "torch.float32", "torch.FloatTensor"}


def check(source: CheckedFile) -> Iterator[Finding]:
    for scope in source.scopes_with(r"Parameter\("):
        if not source.is_module(scope.owner):
            continue
        for target, value in scope.assignments:
            name = own_attribute(target)
            if name is None or not (parameter := _operand(source, value)):
                continue
            if parameter is not value and not source.is_managed_elsewhere(name, [value]):
                yield _finding(source, name, value, parameter)


def _operand(source: CheckedFile, node: ast.expr) -> ast.Call | None:
    """Return the `Parameter(...)` that an expression only casts, reshapes or scales."""
    match node:
        case ast.Call() if is_parameter(source, node):
            return node
        case ast.Call(func=ast.Attribute(value=inner, attr=method)) if (
            method in _NEW_TENSOR_METHODS
        ):
            given = [*node.args, *(keyword.value for keyword in node.keywords)]
            spelled = {source.program.dotted(each) or ast.unparse(each) for each in given}
            return None if given and spelled <= _DEFAULTS else _operand(source, inner)
        case ast.BinOp(left=ast.Constant(), right=inner) | ast.BinOp(left=inner):
            return _operand(source, inner)
    return None


def _finding(source: CheckedFile, name: str, value: ast.expr, parameter: ast.Call) -> Finding:
    fix = _moved_inside(source, value, parameter)
    cause = source.span(
        Role.CAUSE, value, "this is a plain tensor, unless the op returns its input"
    )
    message = f"`self.{name}` is computed from a Parameter, so it is not registered or trained"
    advice = "cast, move or scale the data first, and wrap it in `Parameter` last"
    return warning(Kind.UNTRAINED_PARAMETER, message, advice, [cause], fix)


def _moved_inside(source: CheckedFile, value: ast.expr, parameter: ast.Call) -> str:
    """Turn `Parameter(data).to(device)` into `Parameter(data.to(device))`."""
    if not parameter.args or isinstance(parameter.args[0], ast.Starred):
        return ""
    syntax, data = source.syntax, parameter.args[0]
    pieces = [
        syntax.between(syntax.start(parameter), syntax.start(data)),
        syntax.between(syntax.start(value), syntax.start(parameter)),
        as_operand(data, syntax.text(data)),
        syntax.between(syntax.end(parameter), syntax.end(value)),
        syntax.between(syntax.end(data), syntax.end(parameter)),
    ]
    return "".join(pieces)
