"""Takes an engine's backward passes from its adapter, and turns them into events."""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from autograd_diagnosis.history.record import PassRecord
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.actors import Actor, acts_as
from autograd_diagnosis.trace.engine import Node, Tensor
from autograd_diagnosis.trace.errors import Problem
from autograd_diagnosis.trace.events import Backward, NodeRun
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.tables import Period, now
from autograd_diagnosis.trace.trace import Trace

__tracebackhide__ = True

OLDER_GRAPH = "a part of a graph was made before the trace began, so its ops were not seen"
_NOT_ABOUT_THE_GRAPH = (Problem.INTERRUPTION, Problem.DEVICE, Problem.OUT_OF_MEMORY)


class Passes:
    """The backward passes of one engine."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._engine = trace.engine
        self._thread = trace.thread
        self._active: list[Backward] = []

    @acts_as(Actor.BACKWARD)
    def run(
        self,
        function: Callable[[Backward], Any],
        roots: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        inputs: Sequence[Tensor | None],
        retains: bool,
        accumulates: bool,
    ) -> Any:
        """Run a pass. `function` reports its nodes; for `grad()` it returns a gradient an input."""
        trace, thread, collector = self._trace, self._thread, self._trace.collector
        outer = None if thread.backward is None or thread.backward.is_over else thread.backward
        if outer is None:
            collector.backward_count += 1
            collector.traced_passes += trace.dispatch.level is Level.OPS
        site = trace.sites.capture("backward" if accumulates else "grad", sys._getframe(1))
        backward = Backward(
            site,
            collector.backward_count,
            now(),
            list(roots),
            list(gradients),
            list(inputs),
            retains,
            accumulates,
            outer,
        )
        if outer is None and accumulates:
            backward.record = PassRecord(site)
        trace.guarded(self._begin, backward)
        before = thread.run, thread.calls_backward
        try:
            self._active.append(backward)
            thread.backward, thread.run, thread.calls_backward = backward, None, True
            try:
                result = function(backward)
            except Exception as error:
                trace.guarded(self._fail, backward, error)
                raise
            trace.guarded(self._finish, backward, result)
        finally:
            thread.backward = outer
            thread.run, thread.calls_backward = before
            self._active.remove(backward)
            backward.end()
            if outer is None:
                trace.state.period = Period(trace.state.period.step)
                if collector.kept_locals is not None:
                    collector.kept_locals.backward_ended()
                trace.policy.backward_ended()
        trace.announce()
        return result

    def node_started(self, backward: Backward, node: Node, grad_outputs: Any = None) -> None:
        engine, thread = self._engine, self._thread
        if thread.backward is not backward:
            self._join(backward)
        if backward.hooks:
            backward.hooks.pop(threading.get_ident(), None)
        run = NodeRun(backward, node, engine.record(node), grad_outputs)
        thread.run = backward.running[node] = run
        if run.record is None:
            if engine.sequence_nr(node) < self._trace.state.first_sequence_nr:
                self._trace.collector.unwatched[OLDER_GRAPH] = None
        elif engine.is_grad_enabled():
            backward.builds_graph = True
            run.first_sequence_nr = engine.next_sequence_nr()
        for gate, listener in self._trace.dispatch.node_started:
            if gate:
                try:
                    with engine.unobserved():
                        listener(run)
                except Exception as error:
                    self._trace.fault(error)

    def node_finished(
        self,
        backward: Backward,
        node: Node,
        grad_inputs: Sequence[Tensor | None],
        grad_outputs: Sequence[Tensor | None],
    ) -> None:
        trace = self._trace
        run = backward.running.get(node)
        if run is None:
            run = NodeRun(backward, node, self._engine.record(node), grad_outputs)
        run.grad_inputs, run.grad_outputs = grad_inputs, grad_outputs
        with self._engine.unobserved():
            for gate, listener in trace.dispatch.node_finished:
                if gate:
                    try:
                        listener(run)
                    except Exception as error:
                        trace.fault(error)
        if (record := run.record) is not None:
            if run.first_sequence_nr is not None:
                made = [each for each in grad_inputs if each is not None]
                site = Site(record.site.op, backward.site.stack)
                trace.guarded(trace.record_nodes, made, run.first_sequence_nr, site)
            record.ran_in = backward.serial
            if not backward.retains and record.freed_by is None:
                record.freed_by, record.saved = backward.site, ()
                if record.site.locals is not None and trace.collector.kept_locals is not None:
                    trace.collector.kept_locals.node_freed(record.site.locals)
        self._thread.run = None
        backward.running.pop(node, None)
        if backward.hooks:
            backward.hooks.pop(threading.get_ident(), None)

    def hook_started(self, hook: Callable[..., Any], forward: Site | None = None) -> None:
        if (backward := self.running_pass()) is not None:
            backward.hooks[threading.get_ident()] = hook, forward
            backward.has_run_hooks = True

    def running_pass(self) -> Backward | None:
        """Call this from inside a pass. A device's thread may not have started any node yet."""
        backward = self._thread.backward
        if backward is None or backward.is_over:
            backward = next(reversed(self._active), None)
            if backward is not None:
                self._join(backward)
        return backward

    def _join(self, backward: Backward) -> None:
        """Note that this thread works for a pass that another thread has begun."""
        thread = self._thread
        thread.backward = backward
        if not thread.calls_backward:
            thread.host = backward

    def _begin(self, backward: Backward) -> None:
        if backward.outer is None:
            self._trace.collector.listener.backward_started()
        self._trace.emit("backward_started", backward)

    def _finish(self, backward: Backward, result: Any) -> None:
        state = self._trace.state
        if backward.accumulates:
            kept_back = backward.kept_back
            backward.arrivals = [(x, kept_back.get(id(x), x.grad)) for x in backward.leaves]
            for tensor, gradient in backward.arrivals:
                if gradient is not None:
                    leaf = state.leaf(tensor)
                    leaf.last_backward_with_gradient, leaf.is_cleared = backward.serial, False
                    if (storage := state.storage(gradient)) is not None:
                        storage.gradient_of = leaf
        else:
            pairs = zip(backward.inputs, result, strict=False)
            backward.arrivals = [pair for pair in pairs if pair[0] is not None]
        if backward.outer is None:
            self._trace.collector.last_explained = None
        else:
            backward.outer.has_run_hooks |= backward.has_run_hooks
        self._trace.emit("backward_finished", backward)

    def _fail(self, backward: Backward, exception: Exception) -> None:
        trace = self._trace
        if backward.outer is not None:
            backward.outer.inner_error = id(exception)
        if backward.inner_error != id(exception):
            trace.collector.forget_explanation(exception)
            error = trace.classify(exception)
            if error.problem not in _NOT_ABOUT_THE_GRAPH:
                trace.emit("backward_failed", backward, error)
