"""Fills the page's table of parameters from the step records."""

import math
from dataclasses import dataclass

import numpy as np

from autograd_diagnosis.history.history import Parameter
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable

MAX_PARAMETERS = 5000
MAX_VALUES = 1024  # A weight's change is measured on this many of its values, evenly spread.


@dataclass(eq=False)
class _Tracked:
    """A parameter's row, with copies of some of its first values and of its latest."""

    leaf: LeafRecord
    row: Parameter
    first: Tensor | None
    latest: Tensor | None


class ParameterTable(Recorder):
    """Has a row for each weight of the models that train, also for those in no optimizer."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._names = context.check(StepRecorder).names
        self._by_name: dict[str, _Tracked] = {}
        self._by_tensor: WeakTable[_Tracked] = WeakTable()

    def before_step(self, step: OptimizerEvent) -> None:
        record = step.record
        for weight in record.weights:
            if (row := self._row_of(weight.tensor)) is not None:
                row.is_frozen, row.gradient = not weight.tensor.requires_grad, weight.unclipped_norm
                if record.optimizer not in row.optimizers:
                    row.optimizers.append(record.optimizer)
        for outsider in record.outsiders:
            is_weight = outsider.got_gradient and outsider.is_parameter
            if is_weight and (row := self._row_of(outsider.tensor)) is not None:
                row.is_frozen, row.gradient = False, outsider.gradient_norm

    def after_step(self, step: OptimizerEvent) -> None:
        """The values are copied now, as the model may be gone by the end."""
        for tensor, _ in step.parameters:
            if (tracked := self._by_tensor.find(tensor)) is not None:
                tracked.latest = self._some_values(tensor)

    def program_ended(self) -> None:
        for tracked in self._by_name.values():
            if (tensor := tracked.leaf.tensor) is not None:
                tracked.latest = self._some_values(tensor)
            elif not tracked.leaf.is_in_optimizer:
                continue  # Nothing is known of its later values.
            tracked.row.change = self._change(tracked.first, tracked.latest)

    def cell_started(self) -> None:
        self._by_name.clear()
        self._by_tensor.clear()

    def _row_of(self, tensor: Tensor) -> Parameter | None:
        """A new weight brings the rest of its model, so that the table has the model's order."""
        if id(tensor) not in self._by_tensor and len(self._by_name) < MAX_PARAMETERS:
            model = self.state.sites.modules.root(tensor)
            for each in [*(() if model is tensor else model.parameters()), tensor]:
                if id(each) not in self._by_tensor and self._can_read(each):
                    self._track(each)
        tracked = self._by_tensor.find(tensor)
        return None if tracked is None else tracked.row

    def _track(self, tensor: Tensor) -> None:
        """A new weight takes over the row of one of the same name that is gone."""
        name, rows = self._names.of(tensor), self.collector.history.parameters
        row = Parameter(name, str(list(tensor.shape)), not tensor.requires_grad)
        values = self._some_values(tensor)
        tracked = _Tracked(self.state.leaf(tensor), row, values, values)
        if name in self._by_name:
            rows.remove(self._by_name.pop(name).row)
        self._by_name[name] = self._by_tensor.put(tensor, tracked)
        rows.append(row)

    def _can_read(self, tensor: Tensor) -> bool:
        return self.state.extras.api is not None and self.engine.storage(tensor) is not None

    def _some_values(self, tensor: Tensor) -> Tensor | None:
        if not self._can_read(tensor):
            return None
        tensor = self.state.extras.local(tensor)
        stride = math.ceil(tensor.numel() / MAX_VALUES) or 1
        return self.engine.copy(tensor.detach().reshape(-1)[::stride])

    def _change(self, first: Tensor | None, latest: Tensor | None) -> float | None:
        if first is None or latest is None or first.shape != latest.shape or not first.numel():
            return None
        with np.errstate(all="ignore"):
            before, after = (self.engine.array(t).astype(complex) for t in (first, latest))
            return float(np.sqrt(np.mean(np.abs(after - before) ** 2)))
