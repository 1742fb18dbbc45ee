"""Finds the op inside a compiled call that is the cause of one of the engine's errors."""

from autograd_diagnosis.checks import built_in_checks
from autograd_diagnosis.explain.fault_graph.check import FaultGraphs
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Backward, Call, CompiledSite
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.rerun.compiled.calls import Gradients, NotedCall, NotedCalls

_REFUSED_OPS = (
    *(Problem.WRITE_TO_LEAF, Problem.WRITE_TO_VIEW, Problem.WRITE_TO_BASE, Problem.WRITE_BY_OUT),
    *(Problem.INFERENCE_TENSOR, Problem.NEEDS_GRADIENT),
)


class ErrorsInside(Check):
    """Takes the cause from the eager run, where that fails in the same way.

    It comes after the other checks, so that its explanation replaces theirs.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._calls = context.check(NotedCalls)

    def op_failed(self, call: Call, error: EngineError) -> None:
        if error.problem in _REFUSED_OPS:
            self._explain(self._calls.of_call(call), error, None)

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        found = self.collector.explanation(error.exception)
        if found is None or not isinstance(found.stack.site, CompiledSite):
            return
        noted = self._calls.at(found.stack.site)
        gradients = self._calls.gradients_in(backward)
        if noted in gradients:
            self._explain(noted, error, gradients[noted])
        elif noted is self._calls.of_call(self.state.thread.compiled_call):
            self._explain(noted, error, None)

    def _explain(
        self, noted: NotedCall | None, error: EngineError, gradients: Gradients | None
    ) -> None:
        if noted is None:
            return
        checks = [
            x for x in built_in_checks() if any(k.severity is Severity.ERROR for k in x.kinds)
        ]
        rerun = self._calls.run_again(noted, [FaultGraphs, *checks], gradients)
        if rerun is not None and rerun.problem is error.problem:
            self.collector.explain(error.exception, rerun.cause_of_failure)


class WritesInside(Recorder):
    """Names the op inside a compiled call that has overwritten a tensor saved outside it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._calls = context.check(NotedCalls)

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        record = None if backward.run is None else backward.run.record
        if error.problem is Problem.OVERWRITTEN and record is not None:
            for saved in record.saved:
                saved.writes = tuple(
                    write._replace(site=self._writer(write.site, saved())) for write in saved.writes
                )

    def _writer(self, site: Site, tensor: Tensor | None) -> Site:
        noted = self._calls.at(site)
        rerun = None if noted is None else self._calls.run_again(noted, [_Writes])
        if noted is None or rerun is None:
            return site
        storage, writes = self.engine.storage, rerun.handlers[_Writes].first
        given = [*rerun.copies, *((each, each) for each, _ in noted.versions)]
        # A node's own result is not kept, so then any of the call's arguments will do.
        found = (
            writes.find(storage(used))
            for used, original in given
            if tensor is None or storage(original) is storage(tensor)
        )
        return next(filter(None, found), site)


class _Writes(Recorder):
    """Keeps the first write to each storage."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.first: WeakTable[Site] = WeakTable()

    def after_op(self, call: Call) -> None:
        for storage in map(self.engine.storage, call.written):
            if storage is not None and id(storage) not in self.first:
                self.first.put(storage, call.site)
