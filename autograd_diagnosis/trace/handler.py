"""The events that checks and recorders may override, and what they share."""

import sys
from collections.abc import Sequence, Sized
from types import FrameType
from typing import Any, ClassVar, TypeAlias, TypeVar

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.source.sites import live_frames, variables_of
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.errors import EngineError
from autograd_diagnosis.trace.events import (
    Assignment,
    Backward,
    Call,
    Clearing,
    Clipping,
    CompiledCall,
    CompiledSite,
    Failure,
    Fetch,
    ModuleCall,
    NodeRun,
    OptimizerEvent,
    ParallelForward,
    Receipt,
    Reduction,
    SchedulerEvent,
)
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import NodeRecord

H = TypeVar("H", bound="EventHandler")
# Whether a handler wants an event that comes for each op or node. It is True, False, or a container
# that the handler keeps for good: then it gets the event only while that is not empty.
Gate: TypeAlias = bool | Sized


class Context:
    """What the checks and recorders of one engine share during one test, script or block."""

    def __init__(self, state: TraceState, collector: Collector, adapter: Any = None) -> None:
        self.state = state
        self.adapter = adapter  # The one that sends the events, with which code can be run again.
        self.collector = collector
        self.kinds: Sequence[type[EventHandler]] = ()  # The run's checks, whatever level they need.
        self.handlers: dict[type[EventHandler], Any] = {}

    def check(self, kind: type[H]) -> H:
        """Return the run's one check or recorder of a class, which is made if need be."""
        if kind not in self.handlers:
            self.handlers[kind] = kind(self)
        handler: H = self.handlers[kind]
        return handler


class EventHandler:
    """Hears of what a program does. Ops that it runs itself are not traced."""

    # It exists only while the run is at this level or above, and is made anew each time.
    level: ClassVar[Level] = Level.OPS
    # Most ops make a node. A handler that has no use for those saves time by saying so.
    wants_ops_with_nodes: Gate = True
    wants_nodes: Gate = True  # For `node_created`, `node_started` and `node_finished`.

    def __init__(self, context: Context) -> None:
        self.context = context
        self.collector = context.collector
        self.spans = context.collector.spans
        self.state = context.state
        self.engine = context.state.engine

    def wants(self, op: Op) -> Gate:
        """Say whether `after_op` is to be called for this op. It is asked once for each op."""
        return True

    def before_write(self, call: Call) -> None:
        """An op is about to write `call.targets`, or to change its operand's `requires_grad`."""

    def after_write(self, call: Call) -> None:
        """An op with `targets` has returned. `after_op` follows."""

    def compiled_call_started(self, call: CompiledCall) -> None:
        """Compiled code is about to run. The other events of an op follow."""

    def untraced_compiled_call(self, site: CompiledSite) -> None:
        """Compiled code is about to run, as or in an outer call that the policy has asked for."""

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
        """An attribute of a module is about to be set. `train()` and `eval()` set `training`."""

    def module_called(self, call: ModuleCall) -> None:
        """The program calls a module from outside any module."""

    def module_returned(self, call: ModuleCall) -> None:
        """Such a call has ended. It has no `result` if it has raised."""

    def batch_fetched(self, fetch: Fetch) -> None:
        """A data loader has given a batch."""

    def gradients_clipped(self, clipping: Clipping) -> None:
        """Gradients have been clipped."""

    def scheduler_stepped(self, event: SchedulerEvent) -> None:
        """A learning rate scheduler has taken a step. It takes its first when it is made."""

    def gradients_cleared(self, clearing: Clearing) -> None:
        """Gradients are about to be dropped or zeroed."""

    def parameters_held(self, event: OptimizerEvent) -> None:
        """An optimizer has been given a group of parameters."""

    def before_step(self, step: OptimizerEvent) -> None:
        """An optimizer is about to apply the gradients. Its closure, if any, has run once.

        `step.record` is filled, but for what the step itself does.
        """

    def after_step(self, step: OptimizerEvent) -> None:
        """An optimizer's step has ended."""

    def after_scaled_step(self, step: OptimizerEvent) -> None:
        """A loss scaler has taken an optimizer's step, or has skipped it."""

    def step_skipped(self, step: OptimizerEvent) -> None:
        """A loss scaler has skipped a step. Such a step has no `before_step` or `after_step`."""

    def model_wrapped(self, event: ParallelForward) -> None:
        """A model has been wrapped for data-parallel training."""

    def wrapper_called(self, event: ParallelForward) -> None:
        """A forward pass goes through such a wrapper."""

    def before_reduction(self, reduction: Reduction) -> None:
        """Sharded training has a group of this rank's gradients ready."""

    def values_received(self, receipt: Receipt) -> None:
        """A functional collective, as DTensor uses, has finished."""

    def program_failed(self, failure: Failure) -> None:
        """The program has ended with an error that no check has explained."""

    def program_ended(self) -> None:
        """The program, a test's phase or a notebook's cell has ended. Report deferred findings."""

    def cell_started(self) -> None:
        """A notebook goes on after `program_ended`. Its steps count from 1 again."""

    def diagnosed(self, diagnosis: Diagnosis) -> None:
        """A check has worded a finding, which it may or may not report."""

    def name_of(self, tensor: Any) -> str:
        """Return a leaf's name, such as "encoder.0.weight", or "" where none is known."""
        if path := self.state.sites.modules.path(tensor):
            return path
        names = (
            name
            for frame in self.user_frames()
            for name, value in variables_of(frame).items()
            if value is tensor and name.isidentifier()
        )
        return next(names, "")

    def user_frames(self) -> list[FrameType]:
        """Return the live frames of the user's code, innermost first."""
        frames = live_frames(sys._getframe(1))
        return [frame for frame in frames if self.spans.is_user_code(frame.f_code.co_filename)]


class Recorder(EventHandler):
    """Notes what checks need to know, and reports nothing. It gets each event before any check."""
