"""Follows a run from step to step, until it has enough of them.

A step ends with an update of the weights, by one optimizer, by several, or by hand.
"""

import math
from typing import Any

import numpy as np

from autograd_diagnosis.compare import fingerprint, rounding
from autograd_diagnosis.compare.fingerprint import Fingerprint
from autograd_diagnosis.compare.recording import FIRST_RATE, STEPS
from autograd_diagnosis.recorders.first_steps.notes import NotedPasses, NotedStep, NotedWeight
from autograd_diagnosis.recorders.first_steps.plain_data import PlainData
from autograd_diagnosis.recorders.first_steps.values import Values
from autograd_diagnosis.recorders.loss_terms import LossTerms
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.containers import tensors_of
from autograd_diagnosis.trace.engine import Tensor, is_tracked_leaf
from autograd_diagnosis.trace.events import (
    Backward,
    Call,
    Clearing,
    Fetch,
    NodeRun,
    OptimizerEvent,
    SchedulerEvent,
)
from autograd_diagnosis.trace.graph import record_of
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.names import leaf_name
from autograd_diagnosis.trace.ranks import Ranks
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import WeakTable

MAX_OPS = 100_000  # In one step, and before the first.
MAX_PASSES = 256
TOO_MANY_OPS = (
    f"a recorded step had over {MAX_OPS:,} ops, so only its losses and weights are compared"
)
_MAX_SAMPLE = 65_536
# These only choose among an optimizer's implementations, or belong to a scheduler.
_NO_SETTINGS = {"params", "param_names", "foreach", "fused", "capturable", "differentiable"}
_NO_SETTINGS |= {"initial_lr", "max_lr", "min_lr"}


