"""Reports the nodes and hooks of a backward pass."""

import operator
import sys
import time
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.events import Backward
from autograd_diagnosis.trace.graph import graph_behind
from autograd_diagnosis.trace.levels import Level
from pytest_autograd.engines.pytorch import private, release
from pytest_autograd.engines.pytorch.first_run import FirstRunWatch
from pytest_autograd.engines.pytorch.unpacking import unpacker

__tracebackhide__ = True

_SECONDS_FOR_OTHER_DEVICES = 10


class WatchedHook:
    """PyTorch checks a hook's result after it has returned, when no frame names it any more."""

    def __init__(self, adapter: Adapter, hook: Callable[..., Any], forward: Site) -> None:
        self._adapter = adapter
        self._hook = hook
        self._forward = forward

    def __call__(self, *args: Any) -> Any:
        self._adapter.passes.hook_started(self._hook, self._forward)
        return self._hook(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hook, name)  # its name is part of PyTorch's messages

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A hook's handle leads here. A copy or a pickle of it has the plain hook."""
        return operator.getitem, ([self._hook], 0)

    def __repr__(self) -> str:
        return repr(self._hook)


class NodeHooks:
    """The hooks that report the nodes of one pass. All nodes share the same two."""

    def __init__(self, adapter: Adapter, backward: Backward) -> None:
        self._passes = adapter.passes
        self._thread = adapter.trace.thread
        self._backward = backward
        self._tables: list[dict[Any, Any]] = []  # PyTorch's dicts of hooks that ours are in.
        self._handles: list[Any] = []

    def add_to(self, nodes: Sequence[Node]) -> None:
        started, finished = self._started, self._finished
        added = [node.register_prehook(started) for node in nodes]
        added += [node.register_hook(finished) for node in nodes]
        if added and isinstance(added[0], dict):
            self._tables = added
        else:
            self._handles = added
        if private.COMPILER in sys.modules:
            compiled = [node for node in nodes if type(node).__name__ == private.COMPILED_NODE]
            self._handles += [node.register_prehook(_leave_mode) for node in compiled]

    def remove(self) -> None:
        for table in self._tables:
            del table[self]
        for handle in self._handles:
            handle.remove()
        self._tables, self._handles = [], []

    def _started(self, grad_outputs: Any) -> None:
        # Another pass over the same nodes fires these hooks as well.
        if self._thread.backward is self._backward or not self._thread.calls_backward:
            self._passes.node_started(self._backward, private.current_node(), grad_outputs)

    def _finished(self, grad_inputs: Any, grad_outputs: Any) -> None:
        if self._thread.backward is self._backward or not self._thread.calls_backward:
            node = private.current_node()
            self._passes.node_finished(self._backward, node, grad_inputs, grad_outputs)
            if unpacker is not None and not self._backward.retains:
                unpacker.node_freed(node)


def _leave_mode(grad_outputs: Any) -> None:
    """A compiled backward runs its kernels from Python. Each node starts with the modes anew."""
    for mode in private.function_modes():
        if type(mode).__module__ == f"{__package__}.mode":
            mode.leave()


def without_handles(register: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's handle for a hook costs more than a small op, so ours get the hooks' dict."""

    def wrapper(hooks: Any, hook: Any) -> Any:
        if type(hook) is not MethodType or type(hook.__self__) is not NodeHooks:
            return register(hooks, hook)
        hooks = _Hooks() if hooks is None else hooks
        hooks[hook.__self__] = hook
        return hooks, hooks

    return wrapper


class _Hooks(dict[Any, Any]):
    """The hooks of one node. The handle of a user's hook refers to it weakly."""

    __slots__ = ("__weakref__",)


def run_backward(
    adapter: Adapter,
    first_run: FirstRunWatch | None,
    original: Callable[..., Any],
    outputs: Sequence[Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    gradients, retains, _, inputs = args[:4]
    engine = adapter.trace.engine

    def survey(backward: Backward, hooks: NodeHooks) -> list[Node]:
        with engine.unobserved():
            nodes, backward.leaves = graph_behind(engine, outputs, backward.inputs)
            for node in nodes[release.SPACING :: release.SPACING]:
                release.end_recursion_at(node)
            if adapter.level is Level.OPS:
                hooks.add_to(nodes)
        return nodes

    def run(backward: Backward) -> Any:
        hooks, nodes = NodeHooks(adapter, backward), []
        try:
            try:
                if adapter.level >= Level.STEPS:
                    nodes = survey(backward, hooks)
            except Exception as error:
                adapter.trace.fault(error)
            with private.NO_CONTEXT if first_run is None else first_run.backward(nodes):
                return original(outputs, *args, **kwargs)
        except Exception:
            _wait_for_other_devices(backward)
            raise
        finally:
            hooks.remove()

    if private.current_node() is not None:  # A node calls backward, perhaps on a device's thread.
        adapter.passes.running_pass()
    roots = [each for each in outputs if isinstance(each, torch.Tensor)]
    gradients = gradients if len(roots) == len(outputs) else ()
    tensors = [each if isinstance(each, torch.Tensor) else None for each in inputs or ()]
    accumulates = kwargs.get("accumulate_grad", False)
    return adapter.passes.run(run, roots, gradients, tensors, retains, accumulates)


def _wait_for_other_devices(backward: Backward) -> None:
    """A pass raises while other devices' nodes still run. The one that never finishes failed."""
    deadline = time.monotonic() + _SECONDS_FOR_OTHER_DEVICES
    while len(backward.running) > 1 and time.monotonic() < deadline:
        time.sleep(0.001)
