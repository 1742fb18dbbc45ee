"""Finds the op inside a compiled call that has cut the graph."""

from collections.abc import Iterable

from autograd_diagnosis.checks.training.no_gradient.graph import Survey
from autograd_diagnosis.recorders.cuts import (
    Cuts,
    Marks,
    is_stop_gradient,
    leaves_behind,
    likeliest_first,
)
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Backward, Call, CompiledCall, Failure, OptimizerEvent
from autograd_diagnosis.trace.graph import nodes_behind, record_of
from autograd_diagnosis.trace.handler import Context, Gate, Recorder
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.rerun.compiled.calls import NotedCall, NotedCalls

_REFUSALS = Problem.NO_GRAPH, Problem.UNUSED_INPUT, Problem.UNTRACKED_INPUT, Problem.NEEDS_GRADIENT


class CutsInside(Recorder):
    """Gives a compiled call's results the marks that they have in its eager run."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._calls = context.check(NotedCalls)
        self._suspects: WeakTable[bool] = WeakTable()  # Weights that have had no gradient.
        self._marks: dict[tuple[int, ...], list[Marks]] = {}  # By line, for each result.
        self._has_missed_a_gradient = False

    def before_step(self, step: OptimizerEvent) -> None:
        self._suspects.clear()
        for weight in step.record.weights:
            if not weight.has_learned and not weight.has_only_zeros:
                self._suspects.put(weight.tensor, True)

    def wants(self, op: Op) -> Gate:
        return op.is_compiled or op.name == "grad"

    def after_op(self, call: Call) -> None:
        if call.name == "grad":
            self._has_missed_a_gradient |= call.result is None
        elif self._suspects and isinstance(call, CompiledCall):
            is_suspect = any(id(operand) in self._suspects for operand in call.operands)
            noted = self._calls.of_call(call)
            if is_suspect and noted is not None and not call.passes:
                self._mark_results(noted, call.result)

    def op_failed(self, call: Call, error: EngineError) -> None:
        if error.problem in _REFUSALS:
            self._look_inside(self._calls.recent)

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        if error.problem in _REFUSALS:
            nodes = nodes_behind(map(self.engine.grad_fn, backward.roots))
            records = [record for record in map(self.engine.record, nodes) if record is not None]
            noted = {record: self._calls.of_record(record) for record in records}
            marks = self._look_inside([*filter(None, noted.values()), *self._calls.recent])
            for record, each in noted.items():
                self._cuts.add_marks(record, marks.get(each, frozenset()))

    def program_failed(self, failure: Failure) -> None:
        """It may have failed on a `.grad` that was None."""
        if self._has_missed_a_gradient:
            for noted, marks in self._look_inside(self._calls.recent).items():
                if noted is not None and noted.ran_in:
                    self._cuts.reached.update(dict.fromkeys(marks, noted.ran_in))

    def _mark_results(self, noted: NotedCall, results: list[Tensor]) -> None:
        """The calls from one line are taken to cut alike, so only one of them is run again."""
        key = noted.site.key
        if key not in self._marks:
            self._marks[key] = [
                self._without_intended(marks, x) for marks, x in self._eager_marks(noted)
            ]
        found = self._marks[key]
        for position, result in enumerate(results):
            marks = found[position] if len(found) == len(results) else frozenset()
            record = record_of(self.engine, result)
            if record is not None and record.site is noted.site:
                self._cuts.add_marks(record, marks)
            elif not result.requires_grad:
                self._cuts.marked.put(result, marks)

    def _without_intended(self, marks: Marks, result: Tensor) -> Marks:
        """Drop the cuts of values that are only targets or factors. The eager run shows which."""
        if not result.requires_grad:
            return marks
        survey = Survey(self.engine, self._cuts)
        survey.add_roots([result], is_nested=False)
        return frozenset(
            mark
            for mark, purpose in survey.marks.items()
            if mark in marks and not purpose.is_only_a_target
            if purpose.feeds_the_model or not is_stop_gradient(mark.cut)
        )

    def _look_inside(self, calls: Iterable[NotedCall]) -> dict[NotedCall | None, Marks]:
        """Return the marks of each call's graph. Move the cut at the call itself to its op."""
        found: dict[NotedCall | None, Marks] = {}
        for noted in dict.fromkeys(calls):
            eager = self._eager_marks(noted)
            found[noted] = frozenset().union(*(marks for marks, x in eager if x.requires_grad))
            ends = likeliest_first(m for marks, x in eager if not x.requires_grad for m in marks)
            if ends and (cut := self._cuts.cut_at(noted.site)) is not None:
                leaves = set().union(*(leaves_behind(mark.cut) for mark in ends))
                vars(cut).update(vars(ends[0].cut), leaves=leaves)
        return found

    def _eager_marks(self, noted: NotedCall) -> list[tuple[Marks, Tensor]]:
        rerun = self._calls.run_again(noted, [Cuts])
        return [(self._cuts.upstream(x).marks, x) for x in rerun.results] if rerun else []
