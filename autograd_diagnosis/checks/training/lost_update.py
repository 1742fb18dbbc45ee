"""`lost-update`: a parameter has a gradient, and is the same at the next step."""

import functools
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.nodes import dtype_of
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.uses import Uses
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Context
from autograd_diagnosis.trace.checksum import checksums
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, Explain, listed, weights
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import WeakTable

SAMPLED_ELEMENTS = 1024  # Most parameters show in so few that they have changed.
MAX_WATCHED_STEPS = 200  # After so many, a parameter that has never changed is taken to stay so.
_EPSILON = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}
_NOISE_IN_EPSILONS = 4  # A gradient this small, beside the largest, is only rounding noise.
_NEGLIGIBLE_GRADIENT = 1e-5


class Reason(Enum):
    """Why a step leaves a parameter as it was."""

    ROUNDING = auto()
    RESTORE = auto()


@dataclass
class Watched:
    """A parameter that has not been seen to change yet."""

    has_changed: bool = False
    is_whole: bool = False  # The fingerprint is of all its values, not of a sample.
    fingerprint: int | None = None  # From before the last step.
    steps: int = 0
    moved_in_step: bool = False
    reason: Reason | None = None


class LostUpdate(EvidenceCheck):
    """Compares each parameter from step to step, until it has changed once."""

    kinds = (Kind.LOST_UPDATE,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._uses = context.check(Uses)
        self._watched: WeakTable[Watched] = WeakTable()
        self._rates: WeakTable[float] = WeakTable()  # Each optimizer's highest at its last step.
        self._last_moved: WeakTable[int] = WeakTable()  # Its last step with a rate above 0.

    def before_step(self, step: OptimizerEvent) -> None:
        due = []
        for tensor, leaf in step.parameters:
            watched = self._watched.find(tensor)
            is_settled = watched and (watched.has_changed or watched.steps >= MAX_WATCHED_STEPS)
            if not is_settled and leaf.last_backward_with_gradient and tensor.grad is not None:
                due.append((tensor, watched or self._watched.put(tensor, Watched())))
        if due:
            self._look_at(due)

    def _look_at(self, due: list[tuple[Tensor, Watched]]) -> None:
        widened = []
        for tensor, watched, fingerprint in self._fingerprints(due):
            if watched.fingerprint is None:
                watched.has_changed = fingerprint is None
            else:
                self._compare(tensor, watched, fingerprint)
                if not (watched.has_changed or watched.is_whole):
                    watched.is_whole = True
                    widened.append((tensor, watched))
            watched.fingerprint = fingerprint
        for _, watched, fingerprint in self._fingerprints(widened):
            watched.fingerprint = fingerprint

    def after_step(self, step: OptimizerEvent) -> None:
        rates = [self._rate(group) for group in step.optimizer.param_groups]
        earlier, highest = self._rates.find(step.optimizer), max(rates, default=0.0)
        self._rates.put(step.optimizer, highest)
        causes: dict[object, Explain] = {}
        if highest == 0:
            if _with_gradient(step) and self._was_meant_to_move(step.optimizer):
                causes["rate"] = functools.partial(self._explain_rate, step)
        else:
            self._last_moved.put(step.optimizer, step.number)
            is_warming_up = earlier is not None and highest > earlier
            for reason, tensors in self._stuck(step).items():
                if reason is Reason.RESTORE:
                    causes[reason] = functools.partial(self._explain_restore, step, tensors)
                elif not is_warming_up:
                    causes[reason] = functools.partial(self._explain_rounding, step, tensors)
        self.weigh(step.identity, causes)

    def _compare(self, tensor: Tensor, watched: Watched, fingerprint: int | None) -> None:
        """See whether a parameter is what it was before the last step."""
        is_restore = watched.moved_in_step and fingerprint == watched.fingerprint
        # A program that computes with the stepped weights before it restores them means to.
        use = self._uses.watch(tensor, self)
        is_used = 0 < use.first_since_step < self.state.leaf(tensor).written_at
        # A write that reads the weight, as `clamp_` does, projects it onto a bound.
        is_projected = use.last_write is not None and not _overwrites(use.last_write)
        if fingerprint != watched.fingerprint or (is_restore and (is_used or is_projected)):
            watched.has_changed = True
            self._uses.unwatch(tensor, self)
        else:
            watched.reason = Reason.RESTORE if is_restore else None

    def _stuck(self, step: OptimizerEvent) -> dict[Reason, list[Tensor]]:
        unchanged = []
        moving = [group for group in step.optimizer.param_groups if self._rate(group)]
        for tensor in (each for group in moving for each in group["params"]):
            watched = self._watched.find(tensor)
            if watched is not None and not watched.has_changed and tensor.grad is not None:
                watched.steps += 1
                unchanged.append((tensor, watched))
        if not unchanged:
            return {}
        due = [pair for pair in unchanged if pair[1].steps < MAX_WATCHED_STEPS]
        for _, watched, after in self._fingerprints(due):
            watched.moved_in_step = after != watched.fingerprint
        stuck: dict[Reason, list[Tensor]] = {}
        for tensor, watched in unchanged:
            if watched.moved_in_step:
                self._uses.watch(tensor, self).first_since_step = 0
            reason = watched.reason if watched.moved_in_step else Reason.ROUNDING
            if reason is not None:
                stuck.setdefault(reason, []).append(tensor)
        return stuck

    def _fingerprints(
        self, due: list[tuple[Tensor, Watched]]
    ) -> list[tuple[Tensor, Watched, int | None]]:
        """Return each parameter with its fingerprint, which is None where it has no values."""
        parts = {
            id(tensor): tensor if watched.is_whole else _sample(tensor)
            for tensor, watched in due
            if self.engine.storage(tensor) is not None
        }
        found = dict(zip(parts, checksums(self.state, list(parts.values())), strict=True))
        return [(tensor, watched, found.get(id(tensor))) for tensor, watched in due]

    def _explain_rate(self, step: OptimizerEvent, count: int) -> Diagnosis:
        tensors = _with_gradient(step)
        last = self._last_moved.find(step.optimizer)
        first = "from the start" if last is None else f"since step {last + 1}"
        return self.diagnose(
            Kind.LOST_UPDATE,
            f"the learning rate is 0 {first}, so steps change nothing",
            step.site,
            "this steps with a rate of 0",
            help="make the schedule as long as the run, counted in the unit by which it is "
            "advanced (steps or epochs), and advance it from the first step",
            notes=[f"{self._names(tensors)} had gradients in {self.steps_of(step, count)}"],
        )

    def _explain_rounding(
        self, step: OptimizerEvent, tensors: list[Tensor], count: int
    ) -> Diagnosis | None:
        graded = _with_gradient(step)
        sizes = self._largest([*tensors, *(each.grad for each in graded)])
        all_sizes = dict(zip(map(id, graded), sizes[len(tensors) :], strict=True))
        largest = max(all_sizes.values())
        rate = self._rates.find(step.optimizer) or 0.0
        lost = []
        for tensor, weight_size in zip(tensors, sizes, strict=False):
            epsilon, size = _EPSILON.get(dtype_of(tensor), 0.0), all_sizes[id(tensor)]
            gap, is_half = epsilon * weight_size, tensor.element_size() < 4
            is_noise = is_half and size < _NOISE_IN_EPSILONS * epsilon * largest
            # In float32, one weight that stands for its tiny gradient is ordinary.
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
                f"{self._names(lost)} did not change in {self.steps_of(step, count)}",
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
            notes=[f"{self._names(tensors)} did not change over {self.steps_of(step, count)}"],
            others=[self.spans.span(write, Role.STEP, "this puts the old values back")]
            if write
            else [],
        )

    def _rate(self, group: dict[str, Any]) -> float:
        """An optimizer that finds its own rate has none, and counts as moving."""
        rate: Any = group.get("lr")
        is_tensor = isinstance(rate, self.engine.tensor_type)
        if is_tensor and self.engine.storage(rate) is not None:
            return self._largest([rate])[0]
        return float(rate) if isinstance(rate, int | float) else 1.0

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

    def _names(self, tensors: list[Tensor]) -> str:
        return listed([self.name_of(tensor) for tensor in tensors])


def _sample(tensor: Tensor) -> Tensor:
    return tensor.detach().reshape(-1)[:SAMPLED_ELEMENTS]


def _with_gradient(step: OptimizerEvent) -> list[Tensor]:
    return [
        tensor
        for tensor, leaf in step.parameters
        if leaf.last_backward_with_gradient and tensor.grad is not None
    ]


def _overwrites(write: Site) -> bool:
    op = op_named(write.op)
    return op.fills or op.name == "__setitem__"
