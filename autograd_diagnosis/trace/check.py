"""The base of every check: the events that it may override, and what it may ask."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, ClassVar, TypeVar

from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site, live_frames
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.errors import EngineError
from autograd_diagnosis.trace.events import (
    Assignment,
    Backward,
    Call,
    Clearing,
    Failure,
    NodeRun,
    OptimizerEvent,
    ParallelForward,
)
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import NodeRecord

C = TypeVar("C", bound="Check")


class Context:
    """What the checks of one engine share during one test, script or block."""

    def __init__(self, state: TraceState, collector: Collector) -> None:
        self.state = state
        self.collector = collector
        self.checks: dict[type[Check], Any] = {}

    def check(self, kind: type[C]) -> C:
        """Return the check of a class. One that is made on demand gets each event first."""
        if kind not in self.checks:
            self.checks[kind] = kind(self)
        check: C = self.checks[kind]
        return check


class Check:
    """Looks for some kinds of fault. One is made for each test, script or block, and each engine.

    Override the events that you need. Ops that a check runs itself are not traced.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ()
    # Most ops make a node. A check that has no use for those saves time by saying so.
    wants_ops_with_nodes: ClassVar[bool] = True

    def __init__(self, context: Context) -> None:
        self.context = context
        self.collector = context.collector
        self.spans = context.collector.spans
        self.state = context.state
        self.engine = context.state.engine

    def wants(self, op: Op) -> bool:
        """Say whether `after_op` is to be called for this op. It is asked once for each op."""
        return True

    def before_write(self, call: Call) -> None:
        """An op is about to write `call.targets`, or to change its operand's `requires_grad`."""

    def node_created(self, node: Node, record: NodeRecord, call: Call | None) -> None:
        """An op has made a node. There is no call where a backward formula has made it."""

    def after_op(self, call: Call) -> None:
        """An op has returned."""

    def op_failed(self, call: Call, error: EngineError) -> None:
        """An op has raised. The program may still catch the error."""

    def backward_started(self, backward: Backward) -> None:
        """A backward pass begins. It may be nested in another, which is its `outer`."""

    def node_started(self, run: NodeRun) -> None:
        """A pass turns to a node."""

    def node_finished(self, run: NodeRun) -> None:
        """A node has computed its gradients."""

    def backward_finished(self, backward: Backward) -> None:
        """A pass has ended without an error."""

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        """A pass has raised. The program may still catch the error."""

    def attribute_set(self, assignment: Assignment) -> None:
        """An attribute of a module is about to be set."""

    def gradients_cleared(self, clearing: Clearing) -> None:
        """Gradients are about to be dropped or zeroed."""

    def parameters_held(self, event: OptimizerEvent) -> None:
        """An optimizer has been given a group of parameters."""

    def before_step(self, step: OptimizerEvent) -> None:
        """An optimizer is about to apply the gradients. Its closure, if any, has run once."""

    def after_step(self, step: OptimizerEvent) -> None:
        """An optimizer's step has ended."""

    def after_scaled_step(self, step: OptimizerEvent) -> None:
        """A loss scaler has taken an optimizer's step, or has skipped it."""

    def step_held(self, step: OptimizerEvent) -> None:
        """A step was stopped before it could apply gradients that are not finite."""

    def model_wrapped(self, event: ParallelForward) -> None:
        """A model has been wrapped for data-parallel training."""

    def wrapper_called(self, event: ParallelForward) -> None:
        """A forward pass goes through such a wrapper."""

    def program_failed(self, failure: Failure) -> None:
        """The program has ended with an error that no check has explained."""

    def program_ended(self) -> None:
        """The program, or a phase of a test, has ended. What was pending is now real."""

    def diagnosed(self, diagnosis: Diagnosis) -> None:
        """A check has worded a finding, which it may or may not report."""

    def diagnose(
        self,
        kind: Kind,
        message: str,
        site: Site,
        label: str,
        *,
        help: str = "",
        notes: Iterable[str] = (),
        others: Iterable[Span] = (),
        location: Location | None = None,
        **fields: Any,
    ) -> Diagnosis:
        """Build a finding whose cause is at `site`.

        A `location` marks other text than the call itself. `fields` are more of the finding's.
        """
        collector = self.collector
        cause = (location or self.spans.locate(site)).span(
            Role.CAUSE, label, self.spans.stack(site), site.module
        )
        library = self.spans.library_spans(site)
        notes = list(notes)
        if not cause.source and os.path.isfile(cause.path):
            notes.append(f"{self.spans.shown(cause.path)} was edited: the line is as it ran")
        finding = Finding(
            kind,
            message,
            help,
            (cause, *dict.fromkeys([*others, *library])),
            tuple(notes),
            engine=self.engine.name,
            backward_number=collector.backward_count,
            step=collector.step_count + 1 if collector.has_optimizer else 0,
        )
        diagnosis = Diagnosis(replace(finding, **fields), Stack(site))
        for check in list(self.context.checks.values()):
            try:
                check.diagnosed(diagnosis)
            except Exception as error:
                collector.fault(error)
        return diagnosis

    def report(self, diagnosis: Diagnosis | None) -> None:
        self.collector.report(diagnosis)

    def name_of(self, tensor: Any) -> str:
        """Return a leaf's name, such as "encoder.0.weight", or "" where none is known."""
        if path := self.state.sites.modules.path(tensor):
            return path
        names = (
            name
            for frame in self.user_frames()
            for name, value in list(frame.f_locals.items())
            if value is tensor and name.isidentifier()
        )
        return next(names, "")

    def user_frames(self) -> list[FrameType]:
        """Return the live frames of the user's code, innermost first."""
        frames = live_frames(sys._getframe(1))
        return [frame for frame in frames if self.spans.is_user_code(frame.f_code.co_filename)]


@dataclass(slots=True)
class OpListeners:
    """The `after_op` methods for one op, by whether a call of it has made nodes."""

    with_nodes: Sequence[Callable[[Call], None]]
    without_nodes: Sequence[Callable[[Call], None]]


class Dispatch:
    """The methods that the checks override, bound once into a list for each event."""

    def __init__(self, context: Context, kinds: Iterable[type[Check]]) -> None:
        self.collector = context.collector
        for kind in kinds:
            try:
                context.check(kind)
            except Exception as error:
                self.collector.fault(error)
        self._checks: list[Check] = list(context.checks.values())
        self._by_event: dict[str, list[Callable[..., None]]] = {}
        self.by_op: dict[str, OpListeners] = {}
        self.node_created = self.listeners("node_created")
        self.node_started = self.listeners("node_started")
        self.node_finished = self.listeners("node_finished")

    def listeners(self, event: str) -> list[Callable[..., None]]:
        if event not in self._by_event:
            base = getattr(Check, event)
            overriding = [each for each in self._checks if getattr(type(each), event) is not base]
            self._by_event[event] = [getattr(check, event) for check in overriding]
        return self._by_event[event]

    def after(self, op: Op) -> OpListeners:
        """Return the listeners for one op, and keep them in `by_op`."""
        methods: list[Any] = self.listeners("after_op")
        wanting = [method for method in methods if method.__self__.wants(op)]
        with_nodes = [method for method in wanting if method.__self__.wants_ops_with_nodes]
        self.by_op[op.name] = OpListeners(with_nodes, wanting)
        return self.by_op[op.name]
