"""`divergence`: the loss or the gradients grow a thousandfold, or jump and do not come back.

Growth that ends in a NaN or an inf is left to `nan-forward` and `nan-gradient`.
"""

import ast
import functools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.onset import explain_onset
from autograd_diagnosis.history.clues import Account, Change
from autograd_diagnosis.history.onset import GROWTH, RANGE, WINDOW
from autograd_diagnosis.history.timeline import JUMP
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.names import start_of
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.events import OptimizerEvent, SchedulerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.tables import WeakTable

_THOUSANDFOLD = 1000.0
_LARGE = 10.0  # Below this, a value may only have started tiny, as a loss of sparse rewards does.
_STEPS_TO_COME_BACK = 50
_LABELS = {
    Change.OUTLIER: "this batch set it off",
    Change.RATE: "the learning rate rises here",
    Change.TERM: "this term drives it",
    None: "these steps make it grow",
}


@dataclass
class _Series:
    """The sizes of the loss, or of the gradients, over the steps of one optimizer."""

    latest: deque[float] = field(default_factory=lambda: deque(maxlen=WINDOW))
    start: float = 0.0  # The first that was not zero.
    usual: float = math.inf  # The median of its calmest steps.

    def add(self, value: float) -> None:
        if value:
            self.start = self.start or value
            self.latest.append(value)
            if value < self.usual:
                self.usual = min(self.usual, median(self.latest))

    def is_vast(self, value: float) -> bool:
        return value >= max(_THOUSANDFOLD * self.usual, GROWTH * self.start, _LARGE)


@dataclass
class _Jump:
    """A loss that has leapt far above where training began, and has not come back since."""

    step: int
    loss_before: float
    since: deque[float] = field(default_factory=lambda: deque(maxlen=_STEPS_TO_COME_BACK))


@dataclass
class _Course:
    """How the training by one optimizer has gone."""

    loss: _Series = field(default_factory=_Series)
    norm: _Series = field(default_factory=_Series)
    has_negative_loss: bool = False
    earlier_losses: deque[float] = field(default_factory=lambda: deque(maxlen=3 * WINDOW))
    jump: _Jump | None = None


class Divergence(EvidenceCheck):
    """Compares each step's loss and unclipped gradient norm with those of earlier steps."""

    kinds = (Kind.DIVERGENCE,)
    level = Level.STEPS
    patience = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._courses: WeakTable[_Course] = WeakTable()  # By optimizer.
        self._scheduler_site: Site | None = None

    def scheduler_stepped(self, event: SchedulerEvent) -> None:
        if event.is_initial or self._scheduler_site is None:
            self._scheduler_site = event.site

    def diagnosed(self, diagnosis: Diagnosis) -> None:
        if diagnosis.finding.kind in (Kind.NAN_FORWARD, Kind.NAN_GRADIENT):
            self.refute_all()

    def before_step(self, step: OptimizerEvent) -> None:
        record, loss = step.record, step.record.loss or 0.0
        norm = record.unclipped_norm
        if not norm or step.optimizer.param_groups[0].get("maximize"):
            return
        course = self._courses.find(step.optimizer) or self._courses.put(step.optimizer, _Course())
        words = _judge(course, record.number, loss, norm) if math.isfinite(loss + norm) else ""
        # Gradients that pile up from step to step are a `stale-gradient`.
        if not words or any(each.has_stale_gradient for each in record.weights):
            self.weigh(step.identity, {})
        else:
            self.weigh(step.identity, {"growth": functools.partial(self._explain, step, words)})

    def _explain(self, step: OptimizerEvent, words: str, count: int) -> Diagnosis:
        jump = self._courses[id(step.optimizer)].value.jump
        has_settled = jump is not None and len(jump.since) == _STEPS_TO_COME_BACK
        onset = explain_onset(self.collector, jump.step + WINDOW if jump and has_settled else None)
        site, location = self._cause(onset, step.site)
        is_step = site is step.site and location is None
        return self.diagnose(
            Kind.DIVERGENCE,
            f"the training has diverged: {words}",
            site,
            _LABELS[None if is_step else onset.change],
            help=onset.help,
            notes=[*onset.notes, f"it stayed so for {self.steps_of(step, count)}"],
            others=[] if is_step else [self.spans.span(step.site, Role.STEP, _LABELS[None])],
            location=location,
        )

    def _cause(self, onset: Account, step_site: Site) -> tuple[Site, Location | None]:
        """Return the line of what changed at the onset, or else that of the step."""
        site = onset.site or step_site
        if onset.change is Change.RATE and self._scheduler_site is not None:
            return self._scheduler_site, None
        location = self.spans.locate(site)
        if location.syntax is None or location.scope is None:
            return site, None
        if isinstance(loop := location.expression, ast.For):  # A fetch has its whole loop's place.
            return site, location.of(loop.iter)
        names = location.syntax.names(location.scope)
        if onset.change is Change.RATE:
            found = [(each, names.statement_of(each)) for each in names.with_word("lr")]
            places: Sequence[ast.expr | ast.stmt] = [
                statement for word, statement in found if _assigns_item(statement, word)
            ]
        else:
            bindings = names.bindings(onset.variable) if onset.variable else []
            places = [each for each in bindings if each.lineno <= location.start[0]]
        return site, location.of(max(places, key=start_of)) if places else None


def _assigns_item(statement: ast.stmt, key: ast.expr) -> bool:
    """Say whether a statement is one like `group["lr"] = rate`."""
    items = (each for each in ast.walk(statement) if isinstance(each, ast.Subscript))
    return any(each.slice is key and isinstance(each.ctx, ast.Store) for each in items)


def _judge(course: _Course, number: int, loss: float, norm: float) -> str:
    """Add one step to the course. Return what has diverged, in words, or "" if nothing has."""
    losses, norms = course.loss, course.norm
    course.has_negative_loss |= loss < 0
    if not course.has_negative_loss:
        _follow_jump(course, number, loss)
    losses.add(abs(loss))
    norms.add(norm)
    # A loss of either sign may start near zero by chance, so then the gradients decide.
    if not course.has_negative_loss and losses.is_vast(loss):
        return f"the loss grew from about {losses.usual:.3g} to {loss:.3g}"
    # Gradients also grow where a model leaves a plateau, but then its loss falls.
    if norms.is_vast(norm) and (not loss or loss >= losses.start or losses.is_vast(-loss)):
        return f"the gradients' norm grew from about {norms.usual:.3g} to {norm:.3g}"
    jump = course.jump
    if jump is None or len(jump.since) < _STEPS_TO_COME_BACK:
        return ""
    since, half = list(jump.since), _STEPS_TO_COME_BACK // 2
    earlier, later = median(since[:half]), median(since[half:])
    # A new task also makes a loss jump, but the model then learns again.
    if later < max(losses.start, earlier) / 2:
        return ""
    return (
        f"the loss jumped at step {jump.step}, and stays near {later:.3g} "
        f"where it had been {jump.loss_before:.3g}"
    )


def _follow_jump(course: _Course, number: int, loss: float) -> None:
    earlier, start, jump = course.earlier_losses, course.loss.start, course.jump
    if jump is not None:
        jump.since.append(loss)
        if len(jump.since) > WINDOW and median(course.loss.latest) < RANGE * jump.loss_before:
            course.jump = None
    elif loss > JUMP * start and len(earlier) == earlier.maxlen and RANGE * median(earlier) < start:
        course.jump = _Jump(number, median(earlier))
    earlier.append(loss)
