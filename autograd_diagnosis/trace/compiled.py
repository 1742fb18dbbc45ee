"""Takes the calls of compiled code from an adapter. Each counts as one op."""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import CompiledCall, values_in
from autograd_diagnosis.trace.steps import parameters_of
from autograd_diagnosis.trace.trace import Trace

__tracebackhide__ = True

NOT_LOOKED_INSIDE = "compiled code stayed compiled, so each call of it was checked as one op"
STEPS_INSIDE = "compiled code updates the weights, so the warnings about steps were not checked"


class CompiledOp:
    """One compiled call while it runs. The adapter reports no op inside it, but does its passes."""

    def __init__(
        self,
        trace: Trace,
        name: str,
        function: Callable[..., Any],
        run_eagerly: Callable[..., Any],
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        frame: FrameType,
    ) -> None:
        """`run_eagerly` calls `function` in the modes of this call, such as autocast."""
        self._trace = trace
        tensor_type = trace.engine.tensor_type
        self.call = CompiledCall(
            name, function, run_eagerly, arguments, tensor_type, trace.sites, frame
        )
        self._with_gradient: list[Tensor] = []
        trace.guarded(self._begin)
        self._first_nr = trace.engine.next_sequence_nr()
        self._outer, trace.thread.compiled_call = trace.thread.compiled_call, self.call

    def backward_started(self, roots: Iterable[Tensor]) -> None:
        self.call.passes += 1
        self._trace.guarded(self._note_cleared_gradients)
        self._trace.guarded(self._record_nodes, roots)

    def backward_ended(self) -> None:
        self._trace.guarded(self._note_gradients)

    def end(self, result: Any, error: BaseException | None) -> None:
        trace = self._trace
        trace.thread.compiled_call = self._outer
        if error is None:
            trace.guarded(self._finish, result)
            trace.announce()
        elif isinstance(error, Exception):
            trace.guarded(trace.fail_call, self.call, error)

    def _begin(self) -> None:
        trace, call = self._trace, self.call
        trace.collector.unwatched[NOT_LOOKED_INSIDE] = None
        trace.emit("compiled_call_started", call)
        trace.begin_call(call)
        # It may get at any optimizer's weights, by a way that was not found.
        known = set(map(id, call.targets))
        weights = (x for each, _ in trace.state.optimizers.pairs() for x in parameters_of(each))
        others = list({id(each): each for each in weights if id(each) not in known}.values())
        call.targets = [*call.targets, *others]
        call.versions = [*call.versions, *map(trace.engine.version, others)]
        self._note_gradients()

    def _record_nodes(self, roots: Iterable[Tensor]) -> None:
        self._trace.record_nodes(roots, self._first_nr, self.call.site)

    def _finish(self, result: Any) -> None:
        trace, call = self._trace, self.call
        tensors = [x for x in values_in(result) if isinstance(x, trace.engine.tensor_type)]
        if call.may_step:  # A step reads the gradients, and its writes to `.data` would not show.
            pairs = zip(call.targets, call.versions, strict=True)
            written = (each for each, was in pairs if trace.engine.version(each) != was)
            own = set(map(id, (*call.operands, *written)))
            stepped = (each for each in self._with_gradient if id(each) in own)
            call.add_operands(each.grad for each in stepped if each.grad is not None)
        trace.finish_call(call, tensors, self._first_nr)
        self._note_cleared_gradients()
        leaves = filter(None, map(trace.state.leaves.find, call.written))
        if not trace.thread.step_depth and any(leaf.is_in_optimizer for leaf in leaves):
            trace.collector.unwatched[STEPS_INSIDE] = None

    def _note_gradients(self) -> None:
        leaves = (each for each in self.call.targets if each.requires_grad and each.is_leaf)
        self._with_gradient = [each for each in leaves if each.grad is not None]

    def _note_cleared_gradients(self) -> None:
        """A `zero_grad` inside the call shows only by its effect."""
        if cleared := [each for each in self._with_gradient if each.grad is None]:
            self._trace.clear_gradients(cleared, sys._getframe())
        self._note_gradients()
