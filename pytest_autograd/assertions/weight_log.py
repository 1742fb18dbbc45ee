"""Notes what happens to each of some weights between the forward pass and the update."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.checks.training.no_gradient.graph import Survey
from autograd_diagnosis.recorders.cuts import Cuts
from autograd_diagnosis.recorders.uses import Use, Uses
from autograd_diagnosis.source.definitions import construction_of
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.engine import Tensor, is_all_zero
from autograd_diagnosis.trace.events import Backward, Call, Clearing, NodeRun, OptimizerEvent
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.tables import LeafRecord


@dataclass
class Stepper:
    """An optimizer that has taken a step, or whose step a loss scaler has skipped."""

    name: str
    site: Site
    made: Location | None
    has_stepped: bool = False


@dataclass(eq=False)
class Weight:
    """One weight, and what has been seen of it."""

    name: str
    tensor: Tensor
    hidden_in: tuple[Any, str] | None = None  # The module and attribute, if it is not registered.
    use: Use = field(default_factory=Use)
    frozen_at: Site | None = None
    backward: Site | None = None  # The last pass that gave it a gradient.
    has_signal: bool = False  # A gradient was not all zeros.
    zeroed_by: tuple[Site, Tensor] | None = None  # The op that passed on only zeros, with those.
    cleared_at: Site | None = None  # The first clearing since the last pass.
    stepper: Stepper | None = None
    rate: float | None = None  # The highest at any step.
    applied_norm: float = 0.0  # That of its largest gradient at a step.
    has_moved: bool = False


class WeightLog(Recorder):
    """Fills in the weights that it is asked to watch."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.cuts, self.uses = context.check(Cuts), context.check(Uses)
        self.survey = Survey(self.engine, self.cuts)
        self.steppers: dict[int, Stepper] = {}
        self._weights: dict[LeafRecord, Weight] = {}
        self._without_signal: dict[LeafRecord, Weight] = {}

    def watch(self, weights: Iterable[Weight]) -> None:
        for weight in weights:
            weight.use = self.uses.watch(weight.tensor, self)
            self._weights[self.state.leaf(weight.tensor)] = weight
        self._without_signal = dict(self._weights)

    def before_write(self, call: Call) -> None:
        if call.name == "requires_grad_":
            tensor, *flag = [*call.args, *call.kwargs.values()]
            if not all(flag) and (weight := self._find(tensor)):
                weight.frozen_at = call.site

    def backward_started(self, backward: Backward) -> None:
        if self._without_signal:
            self.survey.add(backward)

    def node_finished(self, run: NodeRun) -> None:
        if not self._without_signal or run.record is None:
            return
        edges = zip(run.node.next_functions, run.grad_inputs, strict=False)
        for (node, _), gradient in edges:
            if node is None or gradient is None or not is_all_zero(self.engine, gradient):
                continue
            if all(x is None or is_all_zero(self.engine, x) for x in run.grad_outputs or ()):
                return
            for leaf in self.cuts.walk(node).leaves & self._without_signal.keys():
                self._weights[leaf].zeroed_by = run.record.forward_site, gradient.detach()

    def backward_finished(self, backward: Backward) -> None:
        for tensor, gradient in backward.arrivals:
            if gradient is not None and (weight := self._find(tensor)):
                weight.backward, weight.cleared_at = backward.site, None
                if not weight.has_signal and not is_all_zero(self.engine, gradient):
                    weight.has_signal = True
                    del self._without_signal[self.state.leaf(tensor)]

    def gradients_cleared(self, clearing: Clearing) -> None:
        for weight in filter(None, map(self._weights.get, clearing.leaves)):
            weight.cleared_at = weight.cleared_at or clearing.site

    def before_step(self, step: OptimizerEvent) -> None:
        self.step_skipped(step)
        self.steppers[step.identity].has_stepped = True
        for record in step.record.weights:
            if weight := self._find(record.tensor):
                weight.applied_norm = max(weight.applied_norm, record.gradient_norm or 0.0)
                if record.rate is not None:
                    weight.rate = max(weight.rate or 0.0, record.rate)

    def step_skipped(self, step: OptimizerEvent) -> None:
        if step.identity not in self.steppers:
            made = construction_of(step.optimizer, self.user_frames(), self.spans.is_user_code)
            self.steppers[step.identity] = Stepper(type(step.optimizer).__name__, step.site, made)
        for weight in filter(None, (self._weights.get(leaf) for _, leaf in step.parameters)):
            weight.stepper = self.steppers[step.identity]

    def _find(self, tensor: Tensor) -> Weight | None:
        leaf = self.state.leaves.find(tensor)
        return None if leaf is None else self._weights.get(leaf)
