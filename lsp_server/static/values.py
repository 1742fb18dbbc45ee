"""What a name can stand for while a function is read."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from autograd_diagnosis.source.names import FunctionNode

from .graph import Flow, Guard, Node, Storage

_NO_GRADIENT = Node(Flow.NONE)


class Plain(Enum):
    NUMBER = auto()
    OTHER = auto()  # carries no gradient and is not followed: a NumPy array, a shape, a string


@dataclass(frozen=True, slots=True)
class Constant:
    value: object


@dataclass(eq=False, slots=True)
class Tensor:
    """A tensor, or an unknown object, which may be a tensor or a model."""

    storage: Storage
    detached: bool = False

    @property
    def node(self) -> Node:
        return _NO_GRADIENT if self.detached else self.storage.node


@dataclass(eq=False, slots=True)
class Group:
    """A tuple, a list or a dict's values."""

    items: Sequence["Value"]
    indexed: bool = True  # else `items` tells what is in it, but not at which index


@dataclass(frozen=True, slots=True)
class Imported:
    name: str  # dotted; "autograd_core" reads as "torch"


@dataclass(eq=False, slots=True)
class Layer:
    name: str
    site: ast.Call
    inplace: bool = False
    weights: Storage | None = None


@dataclass(eq=False, slots=True)
class Sequential:
    layers: list["Value"]


@dataclass(eq=False, slots=True)
class Optimizer:
    weights: list[Storage]


@dataclass(frozen=True, slots=True)
class Class:
    definition: ast.ClassDef


@dataclass(frozen=True, slots=True)
class Arguments:
    positional: Sequence["Value"]
    named: dict[str, "Value"]
    complete: bool = True  # else `*` or `**` may give more

    def get(self, index: int, name: str = "") -> "Value":
        if index < len(self.positional):
            return self.positional[index]
        return self.named.get(name, Plain.OTHER)

    def after(self, first: "Value") -> "Arguments":
        return Arguments([first, *self.positional], self.named, self.complete)

    def everything(self) -> Group:
        return Group([*self.positional, *self.named.values()])


@dataclass(eq=False, slots=True)
class Instance:
    """An object of a class in this file. Its `__init__` is read when first needed."""

    definition: ast.ClassDef
    arguments: Arguments | None  # None once `__init__` has been read
    attributes: dict[str, "Value"] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Function:
    definition: FunctionNode
    owner: Instance | None = None


Value = (
    Plain
    | Constant
    | Tensor
    | Group
    | Imported
    | Layer
    | Sequential
    | Optimizer
    | Class
    | Instance
    | Function
)
ANY_ARGUMENTS = Arguments((), {}, complete=False)
TRUE, FALSE, NONE = Constant(True), Constant(False), Constant(None)


def unknown(flow: Flow = Flow.UNKNOWN) -> Tensor:
    return Tensor(Storage(Node(flow), is_tensor=False))


def new_tensor(flow: Flow) -> Tensor:
    return Tensor(Storage(Node(flow)))


def is_number(value: Value) -> bool:
    return value is Plain.NUMBER or (type(value) is Constant and type(value.value) in (int, float))


def tensors_in(value: Value) -> Iterator[Tensor]:
    pending, seen = [value], set()
    while pending:
        each = pending.pop()
        if type(each) is Tensor:
            yield each
        elif type(each) is Group and each not in seen:
            seen.add(each)
            pending += each.items


def nodes_in(value: Value) -> list[Node]:
    if type(value) is Tensor:
        return [value.node]
    return [tensor.node for tensor in tensors_in(value)] if type(value) is Group else []


def part_of(value: Value) -> Value:
    """Return a value that stands for any element of a collection."""
    if isinstance(value, Plain | Constant):
        return Plain.OTHER
    nodes = nodes_in(value)
    if not nodes:
        return unknown()
    return Tensor(Storage(Node(max(node.flow for node in nodes), nodes), is_tensor=False))


def join(arms: Sequence[tuple[Guard, Value]]) -> Value:
    """What a name stands for after a branch, given what it stood for in each arm."""
    values = [value for _, value in arms]
    first = values[0]
    if all(value is first or value == first for value in values):
        return first
    if all(isinstance(value, Plain | Constant) for value in values):
        return Plain.NUMBER if all(map(is_number, values)) else Plain.OTHER
    if all(type(value) is Group for value in values):
        return Group([part_of(Group(values))], indexed=False)
    nodes = [
        Node(node.flow, [node], guard=guard) for guard, value in arms for node in nodes_in(value)
    ]
    if not nodes:
        return unknown()
    one_of = [
        (guard, (value if type(value) is Tensor else unknown()).storage) for guard, value in arms
    ]
    is_tensor = any(storage.is_tensor for _, storage in one_of)
    node = Node(max(each.flow for each in nodes), nodes)
    return Tensor(Storage(node, is_tensor, one_of=one_of))
