"""Fills each step's record, and adds its numbers to the history.

All numbers of a step are read together, so that a healthy step waits for its device once.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_diagnosis.history.clues import Jump
from autograd_diagnosis.history.record import ClipRecord, PassRecord, StepRecord, WeightRecord
from autograd_diagnosis.history.timeline import Timeline
from autograd_diagnosis.trace import movement
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, Clipping, OptimizerEvent, SchedulerEvent
from autograd_diagnosis.trace.gradient_log import MAX_PASSES, GradientLog
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.modes import Modes
from autograd_diagnosis.trace.names import UniqueNames
from autograd_diagnosis.trace.outliers import outlier_of_step
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable, now


@dataclass
class _Clip:
    """One call that has clipped gradients."""

    record: ClipRecord
    total_norm: Tensor | None
    time: int
    factor: float = 1.0


@dataclass
class _Weight:
    """What lasts of one weight from step to step."""

    name: str
    first_step_at: int = 0  # The first step in which it was not frozen.
    has_learned: bool = False
    has_only_zeros: bool = False
    values: movement.Movement = field(default_factory=movement.Movement)


class StepRecorder(Recorder):
    """Every run has one. It has filled `step.record` before any check hears of the step."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.names = UniqueNames(self.state, self.spans)
        self._log = context.check(GradientLog)
        self._modes = context.check(Modes)
        self._scheduler_steps: WeakTable[Counter[str]] = WeakTable()  # By optimizer.
        self._weights: WeakTable[_Weight] = WeakTable()
        self._clips: dict[LeafRecord, _Clip] = {}
        self._unread_losses: list[tuple[PassRecord, Tensor]] = []
        self._has_new_passes = False
        # A loop that fetches ahead has got a part of a step's batches during the step before.
        self._last_two_steps_at = deque([now(), now()], maxlen=2)
        self._loss: float | None = None  # Several optimizers may step on one loss.
        self.loss_scale: float | None = None
        self._timeline: Timeline | None = None  # That of the latest step.
        self._timelines_by_pass: dict[tuple[int, ...], Timeline] = {}  # By the key of its site.
        self._watched: WeakTable[movement.Watched] = WeakTable()  # By the step that is under way.
        self._requests: list[tuple[Sequence[Any], Callable[[list[Any]], None]]] = []

    def read_later(self, scalars: Sequence[Any], receive: Callable[[list[Any]], None]) -> None:
        """Give `receive` the scalars as numbers, before any check hears of the next step."""
        self._requests.append((scalars, receive))
        if len(self._requests) > MAX_PASSES:
            self.read_now()

    def timeline_with(self, record: StepRecord) -> Timeline | None:
        """Return the timeline whose latest sample is of this step, unless it is being run again."""
        timeline = self._timeline
        is_latest = timeline and timeline.recent and timeline.recent[-1].last == record.number
        return timeline if is_latest else None

    def read_now(self) -> None:
        """Answer the calls of `read_later` at once, which costs a wait for the device."""
        if self._requests:
            self._read([], [])

    def _read(
        self, gradients: list[Tensor | None], scalars: list[Any]
    ) -> tuple[list[float], list[Any]]:
        """Measure these, and with them what was asked for. The first scalar is the loss scale."""
        requests, self._requests = self._requests, []
        requested = [each for asked, _ in requests for each in asked]
        norms, numbers = self.state.extras.measure(gradients, [*scalars, *requested])
        if scalars:
            self.loss_scale = numbers[0]
        rest = iter(numbers[len(scalars) :])
        for asked, receive in requests:
            receive([next(rest) for _ in asked])
        return norms, numbers[: len(scalars)]

    def backward_started(self, backward: Backward) -> None:
        if backward.record is None:
            return
        self._has_new_passes = True
        for root in backward.roots:
            if self.state.can_read(root) and root.numel() == 1 and root.is_floating_point():
                self._unread_losses.append((backward.record, self.engine.copy(root)))
        del self._unread_losses[:-MAX_PASSES]

    def gradients_clipped(self, clipping: Clipping) -> None:
        total = clipping.total_norm
        record = ClipRecord(clipping.site, float(clipping.limit), is_by_norm=total is not None)
        is_readable = total is not None and self.state.can_read(total)
        clip = _Clip(record, self.engine.copy(total) if is_readable else None, now())
        leaves = [self.state.leaf(x) for x in clipping.parameters if x.is_leaf and x.requires_grad]
        if record.limit != math.inf:  # Such a call only reads the norm.
            self._clips.update(dict.fromkeys(leaves, clip))

    def scheduler_stepped(self, event: SchedulerEvent) -> None:
        optimizer = getattr(event.scheduler, "optimizer", None)
        if optimizer is not None and not event.is_initial:
            counts = self._scheduler_steps.find(optimizer)
            counts = counts or self._scheduler_steps.put(optimizer, Counter())
            counts[type(event.scheduler).__name__] += 1

    def before_step(self, step: OptimizerEvent) -> None:
        record = step.record
        self._measure(step)
        self._note_learning(step)
        record.modes = self._modes.read(step)
        for optimizer, counts in self._scheduler_steps.pairs():
            if share_rates(optimizer, step.optimizer):
                record.scheduler_steps.update(counts)
                self._scheduler_steps.discard(optimizer)
        watched = [
            (weight, self._weights[id(weight.tensor)].value.values)
            for weight in record.weights
            if weight.gradient_norm is not None and weight.has_had_gradient
        ]
        if watched := [pair for pair in watched if not pair[1].has_changed]:
            movement.look_before_step(self.state, self._watched.put(step, watched))
        self._add_to_history(step)

    def after_step(self, step: OptimizerEvent) -> None:
        if watched := self._watched.find(step):
            self._watched.discard(step)
            movement.look_after_step(self.state, watched)

    def step_skipped(self, step: OptimizerEvent) -> None:
        self._measure(step)

    def program_ended(self) -> None:
        """A run that is stopped at a bad loss never takes that step, but its timeline shows it."""
        if self._timeline is not None and self._has_new_passes:
            sites = (backward.site.key for backward, _ in reversed(self._unread_losses))
            timeline = self._timelines_by_pass.get(next(sites, ()), self._timeline)
            _, values = self.state.extras.measure([], [loss for _, loss in self._unread_losses])
            self._note_losses(values)
            if self._loss is not None and not math.isfinite(self._loss):
                timeline.add(self.collector.step_count + 1, self._loss, None, {})

    def cell_started(self) -> None:
        self._timeline = None
        self._timelines_by_pass.clear()

    def _measure(self, step: OptimizerEvent) -> None:
        record, groups = step.record, step.optimizer.param_groups
        outsiders = [each for each in record.outsiders if each.got_gradient]
        tensors = [*(tensor for tensor, _ in step.parameters), *(x.tensor for x in outsiders)]
        gradients = [tensor.grad if tensor.is_leaf else None for tensor in tensors]
        clips = list({id(clip): clip for clip in self._clips.values()}.values())
        scalars = [
            None if step.scaler is None else self.state.extras.loss_scale(step.scaler),
            *(_rate_of(group) for group in groups),
            *(clip.total_norm for clip in clips),
            *(loss for _, loss in self._unread_losses),
        ]
        measured, (record.loss_scale, *numbers) = self._read(gradients, scalars)
        record.rates, numbers = numbers[: len(groups)], numbers[len(groups) :]
        for clip, total in zip(clips, numbers, strict=False):
            if total is not None:
                clip.factor = min(clip.record.limit / (total + 1e-6), 1.0)
                clip.record.total_norm, clip.record.was_active = total, clip.factor < 1
        self._note_losses(numbers[len(clips) :])
        record.loss = self._loss

        # A fused optimizer is given the scaled gradients, and unscales them itself.
        is_scaled = getattr(step.optimizer, "grad_scale", None) is not None
        scale = (is_scaled and record.loss_scale) or 1.0
        norms = [
            None if gradient is None else norm / scale
            for gradient, norm in zip(gradients, measured, strict=True)
        ]
        self._describe_weights(step, norms)
        for outsider, norm in zip(outsiders, norms[len(step.parameters) :], strict=True):
            outsider.gradient_norm = norm
        first_weight = record.weights[0].name if record.weights else ""
        history = self.collector.history
        self._timeline = history.timeline_of(type(step.optimizer).__name__, first_weight)
        record.optimizer = self._timeline.optimizer

    def _note_losses(self, values: list[float | None]) -> None:
        if not self._has_new_passes:
            return
        self._loss = None
        for (backward, _), value in zip(self._unread_losses, values, strict=True):
            if value is not None:
                value /= self.loss_scale or 1.0
                backward.loss = (backward.loss or 0.0) + value
                self._loss = (self._loss or 0.0) + value
        self._unread_losses, self._has_new_passes = [], False

    def _describe_weights(self, step: OptimizerEvent, norms: list[float | None]) -> None:
        record = step.record
        stepped_at, uncleared = self._log.last_step(step.optimizer)
        groups = zip(step.optimizer.param_groups, record.rates, strict=True)
        rates = [rate for group, rate in groups for _ in group["params"]]
        for (tensor, leaf), rate, norm in zip(step.parameters, rates, norms, strict=False):
            weight = self._weights.find(tensor)
            weight = weight or self._weights.put(tensor, _Weight(self.names.of(tensor)))
            unclipped = norm
            clip = self._clips.pop(leaf, None)
            if clip and clip.record not in record.clips:
                record.clips.append(clip.record)
            if norm and clip and clip.factor > 0 and clip.time > leaf.last_backward_with_gradient:
                unclipped = norm / clip.factor
            got_gradient = leaf.last_backward_with_gradient > stepped_at
            record.weights.append(
                WeightRecord(
                    tensor,
                    weight.name,
                    rate,
                    norm,
                    unclipped,
                    got_gradient,
                    has_stale_gradient=got_gradient and leaf in uncleared,
                    has_had_gradient=bool(leaf.last_backward_with_gradient),
                )
            )
        if self._clips:  # Keep only those that another optimizer is still to step.
            clips = self._clips.items()
            self._clips = {
                x: clip for x, clip in clips if x.is_in_optimizer and x.tensor is not None
            }

    def _note_learning(self, step: OptimizerEvent) -> None:
        unproven = [
            (record, leaf, weight)
            for record, (tensor, leaf) in zip(step.record.weights, step.parameters, strict=True)
            if not (weight := self._weights[id(tensor)].value).has_learned and tensor.requires_grad
        ]
        if not unproven:
            return
        # A norm is also 0 where tiny values underflow, or cannot be read.
        candidates = [record.tensor for record, _, _ in unproven if record.gradient_norm == 0]
        zeros = self.state.are_all_zero([each.grad for each in candidates])
        has_zeros = {id(each) for each, is_zero in zip(candidates, zeros, strict=True) if is_zero}
        for record, leaf, weight in unproven:
            weight.first_step_at = weight.first_step_at or now()
            if record.gradient_norm is not None:
                weight.has_only_zeros = id(record.tensor) in has_zeros
                weight.has_learned = not weight.has_only_zeros
            elif not weight.has_only_zeros:
                is_updated_by_hand = leaf.written_at > weight.first_step_at
                weight.has_learned = record.has_had_gradient or is_updated_by_hand
            record.has_learned, record.has_only_zeros = weight.has_learned, weight.has_only_zeros

    def _add_to_history(self, step: OptimizerEvent) -> None:
        record, timeline = step.record, self._timeline
        assert timeline is not None
        if timeline.recent and timeline.recent[-1].last >= record.number:
            return  # The step is being run again.
        timeline.add(record.number, record.loss, record.rate, _norms_by_name(record))
        if record.passes and self.collector.settings.record_history:
            self._timelines_by_pass[record.passes[-1].site.key] = timeline
        if timeline.has_jumped():
            outlier = outlier_of_step(
                self.state, self.spans.is_user_code, self._last_two_steps_at[0]
            )
            self.collector.clues.jumps.append(Jump(record.number, outlier))
        self._last_two_steps_at.append(now())


def share_rates(first: Any, second: Any) -> bool:
    """Say whether two optimizers are the same, or one is a wrapper with the other's groups."""
    pairs = zip(first.param_groups, second.param_groups, strict=False)
    return any(one is other for one, other in pairs)


def _rate_of(group: dict[str, Any]) -> Any:
    """Return a group's learning rate as a float, as a tensor that is still to be read, or None."""
    rate = group.get("lr")
    if isinstance(rate, int | float | np.number):
        return float(rate)
    return rate if hasattr(rate, "detach") else None


def _norms_by_name(record: StepRecord) -> dict[str, float]:
    return {
        each.name: each.unclipped_norm or 0.0
        for each in record.weights
        if each.tensor.requires_grad
    }
