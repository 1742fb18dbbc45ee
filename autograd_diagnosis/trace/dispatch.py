"""Hands each event to the checks and recorders that override it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.trace.handler import Context, EventHandler, Gate, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.policy import Policy
from autograd_diagnosis.trace.step_recorder import StepRecorder

Gated = Sequence[tuple[Gate, Callable[..., None]]]  # Call each method only if its gate is true.


@dataclass(slots=True)
class OpListeners:
    """The methods to call after one op, by whether a call of it has made nodes."""

    with_nodes: Gated
    without_nodes: Gated


class Dispatch:
    """One run at one level: the methods that its handlers override, in a list for each event."""

    def __init__(
        self, context: Context, kinds: Sequence[type[EventHandler]], level: Level, policy: Policy
    ) -> None:
        self.context = context
        self.collector = context.collector
        self.level = level
        self.policy = policy
        context.kinds = kinds
        all_kinds: list[type[EventHandler]] = [StepRecorder, *kinds]
        for kind in all_kinds:
            try:
                if kind.level <= level:
                    context.check(kind)
            except Exception as error:
                self.collector.fault(error)
        self.handlers: list[EventHandler] = sorted(
            context.handlers.values(), key=lambda each: not isinstance(each, Recorder)
        )
        self._by_event: dict[str, list[Callable[..., None]]] = {}
        self.by_op: dict[str, OpListeners] = {}
        self.by_writing_op: dict[str, OpListeners] = {}
        self.node_created = self._node_listeners("node_created")
        self.node_started = self._node_listeners("node_started")
        self.node_finished = self._node_listeners("node_finished")

    def listeners(self, event: str) -> list[Callable[..., None]]:
        if event not in self._by_event:
            base = getattr(EventHandler, event)
            overriding = [each for each in self.handlers if getattr(type(each), event) is not base]
            self._by_event[event] = [getattr(each, event) for each in overriding]
        return self._by_event[event]

    def after(self, op: Op, writes: bool) -> OpListeners:
        """Return the listeners for one op, and keep them in `by_op` or `by_writing_op`."""
        with_nodes: list[tuple[Gate, Callable[..., None]]] = []
        without_nodes: list[tuple[Gate, Callable[..., None]]] = []
        for handler in self.handlers:
            if writes and handler.after_write in self.listeners("after_write"):
                with_nodes.append((True, handler.after_write))
                without_nodes.append((True, handler.after_write))
            if handler.after_op in self.listeners("after_op"):
                gate = handler.wants(op)
                with_nodes.append((_both(gate, handler.wants_ops_with_nodes), handler.after_op))
                without_nodes.append((gate, handler.after_op))
        listeners = OpListeners(_that_may_open(with_nodes), _that_may_open(without_nodes))
        (self.by_writing_op if writes else self.by_op)[op.name] = listeners
        return listeners

    def _node_listeners(self, event: str) -> Gated:
        methods: list[Any] = self.listeners(event)
        return _that_may_open([(method.__self__.wants_nodes, method) for method in methods])


def _both(first: Gate, second: Gate) -> Gate:
    """Return a gate for two. Where both are containers, only the second is looked at."""
    return first if first is False or second is True else second


def _that_may_open(listeners: Gated) -> Gated:
    return [(gate, method) for gate, method in listeners if gate is not False]
