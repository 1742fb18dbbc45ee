"""Fills what only the page needs: the parameters, their layers, and further curves."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_diagnosis.history.history import Layer, Parameter, numbered
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.history.timeline import CLIPPED_NORM, MAX_GROUPS, Timeline, rate_of_group
from autograd_diagnosis.recorders.layer_sites import LayerSites
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import ModuleCall, OptimizerEvent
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
    """Has a row for each weight of the models that train or run, also for those in no optimizer."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._steps = context.check(StepRecorder)
        self._layer_sites = context.check(LayerSites)
        self._model_names: WeakTable[str] = WeakTable()
        self._is_listed: WeakTable[bool] = WeakTable()  # By the modules that have been called.
        self._by_name: dict[str, _Tracked] = {}
        self._by_tensor: WeakTable[_Tracked] = WeakTable()

    def module_returned(self, call: ModuleCall) -> None:
        if id(call.module) not in self._is_listed:
            self._is_listed.put(call.module, False)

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
        for module, is_listed in self._is_listed.pairs():
            if not is_listed:  # It may be a teacher, which gets no gradients.
                self._is_listed.put(module, True)
                for tensor in module.parameters():
                    self._row_of(tensor)
        if (timeline := self._steps.timeline_with(record)) is not None:
            _add_curves(timeline, record)

    def after_step(self, step: OptimizerEvent) -> None:
        """The values are copied now, as the model may be gone by the end."""
        for tensor, _ in step.parameters:
            if (tracked := self._by_tensor.find(tensor)) is not None:
                tracked.latest = self._some_values(tensor)

    def program_ended(self) -> None:
        for tracked in self._by_name.values():
            tracked.row.is_in_optimizer = tracked.leaf.is_in_optimizer
            if (tensor := tracked.leaf.tensor) is not None:
                tracked.latest = self._some_values(tensor)
            elif not tracked.leaf.is_in_optimizer:
                continue  # Nothing is known of its later values.
            tracked.row.change = self._change(tracked.first, tracked.latest)

    def cell_started(self) -> None:
        self._by_name.clear()
        self._by_tensor.clear()
        self._model_names.clear()
        self._is_listed.clear()

    def _row_of(self, tensor: Tensor) -> Parameter | None:
        """A new weight brings the rest of its model, so that the table has the model's order."""
        if id(tensor) not in self._by_tensor and len(self._by_name) < MAX_PARAMETERS:
            model = self.state.sites.modules.root(tensor)
            for each in [*(() if model is tensor else model.parameters()), tensor]:
                if id(each) not in self._by_tensor and self.state.can_read(each):
                    self._track(each)
        tracked = self._by_tensor.find(tensor)
        return None if tracked is None else tracked.row

    def _track(self, tensor: Tensor) -> None:
        """A new weight takes over the row of one of the same name that is gone."""
        name, rows = self._steps.names.of(tensor), self.collector.history.parameters
        row = Parameter(name, str(list(tensor.shape)), not tensor.requires_grad)
        row.is_in_optimizer = self.state.leaf(tensor).is_in_optimizer
        self._place_in_model(tensor, row)
        values = self._some_values(tensor)
        tracked = _Tracked(self.state.leaf(tensor), row, values, values)
        if name in self._by_name:
            rows.remove(self._by_name.pop(name).row)
        self._by_name[name] = self._by_tensor.put(tensor, tracked)
        rows.append(row)

    def _place_in_model(self, tensor: Tensor, row: Parameter) -> None:
        modules = self.state.sites.modules
        holders = [holder for holder, _ in modules.holders(tensor)]
        row.model = self._name_of_model(holders[-1]) if holders else ""
        row.path = modules.path(tensor) or row.name
        layers = self.collector.history.layers.setdefault(row.model, {})
        layers[row.path] = Layer("", self._layer_sites.lines_of(tensor))
        for holder in holders:
            if (path := modules.path(holder)) not in layers:
                layers[path] = Layer(type(holder).__name__, self._layer_sites.lines_of(holder))

    def _name_of_model(self, model: Any) -> str:
        """A new model takes over the name of one that is gone, as its weights do."""
        if (name := self._model_names.find(model)) is None:
            taken = {each for _, each in self._model_names.pairs()}
            name = next(each for each in numbered(type(model).__name__) if each not in taken)
            self._model_names.put(model, name)
        return name

    def _some_values(self, tensor: Tensor) -> Tensor | None:
        if not self.state.can_read(tensor):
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


def _add_curves(timeline: Timeline, record: StepRecord) -> None:
    for group, rate in enumerate(record.rates[:MAX_GROUPS]):
        timeline.add_to_latest(rate_of_group(group), rate)
    # After a clip by value, the norm from before it is not known.
    if any(clip.is_by_norm for clip in record.clips):
        timeline.add_to_latest(CLIPPED_NORM, record.gradient_norm)
