"""What an op, a method or an index does to the model of autograd."""

import ast
import re

from .graph import Flow, Node, Storage, SyntaxNode, Tape
from .ops import FACTORIES, OPS, OUTPUT, SPLITS, VIEW_ATTRIBUTES, WITH_INDICES, StaticOp
from .values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Constant,
    Group,
    Imported,
    Plain,
    Tensor,
    Value,
    is_number,
    new_tensor,
    nodes_in,
    part_of,
    unknown,
)

_OPERATORS: dict[type[ast.operator], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
}
_NUMBER_METHODS = {"dim", "item", "numel"}
_NO_WRITES = {"apply_", "map_", "rename_", "resize_", "resize_as_", "share_memory_"}
_INTEGER = re.compile(r"(torch|builtins)\.(long|short|bool|u?int\d*)")
# NumPy's arrays, and some of Python's own types, have methods of these names too.
_COMMON_METHODS = {"add", "clip", "copy", "max", "min", "repeat", "select", "sort", "split", "to"}


class TensorOps:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape

    def function(self, name: str, arguments: Arguments, site: SyntaxNode) -> Value:
        """A function of `torch` or `torch.nn.functional`."""
        if name.removesuffix("_like") in FACTORIES:
            return _made(arguments)
        return self.call(name, arguments, site) or unknown(Flow.NONE)

    def method(
        self, tensor: Tensor, name: str, arguments: Arguments, site: SyntaxNode
    ) -> Value | None:
        """None where it is no tensor method that is known here."""
        if name in _NUMBER_METHODS or name == "size":
            return Plain.NUMBER if name != "size" or arguments.positional else Plain.OTHER
        if name in ("numpy", "tolist"):
            return Plain.OTHER
        if name.startswith("new_") and name.removeprefix("new_") in FACTORIES:
            return _made(arguments)
        if name == "detach_" and not tensor.storage.is_tensor:
            for state in tensor.node.parents:  # it may be each part of a carried state in turn
                state.parents = state.saves = ()
        if name in ("requires_grad_", "detach_"):
            wanted = name == "requires_grad_" and not arguments.everything().items
            return self.set_requires_grad(tensor, TRUE if wanted else arguments.get(0))
        if name == "where":  # its arguments are in another order than the function's
            return None
        return self.call(name, arguments.after(tensor), site, name not in _COMMON_METHODS)

    def call(
        self, name: str, arguments: Arguments, site: SyntaxNode, sure: bool = True
    ) -> Value | None:
        """`sure` means that the first argument can only be a tensor."""
        first = arguments.get(0, "input")
        base = name.removesuffix("_")
        is_known = base in OPS or name in SPLITS or name in WITH_INDICES or name == "detach"
        if not is_known and not (_is_tensor(first) and _is_write(name)):
            return None
        if type(first) is Tensor and sure:
            first.storage.is_tensor = True
        if name == "detach":
            return Tensor(first.storage, detached=True) if type(first) is Tensor else Plain.OTHER
        if name in SPLITS:
            return Group([first], indexed=False)
        operands = [first, *arguments.positional[1:]]
        if base != name or _overwrites(base, arguments):
            return self.write(base, operands, site)
        if name in ("to", "div") and _rounds(arguments):
            return new_tensor(Flow.NONE)
        if name in WITH_INDICES and (name not in OPS or len(operands) > 1 or arguments.named):
            if _is_tensor(arguments.get(1)):
                return self.apply("maximum", operands, site)
            return Group([self.apply("clone", operands, site), new_tensor(Flow.NONE)])
        if type(out := arguments.named.get("out")) is Tensor:
            out.storage.is_tensor = True
            self.tape.write(out.storage, site)
            return out
        # With `dtype=`, an op may work on a copy; with `inplace=flag`, on either.
        is_plain = "dtype" not in arguments.named and arguments.named.get("inplace", FALSE) == FALSE
        return self.apply(name, operands, site, saves=is_plain)

    def apply(
        self, name: str, operands: list[Value], site: SyntaxNode, saves: bool = True
    ) -> Tensor:
        op, first = OPS[name], operands[0]
        if op.is_view and type(first) is Tensor:
            return self.view(first)
        is_tensor = any(type(each) is Group or _is_tensor(each) for each in operands)
        result = Tensor(Storage(self.tape.node(_inputs(op, operands)), is_tensor))
        if saves:
            self._save(name, operands, result, site)
        return result

    def write(self, name: str, operands: list[Value], site: SyntaxNode) -> Value:
        """The in-place form of an op, on the first of `operands`."""
        target, op = operands[0], OPS.get(name, StaticOp())
        if type(target) is not Tensor:
            return target
        storage = target.storage
        self.tape.write(storage, site)
        if self.tape.grad_enabled and not target.detached:
            before = Tensor(Storage(storage.node))  # autograd saves a copy of what is overwritten
            operands = [before if _shares(each, storage) else each for each in operands]
            storage.node = self.tape.node(_inputs(op, operands))
            storage.node.guard, storage.node.otherwise = self.tape.guard, [before.node]
            if name in OPS:
                self._save(name, operands, target, site)
        return target

    def view(self, tensor: Tensor) -> Tensor:
        return tensor if self.tape.grad_enabled else Tensor(tensor.storage, detached=True)

    def set_requires_grad(self, tensor: Tensor, wanted: Value) -> Tensor:
        flow = Flow.SURE if wanted == TRUE else Flow.NONE
        if tensor.detached:
            return new_tensor(flow)
        if tensor.node.flow != flow:
            tensor.storage.node = Node(flow, [tensor.node] if flow else ())
        return tensor

    def operator(
        self, operator: ast.operator, left: Value, right: Value, site: SyntaxNode
    ) -> Value:
        if type(left) is Tensor or type(right) is Tensor:
            if type(left) is Group or type(right) is Group:
                return Group([left, right], indexed=False)
            name = _OPERATORS.get(type(operator))
            if name is None:
                return Tensor(Storage(Node(Flow.NONE), _is_tensor(left) or _is_tensor(right)))
            return self.apply(name, [left, right], site)
        if type(left) is Group and type(right) is Group and type(operator) is ast.Add:
            return Group([*left.items, *right.items], left.indexed and right.indexed)
        return Plain.NUMBER if is_number(left) and is_number(right) else Plain.OTHER

    def augmented(
        self, operator: ast.operator, target: Value, value: Value, site: SyntaxNode
    ) -> Value:
        """`target += value`, and its like."""
        if (
            type(target) is Tensor
            and type(value) is not Group
            and type(operator) is not ast.MatMult
        ):
            return self.write(_OPERATORS.get(type(operator), ""), [target, value], site)
        return self.operator(operator, target, value, site)

    def attribute(self, tensor: Tensor, name: str) -> Value:
        if name in VIEW_ATTRIBUTES:
            return self.view(tensor)
        if name == "requires_grad":  # the path on which gradients flow is the one to read
            return FALSE if tensor.detached else TRUE
        if name in ("shape", "dtype", "device", "ndim", "data", "grad"):
            return Plain.OTHER
        return unknown() if tensor.storage.is_tensor else part_of(tensor)

    def subscript(self, tensor: Tensor, index: Value, has_slices: bool) -> Value:
        """`has_slices` is set for an index like `[:, 0]`, which only a tensor or an array takes."""
        tensor.storage.is_tensor = tensor.storage.is_tensor or has_slices
        if not tensor.storage.is_tensor:
            return part_of(tensor)
        if _is_basic(index):
            return self.view(tensor)
        return Tensor(Storage(self.tape.node([tensor.node])))

    def _save(self, name: str, operands: list[Value], result: Tensor, site: SyntaxNode) -> None:
        op = OPS[name]
        for saved_index, user_index in op.saves:
            if max(saved_index, user_index) >= len(operands):
                continue
            saved = result if saved_index == OUTPUT else operands[saved_index]
            user = operands[user_index]
            if type(saved) is not Tensor or type(user) is not Tensor:
                continue
            if saved_index in op.differentiable and not _needs_the_other(user, saved):
                continue
            what = "output" if saved_index == OUTPUT else "input"
            self.tape.save(result.node, saved.storage, user.node, site, name, what)


