"""Finds an optimizer that holds only frozen weights, or those of another model."""

import functools

from autograd_diagnosis.checks.training.no_gradient.rebound import ReboundTensor
from autograd_diagnosis.checks.training.no_gradient.weights import WeightsWithoutGradient
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.accidents import Accidents
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import listed
from autograd_diagnosis.recorders.cuts import Cuts
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.events import Backward, OptimizerEvent
from autograd_diagnosis.trace.evidence import MIN_STEPS, EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.tables import WeakTable, now


class IdleOptimizer(EvidenceCheck):
    """Finds steps that have no gradient to apply, although a pass has been run for them."""

    kinds = (Kind.NO_GRADIENT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._accidents = context.check(Accidents)
        self._others = context.check(WeightsWithoutGradient), context.check(ReboundTensor)
        self._built: WeakTable[tuple[Site, int]] = WeakTable()  # Where and when.
        self._last_pass: Site | None = None  # It is None once any optimizer has stepped after it.
        self._idle: list[int] = []  # The optimizers that have stepped for it in vain.
        self._useful_steps: WeakTable[int] = WeakTable()  # By optimizer.
        self._paused: set[int] = set()  # The idle optimizers that have trained before.

    @classmethod
    def suspects(cls, record: StepRecord) -> bool:
        return _is_idle(record)

    def parameters_held(self, event: OptimizerEvent) -> None:
        self._built.put(event.optimizer, (event.site, now()))

    def backward_started(self, backward: Backward) -> None:
        if backward.record is not None:
            self._last_pass, self._idle = backward.site, []

    def before_step(self, step: OptimizerEvent) -> None:
        last_pass, self._last_pass = self._last_pass, None
        useful_steps = self._useful_steps.find(step.optimizer) or 0
        if not _is_idle(step.record):
            self._useful_steps.put(step.optimizer, useful_steps + 1)
            # The pass was for this optimizer, or the others are in a frozen phase.
            for identity in (step.identity, *self._idle, *self._paused):
                self.refute(identity)
            self._paused.clear()
        elif last_pass is not None:
            if useful_steps >= MIN_STEPS:
                self._paused.add(step.identity)
            self._idle.append(step.identity)
            self.weigh(step.identity, {"idle": functools.partial(self._explain, step, last_pass)})

    def _explain(self, step: OptimizerEvent, last_pass: Site, count: int) -> Diagnosis | None:
        outsiders = [each for each in step.record.outsiders if each.got_gradient]
        if any(each.is_updated_by_hand for each in outsiders):
            return None
        # Other checks name a cut, a replaced tensor, or the line that keeps a weight out.
        if any(each.supported_steps() for each in self._others) or self._accidents.explains(step):
            return None
        tensors = [each.tensor for each in step.record.weights]
        site, built_at = self._built.find(step.optimizer) or (step.site, 0)
        others = [self.spans.span(last_pass, Role.STEP, "no step applies this pass")]
        message = "none of the optimizer's weights gets a gradient"
        label = "the loss does not depend on these weights"
        help = "compute the loss with these weights, or give the optimizer those that it does use"
        if not any(each.requires_grad for each in tensors):
            message, label = "the optimizer holds only frozen weights", "they are all frozen"
            help = "give the optimizer the weights that are to learn"
            freezes = [mark.cut for mark in self._cuts.marks_of(tensors[-1:]) if mark.cut.is_freeze]
            root = self.state.sites.modules.root
            is_other_model = any(
                each.is_parameter and root(each.tensor) is not root(tensors[-1])
                for each in outsiders
            )
            if freezes and (freezes[0].time > built_at or not is_other_model):
                help = f"take this out if they are to learn; otherwise {help}"
                others.append(self.spans.span(site, Role.STEP, "the optimizer gets them here"))
                site, label = freezes[0].site, "they are frozen here"
        names = listed([each.name for each in step.record.weights])
        return self.diagnose(
            Kind.NO_GRADIENT,
            f"{message}, so its steps change nothing",
            site,
            label,
            help=help,
            notes=[f"{names} got no gradient in {self.steps_of(step, count)}"],
            others=others,
        )


def _is_idle(record: StepRecord) -> bool:
    """Say whether no weight has a gradient, and each is frozen or has never learned."""
    weights = [each for each in record.weights if each.gradient_norm is None]
    if len(weights) < len(record.weights) or record.discarded_passes:
        return False
    trains = any(each.tensor.requires_grad and each.has_learned for each in weights)
    return not trains and any(each.tensor.numel() for each in weights)