class FirstSteps(Recorder):
    """Notes the fingerprints of values, gradients and updates, until it has enough steps."""

    is_one_step = False  # All passes count as one step, whatever comes between them.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.steps: list[NotedStep] = []
        self.weights: WeakTable[NotedWeight] = WeakTable()
        self._ranks: Ranks | None = None
        self.is_done = False
        context.check(LossTerms).counts_exactly = True
        self._values = Values(self.state, self.spans)
        self._step = NotedStep()
        self._by_storage: WeakTable[NotedWeight] = WeakTable()
        self._optimizers: WeakTable[tuple[Site, str]] = WeakTable()  # With its rate, by weight.
        self._schedulers: WeakTable[Site] = WeakTable()  # By optimizer.
        self._cleared: Site | None = None  # It belongs to the next step, if this one is over.
        self._weight_count = 0
        self._ops = 0
        self._coarsest_unit = 0.0
        self._loss_scale = 1.0

    @property
    def has_passes(self) -> bool:
        return bool(self._step.passes.sites)

    def add_loss_without_graph(self, loss: Tensor) -> None:
        """Note a pass that would give no gradient at all, and that the engine would refuse."""
        value = self._values.of(loss, Site("", ()))
        self._step.of_backward.sites.append(value.site)
        self._step.of_backward.losses.append(value)

    def before_write(self, call: Call) -> None:
        if self._follows_ops(call):
            self._values.before_write(call)
            for weight in self._weights_among(call.targets) if self._step.passes.sites else ():
                self._note_applied(weight, call.site)

    def after_op(self, call: Call) -> None:
        if self._step.is_over and call.records and not self._is_in_backward():
            self._end_step()
        if self.is_done:
            return
        if self._is_in_backward():
            self._note_op_in_backward(call)
        if not self._follows_ops(call):
            return
        self._ops += 1
        if not call.written:
            for tensor in call.operands:
                if (value := self._values.known(tensor)) is None or not value.is_inner:
                    self._note_use(tensor, call)
        self._values.after_op(call)
        if call.records:
            self._watch_gradients(call)
        for weight in self._weights_among(call.written) if self._step.applied else ():
            if weight in self._step.applied:
                self._step.after[weight] = self._values.of(weight.leaf.tensor, call.site)
                self._step.is_over = not self.is_one_step

    def batch_fetched(self, fetch: Fetch) -> None:
        for tensor in () if self.is_done else tensors_of(fetch.batch, self.engine.tensor_type):
            known = self._values.known(tensor)
            operands = [] if known is None else [self._values.of(tensor, fetch.site)]
            value = self._values.add(tensor, "next", fetch.site, operands)
            value.role, value.arguments = "batch", f"rows {hash(tuple(fetch.indices)):x}"

    def backward_started(self, backward: Backward) -> None:
        if self._step.is_over and backward.outer is None:
            self._end_step()
        if self.is_done or backward.outer is not None:
            return
        step, self._loss_scale = self._step, 1.0
        losses = [self._values.of(root, backward.site) for root in backward.roots]
        for root, loss in zip(backward.roots, losses, strict=True):
            if root.numel() == 1 and loss.print is not None and fingerprint.norm(loss.print):
                # A loss scaler's product counts as the loss itself.
                scaled = self._values.read(root)
                if scaled is not None and np.isfinite(self.engine.array(root)).all():
                    self._loss_scale = (
                        fingerprint.norm(scaled) / fingerprint.norm(loss.print) or 1.0
                    )
        if backward.accumulates and not step.of_backward.sites:
            step.stale = set(filter(self._has_uncleared_gradient, self._known_weights()))
        backward.check_data[FirstSteps] = NotedPasses([backward.site], losses)

    def node_started(self, run: NodeRun) -> None:
        noted = run.backward.check_data.get(FirstSteps)
        watched = None if run.record is None else run.record.check_data.get(FirstSteps)
        if noted is None or watched is None or not run.grad_outputs:
            return
        for output, value in watched:
            gradient = run.grad_outputs[output] if output < len(run.grad_outputs) else None
            found = None if gradient is None else self._read_gradient(gradient)
            if found is not None and value.print is not None and found[0] == value.print[0]:
                noted.gradients[value] = found

    def backward_finished(self, backward: Backward) -> None:
        noted: NotedPasses | None = backward.check_data.get(FirstSteps)
        if noted is None or self.is_done:
            return
        step = self._step
        for tensor, known in self.weights.pairs():
            known.name = known.name or leaf_name(self.state, self.spans, tensor)
        for leaf, gradient in self._arrivals(backward):
            value = self._values.add(gradient, backward.site.op, backward.site, noted.losses)
            value.role = "gradient"
            if not backward.builds_graph:
                value.print = self._read_gradient(gradient)
            if (weight := self._note_use(leaf, backward)) is not None and value.print is not None:
                noted.arrivals[weight] = value
        if backward.builds_graph and not backward.accumulates:
            return  # Such a pass is a part of the forward computation, as for a gradient penalty.
        passes = step.of_backward if backward.accumulates else step.of_grad
        passes.sites += noted.sites
        passes.losses += noted.losses
        passes.arrivals |= noted.arrivals
        passes.terms += [] if backward.record is None else [backward.record.terms]
        for value, found in noted.gradients.items():
            earlier = passes.gradients.get(value)
            passes.gradients[value] = (
                found if earlier is None else fingerprint.added(earlier, found)
            )
        self._values.forget_numbers()
        self._values.in_pass = len(step.of_backward.sites)
        self._ranks = self.state.extras.ranks()
        step.is_over |= len(passes.sites) >= MAX_PASSES and not self.is_one_step

    def gradients_cleared(self, clearing: Clearing) -> None:
        if self.is_done:
            return
        step = self._step
        cleared = set(clearing.leaves)
        weights = [each for each in step.passes.arrivals if each.leaf in cleared]
        if not step.passes.sites:
            step.cleared = clearing.site
        elif step.is_over or not weights:
            self._cleared = clearing.site
        elif self.collector.has_optimizer or self.is_one_step:
            step.dropped = clearing.site
        else:  # The program only computes gradients, and is done with these.
            for weight in step.passes.arrivals:
                self._note_applied(weight, clearing.site)
            step.is_over, self._cleared = True, clearing.site

    def parameters_held(self, event: OptimizerEvent) -> None:
        for group in () if self.is_done else event.optimizer.param_groups:
            given = event.site, _settings_of(group).get("lr", "")
            for tensor in group["params"]:
                if id(tensor) not in self._optimizers:
                    self._optimizers.put(tensor, given)

    def scheduler_stepped(self, event: SchedulerEvent) -> None:
        if event.is_initial and not self.is_done:
            self._schedulers.put(event.scheduler.optimizer, event.site)

    def before_step(self, step: OptimizerEvent) -> None:
        for group in () if self.is_done else step.optimizer.param_groups:
            settings = {"optimizer": type(step.optimizer).__name__, **_settings_of(group)}
            for tensor in group["params"]:
                if (weight := self.weights.find(tensor)) is not None:
                    weight.optimizer, rate = self._optimizers.find(tensor) or (None, "")
                    weight.scheduler = self._schedulers.find(step.optimizer)
                    self._step.settings[weight] = settings | ({FIRST_RATE: rate} if rate else {})

    def step_skipped(self, step: OptimizerEvent) -> None:
        if self._step.passes.sites:
            self._step.is_skipped = self._step.is_over = True

    def program_ended(self) -> None:
        if not self.is_done and self._step.passes.sites:
            self._end_step()
        if self.steps:
            self._stop()

    def _stop(self) -> None:
        if self.is_done:
            return
        self.is_done = True
        self.context.check(StepRecorder).read_now()
        recorded = PlainData(self.spans, self.steps).recorded(self.engine.name, self._ranks)
        self._values, self.steps = Values(self.state, self.spans), []
        self.collector.listener.recorded(recorded)

    def _end_step(self) -> None:
        step = self._step
        for weight in step.passes.arrivals:
            self._note_applied(weight, step.passes.sites[-1])
        self.steps.append(step)
        self._step, self._ops, self._values.in_pass = NotedStep(cleared=self._cleared), 0, 0
        self._cleared = None
        if len(self.steps) == STEPS:
            self._stop()

    def _follows_ops(self, call: Call) -> bool:
        if self.is_done or self._is_in_backward():
            return False
        if self._ops < MAX_OPS:
            return True
        if self._step.passes.sites:
            self.collector.unwatched[TOO_MANY_OPS] = None
        return bool(self._weights_among(call.targets))

    def _is_in_backward(self) -> bool:
        backward = self.state.thread.backward
        return backward is not None and not backward.is_over

    def _note_op_in_backward(self, call: Call) -> None:
        """The ops of a custom backward give the line on which it computes its gradient."""
        run = self.state.thread.run
        if run is None or run.record is None or not run.record.site.op.endswith(".apply"):
            return
        if call.results and self.spans.is_user_code(self.spans.locate(call.site).path):
            for _, value in run.record.check_data.get(FirstSteps, ()):
                value.backward = [*value.backward[-31:], call.site]

    def _note_use(self, tensor: Tensor, event: Call | Backward) -> NotedWeight | None:
        """Note the value that a weight has in this step. Any other tensor is passed over."""
        weight = self.weights.find(tensor)
        if weight is None:
            is_parameter = self.state.extras.is_parameter(tensor)
            if not (is_parameter or is_tracked_leaf(self.engine, tensor)):
                return None
            if isinstance(event, Call) and (
                event.op.changes_flag or event.op.aliases or not event.results
            ):
                return None
            weight = self._add_weight(tensor, is_parameter)
        if weight not in self._step.before or not self._step.passes.sites:
            value = self._values.of(tensor, event.site)
            if self._step.before.get(weight) is value:
                return weight
            value.weight, value.role = weight, "weight"
            self._step.before[weight] = value
            if (storage := self.engine.storage(tensor)) is not None:
                self._by_storage.put(storage, weight)
        return weight

    def _add_weight(self, tensor: Tensor, is_parameter: bool) -> NotedWeight:
        self._weight_count += 1
        # Reading a frame's variables keeps them alive, which only an assertion can afford.
        name = self.name_of(tensor) if self.is_one_step and not is_parameter else ""
        weight = NotedWeight(self._weight_count, name, self.state.leaf(tensor), is_parameter)
        return self.weights.put(tensor, weight)

    def _known_weights(self) -> list[NotedWeight]:
        return [weight for _, weight in self.weights.pairs()]

    def _has_uncleared_gradient(self, weight: NotedWeight) -> bool:
        is_ours = any(weight in each.passes.arrivals for each in self.steps)
        tensor = weight.leaf.tensor
        return is_ours and not weight.leaf.is_cleared and tensor.grad is not None

    def _weights_among(self, tensors: Any) -> list[NotedWeight]:
        """Return the weights that these tensors are, or whose memory they share."""
        found = (
            self.weights.find(each) or self._by_storage.find(self.engine.storage(each))
            for each in tensors
        )
        return [each for each in found if each is not None and each.leaf.tensor is not None]

    def _watch_gradients(self, call: Call) -> None:
        is_simple = len(call.records) == len(call.results) == 1 and not call.written
        for result in call.results:
            value = self._values.known(result)
            record = call.records[0] if is_simple else record_of(self.engine, result)
            if record is not None and value is not None and value.site is call.site:
                value.is_inner = True
                record.check_data.setdefault(FirstSteps, []).append((result.output_nr, value))
                unit = rounding.unit_of(value.dtype)
                self._coarsest_unit = max(self._coarsest_unit, unit)

    def _arrivals(self, backward: Backward) -> list[tuple[Tensor, Tensor]]:
        """A reentrant checkpoint gives its weights their gradients in a pass of its own."""
        arrivals = {id(x): (x, gradient) for x, gradient in backward.arrivals}
        for tensor, weight in self.weights.pairs() if backward.accumulates else ():
            if weight.leaf.last_backward_with_gradient > backward.serial:
                arrivals.setdefault(id(tensor), (tensor, tensor.grad))
        return [pair for pair in arrivals.values() if pair[1] is not None]

    def _read_gradient(self, gradient: Tensor) -> Fingerprint | None:
        found = self._values.read(gradient)
        if found is None or self._loss_scale == 1:
            return found
        return fingerprint.scaled(found, 1 / self._loss_scale)

    def _note_applied(self, weight: NotedWeight, site: Site) -> None:
        """Note a weight's gradient as it is just before the weight is first written."""
        step, tensor = self._step, weight.leaf.tensor
        if weight in step.applied or weight not in step.before:
            return
        step.applied[weight] = step.passes.arrivals.get(weight)
        if tensor is None or step.passes is step.of_grad:
            return
        gradient = tensor.grad if self.engine.grad_fn(tensor) is None else None
        if gradient is not None:
            value = self._values.of(gradient, site)
            if self._loss_scale != 1:  # A loss scaler's kernel unscales it without a sign.
                now = self._values.read(gradient)
                if (
                    now is not None
                    and value.print is not None
                    and _has_other_size(now, value.print)
                ):
                    value = self._values.add(gradient, "unscale_", value.site, [value])
                    value.print = now
            step.applied[weight] = value
            if not self.is_one_step and (array := self._values.array(gradient)) is not None:
                step.tiny_shares[weight] = _tiny_share(array, self._coarsest_unit)
        elif step.dropped is not None:
            step.applied[weight] = None


