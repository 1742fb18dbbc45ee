"""Reads the vitals of each step, and tells a bad step from a good one."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.history.vitals import Jump
from autograd_diagnosis.recorders.vitals import learning_rate
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.outliers import Candidate, batches_in_variables, find_outlier
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.steps import parameters_of
from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.rerun.rewind.batches import tensors_of
from pytest_autograd.rerun.rewind.models import Models
from pytest_autograd.rerun.rewind.tape import Fetch

_MAX_LOSSES = 1024


@dataclass
class StepReading:
    """The numbers of one step, from just before it would change the weights."""

    loss: float | None
    rate: float | None
    scale: float | None  # That of the loss scaler, if one takes the step.
    norms: dict[str, float]
    non_finite_parameters: list[str]  # The parameters whose gradients are not finite.

    @property
    def has_bad_loss(self) -> bool:
        return self.loss is not None and not math.isfinite(self.loss)

    @property
    def is_bad(self) -> bool:
        """Overflows are how a scaler finds its scale, but it never needs one below 1."""
        if not self.non_finite_parameters:
            return False
        return self.scale is None or self.has_bad_loss or self.scale < 1


class Monitor:
    """Waits for the device once for each step, and once more for a loss scaler's scale."""

    def __init__(self, state: TraceState, collector: Collector, models: Models) -> None:
        self._state = state
        self._collector = collector
        self._models = models
        self.passes = 0  # The backward passes since the last look.
        self._losses: list[Tensor] = []
        self._loss: float | None = None
        # Where one pass feeds several optimizers, the first to step has the others here.
        self._followers: WeakTable[WeakTable[bool]] = WeakTable()
        self._leader: weakref.ref[Any] | None = None

    def note_pass(self, roots: Sequence[Any]) -> None:
        self.passes += 1
        if len(self._losses) >= _MAX_LOSSES:
            del self._losses[0]
        for root in roots:
            is_tensor = isinstance(root, self._state.engine.tensor_type)
            if is_tensor and root.numel() == 1 and root.is_floating_point():
                self._losses.append(root.detach())

    def read(self, optimizer: Any, scaler: Any) -> StepReading:
        """The gradients of the optimizers that will step next count too, so that none steps."""
        own = parameters_of(optimizer)
        names = self._models.names(own)
        gradients = [each.grad for each in own]
        is_alone = self._models.optimizer_count == 1
        for follower in () if is_alone else self._followers_of(optimizer):
            theirs = parameters_of(follower)
            names = [*names, *self._models.names(theirs)]
            gradients += [each.grad for each in theirs]
        norms, (rate, *losses) = self._state.extras.measure(
            gradients, [learning_rate(optimizer), *self._losses]
        )
        scale = None if scaler is None else float(scaler.get_scale())
        if self.passes:
            losses = [each for each in losses if each is not None]
            self._loss = sum(losses) / (scale or 1.0) if losses else None
        self.passes, self._losses = 0, []
        if scale and getattr(optimizer, "grad_scale", None) is not None:
            norms = [norm / scale for norm in norms]  # A fused optimizer unscales them itself.
        non_finite_parameters = []
        if not math.isfinite(sum(norms)):
            non_finite_parameters = [
                name for name, x in zip(names, norms, strict=True) if not math.isfinite(x)
            ]
        by_name = dict(zip(names, norms[: len(own)], strict=False))
        return StepReading(self._loss, rate, scale, by_name, non_finite_parameters)

    def record(
        self, optimizer: Any, step: int, signs: StepReading, fetches: Callable[[], list[Fetch]]
    ) -> None:
        """`fetches` gives the latest batches, in which a jump has an outlier looked for."""
        vitals, engine = self._collector.vitals, self._state.engine
        if signs.scale is not None:
            vitals.scales.add(step, signs.scale, None, {})
        if signs.non_finite_parameters:
            return
        if vitals.add_step(type(optimizer).__name__, step, signs.loss, signs.rate, signs.norms):
            variables = batches_in_variables(engine, self._collector.spans.is_user_code)
            outlier = find_outlier(engine, self._candidates(fetches()))
            vitals.jumps.append(Jump(step, outlier or find_outlier(engine, variables)))

    def _candidates(self, fetches: Iterable[Fetch]) -> Iterator[Candidate]:
        for fetch in fetches:
            for tensor in tensors_of(fetch.batch, self._state.engine.tensor_type):
                yield Candidate("the batch", tensor, fetch.indices)

    def _followers_of(self, optimizer: Any) -> list[Any]:
        leader = self._leader and self._leader()
        if self.passes or leader is None or leader is optimizer:
            self._leader = weakref.ref(optimizer)
            followers = self._followers.find(optimizer)
            if not followers:
                return []
            self._followers.discard(optimizer)  # They have to follow again to count again.
            return [each for each, _ in followers.pairs()]
        followers = self._followers.find(leader) or self._followers.put(leader, WeakTable())
        followers.put(optimizer, True)
        return []
