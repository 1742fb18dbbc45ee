"""Finds steps in which every gradient is exactly zero, and the op at which they vanish."""

import functools
from typing import NamedTuple

from autograd_diagnosis.checks.training.no_gradient.weights import WeightsWithoutGradient
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import is_all_zero
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, listed
from autograd_diagnosis.trace.graph import nodes_behind, parents_of
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.ops import Op

SEARCHED_STEPS = 2  # The search reads the values of many ops, so it is kept short.


class Zeroing(NamedTuple):
    """A line that may be the reason for the zeros."""

    site: Site
    label: str
    help: str = ""


class OnlyZeros(EvidenceCheck):
    """A part of a model may get zeros on purpose. This warns only while nothing at all learns."""

    kinds = (Kind.NO_GRADIENT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._weights = context.check(WeightsWithoutGradient)
        self._has_learned = False
        self._has_searched = False
        self._steps_to_search: list[int] = []  # Ops are looked at only while it has any.
        self._suspects: dict[object, Zeroing] = {}  # By the record of the op's node.
        self._cause: Zeroing | None = None

    def wants(self, op: Op) -> Gate:
        may_zero = op.combines or op.plain in ("clamp", "masked_fill", "relu", "where")
        return may_zero and self._steps_to_search

    def after_op(self, call: Call) -> None:
        if call.records and (found := self._zeroing_by(call)):
            self._suspects[call.records[0]] = found

    def backward_started(self, backward: Backward) -> None:
        """Of the suspects in the loss's graph, the earliest has made the zeros of the others."""
        if not (self._suspects and backward.accumulates):
            return
        nodes = nodes_behind(map(self.engine.grad_fn, backward.roots))
        records = {self.engine.record(node) for node in nodes if parents_of(node)}
        in_loss = (found for record, found in self._suspects.items() if record in records)
        self._cause = next(in_loss, self._cause)

    def before_step(self, step: OptimizerEvent) -> None:
        if self._has_learned:
            return
        self._suspects = {}
        del self._steps_to_search[:1]
        if any(weight.gradient_norm and weight.has_learned for weight in step.record.weights):
            self._has_learned = True
            self._steps_to_search.clear()
            self.refute_all()
        elif _has_only_zeros(step.record):
            if not self._has_searched:
                self._has_searched = True
                self._steps_to_search += range(SEARCHED_STEPS)
            self.weigh(None, {"zeros": functools.partial(self._explain, step)})

    def _zeroing_by(self, call: Call) -> Zeroing | None:
        op, engine = call.op, self.engine
        with_graph = [each for each in call.operands if each.requires_grad]
        if op.plain in ("mul", "multiply"):
            factors = [each for each in call.operands if not each.requires_grad]
            numbers = [each for each in call.args if isinstance(each, int | float)]
            if 0 in numbers or any(is_all_zero(engine, each) for each in factors):
                help = "find out why that factor is zero; an advantage is, if all rewards are equal"
                return Zeroing(call.site, "one factor of this product is zero everywhere", help)
        elif not is_all_zero(engine, call.results[0]):
            return None
        elif (op.is_loss or op.plain in ("sub", "subtract")) and len(with_graph) > 1:
            help = "use two different values here, or `.detach()` the one that is the reference"
            return Zeroing(call.site, "both sides are equal, so their gradients cancel", help)
        elif op.is_loss or not op.combines or op.plain == "pow":
            help = "find out why: the prediction may be its own target, or all of it is masked"
            return Zeroing(call.site, "this is zero everywhere, and so is its slope", help)
        return None

    def _explain(self, step: OptimizerEvent, count: int) -> Diagnosis | None:
        if self._weights.supported_steps():  # That check has found a flat op or a cut.
            return None
        last_pass = step.record.passes[-1].site
        cause = self._cause or Zeroing(last_pass, "only zeros from this pass reach the step")
        names = listed([each.name for each in step.record.weights if each.has_only_zeros])
        return self.diagnose(
            Kind.NO_GRADIENT,
            "every gradient is exactly zero, so the loss teaches nothing",
            cause.site,
            cause.label,
            help=cause.help,
            notes=[f"{names} got only gradients of exactly zero in {self.steps_of(step, count)}"],
            uncertain=self._cause is None,
        )


def _has_only_zeros(record: StepRecord) -> bool:
    with_gradient = [each for each in record.weights if each.gradient_norm is not None]
    return bool(record.passes and with_gradient) and all(x.has_only_zeros for x in with_gradient)
