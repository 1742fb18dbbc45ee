"""Which gradients of a node depend on the values of a tensor that it saved.

A write that no computed gradient depends on does no harm.
"""

import dis
import inspect
import itertools
from collections.abc import Sequence
from typing import Any

from autograd_diagnosis.trace.engine import Engine, Node, Tensor

Inputs = Sequence[int]  # positions in `next_functions`

_NORM: dict[str, Inputs] = {"weight": (0,), "bias": ()}
# By a part of the node's name, and PyTorch's name for the saved tensor. All else is read for all.
_READ_FOR: dict[str, dict[str, Inputs]] = {
    "AddmmBackward": {"mat1": (2,), "mat2": (1,)},
    "MmBackward": {"self": (1,), "mat2": (0,)},
    "BmmBackward": {"self": (1,), "mat2": (0,)},
    "MvBackward": {"self": (1,), "vec": (0,)},
    "DotBackward": {"self": (1,), "tensor": (0,)},
    "MulBackward": {"self": (1,), "other": (0,)},
    "DivBackward": {"self": (1,), "other": (0, 1)},
    "Convolution": {"weight": (0,), "input": (1,)},
    **dict.fromkeys(["LayerNorm", "GroupNorm", "BatchNorm"], _NORM),
    # These save their input for its shape.
    **{
        name: {"self": ()}
        for name in ("AvgPool", "MaxPool", "NllLoss", "Gather", "ReflectionPad", "ReplicationPad")
    },
}


def read_for(engine: Engine, node: Node, saved: Tensor) -> Inputs:
    """The inputs of `node` whose gradients depend on `saved`."""
    everything = range(len(node.next_functions))
    if (function := getattr(node, "_forward_cls", None)) is not None:
        return everything if _may_read_saved_tensors(function.backward) else ()
    uses = next((uses for kind, uses in _READ_FOR.items() if kind in node.name()), {})
    if "BackwardBackward" in node.name():  # its inputs are others
        uses = {}
    if "BatchNorm" in node.name() and any(engine.saved_as(node, n) for n in ("training", "train")):
        uses = {**uses, "running_mean": (), "running_var": ()}
    found = [inputs for name, inputs in uses.items() if engine.saved_as(node, name) is saved]
    return list(itertools.chain(*found)) if found else everything


def context_tensors(engine: Engine, node: Node) -> list[Tensor]:
    """Return the tensors that a custom Function keeps as attributes which its backward reads."""
    backward = getattr(getattr(node, "_forward_cls", None), "backward", None)
    code = getattr(inspect.unwrap(backward), "__code__", None) if backward else None
    kept = [value for name, value in vars(node).items() if code and name in code.co_names]
    return [value for value in kept if isinstance(value, engine.tensor_type)]


def _may_read_saved_tensors(backward: Any) -> bool:
    """Not so where the code does nothing with `ctx` but read other attributes."""
    code = getattr(inspect.unwrap(backward), "__code__", None)
    if code is None or not code.co_argcount or code.co_varnames[0] in code.co_cellvars:
        return True
    context = code.co_varnames[0]
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if "LOAD_FAST" in step.opname and context in names:
            is_attribute = names[-1] == context and following.opname == "LOAD_ATTR"
            if not is_attribute or "saved" in following.argval:
                return True
    return False
