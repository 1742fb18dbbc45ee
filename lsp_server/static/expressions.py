"""The value of an expression, and its effects on the model of autograd."""

import ast
import builtins
from collections.abc import Callable, Sequence
from typing import Any

from autograd_diagnosis.source.names import variables_in

from .calls import Calls
from .graph import Arm, Flow, Guard
from .guesses import may_freeze, truth_in_training
from .values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Constant,
    Group,
    Imported,
    Instance,
    Layer,
    Plain,
    Tensor,
    Value,
    is_number,
    join,
    new_tensor,
    part_of,
    unknown,
)

# Longer lists are merged into one item, so that one which doubles on each line stays small.
_MAX_ITEMS = 200


class Expressions:
    """Reads the expressions of one call of one function."""

    def __init__(self, calls: Calls, names: dict[str, Value]) -> None:
        self.calls = calls
        self.tape = calls.tape
        self.tensors = calls.tensors
        self.names = names
        self.loop_depth = 0

    def value(self, node: ast.expr) -> Value:
        read = _READERS.get(type(node))
        return read(self, node) if read else Plain.OTHER

    def truth(self, test: ast.expr) -> bool | None:
        """Whether a test holds while gradients flow. None where that is not known."""
        match test:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                truth = self.truth(operand)
                return None if truth is None else not truth
            case ast.BoolOp(op=op, values=parts):
                decisive = type(op) is ast.Or
                truths = [self.truth(part) for part in parts]
                return decisive if decisive in truths else None if None in truths else not decisive
        value = self.value(test)
        if type(value) is Constant:
            return bool(value.value)
        if self.tape.guard:
            asked = self._question(test)
            for arm in self.tape.guard:
                if arm.test == asked:
                    return arm.side == 0
        return truth_in_training(test)

    def arms(self, test: ast.expr) -> list[Arm]:
        """Return the two sides of a branch: where the test is true, and where it is false."""
        if type(test) is ast.UnaryOp and type(test.op) is ast.Not:
            return self.arms(test.operand)[::-1]
        return self.cases(test, self._question(test), 2)

    def cases(self, test: ast.expr, question: object, count: int) -> list[Arm]:
        # A test on a loop's index or a literal argument may always go one way. We can't tell which.
        is_free = not any(_is_literal(self.names.get(name)) for name in variables_in(test))
        saves_count = is_free and not self.loop_depth
        return [Arm(question, side, saves_count, is_free) for side in range(count)]

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self.names[name] = _merged_if_long(value)
            case ast.Attribute():
                self.set_attribute(self.value(target.value), target.attr, value)
            case ast.Subscript():
                self._set_item(target, value)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                fits = type(value) is Group and value.indexed and len(value.items) == len(targets)
                for index, each in enumerate(targets):
                    self.assign(
                        each,
                        value.items[index] if type(value) is Group and fits else _element(value),
                    )
            case ast.Starred():
                self.assign(target.value, Group([value], indexed=False))

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        if name == "requires_grad":
            self.calls.set_requires_grad(owner, value)
        elif type(owner) is Instance:
            attributes = self.calls.attributes(owner)
            # Attributes are not followed through branches, nor are lists, which others may change.
            is_unsure = self.tape.guard and attributes.get(name, value) != value
            attributes[name] = unknown() if is_unsure or type(value) is Group else value
        elif name == "weight" and type(owner) is Layer and owner.weights:
            owner.weights = value.storage if type(value) is Tensor else unknown().storage
        elif name == "inplace" and hasattr(owner, "inplace"):
            owner.inplace = value == TRUE

    def loop_value(self, iterable: ast.expr) -> Value:
        """What a loop's variable holds."""
        match iterable:
            case ast.Call(func=ast.Name(id="enumerate"), args=[inner, *_]):
                return Group([Plain.NUMBER, self.loop_value(inner)])
            case ast.Call(func=ast.Name(id="zip"), args=inners):
                return Group([self.loop_value(inner) for inner in inners])
            case ast.Call(func=ast.Attribute(attr="parameters")):
                return self.value(iterable)  # the loop does the same to them all
            case ast.Call(func=ast.Attribute(attr="named_parameters")):
                return Group([Plain.OTHER, self.value(iterable)])
        return _element(self.value(iterable))

    def item(self, owner: Value, index_node: ast.expr) -> Value:
        index = self.value(index_node)
        if type(owner) is Tensor:
            parts = index_node.elts if type(index_node) is ast.Tuple else []
            if type(index) is Group and not parts:  # a list or a range, which selects a copy
                index = Plain.OTHER
            has_slices = any(map(_is_slice, parts))
            return self.tensors.subscript(owner, index, has_slices)
        if type(owner) is Group and type(index_node) is ast.Slice:
            return Group([part_of(owner)], indexed=False)
        if type(owner) is Group and owner.indexed and type(index) is Constant:
            size = len(owner.items)
            if type(index.value) is int and -size <= index.value < size:
                return owner.items[index.value]
        return _element(owner)

    def _question(self, test: ast.expr) -> object:
        return self, self.calls.program.syntax.text(test)

    def _set_item(self, target: ast.Subscript, value: Value) -> None:
        owner = self.value(target.value)
        self.item(owner, target.slice)
        if type(owner) is Tensor:
            self.tensors.write("copy", [owner, value], target)
        elif type(owner) is Group and type(target.value) is ast.Name:
            # What was at that index is gone, and which it was is not known.
            self.names[target.value.id] = Group([unknown(), part_of(value)], indexed=False)

    def _name(self, node: ast.Name) -> Value:
        value = self.names.get(node.id) or self.calls.program.names.get(node.id)
        if value is None and hasattr(builtins, node.id):
            return Imported(f"builtins.{node.id}")
        return value or self.names.setdefault(node.id, unknown())

    def _constant(self, node: ast.Constant) -> Value:
        return Constant(node.value)

    def _attribute(self, node: ast.Attribute) -> Value:
        value = self.calls.attribute(self.value(node.value), node.attr)
        return NONE if value in (Imported("numpy.newaxis"), Imported("torch.newaxis")) else value

    def _subscript(self, node: ast.Subscript) -> Value:
        owner = self.value(node.value)
        if getattr(node.value, "attr", None) == "shape" and type(node.slice) is not ast.Slice:
            return Plain.NUMBER
        return self.item(owner, node.slice)

    def _slice(self, node: ast.Slice) -> Value:
        return Constant(...)  # like `...`, it selects a view

    def _call(self, node: ast.Call) -> Value:
        callee = node.func
        owner = self.value(callee.value if type(callee) is ast.Attribute else callee)
        arguments = self._arguments(node)
        if may_freeze(callee):  # as in `freeze(teacher)` and `self.freeze()`
            given = arguments.everything()
            self.calls.set_requires_grad(given if given.items else owner, FALSE)
        if type(callee) is not ast.Attribute:
            return self.calls.call(owner, arguments, node)
        if type(owner) is Group and type(callee.value) is ast.Name:
            return self._list_method(callee.value.id, owner, callee.attr, arguments.get(0))
        return self.calls.method(owner, callee.attr, arguments, node)

    def _list_method(self, name: str, group: Group, method: str, argument: Value) -> Value:
        if method in ("append", "extend"):
            added = [argument] if method == "append" else _spread(argument)
            self.names[name] = _merged_if_long(Group([*group.items, *added], indexed=False))
        elif method in ("requires_grad_", "detach_"):  # of each parameter, in a loop over them
            self.calls.set_requires_grad(group, argument)
        elif method in ("clear", "insert", "pop", "remove", "reverse", "sort"):
            self.names[name] = Group([unknown()], indexed=False)
        return unknown()

    def _arguments(self, node: ast.Call) -> Arguments:
        positional, complete = self._items(node.args)
        named = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg:
                named[keyword.arg] = value
            else:
                complete = False
        if not complete and not ast.unparse(node.func).endswith("Sequential"):
            # After a `*`, positions are not known.
            stars = [at for at, each in enumerate(node.args) if type(each) is ast.Starred]
            positional = positional[: min(stars, default=len(positional))]
        return Arguments(positional, named, complete)

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[list[Value], bool]:
        """The values, and whether they are one for each node."""
        items: list[Value] = []
        complete = True
        for node in nodes:
            if type(node) is ast.Starred:
                items += _spread(self.value(node.value))
                complete = False
            else:
                items.append(self.value(node))
        return items, complete

    def _sequence(self, node: ast.Tuple | ast.List) -> Value:
        return Group(*self._items(node.elts))

    def _dict(self, node: ast.Dict) -> Value:
        return Group([self.value(each) for each in node.values], indexed=False)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        outer, self.names = self.names, dict(self.names)
        for generator in node.generators:
            self.assign(generator.target, self.loop_value(generator.iter))
        self.loop_depth += 1
        element = self.value(node.elt)
        self.loop_depth -= 1
        self.names = outer
        return Group([element], indexed=False)

    def _binary(self, node: ast.BinOp) -> Value:
        return self.tensors.operator(node.op, self.value(node.left), self.value(node.right), node)

    def _unary(self, node: ast.UnaryOp) -> Value:
        operand = self.value(node.operand)
        if type(node.op) is not ast.USub:
            return _mask_of([operand])
        if type(operand) is Constant and type(operand.value) is int:
            return Constant(-operand.value)
        if type(operand) is Tensor:
            return self.tensors.apply("neg", [operand], node)
        return Plain.NUMBER if is_number(operand) else Plain.OTHER

    def _compare(self, node: ast.Compare) -> Value:
        left, right, *more = (self.value(each) for each in (node.left, *node.comparators))
        op = type(node.ops[0])
        if not more and op in (ast.Is, ast.IsNot, ast.Eq, ast.NotEq) and type(right) is Constant:
            is_object = not isinstance(left, Plain | Tensor | Imported)
            if type(left) is Constant or (is_object and right == NONE):
                return TRUE if (left == right) == (op in (ast.Is, ast.Eq)) else FALSE
        return Plain.OTHER if op in (ast.Is, ast.IsNot) else _mask_of([left, right])

    def _either(self, node: ast.BoolOp) -> Value:
        truth = self.truth(node)
        return unknown(Flow.NONE) if truth is not False else FALSE

    def _conditional(self, node: ast.IfExp) -> Value:
        truth = self.truth(node.test)
        if truth is not None:
            return self.value(node.body if truth else node.orelse)
        around = self.tape.guard
        outcomes: list[tuple[Guard, Value]] = []
        for arm, branch in zip(self.arms(node.test), (node.body, node.orelse), strict=True):
            self.tape.guard = (*around, arm)
            outcomes.append((self.tape.guard, self.value(branch)))
        self.tape.guard = around
        return join(outcomes)

    def _walrus(self, node: ast.NamedExpr) -> Value:
        value = self.value(node.value)
        self.assign(node.target, value)
        return value


