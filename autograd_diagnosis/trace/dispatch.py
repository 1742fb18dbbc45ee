"""Hands each event to the checks and recorders that override it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.handler import Context, EventHandler, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.policy import Policy
from autograd_diagnosis.trace.step_recorder import StepRecorder


@dataclass(slots=True)
class OpListeners:
    """The `after_op` methods for one op, by whether a call of it has made nodes."""

    with_nodes: Sequence[Callable[[Call], None]]
    without_nodes: Sequence[Callable[[Call], None]]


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
        self.node_created = self.listeners("node_created")
        self.node_started = self.listeners("node_started")
        self.node_finished = self.listeners("node_finished")

    def listeners(self, event: str) -> list[Callable[..., None]]:
        if event not in self._by_event:
            base = getattr(EventHandler, event)
            overriding = [each for each in self.handlers if getattr(type(each), event) is not base]
            self._by_event[event] = [getattr(each, event) for each in overriding]
        return self._by_event[event]

    def after(self, op: Op) -> OpListeners:
        """Return the listeners for one op, and keep them in `by_op`."""
        methods: list[Any] = self.listeners("after_op")
        wanting = [method for method in methods if method.__self__.wants(op)]
        with_nodes = [method for method in wanting if method.__self__.wants_ops_with_nodes]
        self.by_op[op.name] = OpListeners(with_nodes, wanting)
        return self.by_op[op.name]
