"""Whether an expression visibly creates a module or a parameter."""

import ast
import re

from ..values import Class
from .scopes import CheckedFile

_WITH_WEIGHTS = re.compile(
    r"torch\.nn\.(Lazy)?(Linear|Bilinear|Conv(Transpose)?\dd|(Sync)?BatchNorm(\dd)?|LayerNorm"
    r"|GroupNorm|RMSNorm|Embedding(Bag)?|(RNN|LSTM|GRU)(Cell)?|MultiheadAttention|PReLU"
    r"|Transformer((En|De)coder(Layer)?)?)"
)
_PARAMETER = re.compile(r"torch\.nn\.(parameter\.)?Parameter")
_SWITCHES = ("affine", "elementwise_affine", "requires_grad")
_MOVES = {"to", "cuda", "cpu", "float", "double", "half", "bfloat16"}


def is_parameter(source: CheckedFile, node: ast.AST) -> bool:
    """Tell whether it is a call that makes a parameter to learn."""
    return (
        isinstance(node, ast.Call)
        and bool(_PARAMETER.fullmatch(source.program.dotted(node.func)))
        and all(map(_is_true, node.args[1:]))
        and _is_switched_on(node)
    )


def is_layer(source: CheckedFile, node: ast.expr) -> bool:
    """Tell whether it is a call that makes a module, with or without weights."""
    call = unmoved(node)
    if not isinstance(call, ast.Call):
        return False
    name = source.program.dotted(call.func)
    is_of_torch = re.fullmatch(r"torch\.nn\.[A-Z]\w*", name) and not _PARAMETER.fullmatch(name)
    return bool(is_of_torch) or source.is_module(class_of(source, call))


def has_weights(source: CheckedFile, node: ast.expr) -> bool:
    """Tell whether it is a call that makes a parameter, or a module that has one."""
    if is_parameter(source, node):
        return True
    if not is_layer(source, node):
        return False
    pending: list[ast.AST] = [node]
    seen = set()
    while pending:
        calls = [each for each in ast.walk(pending.pop()) if isinstance(each, ast.Call)]
        for call in calls:
            is_weighted = _WITH_WEIGHTS.fullmatch(source.program.dotted(call.func))
            if (is_weighted and _is_switched_on(call)) or is_parameter(source, call):
                return True
            owner = class_of(source, call)
            if owner and owner not in seen and source.is_module(owner):
                seen.add(owner)
                init = source.program.method(owner, "__init__")
                # A class that freezes something may have nothing left to learn.
                if init and "requires_grad" not in source.program.text(owner):
                    pending.append(init)
    return False


def class_of(source: CheckedFile, node: ast.expr) -> ast.ClassDef | None:
    """Return the class of this file that a call makes an object of."""
    call = unmoved(node)
    name = source.program.dotted(call.func) if isinstance(call, ast.Call) else ""
    value = source.program.names.get(name)
    return value.definition if isinstance(value, Class) else None


def unmoved(node: ast.expr) -> ast.expr:
    """Return the `layer` of `layer.to(device)`, which is the same module."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Call() as layer, attr=method)) if (
            method in _MOVES
        ):
            return unmoved(layer)
    return node


def _is_switched_on(call: ast.Call) -> bool:
    return all(_is_true(each.value) for each in call.keywords if each.arg in _SWITCHES)


def _is_true(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is True