_READERS: dict[type[ast.expr], Callable[[Expressions, Any], Value]] = {
    ast.Name: Expressions._name,
    ast.Constant: Expressions._constant,
    ast.Attribute: Expressions._attribute,
    ast.Subscript: Expressions._subscript,
    ast.Slice: Expressions._slice,
    ast.Call: Expressions._call,
    ast.Tuple: Expressions._sequence,
    ast.List: Expressions._sequence,
    ast.Dict: Expressions._dict,
    ast.ListComp: Expressions._comprehension,
    ast.GeneratorExp: Expressions._comprehension,
    ast.BinOp: Expressions._binary,
    ast.UnaryOp: Expressions._unary,
    ast.Compare: Expressions._compare,
    ast.BoolOp: Expressions._either,
    ast.IfExp: Expressions._conditional,
    ast.NamedExpr: Expressions._walrus,
}


def _is_literal(value: Value | None) -> bool:
    return value is Plain.NUMBER or type(value) is Constant


def _is_slice(node: ast.expr) -> bool:
    return type(node) is ast.Slice or (type(node) is ast.Constant and node.value is ...)


def _element(collection: Value) -> Value:
    if type(collection) is Group and collection.items and all(map(is_number, collection.items)):
        return Plain.NUMBER
    return part_of(collection)


def _spread(collection: Value) -> Sequence[Value]:
    return collection.items if type(collection) is Group else [part_of(collection)]


def _merged_if_long(value: Value) -> Value:
    if type(value) is Group and len(value.items) > _MAX_ITEMS:
        return Group([part_of(value)], indexed=False)
    return value


def _mask_of(operands: Sequence[Value]) -> Value:
    is_tensor = any(type(each) is Tensor and each.storage.is_tensor for each in operands)
    return new_tensor(Flow.NONE) if is_tensor else Plain.OTHER
