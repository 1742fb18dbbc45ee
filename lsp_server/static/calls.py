"""What a call does, once its callee and its arguments are known."""

import ast
from collections.abc import Callable

from . import modules
from .graph import Flow, Node, Storage, Tape
from .guesses import has_no_weights_to_learn
from .program import Program
from .tensors import TensorOps
from .values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Class,
    Function,
    Group,
    Imported,
    Instance,
    Layer,
    Optimizer,
    Plain,
    Sequential,
    Tensor,
    Value,
    new_tensor,
    nodes_in,
    unknown,
)

_OP_MODULES = {"torch", "torch.nn.functional"}
_PLAIN_MODULES = {"numpy", "math", "scipy", "random"}
_SAME_MODULE = {"to", "cuda", "cpu", "float", "double", "half", "train"}
_NUMBER_BUILTINS = {"len", "int", "float", "round"}


class Calls:
    def __init__(
        self, program: Program, tape: Tape, enter: Callable[[Function, Arguments], Value]
    ) -> None:
        """`enter` reads the body of one of the file's own functions, and gives its result."""
        self.program = program
        self.tape = tape
        self.tensors = TensorOps(tape)
        self.errors_expected = False
        self._enter = enter

    def attributes(self, instance: Instance) -> dict[str, Value]:
        arguments, instance.arguments = instance.arguments, None
        if arguments and (init := self.program.method(instance.definition, "__init__")):
            tape = self.tape
            around = tape.guard, tape.grad_enabled
            tape.guard, tape.grad_enabled = (), True
            self._enter(Function(init, instance), arguments)
            tape.guard, tape.grad_enabled = around
        return instance.attributes

    def attribute(self, owner: Value, name: str) -> Value:
        match owner:
            case Tensor():
                return self.tensors.attribute(owner, name)
            case Imported():
                return Imported(f"{owner.name}.{name}")
            case Instance() if name == "training":
                return TRUE
            case Instance():
                if method := self.program.method(owner.definition, name):
                    return Function(method, owner)
                attributes = self.attributes(owner)
                return attributes.get(name) or attributes.setdefault(name, unknown())
            case Layer(weights=Storage() as weights) if name == "weight":
                return Tensor(weights)
            case Group(items=[values, _]) if name == "values":  # of `max` or `sort`
                return values
            case Plain():
                return Plain.OTHER
        return unknown()

    def call(self, callee: Value, arguments: Arguments, site: ast.Call) -> Value:
        match callee:
            case Imported():
                return self._imported(callee.name, arguments, site)
            case Tensor() if has_no_weights_to_learn(site.func):
                return self.derived(arguments)
            case Tensor():
                return modules.call_unknown(self.tensors, callee, arguments, site)
            case Layer(name=modules.ATTENTION, weights=Storage() as weights):
                return modules.call_attention(self.tensors, weights, arguments, site)
            case Layer():
                return modules.call_layer(self.tensors, callee, arguments.get(0, "input"), site)
            case Function():
                return self._enter(callee, arguments)
            case Instance() if not self.program.is_not_recorded(callee.definition):
                forward = self.program.method(callee.definition, "forward")
                if forward and not self.program.method(callee.definition, "__call__"):
                    return self._enter(Function(forward, callee), arguments)
                if not self.program.method(callee.definition, "__call__"):  # it inherits `forward`
                    return modules.call_unknown(self.tensors, unknown(), arguments, site)
            case Sequential():
                return self._run_layers(callee, arguments.get(0, "input"), site)
            case Class() if self.program.method(callee.definition, "__init__"):
                return Instance(callee.definition, arguments)
            case Class():  # a record of results, most likely
                return self.derived(arguments)
        return unknown()

    def method(self, owner: Value, name: str, arguments: Arguments, site: ast.Call) -> Value:
        if type(owner) is Tensor:
            if name == "backward":
                # `accelerator.backward(loss)` takes the loss as its argument.
                self._backward(Group([owner, arguments.get(0)]), arguments, retain_position=1)
                return NONE
            if result := self.tensors.method(owner, name, arguments, site):
                return result
        if type(owner) is Imported or (
            type(owner) is Instance and self.program.method(owner.definition, name)
        ):
            return self.call(self.attribute(owner, name), arguments, site)
        if isinstance(owner, Plain):
            return Plain.OTHER
        if result := self._module_method(owner, name, arguments, site):
            return result
        if name in ("apply", "scale"):  # of a custom Function, and of a loss scaler
            return self.derived(arguments)
        if type(owner) is Instance:
            return self.call(self.attribute(owner, name), arguments, site)
        return unknown(Flow.NONE if type(owner) is Tensor and not owner.node.flow else Flow.UNKNOWN)

    def derived(self, arguments: Arguments) -> Tensor:
        """Return a new value that passes the gradient on to every argument."""
        return Tensor(Storage(self.tape.node(nodes_in(arguments.everything())), is_tensor=False))

    def _module_method(
        self, owner: Value, name: str, arguments: Arguments, site: ast.Call
    ) -> Value | None:
        match name, owner:
            case "parameters" | "named_parameters", _:
                return Group([Tensor(each) for each in self._weights(owner)], indexed=False)
            case "step", Optimizer():
                modules.step(self.tensors, owner, site)
            case "zero_grad", _:
                for weights in self._weights(owner):
                    weights.node.has_grad = False
            case "requires_grad_", _:
                self.set_requires_grad(owner, arguments.get(0, "requires_grad"))
            case "register_buffer", Instance():
                if type(key := getattr(arguments.get(0), "value", None)) is str:
                    owner.attributes[key] = new_tensor(Flow.NONE)
            case "append" | "add_module" | "extend" | "insert", Sequential():
                is_next = name in ("append", "add_module") and not self.tape.guard
                owner.layers.append(arguments.get(name == "add_module") if is_next else unknown())
                self._try_out(owner, site)
            case _:
                return owner if name in _SAME_MODULE else None
        return owner

    def set_requires_grad(self, module: Value, wanted: Value) -> None:
        for weights in self._weights(module):
            self.tensors.set_requires_grad(Tensor(weights), wanted)

    def _weights(self, value: Value) -> list[Storage]:
        return modules.weights_of(value, self.attributes)

    def _imported(self, dotted: str, arguments: Arguments, site: ast.Call) -> Value:
        module, _, name = dotted.rpartition(".")
        if dotted == "torch.is_grad_enabled":
            return TRUE if self.tape.grad_enabled else FALSE
        if dotted == "torch.set_grad_enabled":
            self.tape.grad_enabled = arguments.get(0, "mode") == TRUE
        if module in _OP_MODULES or dotted == "torch.linalg.norm":
            return self.tensors.function(name, arguments, site)
        if module == "torch.nn":
            made = modules.construct(name, arguments, site)
            if type(made) is Sequential:
                self._try_out(made, site)
            return made
        if module == "torch.optim":
            return Optimizer(self._weights(arguments.get(0, "params")))
        if dotted == "torch.autograd.backward":
            self._backward(arguments.get(0, "tensors"), arguments, retain_position=2)
        elif dotted == "torch.autograd.grad":
            named = {**arguments.named, "inputs": arguments.get(1, "inputs")}
            given = Arguments(arguments.positional, named, arguments.complete)
            self._backward(arguments.get(0, "outputs"), given, retain_position=3)
        elif dotted == "collections.OrderedDict" and type(pairs := arguments.get(0)) is Group:
            return Group([_last(pair) for pair in pairs.items], indexed=False)
        elif module == "builtins":
            return self._builtin(name, arguments)
        elif dotted.partition(".")[0] in _PLAIN_MODULES:
            return Plain.OTHER
        elif name[:1].isupper() and any(node.flow for node in nodes_in(arguments.everything())):
            made = self.derived(arguments)  # a record of results, such as `Output(loss=loss)`
            return made if made.node.flow else unknown()
        return unknown()

    def _builtin(self, name: str, arguments: Arguments) -> Value:
        if name in _NUMBER_BUILTINS:
            return Plain.NUMBER
        if name == "range":
            return Group([Plain.NUMBER], indexed=False)
        if name in ("list", "tuple"):
            return arguments.get(0) if arguments.positional else Group([])
        if name == "dict":
            return Group(arguments.everything().items, indexed=False)
        return self.derived(arguments) if name == "sum" else unknown()

    def _backward(self, roots: Value, arguments: Arguments, retain_position: int) -> None:
        flags = (
            arguments.get(retain_position, "retain_graph"),
            arguments.get(retain_position + 1, "create_graph"),
        )
        inputs: list[Node] | None = None
        if "inputs" in arguments.named:
            inputs = nodes_in(arguments.named["inputs"])
        self.tape.backward(nodes_in(roots), inputs, TRUE in flags, not self.errors_expected)

    def _run_layers(self, sequential: Sequential, value: Value, site: ast.Call) -> Value:
        # A Sequential that holds itself would never end.
        layers, sequential.layers = sequential.layers, []
        for position, layer in enumerate(layers):
            # Between two layers, the line to edit is the one that made the later.
            is_inside = type(layer) is Layer and (position > 0 or not layer.inplace)
            where = layer.site if type(layer) is Layer and is_inside else site
            value = self.call(layer, Arguments([value], {}), where)
        sequential.layers = layers
        return value

    def _try_out(self, sequential: Sequential, site: ast.Call) -> None:
        if any(type(each) is Instance or getattr(each, "inplace", 0) for each in sequential.layers):
            self.tape.returned(
                nodes_in(self._run_layers(sequential, new_tensor(Flow.LIKELY), site))
            )


def _last(pair: Value) -> Value:
    return pair.items[-1] if type(pair) is Group and pair.items else pair
