"""`lost-gradient`: a backward pass's gradients are cleared, and none of them was used."""

import functools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import PassRecord, StepRecord
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import weights
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.tables import WeakTable

# A program that skips bad batches loses a pass now and then, but not before nearly every step.
MIN_SHARE_OF_STEPS = 0.8
# A batch whose loss is this many times that of the applied ones was skipped for being bad.
BAD_LOSS_FACTOR = 2.0


@dataclass
class _Tally:
    """The steps of one optimizer."""

    steps: int = 0
    # For each clearing call: how many steps it has cost one pass, how many two, and so on.
    steps_with_discarded_gradients: dict[object, Counter[int]] = field(
        default_factory=lambda: defaultdict(Counter)
    )


class LostGradient(EvidenceCheck):
    """Finds a call that clears gradients before nearly every step could apply them."""

    kinds = (Kind.LOST_GRADIENT,)
    patience = 1  # An epoch's last step may have only one batch to accumulate.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tallies: WeakTable[_Tally] = WeakTable()  # By optimizer.

    @classmethod
    def suspects(cls, record: StepRecord) -> bool:
        return bool(record.discarded_passes)

    def before_step(self, step: OptimizerEvent) -> None:
        tally = self._tallies.find(step.optimizer) or self._tallies.put(step.optimizer, _Tally())
        tally.steps += 1
        by_clearing: dict[object, list[PassRecord]] = {}
        for each in step.record.discarded_passes:
            if each.cleared_at is not None and _is_lost(each, step.record):
                by_clearing.setdefault(each.cleared_at.key, []).append(each)
        causes = {}
        for key, lost in by_clearing.items():
            counts = tally.steps_with_discarded_gradients[key]
            counts[len(lost)] += 1
            causes[key] = functools.partial(self._explain, lost[-1], step, counts, tally.steps)
        self.weigh(step.identity, causes)

    def _explain(
        self, lost: PassRecord, step: OptimizerEvent, counts: Counter[int], steps: int, count: int
    ) -> Diagnosis | None:
        if counts.total() < MIN_SHARE_OF_STEPS * (steps - 1):
            return None
        # A broken accumulation loses the same number of passes in most steps. A program that
        # looks at its batches and skips some loses now more, now fewer.
        is_regular = 2 * counts[max(counts)] >= counts.total()
        if lost.was_judged and not (is_regular or _is_empty(step.record)):
            return None
        evidence = f"were zeroed before {self.steps_of(step, count)}"
        if _is_empty(step.record):
            evidence += ", which found no gradient to apply"
        step_place = self.spans.place(step.site)
        help = f"take this call out, and clear the gradients right after the step at {step_place}"
        at_step = self.spans.span(step.site, Role.STEP, "this step does not get them")
        assert lost.cleared_at is not None
        names = self.names_of(lost.weights)
        return self.diagnose(
            Kind.LOST_GRADIENT,
            f"the gradients of {weights(len(lost.weights))} are cleared before anything uses them",
            lost.cleared_at,
            "they are cleared here",
            help=help,
            notes=[f"the gradients of {names} {evidence}"],
            others=[self.spans.span(lost.site, Role.STEP, "they are computed here"), at_step],
        )


def _is_lost(discarded: PassRecord, record: StepRecord) -> bool:
    """Say whether a discarded pass has served no purpose."""
    if discarded.was_applied_by_hand:
        return False
    if _is_empty(record):  # Whatever else the pass was used for, the step needed it too.
        return True
    alike = [each for each in record.passes if each.site.key == discarded.site.key]
    # Clipping reads the gradients too, which is no use if a like pass is then applied.
    if discarded.was_read and not (discarded.was_clipped and alike):
        return False
    losses = [abs(each.loss) for each in alike if each.loss is not None]
    if discarded.loss is None or not (losses and discarded.was_judged):
        return True
    return math.isfinite(discarded.loss) and abs(discarded.loss) <= BAD_LOSS_FACTOR * max(losses)


def _is_empty(record: StepRecord) -> bool:
    """Say whether a step has nothing to apply. The program may have set the gradients itself."""
    return not record.passes and not any(each.gradient_norm for each in record.weights)
