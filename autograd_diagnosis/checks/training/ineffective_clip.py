"""`ineffective-clip`: a clip finds no gradients, follows the step, or sees scaled gradients."""

import ast
import functools
import math
from dataclasses import dataclass

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Clipping, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, Explain
from autograd_diagnosis.trace.gradient_log import MAX_PASSES, GradientLog
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import LeafRecord, now

_FAR = 20  # A limit this many times the gradients' norm is there only to read that norm.
_HUGE_LIMIT = 1e4


@dataclass(eq=False)
class _Clip:
    """One call that waits for the step of its weights."""

    site: Site
    limit: float
    time: int
    leaves: set[LeafRecord]
    gradients_from: int  # When a pass last added to the gradients that it found, or 0 for none.
    is_by_norm: bool = True
    is_empty: bool = False
    # Under a loss scaler, the id of one weight, and its gradient's norm right after the clip.
    sample: tuple[int, list[float | None]] | None = None


class IneffectiveClip(EvidenceCheck):
    """Finds steps whose gradients were clipped only at a wrong moment."""

    kinds = (Kind.INEFFECTIVE_CLIP,)
    level = Level.STEPS
    patience = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._log = context.check(GradientLog)
        self._recorder = context.check(StepRecorder)
        self._clips: list[_Clip] = []
        self._has_scaler = False
        self._judged_step = 0  # The number of the latest step that `before_step` has seen.

    def gradients_clipped(self, clipping: Clipping) -> None:
        if self.state.thread.step_depth and self._judged_step > self.collector.step_count:
            return  # The optimizer itself clips, as SAM does, or a later call of its closure.
        weights = [each for each in clipping.parameters if each.requires_grad and each.is_leaf]
        if clipping.limit == math.inf or (not weights and self._are_paused(clipping.parameters)):
            return
        leaves = set(map(self.state.leaf, weights))
        found = [each for each in weights if each.grad is not None]
        # A gradient that the program has set by hand counts as new.
        times = (self.state.leaf(each).last_backward_with_gradient or now() for each in found)
        clip = _Clip(clipping.site, float(clipping.limit), now(), leaves, max(times, default=0))
        clip.is_by_norm, clip.is_empty = clipping.total_norm is not None, not clipping.parameters
        if self._has_scaler and found and self.engine.storage(found[-1].grad) is not None:
            norm = self.state.extras.local(found[-1].grad).detach().norm()
            clip.sample = id(found[-1]), []
            self._recorder.read_later([norm], clip.sample[1].extend)
        self._clips = [*self._clips[-MAX_PASSES:], clip]

    def step_skipped(self, step: OptimizerEvent) -> None:
        self._has_scaler = True
        self._take_clips(step)

    def before_step(self, step: OptimizerEvent) -> None:
        self._has_scaler |= step.scaler is not None
        self._judged_step = step.record.number
        clips = self._take_clips(step) if self._clips else []
        faults = [(clip.site.key, self._fault(step, clip)) for clip in clips]
        causes = {site: explain for site, explain in faults if explain}
        # Beside a clip that works, another one does no harm.
        self.weigh(step.identity, causes if all(explain for _, explain in faults) else {})

    def _are_paused(self, tensors: list[Tensor]) -> bool:
        """An optimizer's weights may be frozen for a while, unlike those of a target network."""
        leaves = filter(None, map(self.state.leaves.find, tensors))
        return any(x.is_in_optimizer for x in leaves) or not all(x.is_leaf for x in tensors)

    def _take_clips(self, step: OptimizerEvent) -> list[_Clip]:
        """Return the clips of this optimizer's weights, and those of no optimizer's."""
        own = {leaf for _, leaf in step.parameters}
        taken = [
            clip
            for clip in self._clips
            if clip.leaves & own or not (clip.gradients_from or _is_in_optimizer(clip))
        ]
        self._clips = [each for each in self._clips if each not in taken and _is_in_optimizer(each)]
        return taken

    def _fault(self, step: OptimizerEvent, clip: _Clip) -> Explain | None:
        record = step.record
        norm = record.gradient_norm
        if not norm:
            return None
        if clip.gradients_from > self._log.last_step(step.optimizer)[0]:
            scale = record.loss_scale or 1.0
            # A limit that was multiplied by the scale is meant for scaled gradients.
            if clip.sample is None or scale < 4 or clip.limit > scale / _FAR:
                return None
            weight, (clipped,) = clip.sample
            applied = next((x.gradient_norm for x in record.weights if id(x.tensor) == weight), 0)
            if applied and math.isclose((clipped or 0.0) / applied, scale, rel_tol=0.05):
                return functools.partial(self._explain_scaled, step, clip, norm)
            return None
        has_later_pass = any(x.last_backward_with_gradient > clip.time for _, x in step.parameters)
        if (_is_in_optimizer(clip) and not has_later_pass) or self._only_reads_the_norm(clip, norm):
            return None
        return functools.partial(self._explain_moment, step, clip, norm)

    def _only_reads_the_norm(self, clip: _Clip, norm: float) -> bool:
        if clip.limit > _HUGE_LIMIT:
            return True
        if not (clip.is_by_norm and clip.gradients_from and clip.limit > _FAR * norm):
            return False
        is_dropped = self.spans.locate(clip.site).is_result_unused  # That makes no event.
        return not is_dropped or bool(self.spans.library_spans(clip.site))

    def _explain_moment(
        self, step: OptimizerEvent, clip: _Clip, norm: float, count: int
    ) -> Diagnosis:
        label = "no weight has a gradient here"
        help = "move this call between `backward()` and the optimizer's `step()`"
        if clip.gradients_from:
            label = "this comes after the step, and before the next backward pass"
        elif clip.is_empty:
            label = "it is given no weights"
            help = "pass a new `model.parameters()` each time: a generator is empty once it is used"
        elif not _is_in_optimizer(clip):
            help = "pass the parameters of the model that is trained"
        return self.diagnose(
            Kind.INEFFECTIVE_CLIP,
            f"the clip to {clip.limit:g} never reaches the gradients that a step applies",
            clip.site,
            label,
            help=help,
            notes=[
                f"{self.steps_of(step, count)} applied unclipped gradients, "
                f"the last with a norm of {norm:.2g}"
            ],
        )

    def _explain_scaled(
        self, step: OptimizerEvent, clip: _Clip, norm: float, count: int
    ) -> Diagnosis:
        scale = step.record.loss_scale or 1.0
        location = self.spans.locate(clip.site)
        fix = _with_unscale(location, self.spans.locate(step.site))
        return self.diagnose(
            Kind.INEFFECTIVE_CLIP,
            f"the clip sees scaled gradients, so its limit of {clip.limit:g} "
            f"is really {clip.limit / scale:.2g}",
            clip.site,
            f"the gradients are still multiplied by the loss scale of {scale:g}",
            help="call `scaler.unscale_(optimizer)` once, between the last backward and this",
            fix=fix,
            notes=[f"after {self.steps_of(step, count)}, the applied norm was {norm:.2g}"],
            others=[self.spans.span(step.site, Role.STEP, "they are unscaled only here")],
        )


def _with_unscale(clip: Location, step: Location) -> str:
    """Return the clip with `unscale_` before it, where the scaler's step follows in its block."""
    statement, outer = clip.statement, clip.enclosing()[:-2]
    if statement is None or not clip.is_result_unused:
        return ""
    if clip.syntax is None or outer != step.enclosing()[:-2] or clip.start[1] != step.start[1]:
        return ""
    if clip.path != step.path or clip.syntax.names(clip.scope).with_word("unscale_"):
        return ""
    match step.expression:
        case ast.Call(ast.Attribute(scaler, "step"), [optimizer]):
            indent = clip.lines[clip.start[0] - 1][: clip.start[1] - 1]
            unscale = f"{step.text(scaler)}.unscale_({step.text(optimizer)})"
            return "" if indent.strip() else f"{unscale}\n{indent}{clip.syntax.text(statement)}"
    return ""


def _is_in_optimizer(clip: _Clip) -> bool:
    return any(leaf.is_in_optimizer for leaf in clip.leaves)
