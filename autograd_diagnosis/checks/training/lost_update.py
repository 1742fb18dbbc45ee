"""`lost-update`: a parameter has a gradient, and is the same at the next step."""

import functools
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.nodes import dtype_of
from autograd_diagnosis.history.record import StepRecord, WeightRecord
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import weights
from autograd_diagnosis.recorders.uses import Use, Uses
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, Explain
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import WeakTable

_EPSILON = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}
_NOISE_IN_EPSILONS = 4  # A gradient this small, beside the largest, is only rounding noise.
_NEGLIGIBLE_GRADIENT = 1e-5


class LostUpdate(EvidenceCheck):
    """Finds steps that leave a weight as it was, and says why."""

    kinds = (Kind.LOST_UPDATE,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._uses = context.check(Uses)
        self._restored_on_purpose: WeakTable[bool] = WeakTable()
        self._watched: WeakTable[Use] = WeakTable()  # A step has moved them, which may not last.
        self._rates: WeakTable[float] = WeakTable()  # Each optimizer's highest at its last step.
        self._last_moved: WeakTable[int] = WeakTable()  # Its last step with a rate above 0.

    @classmethod
    def suspects(cls, record: StepRecord) -> bool:
        stuck = (each.moved is False or each.was_restored for each in _with_gradient(record))
        return _highest_rate(record) == 0 or any(stuck)

    def before_step(self, step: OptimizerEvent) -> None:
        for weight in step.record.weights if self._watched else ():
            if (use := self._watched.find(weight.tensor)) is None:
                continue
            if weight.was_restored and self._is_restored_on_purpose(weight.tensor, use):
                self._restored_on_purpose.put(weight.tensor, True)
            if not weight.was_restored or id(weight.tensor) in self._restored_on_purpose:
                self._watched.discard(weight.tensor)
                self._uses.unwatch(weight.tensor, self)

    def after_step(self, step: OptimizerEvent) -> None:
        earlier, highest = self._rates.find(step.optimizer), _highest_rate(step.record)
        self._rates.put(step.optimizer, highest)
        causes: dict[str, Explain] = {}
        if highest == 0:
            if _with_gradient(step.record) and self._was_meant_to_move(step.optimizer):
                causes["rate"] = functools.partial(self._explain_rate, step)
        else:
            self._last_moved.put(step.optimizer, step.number)
            if restored := self._watch_moved_weights(step.record):
                causes["restore"] = functools.partial(self._explain_restore, step, restored)
            is_warming_up = earlier is not None and highest > earlier
            unmoved = [each.tensor for each in step.record.weights if each.moved is False]
            if unmoved and not is_warming_up:
                causes["rounding"] = functools.partial(self._explain_rounding, step, unmoved)
        self.weigh(step.identity, causes)

    def _watch_moved_weights(self, record: StepRecord) -> list[Tensor]:
        """Note what happens to them until the next step. Return those that were restored before."""
        restored = []
        for weight in record.weights:
            if weight.moved and id(weight.tensor) not in self._restored_on_purpose:
                use = self._watched.put(weight.tensor, self._uses.watch(weight.tensor, self))
                use.first_since_step = 0
                if weight.was_restored:
                    restored.append(weight.tensor)
        return restored

    def _is_restored_on_purpose(self, tensor: Tensor, use: Use) -> bool:
        # A program that computes with the stepped weights before it restores them means to.
        is_used = 0 < use.first_since_step < self.state.leaf(tensor).written_at
        # A write that reads the weight, as `clamp_` does, projects it onto a bound.
        is_projected = use.last_write is not None and not _overwrites(use.last_write)
        return is_used or is_projected

    def _explain_rate(self, step: OptimizerEvent, count: int) -> Diagnosis:
        tensors = [each.tensor for each in _with_gradient(step.record)]
        last = self._last_moved.find(step.optimizer)
        first = "from the start" if last is None else f"since step {last + 1}"
        return self.diagnose(
            Kind.LOST_UPDATE,
            f"the learning rate is 0 {first}, so steps change nothing",
            step.site,
            "this steps with a rate of 0",
            help="make the schedule as long as the run, counted in the unit by which it is "
            "advanced (steps or epochs), and advance it from the first step",
            notes=[f"{self.names_of(tensors)} had gradients in {self.steps_of(step, count)}"],
        )

    def _explain_rounding(
        self, step: OptimizerEvent, tensors: list[Tensor], count: int
    ) -> Diagnosis | None:
        trained = [each.tensor for each in _with_gradient(step.record)]
        sizes = self._largest([*tensors, *(each.grad for each in trained)])
        all_sizes = dict(zip(map(id, trained), sizes[len(tensors) :], strict=True))
        largest = max(all_sizes.values())
        rate = self._rates.find(step.optimizer) or 0.0
        lost = []
        for tensor, weight_size in zip(tensors, sizes, strict=False):
            epsilon, size = _EPSILON.get(dtype_of(tensor), 0.0), all_sizes[id(tensor)]
            gap, is_half = epsilon * weight_size, tensor.element_size() < 4
            is_noise = is_half and size < _NOISE_IN_EPSILONS * epsilon * largest
            # Ignore a single float32 weight whose tiny update rounds away.
            is_telling = is_half or len(tensors) == len(all_sizes) or rate < gap / 2
            is_too_small = rate * min(size, 1.0) < gap
            if is_too_small and is_telling and not is_noise and size > _NEGLIGIBLE_GRADIENT:
                lost.append(tensor)
        if not lost:
            return None
        dtype, size = dtype_of(lost[0]), self._largest(lost[:1])[0]
        help = "raise the learning rate, or learn a value near 1 and scale it in the model"
        if lost[0].element_size() < 4:
            help = "keep the trained weights in float32, and compute under `torch.autocast`"
        return self.diagnose(
            Kind.LOST_UPDATE,
            f"the updates of {weights(len(lost))} round away in {dtype}",
            step.site,
            f"this steps with a rate of {rate:g}",
            help=help,
            notes=[
                f"{self.names_of(lost)} did not change in {self.steps_of(step, count)}",
                f"near {size:.3g}, {dtype} has a gap of about {size * _EPSILON[dtype]:.1g} "
                "between two numbers",
            ],
        )

    def _explain_restore(
        self, step: OptimizerEvent, tensors: list[Tensor], count: int
    ) -> Diagnosis:
        write = self._uses.watch(tensors[0], self).last_write
        return self.diagnose(
            Kind.LOST_UPDATE,
            f"each step's update of {weights(len(tensors))} is undone before the next",
            step.site,
            "this update does not last",
            help="load or reset the weights once, before the loop",
            notes=[f"{self.names_of(tensors)} did not change over {self.steps_of(step, count)}"],
            others=[self.spans.span(write, Role.STEP, "this puts the old values back")]
            if write
            else [],
        )

    def _was_meant_to_move(self, optimizer: Any) -> bool:
        """A rate of 0 is on purpose if it was given, or holds a part back while another trains."""
        if self._last_moved and id(optimizer) not in self._last_moved:
            return False
        given = [group.get("initial_lr") for group in optimizer.param_groups]
        return any(given) or bool(optimizer.defaults.get("lr"))

    def _largest(self, tensors: list[Tensor]) -> list[float]:
        """Return the largest magnitude in each tensor, or 0 where it has no values."""
        filled = [x for x in tensors if self.engine.storage(x) is not None and x.numel()]
        space = self.state.workspace(filled)
        peaks = space.read([abs(space.values(each)).max() for each in filled])
        by_id = dict(zip(map(id, filled), peaks, strict=True))
        return [float(by_id.get(id(each), 0.0)) for each in tensors]


def _highest_rate(record: StepRecord) -> float:
    """An optimizer that finds its own rate has none, and counts as moving."""
    return max((1.0 if rate is None else rate for rate in record.rates), default=0.0)


def _with_gradient(record: StepRecord) -> list[WeightRecord]:
    return [
        each for each in record.weights if each.gradient_norm is not None and each.has_had_gradient
    ]


def _overwrites(write: Site) -> bool:
    op = op_named(write.op)
    return op.fills or op.name == "__setitem__"
