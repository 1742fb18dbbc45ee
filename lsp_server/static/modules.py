"""The classes of `torch.nn` and `torch.optim`."""

import ast
from collections.abc import Callable

from .graph import Flow, Node, Storage, SyntaxNode
from .ops import PLAIN_LAYERS, WEIGHTED_LAYERS
from .tensors import TensorOps
from .values import (
    FALSE,
    TRUE,
    Arguments,
    Constant,
    Group,
    Instance,
    Layer,
    Optimizer,
    Sequential,
    Tensor,
    Value,
    new_tensor,
    nodes_in,
    unknown,
)

Attributes = Callable[[Instance], dict[str, Value]]
ATTENTION = "MultiheadAttention"
_ZEROS = Constant("zeros")
_INPLACE_POSITIONS = {"relu": 0, "silu": 0, "dropout": 1, "elu": 1, "leaky_relu": 1}


def construct(name: str, arguments: Arguments, site: ast.Call) -> Value:
    """An object of the class `torch.nn.NAME`."""
    if name == "Parameter":
        is_learned = len(arguments.everything().items) == 1 or (
            arguments.get(1, "requires_grad") == TRUE
        )
        return new_tensor(Flow.SURE if is_learned else Flow.NONE)
    if name == "Sequential":
        first = arguments.get(0)
        return Sequential(list(first.items if type(first) is Group else arguments.positional))
    if name == "Identity":
        return Layer(name, site)
    if name == "Embedding" and "_freeze" not in arguments.named:
        return Layer(name, site, weights=Storage(Node(Flow.SURE)))
    # With `batch_first`, attention saves a copy of its inputs, unless the batch has one element.
    if (
        name == ATTENTION
        and arguments.complete
        and arguments.named.get("batch_first", FALSE) == FALSE
    ):
        return Layer(name, site, weights=Storage(Node(Flow.SURE)))
    if name in WEIGHTED_LAYERS:
        has_none = FALSE in (arguments.named.get(key) for key in ("affine", "elementwise_affine"))
        pads_a_copy = arguments.named.get("padding_mode", _ZEROS) != _ZEROS
        return (
            unknown()
            if has_none or pads_a_copy
            else Layer(name, site, weights=Storage(Node(Flow.SURE)))
        )
    if op := PLAIN_LAYERS.get(name):
        position = _INPLACE_POSITIONS.get(op, 9)
        is_given = position < len(arguments.positional) or "inplace" in arguments.named
        inplace = arguments.get(position, "inplace") if is_given else FALSE
        if op == "dropout" and arguments.get(0, "p") == Constant(0):
            return Layer("Identity", site)
        if inplace == TRUE or (inplace == FALSE and arguments.complete):
            return Layer(name, site, inplace == TRUE)
    return unknown()


def call_layer(tensors: TensorOps, layer: Layer, given: Value, site: SyntaxNode) -> Value:
    if layer.name == "Identity":
        return given
    if type(given) is not Tensor:
        given = new_tensor(Flow.NONE)
    given.storage.is_tensor = True
    if layer.weights is None:
        run = tensors.write if layer.inplace else tensors.apply
        return run(PLAIN_LAYERS[layer.name], [given], site)
    tape = tensors.tape
    node = tape.node([given.node, layer.weights.node])
    if layer.name in WEIGHTED_LAYERS:
        tape.save(node, given.storage, layer.weights.node, site, layer.name, "input")
        tape.save(node, layer.weights, given.node, site, layer.name, "weights")
    return Tensor(Storage(node))


def call_attention(
    tensors: TensorOps, weights: Storage, arguments: Arguments, site: SyntaxNode
) -> Value:
    """The projections save the query, the key and the value. The result is a pair."""
    given = (arguments.get(index, name) for index, name in enumerate(("query", "key", "value")))
    inputs = [each for each in given if type(each) is Tensor]
    node = tensors.tape.node([weights.node, *(each.node for each in inputs)])
    for each in inputs:
        each.storage.is_tensor = True
        tensors.tape.save(node, each.storage, weights.node, site, ATTENTION, "input")
    return Group([Tensor(Storage(node)), Tensor(Storage(node))])


def call_unknown(
    tensors: TensorOps, callee: Tensor, arguments: Arguments, site: ast.Call
) -> Tensor:
    """A call of something held in a variable, which is taken to be a model or a loss."""
    tape = tensors.tape
    inputs = nodes_in(arguments.everything())
    node = tape.node([callee.node, *inputs], Flow.LIKELY if callee.node.flow else Flow.NONE)
    node.flow = min(node.flow, Flow.LIKELY)
    if callee.node.flow:
        tape.save(node, callee.storage, node, site, "the model", "weights")
    return Tensor(Storage(node, is_tensor=False))


def weights_of(value: Value, attributes: Attributes) -> list[Storage]:
    """The parameters of a module, or of a collection of them."""
    weights = []
    pending, seen = [value], set()
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        match each:
            case Tensor(storage=storage) | Layer(weights=Storage() as storage):
                weights.append(storage)
            case Group(items=parts) | Sequential(layers=parts):
                pending += parts
            case Instance():
                pending += attributes(each).values()
            case Optimizer():
                weights += each.weights
    return weights


def step(tensors: TensorOps, optimizer: Optimizer, site: SyntaxNode) -> None:
    tensors.tape.write_count += 1  # it may write in a loop's next round
    for weights in optimizer.weights:
        if weights.node.has_grad:  # an optimizer skips a parameter whose `.grad` is None
            tensors.tape.write(weights, site, by_optimizer=True)
