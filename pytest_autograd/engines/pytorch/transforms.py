"""Shows the trace the tensors inside `torch.func`, which come wrapped once for each transform."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from autograd_diagnosis.trace.trace import Trace
from pytest_autograd.engines.pytorch import private

__tracebackhide__ = True


def trace_op(
    trace: Trace,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Run an op on the wrapped tensors, and report it on those that carry the graph."""
    results = []

    def run(*_args: Any, **_kwargs: Any) -> Any:
        results.append(function(*args, **kwargs))
        return _with_graph(results[0])

    shown = {key: _with_graph(value) for key, value in kwargs.items()}
    trace.op(name, run, _with_graph(tuple(args)), shown)
    return results[0]


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor that holds the values. Under `vmap` it has the batch's dimension too."""
    while private.is_wrapped(tensor):
        tensor = private.unwrap(tensor)
    return tensor


def _with_graph(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_graph(each) for each in value]
    if isinstance(value, torch.Tensor):
        with private.NoTorchFunction():
            while private.is_wrapped(value) and not value.requires_grad:
                value = private.unwrap(value)
    return value