def _needs_the_other(user: Tensor, saved: Tensor) -> bool:
    """`x * scale` saves `x` only if `scale` needs a gradient, so require evidence of that."""
    if user.storage is saved.storage:
        return True
    flow = user.node.flow
    return _is_tensor(user) and (flow is Flow.SURE or flow > saved.node.flow)


def _inputs(op: StaticOp, operands: list[Value]) -> list[Node]:
    given = [operands[index] for index in op.differentiable if index < len(operands)]
    return [node for operand in given for node in nodes_in(operand)]


def _made(arguments: Arguments) -> Tensor:
    return new_tensor(Flow.SURE if arguments.named.get("requires_grad") == TRUE else Flow.NONE)


def _overwrites(name: str, arguments: Arguments) -> bool:
    if name.startswith("dropout"):
        is_idle = Constant(0) in (arguments.get(1, "p"), arguments.get(2, "training"))
        return not is_idle and arguments.get(3, "inplace") == TRUE
    return arguments.get(1 if name == "relu" else 9, "inplace") == TRUE


def _is_write(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and name not in _NO_WRITES


def _rounds(arguments: Arguments) -> bool:
    """Whether the result has whole numbers, and so has no gradient."""
    given = (*arguments.positional, *arguments.named.values())
    to_integer = any(type(each) is Imported and _INTEGER.fullmatch(each.name) for each in given)
    return to_integer or arguments.named.get("rounding_mode", NONE) != NONE


def _is_tensor(value: Value) -> bool:
    return type(value) is Tensor and value.storage.is_tensor


def _shares(value: Value, storage: Storage) -> bool:
    return type(value) is Tensor and value.storage is storage and not value.detached


def _is_basic(index: Value) -> bool:
    """Whether it gives a view. A mask or a list of indices gives a copy."""
    parts = index.items if type(index) is Group else [index]
    return all(is_number(part) or part in (NONE, Constant(...)) for part in parts)
