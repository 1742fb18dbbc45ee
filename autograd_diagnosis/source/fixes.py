"""Automatic rewrites of an in-place write."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.syntax import Position, Syntax

_OPERATORS: dict[type[ast.operator], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}
# Dropping the underscore from these gives no method, or one that means something else.
_NO_OUT_OF_PLACE_FORM = {
    *("copy_", "fill_", "zero_", "fill_diagonal_", "set_", "resize_", "resize_as_", "apply_"),
    *("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "geometric_", "cauchy_"),
    *("log_normal_", "requires_grad_", "share_memory_", "map_"),
    # These keep the dtype, where the out-of-place forms give booleans.
    *("eq_", "ne_", "gt_", "ge_", "lt_", "le_", "not_equal_", "greater_", "greater_equal_"),
    *("less_", "less_equal_", "logical_and_", "logical_or_", "logical_xor_", "logical_not_"),
}
_VIEW_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag", "data"}
# Backward never needs the values of a tensor that is only given to one of these.
_SAVE_NOTHING = {
    *("clone", "size", "dim", "numel", "stride", "len", "item", "tolist", "argmax", "argmin"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor", "isnan", "isinf", "isfinite"),
    *("zeros_like", "ones_like", "full_like", "empty_like", "rand_like", "randn_like"),
}


@dataclass(frozen=True)
class Rewrite:
    """The text to put in place of a stretch of source."""

    start: Position
    end: Position
    text: str
    rebinds: str = ""  # The variable that gets a new tensor. Its aliases keep the old values.


@dataclass(frozen=True)
class WriteStatement:
    """A statement that writes to a tensor in place."""

    statement: ast.stmt
    operands: list[ast.expr]
    base: str  # The tensor that is indexed and written, as source text such as `self.h`.
    is_tensor: bool  # If False, `base` may be a list of tensors.

    @property
    def reads(self) -> list[ast.expr]:
        return [read for operand in self.operands for read in saveable_reads(operand, self.base)]


def out_of_place(syntax: Syntax, start: Position, end: Position) -> Rewrite | None:
    """Rewrite `x += y`, the statement `x.op_(...)`, or a call with `inplace=True`."""
    path = syntax.enclosing(start, end)
    match path[-2:]:
        case [*_, ast.AugAssign(target=ast.Name(id=name), op=op, value=value) as statement]:
            if symbol := _OPERATORS.get(type(op)):
                text = f"{name} = {name} {symbol} {_operand(value, syntax.text(value))}"
                return Rewrite(syntax.start(statement), syntax.end(statement), text, name)
        case [
            ast.Expr(),
            ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method) as func) as call,
        ] if (
            _has_out_of_place_form(method) and name not in syntax.imported_names
        ):  # as in `torch.relu_(x)`
            arguments = syntax.between(syntax.end(func), syntax.end(call))
            text = f"{name} = {name}.{method[:-1]}{arguments}"
            return Rewrite(syntax.start(call), syntax.end(call), text, name)
        case [parent, ast.Call() as call] if not isinstance(parent, ast.Expr):
            for keyword in call.keywords:
                if keyword.arg == "inplace" and getattr(keyword.value, "value", None) is True:
                    return Rewrite(syntax.start(keyword), syntax.end(keyword), "inplace=False")
    return None


def copy_reads(syntax: Syntax, start: Position, end: Position) -> Rewrite | None:
    """Rewrite a write whose operands read the written tensor, so that they read copies.

    `x[:, 2] = x[:, 2] * x[:, 3]` becomes `x[:, 2] = x[:, 2].clone() * x[:, 3].clone()`. That ends
    a conflict with an op of this statement, but not one with an op of an earlier statement.
    """
    write = write_at(syntax, start, end)
    if write is None or not (reads := write.reads):
        return None
    if any(_is_written(read, write.operands) for read in reads):
        return None
    if not write.is_tensor and any(ast.unparse(read) == write.base for read in reads):
        return None  # It may be a list of tensors, which has no `clone`.
    statement = write.statement
    text = _with_clones(syntax, statement, reads)
    match statement:
        case ast.AugAssign(target=ast.Subscript() as target, op=ast.Pow(), value=value):
            # `**=` saves its result, and storing that back in the subscript would overwrite it.
            exponent = _operand(value, _with_clones(syntax, value, reads))
            text = f"{syntax.text(target)} = {syntax.text(target)}.clone() ** {exponent}"
    return Rewrite(syntax.start(statement), syntax.end(statement), text)


def write_at(syntax: Syntax, start: Position, end: Position) -> WriteStatement | None:
    """Return the statement `x[i] = y`, `x += y` or `x.op_(y)` whose write is at a span."""
    path = syntax.enclosing(start, end)
    statement = next((node for node in reversed(path) if isinstance(node, ast.stmt)), None)
    write: ast.expr
    match statement:
        case ast.Assign(targets=[ast.Subscript(value=written) as write], value=value):
            operands = [value]
        case ast.Assign([ast.Tuple([ast.Subscript(value=written), *_] as targets)], value):
            # A bare operand is a view, which sees the writes to the targets before its own.
            base = _base_of(written)[0]
            if not all(_is_part_of(each, base) for each in targets) or any(
                _is_part_of(each, base) for each in getattr(value, "elts", [value])
            ):
                return None
            write, operands = next((x for x in targets if x is path[-1]), targets[0]), [value]
        case ast.AugAssign(target=write, value=value):
            written, operands = write, [value]
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=written, attr=method)) as call):
            if not _is_in_place(method) or ast.unparse(written) in syntax.imported_names:
                return None
            write, operands = call, [*call.args, *(keyword.value for keyword in call.keywords)]
        case _:
            return None
    if path[-1] not in (statement, write):
        return None  # The span is another write, inside an operand.
    return WriteStatement(statement, operands, *_base_of(written))


def _base_of(written: ast.expr) -> tuple[str, bool]:
    """Return what a written tensor is indexed from, and whether that is surely a tensor too."""
    is_tensor = True
    while isinstance(written, ast.Subscript):
        if isinstance(written.slice, ast.Constant) and isinstance(written.slice.value, str):
            break  # The other entries of a dict are other tensors.
        is_tensor = isinstance(written.slice, ast.Slice | ast.Tuple | ast.Compare)
        written = written.value
    return ast.unparse(written), is_tensor


def _is_part_of(node: ast.AST, base: str) -> bool:
    if isinstance(node, ast.Subscript) and _is_part_of(node.value, base):
        return True
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and ast.unparse(node) == base


def saveable_reads(node: ast.AST, base: str) -> Iterator[ast.expr]:
    """Yield each `base` or `base[...]` whose values an op may save."""
    match node:
        case ast.expr() if _is_part_of(node, base):
            if not isinstance(getattr(node, "ctx", None), ast.Store):
                yield node
        case ast.Compare():
            pass
        case ast.Call(func=callee) if last_name(callee) in _SAVE_NOTHING and any(
            _is_part_of(_without_detach(each), base)
            for each in (getattr(callee, "value", callee), *node.args[:1])
        ):
            pass
        case ast.Call(func=ast.Attribute(value=receiver)):
            for child in (receiver, *node.args, *node.keywords):
                yield from saveable_reads(child, base)
        case ast.Attribute(value=owner, attr=name) if _is_part_of(owner, base):
            if name in _VIEW_ATTRIBUTES:
                yield owner
        case _:
            for part in ast.iter_child_nodes(node):
                yield from saveable_reads(part, base)


def _without_detach(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(func=ast.Attribute(value=tensor, attr="detach")):
            return tensor
    return node


def _is_written(read: ast.expr, operands: list[ast.expr]) -> bool:
    """Tell whether an operand may write to `read`. After a clone, that write would be lost."""
    for call in (node for operand in operands for node in ast.walk(operand)):
        if isinstance(call, ast.Call) and read in ast.walk(call):
            has_flag = any(keyword.arg in ("inplace", "out") for keyword in call.keywords)
            if has_flag or _is_in_place(getattr(call.func, "attr", "")):
                return True
    return False


def _with_clones(syntax: Syntax, node: ast.expr | ast.stmt, reads: list[ast.expr]) -> str:
    cuts = [syntax.start(node), *sorted(map(syntax.end, reads)), syntax.end(node)]
    return ".clone()".join(syntax.between(*piece) for piece in itertools.pairwise(cuts))


def _operand(value: ast.expr, text: str) -> str:
    is_bare = isinstance(value, ast.Name | ast.Constant | ast.Attribute | ast.Call | ast.Subscript)
    return text if is_bare and "\n" not in text else f"({text})"


def _is_in_place(method: str) -> bool:
    return method.endswith("_") and not method.startswith("_")


def _has_out_of_place_form(method: str) -> bool:
    return _is_in_place(method) and method not in _NO_OUT_OF_PLACE_FORM
