"""Finds steps in which every gradient is exactly zero, and the op at which they vanish."""

import functools
import math
from typing import NamedTuple

from autograd_diagnosis.checks.training.no_gradient.weights import WeightsWithoutGradient
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import listed
from autograd_diagnosis.recorders.cuts import Cuts
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import is_all_zero
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.graph import nodes_behind
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import LeafRecord, NodeRecord

# A search reads the values of many ops, so there are few, and they are short.
MAX_SEARCHES = 4
MAX_SEARCHED_STEPS = 8  # Of other optimizers.


class Zeroing(NamedTuple):
    """A line that may be the reason for the zeros."""

    site: Site
    label: str
    help: str = ""
    cancels: bool = False


class OnlyZeros(EvidenceCheck):
    """One optimizer may get zeros on purpose. While another learns, only a cancellation counts."""

    kinds = (Kind.NO_GRADIENT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._weights = context.check(WeightsWithoutGradient)
        self._has_learned = False
        self._searched: set[int] = set()  # The optimizers for which a search has begun.
        self._searches: dict[int, int] = {}  # For those under way, the step at which each began.
        self._suspects: dict[NodeRecord, Zeroing] = {}  # By the record of the op's node.
        self._in_loss: list[tuple[Zeroing, frozenset[LeafRecord]]] = []  # With the leaves behind.

    def wants(self, op: Op) -> Gate:
        may_zero = op.combines or op.plain in ("clamp", "masked_fill", "relu", "where")
        return may_zero and self._searches

    def after_op(self, call: Call) -> None:
        if call.records and (found := self._zeroing_by(call)):
            self._suspects[call.records[0]] = found

    def backward_started(self, backward: Backward) -> None:
        if not (self._suspects and backward.accumulates):
            return
        graph = nodes_behind(map(self.engine.grad_fn, backward.roots))
        nodes = {self.engine.record(node): node for node in graph}
        for record in [each for each in self._suspects if each in nodes]:
            leaves = self._cuts.walk(nodes[record]).leaves
            self._in_loss.append((self._suspects.pop(record), leaves))

    def before_step(self, step: OptimizerEvent) -> None:
        self._end_searches(step)
        if any(weight.gradient_norm and weight.has_learned for weight in step.record.weights):
            self._has_learned = True
            self.refute(None)
            self.refute(step.identity)
        elif _has_only_zeros(step.record):
            if step.identity not in self._searched and len(self._searched) < MAX_SEARCHES:
                self._searched.add(step.identity)
                self._searches[step.identity] = step.record.number
            # The earliest suspect has made the zeros of the later ones.
            own = {leaf for _, leaf in step.parameters}
            cause = next((found for found, leaves in self._in_loss if leaves & own), None)
            explain = functools.partial(self._explain, step, cause)
            if not self._has_learned:
                self.weigh(None, {"zeros": explain})
            elif cause is not None and cause.cancels:
                self.weigh(step.identity, {"zeros": explain}, unseen=1)

    def _end_searches(self, step: OptimizerEvent) -> None:
        """A search lasts until its optimizer's next step."""
        for identity, began in list(self._searches.items()):
            if identity == step.identity or step.record.number > began + MAX_SEARCHED_STEPS:
                self._searches.pop(identity, None)
        if not self._searches:
            self._suspects.clear()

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
            return Zeroing(call.site, "both sides are equal, so their gradients cancel", help, True)
        elif op.is_loss or not op.combines or op.plain == "pow":
            help = "find out why: the prediction may be its own target, or all of it is masked"
            return Zeroing(call.site, "this is zero everywhere, and so is its slope", help)
        return None

    def _explain(self, step: OptimizerEvent, found: Zeroing | None, count: int) -> Diagnosis | None:
        if self._weights.supported_steps():  # That check has found a flat op or a cut.
            return None
        last_pass = step.record.passes[-1].site
        cause = found or Zeroing(last_pass, "only zeros from this pass reach the step")
        names = listed([each.name for each in step.record.weights if each.has_only_zeros])
        return self.diagnose(
            Kind.NO_GRADIENT,
            "every gradient is exactly zero, so the loss teaches nothing",
            cause.site,
            cause.label,
            help=cause.help,
            notes=[f"{names} got only gradients of exactly zero in {self.steps_of(step, count)}"],
            uncertain=found is None,
        )


def _has_only_zeros(record: StepRecord) -> bool:
    if not math.isfinite(record.loss or 0.0):  # That has a finding of its own, with the cause.
        return False
    with_gradient = [each for each in record.weights if each.gradient_norm is not None]
    return bool(record.passes and with_gradient) and all(x.has_only_zeros for x in with_gradient)
