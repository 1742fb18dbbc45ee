"""The one state machine for optimizer steps, their closures and loss scalers, at every level."""

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from types import FrameType
from typing import Any

from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.source.sites import live_frames
from autograd_diagnosis.trace.actors import Actor, acts_as
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, Clipping, OptimizerEvent, SchedulerEvent
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import Period, now
from autograd_diagnosis.trace.trace import Trace

__tracebackhide__ = True

Muting = Callable[[], AbstractContextManager[object]]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Optimizers:
    """Takes what optimizers, and the tools around them, do from an adapter."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def parameters_held(self, optimizer: Any) -> None:
        """Report that an optimizer has been given a group of parameters."""
        self._trace.guarded(self._emit, "parameters_held", optimizer, sys._getframe(1))

    def clear_gradients(self, parameters: Iterable[Tensor], optimizer: Any = None) -> None:
        """Report that a `zero_grad` is about to run."""
        trace = self._trace
        trace.policy.before_clearing()
        trace.guarded(trace.clear_gradients, parameters, sys._getframe(1), optimizer)

    def gradients_clipped(
        self, parameters: list[Tensor], limit: float, total_norm: Tensor | None
    ) -> None:
        """Report a clip by norm, with the norm from before it, or else a clip by value."""
        trace = self._trace
        clipping = Clipping(trace.sites, sys._getframe(1), parameters, limit, total_norm)
        trace.guarded(trace.emit, "gradients_clipped", clipping)

    def scheduler_step(self, scheduler: Any, run: Callable[[], Any]) -> Any:
        """Run a scheduler's `step`. Those that it calls in turn are not reported."""
        trace, thread = self._trace, self._trace.thread
        if thread.is_in_scheduler:
            return run()
        try:
            thread.is_in_scheduler = True
            result = run()
        finally:
            thread.is_in_scheduler = False
        callers = itertools.islice(live_frames(sys._getframe(1)), 8)
        is_initial = any(each.f_code.co_name == "_initial_step" for each in callers)
        event = SchedulerEvent(trace.sites, sys._getframe(1), scheduler, is_initial)
        trace.guarded(trace.emit, "scheduler_stepped", event)
        return result

    @acts_as(Actor.OPTIMIZER)
    def step(self, optimizer: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a step as `run(*args, **kwargs)`. An adapter that cannot wrap it uses `Step`."""
        step = Step(self._trace, optimizer, sys._getframe())
        succeeded = False
        try:
            args, kwargs = step.begin(args, kwargs)
            result = run(*args, **kwargs)
            succeeded = True
        finally:
            step.end(succeeded)
            del step  # It holds this frame, and that cycle would keep the callers' locals alive.
        return result

    def scaled_step(self, scaler: Any, optimizer: Any, run: Callable[[], Any]) -> Any:
        """Run a loss scaler's `step`, which may skip that of the optimizer."""
        trace, thread, frame = self._trace, self._trace.thread, sys._getframe(1)
        steps_before = thread.steps_begun
        try:
            thread.scaler = scaler
            result = run()
        finally:
            thread.scaler = None
        if thread.steps_begun == steps_before:
            Step(trace, optimizer, frame).skip(scaler)
        trace.guarded(self._emit, "after_scaled_step", optimizer, frame, scaler)
        trace.announce()
        return result

    def _emit(self, name: str, optimizer: Any, frame: FrameType, scaler: Any = None) -> None:
        self._trace.emit(name, _describe(self._trace, optimizer, frame, scaler))


class Step:
    """One step while it runs.

    A library's optimizer counts as one write to its parameters, which is far cheaper than its ops
    and is all that the user has called. An optimizer of the user's own is traced op by op.
    """

    def __init__(
        self, trace: Trace, optimizer: Any, frame: FrameType, muting: Muting = nullcontext
    ) -> None:
        """While the ops are not traced, the adapter's `muting` may spare them its own cost too."""
        self.frame = frame
        self._trace = trace
        self._optimizer = optimizer
        self._muting = muting
        # A subclass's step may call its parent's, and a wrapper that of another optimizer.
        self._is_outermost = not (trace.thread.step_depth or trace.thread.is_muted)
        self._was_muted = trace.thread.is_muted
        self._event: OptimizerEvent | None = None
        self._write: Call | None = None
        self._muted = ExitStack()
        self._has_ended = False

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """Take the step's arguments after `self`, and return those to give to the optimizer."""
        trace = self._trace
        trace.thread.step_depth += 1
        trace.thread.steps_begun += 1
        if self._is_outermost:
            trace.policy.step_started(self._optimizer)
        # Some optimizers are given the model, which is callable too.
        if args and callable(args[0]) and not trace.state.extras.is_module(args[0]):
            return (_Closure(self, args[0]), *args[1:]), kwargs
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": _Closure(self, kwargs["closure"])}
        self._enter_optimizer()
        return args, kwargs

    def end(self, succeeded: bool) -> None:
        trace = self._trace
        self._has_ended = True
        trace.thread.step_depth -= 1
        self._leave_optimizer()
        if not (self._is_outermost and succeeded):
            return
        if self._event is None:  # The optimizer has not called what looked like a closure.
            self._gradients_are_ready()
        trace.guarded(self._finish)
        if self._event is not None:
            trace.collector.listener.stepped(self._event.record)
        trace.announce()
        event, self._event = self._event, None
        if event is not None:
            trace.policy.step_ended(event)

    def skip(self, scaler: Any) -> None:
        """A loss scaler has found gradients that are not finite, and has left the step out."""
        trace = self._trace
        trace.policy.step_started(self._optimizer)
        trace.guarded(self._emit_first, "step_skipped", scaler)
        if self._event is not None:
            trace.policy.step_due(self._event)
            trace.policy.step_ended(self._event)

    @acts_as(Actor.USER)
    def run_closure(self, closure: Callable[[], Any]) -> Any:
        if self._has_ended:  # The optimizer, or one of its hooks, has kept the closure.
            return closure()
        self._leave_optimizer()
        result = closure()
        self._enter_optimizer()
        return result

    def _enter_optimizer(self) -> None:
        """The optimizer's own code runs from here on."""
        trace = self._trace
        if self._was_muted:
            return
        if self._is_outermost:
            self._gradients_are_ready()
        if trace.traces_ops:
            trace.guarded(self._begin_write)
        if self._write is not None:
            trace.thread.is_muted = True
            self._muted.enter_context(self._muting())
        elif trace.policy.wants_outer_calls and not trace.traces_ops:
            thread = trace.thread
            self._muted.callback(setattr, thread, "is_in_outer_call", thread.is_in_outer_call)
            thread.is_in_outer_call = True
            self._muted.enter_context(self._muting())

    def _leave_optimizer(self) -> None:
        trace = self._trace
        write, self._write = self._write, None
        self._muted.close()
        if write is not None:
            trace.thread.is_muted = False
            trace.guarded(trace.finish_call, write, None, trace.engine.next_sequence_nr())

    def _gradients_are_ready(self) -> None:
        trace = self._trace
        if self._event is None:
            trace.guarded(self._emit_first, "before_step", trace.thread.scaler)
        if self._event is not None:
            trace.policy.step_due(self._event)

    def _emit_first(self, name: str, scaler: Any) -> None:
        self._event = _describe(self._trace, self._optimizer, self.frame, scaler)
        self._event.record.is_skipped = name == "step_skipped"
        self._trace.emit(name, self._event)

    def _begin_write(self) -> None:
        trace = self._trace
        if self._counts_as_one_op():
            parameters = parameters_of(self._optimizer)
            pairs = [(each, grad) for each in parameters if (grad := each.grad) is not None]
            args = [parameter for parameter, _ in pairs], [gradient for _, gradient in pairs]
            tensor_type = trace.engine.tensor_type
            self._write = Call(
                op_named("step"), list, args, {}, tensor_type, trace.sites, self.frame
            )
            trace.begin_call(self._write)

    def _counts_as_one_op(self) -> bool:
        trace, optimizer = self._trace, self._optimizer
        if any(group.get("differentiable") for group in optimizer.param_groups):
            return False
        # The step of the user's subclass comes first, and may then call that of a library.
        methods = [vars(kind)["step"] for kind in type(optimizer).__mro__ if "step" in vars(kind)]
        method = methods[0] if self._is_outermost else methods[-1]
        while hasattr(method, "__wrapped__"):
            method = method.__wrapped__
        code = getattr(method, "__code__", None)
        return code is None or not trace.collector.spans.is_user_code(code.co_filename)

    def _finish(self) -> None:
        trace, collector = self._trace, self._trace.collector
        if self._event is not None:
            trace.emit("after_step", self._event)
            collector.traced_steps += self._event.record.is_traced
        collector.step_count += 1
        trace.state.period = Period(trace.state.period.step + 1)


class _Closure:
    """Stands in for a step's closure, whose ops are the user's."""

    def __init__(self, step: Step, closure: Callable[..., Any]) -> None:
        vars(self).update(_step=step, __wrapped__=closure)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._step.run_closure(functools.partial(self.__wrapped__, *args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A copy or a pickle is one of the plain closure."""
        return operator.getitem, ([self.__wrapped__], 0)


def _describe(trace: Trace, optimizer: Any, frame: FrameType, scaler: Any) -> OptimizerEvent:
    parameters = [(each, trace.state.leaf(each)) for each in parameters_of(optimizer)]
    trace.collector.has_optimizer = True
    record = StepRecord(trace.collector.step_count + 1, trace.dispatch.level is Level.OPS)
    optimizers = trace.state.optimizers
    identity = optimizers.find(optimizer) or optimizers.put(optimizer, now())
    for _, leaf in parameters:
        leaf.is_in_optimizer, leaf.optimizer = True, identity
    return OptimizerEvent(trace.sites, frame, optimizer, parameters, identity, record, scaler)
