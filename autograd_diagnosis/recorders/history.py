"""Records each step's loss, gradient norms and learning rate. It reports nothing itself."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_diagnosis.history.timeline import History, Parameter, Timeline
from autograd_diagnosis.trace.actors import Actor
from autograd_diagnosis.trace.check import Check, Context
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent
from autograd_diagnosis.trace.leaf_names import leaf_name
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable

MAX_TIMELINES = 8
MAX_PARAMETERS = 5000
MAX_VALUES = 1024  # A weight's change is measured on this many of its values, evenly spread.


@dataclass(eq=False)
class Tracked:
    """A parameter's row, with copies of some of its first values and of its latest."""

    leaf: LeafRecord
    row: Parameter
    first: Tensor | None
    latest: Tensor | None


class HistoryRecorder(Check):
    """Measures on the device, and fetches all numbers of a step from it in one copy."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._history = History()
        self._by_name: dict[str, Tracked] = {}
        self._by_tensor: WeakTable[Tracked] = WeakTable()
        self._by_optimizer: WeakTable[Timeline] = WeakTable()
        self._by_contents: dict[object, Timeline] = {}
        self._latest: Timeline | None = None
        self._unscaled: WeakTable[Tensor] = WeakTable()  # By the loss that a scaler made of it.
        self._loss: Tensor | None = None  # The sum over the passes since the last step.
        self._is_loss_used = False

    def wants(self, op: Op) -> bool:
        return op.plain == "mul"

    def after_op(self, call: Call) -> None:
        if call.records and call.results[0].numel() == 1 and call.actor is Actor.LOSS_SCALER:
            self._unscaled.put(call.results[0], self.engine.copy(call.operands[0]))

    def backward_started(self, backward: Backward) -> None:
        if backward.outer is not None or not backward.accumulates:
            return
        if self._is_loss_used:
            self._loss, self._is_loss_used = None, False
        for root in backward.roots:
            if self._can_read(root) and root.numel() == 1 and root.is_floating_point():
                unscaled = self._unscaled.find(root)
                loss = _widened(self.engine.copy(root) if unscaled is None else unscaled).sum()
                self._loss = loss if self._loss is None else loss + self._loss.to(loss.device)

    def backward_finished(self, backward: Backward) -> None:
        """A weight that gets gradients belongs in the table, also if no optimizer holds it."""
        for tensor in backward.leaves:
            if id(tensor) not in self._by_tensor and self.state.extras.is_parameter(tensor):
                self._track_model(tensor)

    def before_step(self, step: OptimizerEvent) -> None:
        if self.state.extras.api is None:
            return
        held = [each for tensor, _ in step.parameters if (each := self._track_model(tensor))]
        timeline = self._timeline(step.optimizer, held)
        unheld = [each for each in self._by_name.values() if not each.leaf.is_in_optimizer]
        norms: dict[Tracked, Tensor] = {}
        names = {}
        for tracked in [*held, *unheld]:
            if (tensor := tracked.leaf.tensor) is None:
                continue
            tracked.row.is_frozen, tracked.row.gradient = not tensor.requires_grad, None
            gradient = tensor.grad if tensor.is_leaf else None
            if gradient is not None and gradient.is_sparse:
                gradient = gradient.coalesce().values()
            if gradient is not None and self._can_read(gradient):
                norms[tracked] = _widened(gradient).norm()
            if tracked.leaf.is_in_optimizer and tensor.requires_grad:
                names[tracked.row.name] = tracked.row

        loss, rate, *values = self._fetch([self._loss, _rate(step.optimizer), *norms.values()])
        for tracked, value in zip(norms, values, strict=True):
            tracked.row.gradient = value
        self._is_loss_used = True
        if timeline is not None:
            by_name = {name: row.gradient or 0.0 for name, row in names.items()}
            timeline.add(step.number, loss, rate, by_name)
            self._latest = timeline

    def after_step(self, step: OptimizerEvent) -> None:
        """The values are copied now, as the model may be gone by the end."""
        for tensor, _ in step.parameters:
            if (tracked := self._by_tensor.find(tensor)) is not None:
                tracked.latest = self._some_values(tensor)

    def after_scaled_step(self, step: OptimizerEvent) -> None:
        self._is_loss_used = True  # The loss of a skipped step is no part of the next.

    def program_ended(self) -> None:
        if self._latest is None:
            return
        if not self._is_loss_used:
            # A run that is stopped at a bad loss never takes that step.
            (loss,) = self._fetch([self._loss])
            if loss is not None and not math.isfinite(loss):
                self._latest.add(self.collector.step_count + 1, loss, None, {})
            self._is_loss_used = True
        for tracked in self._by_name.values():
            if (tensor := tracked.leaf.tensor) is not None:
                tracked.latest = self._some_values(tensor)
            elif not tracked.leaf.is_in_optimizer:
                continue  # Nothing is known of its later values.
            tracked.row.change = self._change(tracked.first, tracked.latest)

    def _timeline(self, optimizer: Any, held: Sequence[Tracked]) -> Timeline | None:
        """An optimizer that is made anew for the same weights goes on with their timeline."""
        timelines, name = self._history.timelines, type(optimizer).__name__
        timeline = self._by_optimizer.find(optimizer)
        if timeline is None:
            contents = name, tuple(each.row.name for each in held)
            if contents not in self._by_contents:
                if len(timelines) == MAX_TIMELINES:
                    return None
                if not timelines:
                    self.collector.histories.append(self._history)
                taken = {each.optimizer for each in timelines}
                timelines.append(Timeline(next(n for n in _numbered(name) if n not in taken)))
                self._by_contents[contents] = timelines[-1]
            timeline = self._by_optimizer.put(optimizer, self._by_contents[contents])
        for tracked in held:
            if timeline.optimizer not in tracked.row.optimizers:
                tracked.row.optimizers.append(timeline.optimizer)
        return timeline

    def _track_model(self, tensor: Tensor) -> Tracked | None:
        """Track a weight and the rest of its model, so that the table has the model's order."""
        if id(tensor) not in self._by_tensor and len(self._by_name) < MAX_PARAMETERS:
            model = self.state.sites.modules.root(tensor)
            for each in [*(() if model is tensor else model.parameters()), tensor]:
                if id(each) not in self._by_tensor and self._can_read(each):
                    self._track(each)
        return self._by_tensor.find(tensor)

    def _track(self, tensor: Tensor) -> None:
        """A new weight takes over the row of one of the same name that is gone."""
        for name in _numbered(leaf_name(self, tensor) or "unnamed"):
            if name not in self._by_name or self._by_name[name].leaf.tensor is None:
                break
        row = Parameter(name, str(list(tensor.shape)), not tensor.requires_grad)
        values = self._some_values(tensor)
        tracked = Tracked(self.state.leaf(tensor), row, values, values)
        if name in self._by_name:
            self._history.parameters.remove(self._by_name.pop(name).row)
        self._by_name[name] = self._by_tensor.put(tensor, tracked)
        self._history.parameters.append(row)

    def _can_read(self, tensor: Tensor) -> bool:
        return self.state.extras.api is not None and self.engine.storage(tensor) is not None

    def _some_values(self, tensor: Tensor) -> Tensor | None:
        if not self._can_read(tensor):
            return None
        stride = math.ceil(tensor.numel() / MAX_VALUES) or 1
        return self.engine.copy(tensor.detach().reshape(-1)[::stride])

    def _change(self, first: Tensor | None, latest: Tensor | None) -> float | None:
        if first is None or latest is None or first.shape != latest.shape or not first.numel():
            return None
        with np.errstate(all="ignore"):
            before, after = (self.engine.array(t).astype(complex) for t in (first, latest))
            return float(np.sqrt(np.mean(np.abs(after - before) ** 2)))

    def _fetch(self, values: Sequence[Any]) -> list[float | None]:
        """Turn the tensors among `values` into numbers, with one wait for the device."""
        tensors = [each for each in values if isinstance(each, self.engine.tensor_type)]
        if not tensors:
            return list(values)
        like: Tensor = tensors[-1]
        stacked = self.state.extras.api.stack([_like(each, like) for each in tensors])
        numbers = iter(self.engine.array(stacked).tolist())
        return [next(numbers) if isinstance(v, self.engine.tensor_type) else v for v in values]


def _like(tensor: Tensor, other: Tensor) -> Tensor:
    return tensor if tensor.device == other.device else tensor.to(other.device, other.dtype)


def _widened(tensor: Tensor) -> Tensor:
    """In float32, a norm overflows long before its values do. Apple's GPUs have no float64."""
    values = tensor.detach().abs() if "complex" in str(tensor.dtype) else tensor.detach()
    return values.float() if values.device.type == "mps" else values.double()


def _rate(optimizer: Any) -> Any:
    """Return the learning rate of the first group, as a number or a tensor."""
    rate = optimizer.param_groups[0].get("lr") if optimizer.param_groups else None
    if hasattr(rate, "detach"):
        return _widened(rate).sum()
    return float(rate) if isinstance(rate, int | float | np.number) else None


def _numbered(name: str) -> Iterable[str]:
    return itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
