"""Finds a term that is added to the loss after it has lost its graph."""

import functools
from collections import defaultdict
from typing import Any, NamedTuple

from autograd_diagnosis.checks.training.no_gradient.graph import is_followed
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.cut_help import describe_cut, switch_of
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import weights
from autograd_diagnosis.recorders.cuts import (
    Cut,
    Cuts,
    Mark,
    is_stop_gradient,
    leaves_behind,
    likeliest_first,
)
from autograd_diagnosis.source.flow import flows_into
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import MIN_STEPS, EvidenceCheck
from autograd_diagnosis.trace.graph import parents_of, record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import SUMS, Op, op_named
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import NodeRecord

_ADD_TERMS = (*SUMS, "stack")


class ConstantTerm(NamedTuple):
    """A number without a graph that was added to one with a graph."""

    marks: list[Mark]
    added_at: Site
    values: list[Any]  # As numbers or tensors. They are kept until the term is known to vary.


class TermsWithoutGraph(EvidenceCheck):
    """A constant in a loss teaches nothing. One that was computed from the model was meant to."""

    kinds = (Kind.NO_GRADIENT,)
    patience = 8  # Other optimizers may step between two steps on this loss.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._recorder = context.check(StepRecorder)
        self._has_terms = False
        self._values: defaultdict[Cut, set[tuple[float, ...]]] = defaultdict(set)
        self._in_loss: dict[Cut, Site] = {}
        self._flows: dict[tuple[Cut, tuple[int, ...]], bool] = {}

    def wants(self, op: Op) -> bool:
        return op.plain in _ADD_TERMS

    def after_op(self, call: Call) -> None:
        cuts = self._cuts
        if not (call.records and (cuts.marked or cuts.exited)):
            return
        if any(operand.numel() != 1 for operand in call.operands):
            return
        marks = set(cuts.marks_of(each for each in call.operands if not each.requires_grad))
        if any(type(each) is float for each in call.args):
            marks |= cuts.marks_of_numbers(call.args, 0)
            marks |= {Mark(m.cut) for m in cuts.exited if self._flows_into(m.cut, call.site)}
        # A stopped value that is taken off the loss is a baseline.
        if call.op.plain in ("sub", "subtract") and call.operands[0].requires_grad:
            marks = {mark for mark in marks if not is_stop_gradient(mark.cut)}
        # Adding a value's own detached copy is a trick to set a gradient, as in straight-through.
        tracked = [record_of(self.engine, each) for each in call.operands if each.requires_grad]
        if marks and not any(record in mark.cut.sources for mark in marks for record in tracked):
            is_open = any(len(self._values[mark.cut]) < MIN_STEPS for mark in marks)
            values = self._constants_in(call) if is_open else []
            term = ConstantTerm(likeliest_first(marks), call.site, values)
            call.records[0].check_data[ConstantTerm] = term
            self._has_terms = True

    def backward_started(self, backward: Backward) -> None:
        if not (self._has_terms and backward.accumulates and backward.outer is None):
            return
        waiting = [node for node in map(self.engine.grad_fn, backward.roots) if node is not None]
        seen = set(waiting)
        while waiting:
            node = waiting.pop()
            record, parents = self.engine.record(node), parents_of(node)
            if record is not None and _passes_terms_on(record, len(parents)):
                term: ConstantTerm | None = record.check_data.get(ConstantTerm)
                if term and (lost := [mark.cut for mark in term.marks if self._is_lost(mark)]):
                    cut = min(lost, key=_is_trained_otherwise)
                    self._in_loss[cut] = term.added_at
                    if len(self._values[cut]) < MIN_STEPS:
                        self._recorder.read_later(term.values, functools.partial(self._note, cut))
                waiting += [parent for parent in parents if parent not in seen]
                seen.update(parents)

    def before_step(self, step: OptimizerEvent) -> None:
        in_loss, self._in_loss = self._in_loss, {}
        causes = {
            self.spans.place(cut.site): functools.partial(self._explain, step, cut, added_at)
            for cut, added_at in in_loss.items()
        }
        self.weigh(None, causes)

    def _constants_in(self, call: Call) -> list[Any]:
        tensors = [self.engine.copy(x).float() for x in call.operands if not x.requires_grad]
        return [*tensors, *(each for each in call.args if type(each) is float)]

    def _note(self, cut: Cut, values: list[float]) -> None:
        self._values[cut].add(tuple(values))

    def _may_be_fixed(self, cut: Cut) -> bool:
        """A term that keeps its value while other terms train its weights is constant by design."""
        if cut.is_discrete:  # An indicator may flip now and then.
            return len(self._values[cut]) < MIN_STEPS
        return len(self._values[cut]) == 1 and _is_trained_otherwise(cut)

    def _flows_into(self, cut: Cut, site: Site) -> bool:
        key = cut, site.key
        if key not in self._flows:
            self._flows[key] = flows_into(self.spans.locate(cut.site), self.spans.locate(site))
        return self._flows[key]

    def _is_lost(self, mark: Mark) -> bool:
        cut = mark.cut
        if cut.is_freeze:
            return False
        is_explicit_on_weights = cut.is_of_leaves and self.spans.is_direct(cut.site)
        if is_explicit_on_weights and is_stop_gradient(cut):
            return False
        # A term may have had a pass of its own, and be added only to report the total.
        if cut.site.op != "grad" and any(record.ran_in for record in cut.sources[:1]):
            return False
        return is_followed(self.spans, mark) and any(
            leaf.is_in_optimizer for leaf in leaves_behind(cut)
        )

    def _explain(
        self, step: OptimizerEvent, cut: Cut, added_at: Site, count: int
    ) -> Diagnosis | None:
        if self._may_be_fixed(cut):
            return None
        what, help = describe_cut(self.spans, cut)
        count_of_weights = sum(leaf.is_in_optimizer for leaf in leaves_behind(cut))
        added = self.spans.span(added_at, Role.STEP, "it joins the loss as a constant")
        diagnosis = self.diagnose(
            Kind.NO_GRADIENT,
            f"{what}, so a term of the loss teaches nothing",
            cut.site,
            "the graph is cut here",
            help=help,
            notes=[
                f"the term depends on {weights(count_of_weights)}, "
                f"and sent no gradient in {self.steps_of(step, count)}"
            ],
            others=[added, *switch_of(self.spans, cut)],
        )
        diagnosis.is_fallback = True  # A weight may get no gradient at all for the same cause.
        return diagnosis


def _is_trained_otherwise(cut: Cut) -> bool:
    return all(x.last_backward_with_gradient for x in leaves_behind(cut) if x.is_in_optimizer)


def _passes_terms_on(record: NodeRecord, parents: int) -> bool:
    """A constant that is multiplied by something with a graph does change a gradient."""
    op = op_named(record.site.op)
    if op.plain in _ADD_TERMS:
        return True
    return parents == 1 and (op.is_linear or op.views or op.plain in ("float", "to"))
