"""Takes what optimizers do from an adapter, and turns it into events."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from types import FrameType
from typing import Any

from autograd_diagnosis.trace.actors import Actor, acts_as
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, OptimizerEvent
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import Period, now
from autograd_diagnosis.trace.trace import Trace

__tracebackhide__ = True

Muting = Callable[[], AbstractContextManager[object]]


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Optimizers:
    """The optimizers of one engine."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def parameters_held(self, optimizer: Any) -> None:
        self._trace.guarded(self._emit, "parameters_held", optimizer, sys._getframe(1))

    def clear_gradients(self, parameters: Iterable[Tensor], optimizer: Any = None) -> None:
        """Report that a `zero_grad` is about to run."""
        trace = self._trace
        trace.guarded(trace.clear_gradients, parameters, sys._getframe(1), optimizer)

    def after_scaled_step(self, scaler: Any, optimizer: Any) -> None:
        self._trace.guarded(self._emit, "after_scaled_step", optimizer, sys._getframe(1), scaler)
        if self._trace.collector.has_news:
            self._trace.announce()

    def step_held(self, optimizer: Any) -> None:
        self._trace.guarded(self._emit, "step_held", optimizer, sys._getframe(1))

    @acts_as(Actor.OPTIMIZER)
    def step(self, optimizer: Any, run: Callable[[Any], Any], closure: Any) -> Any:
        """Run a step as `run(closure)`. An adapter that cannot wrap it uses `Step` itself."""
        step = Step(self._trace, optimizer, sys._getframe())
        succeeded = False
        try:
            result = run(step.begin(closure))
            succeeded = True
        finally:
            step.end(succeeded)
        return result

    def _emit(self, name: str, optimizer: Any, frame: FrameType, scaler: Any = None) -> None:
        event = _describe(self._trace, optimizer, frame)
        event.scaler = scaler
        self._trace.emit(name, event)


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
        self._is_outermost = not trace.thread.step_depth
        self._was_muted = trace.thread.is_muted
        self._event: OptimizerEvent | None = None
        self._write: Call | None = None
        self._muted = ExitStack()

    def begin(self, closure: Any) -> Any:
        """Return the closure to give to the optimizer."""
        self._trace.thread.step_depth += 1
        if closure is None:
            self._resume()
            return None
        return _Closure(self, closure)

    def end(self, succeeded: bool) -> None:
        trace = self._trace
        trace.thread.step_depth -= 1
        self._suspend()
        if self._is_outermost and succeeded:
            trace.guarded(self._finish)
            if trace.collector.has_news:
                trace.announce()
            trace.collector.listener.step_ended()

    @acts_as(Actor.USER)
    def run_closure(self, closure: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._suspend()
        result = closure(*args, **kwargs)
        self._resume()
        return result

    def _resume(self) -> None:
        """The optimizer's own code runs from here on."""
        if self._was_muted:
            return
        self._trace.guarded(self._prepare)
        if self._write is not None:
            self._trace.thread.is_muted = True
            self._muted.enter_context(self._muting())

    def _suspend(self) -> None:
        trace = self._trace
        write, self._write = self._write, None
        if write is not None:
            trace.thread.is_muted = False
            self._muted.close()
            trace.guarded(trace.finish_call, write, None, trace.engine.next_sequence_nr())

    def _prepare(self) -> None:
        trace, optimizer = self._trace, self._optimizer
        if self._is_outermost and self._event is None:
            self._event = _describe(trace, optimizer, self.frame)
            trace.emit("before_step", self._event)
        if self._counts_as_one_op():
            pairs = [(x, grad) for x in parameters_of(optimizer) if (grad := x.grad) is not None]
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
        collector.step_count += 1
        trace.state.period = Period(collector.step_count + 1)


class _Closure:
    """Stands in for a step's closure, whose ops are the user's."""

    def __init__(self, step: Step, closure: Callable[..., Any]) -> None:
        self._step = step
        self._closure = closure

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._step.run_closure(self._closure, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._closure, name)


def _describe(trace: Trace, optimizer: Any, frame: FrameType) -> OptimizerEvent:
    parameters = [(each, trace.state.leaf(each)) for each in parameters_of(optimizer)]
    for _, leaf in parameters:
        leaf.is_in_optimizer = True
    trace.collector.has_optimizer = True
    number = trace.collector.step_count + 1
    seen_optimizers = trace.state.optimizers
    identity = seen_optimizers.find(optimizer) or seen_optimizers.put(optimizer, now())
    return OptimizerEvent(trace.sites, frame, optimizer, parameters, identity, number)