def _has_other_size(first: Fingerprint, second: Fingerprint) -> bool:
    return not math.isclose(fingerprint.norm(first), fingerprint.norm(second), rel_tol=1e-3)


def _tiny_share(gradient: Any, unit: float) -> float:
    """Return the share of a gradient's elements that may be nothing but rounding errors."""
    flat = gradient.reshape(-1)
    sizes = np.abs(flat[:: flat.size // _MAX_SAMPLE | 1]).astype(np.float64)
    with np.errstate(all="ignore"):
        limit = 2 * unit * math.sqrt(sizes.dot(sizes) / (sizes.size or 1))
    tiny = np.count_nonzero(sizes < limit) - np.count_nonzero(sizes == 0)
    return float(max(int(tiny), 0) / (sizes.size or 1))


def _settings_of(group: dict[str, Any]) -> dict[str, str]:
    def shown(value: Any) -> str | None:
        if isinstance(value, tuple | list):
            return f"({', '.join(str(shown(each)) for each in value[:4])})"
        if isinstance(value, bool):
            return str(value)
        return f"{value:.7g}" if isinstance(value, int | float) else None

    texts = {name: shown(value) for name, value in group.items() if name not in _NO_SETTINGS}
    return {str(name): text for name, text in texts.items() if text is not None}
