"""What a function's parameters stand for."""

import ast
import re
from collections.abc import Mapping

from autograd_diagnosis.source.names import FunctionNode

from .graph import Flow
from .guesses import activations, is_data
from .program import EntryPoint
from .values import (
    Arguments,
    Constant,
    Optimizer,
    Plain,
    Tensor,
    Value,
    new_tensor,
    unknown,
)

_NO_TENSOR_TYPE = re.compile(r"\b(int|float|bool|str|ndarray|NDArray)\b")
_INTEGER_TYPE = re.compile(r"(Long|Int|Bool|Byte)Tensor")


def bind(
    definition: FunctionNode, arguments: Arguments, flows: Mapping[str, Flow] | None = None
) -> dict[str, Value]:
    """`flows` tells what is known of the parameters that `arguments` leaves out."""
    spec = definition.args
    positional = [*spec.posonlyargs, *spec.args]
    defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
    names: dict[str, Value] = {}
    for index, parameter in enumerate([*positional, *spec.kwonlyargs]):
        name, default = parameter.arg, defaults[index]
        if index < min(len(arguments.positional), len(positional)):
            names[name] = arguments.positional[index]
        elif name in arguments.named:
            names[name] = arguments.named[name]
        elif arguments.complete and type(default) is ast.Constant:
            names[name] = Constant(default.value)
        else:
            names[name] = _guess(parameter, default, (flows or {}).get(name, Flow.UNKNOWN))
    return names | {rest.arg: unknown() for rest in (spec.vararg, spec.kwarg) if rest}


def presumed_flows(entry: EntryPoint) -> dict[str, Flow]:
    """Return which arguments of a `forward` or a loss function need a gradient, and which not."""
    spec = entry.definition.args
    names = [each.arg for each in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)]
    names = [name for name in names if name not in ("self", "cls")]
    if entry.is_forward:
        return dict.fromkeys(activations(names, has_input=True), Flow.LIKELY)
    if entry.returns_loss:
        data = [name for name in names if name == "batch" or is_data(name, name == names[0])]
        # If the function also takes a model, then `x` or `inputs` is data.
        predictions = activations(names, has_input=False) - {"x", "X", "inputs", "features"}
        return dict.fromkeys(data, Flow.NONE) | dict.fromkeys(predictions, Flow.LIKELY)
    return {}


def presume_tensor(names: dict[str, Value], source: str) -> None:
    """The input of a `forward` is a tensor, unless it is indexed as a list or a dict would be."""
    for name, value in list(names.items())[1:2]:
        if type(value) is Tensor and not re.search(rf"\b{name}\[[^],]*\]", source):
            value.storage.is_tensor = True


def presume_optimizer(names: dict[str, Value]) -> None:
    """If the arguments include `model` and `optimizer`, assume that it trains that model."""
    model = names.get("model") or names.get("net")
    for name in names.keys() & {"optimizer", "optim", "opt"}:
        if type(model) is Tensor:
            model.node.has_grad = True  # from an earlier call
            names[name] = Optimizer([model.storage])


def _guess(parameter: ast.arg, default: ast.expr | None, flow: Flow) -> Value:
    annotation = ast.unparse(parameter.annotation) if parameter.annotation else ""
    if annotation in ("int", "float"):
        return Plain.NUMBER
    is_literal = type(default) is ast.Constant and default.value is not None
    if is_literal or ("Tensor" not in annotation and _NO_TENSOR_TYPE.search(annotation)):
        return Plain.OTHER
    if _INTEGER_TYPE.search(annotation):
        return new_tensor(Flow.NONE)
    return new_tensor(flow) if re.fullmatch(r"[\w.]*Tensor", annotation) else unknown(flow)
