"""Finds an evaluation that drops activations or moves the statistics of a norm layer."""

import ast
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.events import Assignment, Call, Fetch, OptimizerEvent
from autograd_diagnosis.trace.evidence import MIN_STEPS
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.modes import Modes, keeps_statistics
from autograd_diagnosis.trace.ops import Op, Writes
from autograd_diagnosis.trace.tables import WeakTable

_ATTENTION = "scaled_dot_product_attention"
_WITH_DROPOUT_INSIDE = (_ATTENTION, "multi_head_attention_forward", "lstm", "gru")
_MAX_COUNTED = 1000


@dataclass(eq=False)
class _Forward:
    """One call of a model without gradients, in which a layer acted as in training."""

    site: Site
    model: str
    layer: Site
    is_in_eval: bool  # The model is, but the layer does not follow its mode.
    mode_site: Site | None  # The `train()` that came after the last step.
    rows: int
    is_trained: bool
    is_scored: bool = False


class EvaluationInTraining(Check):
    """Follows what such a call computes, to see if it is scored.

    It is on purpose if the output trains a model, or is averaged with that of other calls.
    """

    kinds = (Kind.WRONG_MODE,)
    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._modes = context.check(Modes)
        self._trains: WeakTable[tuple[Site, int]] = WeakTable()  # Each model's last `train()`.
        self._outputs: WeakTable[_Forward] = WeakTable()  # By the tensors that come from one.
        self.wants_ops_with_nodes = self._outputs
        self._scored: dict[tuple[int, ...], list[_Forward]] = {}  # By the place of the call.
        self._on_purpose: set[tuple[int, ...]] = set()
        self._models: WeakTable[bool] = WeakTable()  # Trained ones, and if their mode matters.
        self._targets: WeakTable[tuple[_Forward, int]] = WeakTable()  # With the step's number.
        self._optimizers: WeakTable[bool] = WeakTable()  # The same, by their optimizers.
        self._is_in_training = False

    def attribute_set(self, assignment: Assignment) -> None:
        if assignment.attribute == "training" and self._models.find(assignment.module):
            self._is_in_training = bool(assignment.value)
            self._trains.put(assignment.module, (assignment.site, self.collector.step_count))

    def before_step(self, step: OptimizerEvent) -> None:
        modes = step.record.modes
        layers = modes.dropout_layers + modes.norm_layers
        self._is_in_training = layers > modes.dropout_layers_in_eval + modes.norm_layers_in_eval
        if modes.modules and self._optimizers.find(step.optimizer) != bool(layers):
            self._optimizers.put(step.optimizer, bool(layers))
            for module in self._modes.trained_by(step.optimizer):
                self._models.put(self.state.sites.modules.root(module), bool(layers))

    def batch_fetched(self, fetch: Fetch) -> None:
        """Only ops show what such a batch is for, so replay has to run the test again."""
        self.collector.is_suspect |= self._is_in_training and not self.engine.is_grad_enabled()

    def wants(self, op: Op) -> Gate:
        return _may_depend_on_the_mode(op) or self._outputs

    def after_op(self, call: Call) -> None:
        if self._outputs and self._follow(call):
            return
        if self._models and not call.records and _may_depend_on_the_mode(call.op):
            self._note_layer(call)

    def _note_layer(self, call: Call) -> None:
        if self.engine.is_grad_enabled() or not call.results or not call.results[-1].ndim:
            return
        frames = list(call.sites.module_frames(call.frame))
        if not frames or self.state.thread.in_function:
            return
        layer, outermost = frames[0].f_locals["self"], frames[-1].f_locals["self"]
        model = self.state.sites.modules.root(outermost)
        if outermost.training:
            is_active = layer.training and (self._modes.drops(layer) or keeps_statistics(layer))
        else:
            is_active = self._ignores_the_mode(call, layer, model)
        if not is_active:
            return
        site = self.state.sites.capture("forward", frames[-1].f_back)
        if site.key in self._on_purpose:
            return
        mode_site, step = self._trains.find(model) or (None, -1)
        mode_site = mode_site if step == self.collector.step_count else None
        name, rows = type(outermost).__name__, call.results[-1].shape[0]
        is_in_eval, is_trained = not outermost.training, id(model) in self._models
        forward = _Forward(site, name, call.site, is_in_eval, mode_site, rows, is_trained)
        self._pass_on(call, forward)

    def _ignores_the_mode(self, call: Call, layer: Any, model: Any) -> bool:
        """Say whether an op drops activations although its model is in eval mode."""
        if call.name == _ATTENTION:
            drops = call.argument("dropout_p", 4)
        else:
            is_on = call.argument("training", 2) is not False and call.argument("p", 1) != 0
            drops = "dropout" in call.name and is_on
        if not drops or self.spans.library_spans(call.site):
            return False
        if layer.training:  # A layer of the model itself was switched back on, as for MC dropout.
            return self.state.sites.modules.root(layer) is not model
        if call.name == _ATTENTION:
            return True
        return not _names_the_mode(self.spans.locate(call.site).expression)

    def _follow(self, call: Call) -> bool:
        """Pass the mark on to an op's results. Return whether an operand had one."""
        sources: list[Any] = [self._outputs.find(each) for each in call.operands]
        forwards = list(dict.fromkeys(filter(None, sources)))
        if not forwards:
            return False
        is_inside = any(call.sites.module_frames(call.frame))
        # A teacher's outputs may reach the training through NumPy.
        leaves = call.op.exits and call.operands[0].numel() > 1
        may_train = call.records or (leaves and not forwards[0].is_trained)
        if may_train or (not is_inside and _combines_samples(call, forwards)):
            self._on_purpose.update(each.site.key for each in forwards)
            return True
        others = [x for x, source in zip(call.operands, sources, strict=True) if source is None]
        if others and _compares(call, others[0], forwards[0].rows, is_inside):
            self._note_score(others[0], forwards)
        self._pass_on(call, forwards[0])
        return True

    def _pass_on(self, call: Call, forward: _Forward) -> None:
        for result in call.results:  # A norm layer also writes its statistics.
            if result.ndim and not (call.has_written(result) and len(call.results) > 1):
                self._outputs.put(result, forward)

    def _note_score(self, target: Any, forwards: list[_Forward]) -> None:
        # To score the same model against one target again and again is to sample from it.
        forward = forwards[0]
        earlier, step = self._targets.find(target) or (forward, -1)
        is_again = earlier is not forward and earlier.site.key == forward.site.key
        if is_again and step == self.collector.step_count:
            self._on_purpose.add(forward.site.key)
        self._targets.put(target, (forward, self.collector.step_count))
        for each in forwards:
            scored = self._scored.setdefault(each.site.key, [])
            if not each.is_scored and len(scored) < _MAX_COUNTED:
                each.is_scored = self.collector.is_suspect = True
                scored.append(each)

    def program_ended(self) -> None:
        for key, forwards in list(self._scored.items()):
            if len(forwards) >= MIN_STEPS and key not in self._on_purpose:
                del self._scored[key]  # A notebook's next cell needs evidence of its own.
                forward, place = forwards[-1], self.spans.place(forwards[-1].site)
                note = (
                    f"{len(forwards)} calls without gradients ({place}) were compared with targets"
                )
                explain = self._explain_layer if forward.is_in_eval else self._explain_model
                self.report(explain(forward, note))

    def _explain_model(self, forward: _Forward, note: str) -> Diagnosis:
        label = "this holds for the evaluation too" if forward.mode_site else "it is evaluated here"
        return self.diagnose(
            Kind.WRONG_MODE,
            f"{forward.model} is evaluated in training mode",
            forward.mode_site or forward.site,
            label,
            help="call the model's `eval()` before the evaluation, and `train()` after it",
            notes=[f"{note}, while `{forward.layer.module}` was in training mode"],
        )

    def _explain_layer(self, forward: _Forward, note: str) -> Diagnosis:
        site, fix = forward.layer, ""
        location = self.spans.locate(site)
        help = "keep this layer as an attribute of the model, so that `eval()` reaches it"
        if site.op == _ATTENTION:
            help = "pass `dropout_p=0.0` unless `self.training` is true"
        elif self.spans.is_direct(site) and not _names_the_mode(location.expression):
            help = "pass `training=self.training`"
            is_method = "self" in self.spans.user_frames(site)[0][0].co_varnames
            if is_method and isinstance(call := location.expression, ast.Call):
                last = call.keywords[-1] if call.keywords else call.args[-1]
                fix = location.replacing(last, f"{location.text(last)}, training=self.training")
        return self.diagnose(
            Kind.WRONG_MODE,
            f"{forward.model} drops activations although it is in eval mode",
            site,
            "this does not follow the model's mode",
            help=f"write `{fix}`" if fix else help,
            fix=fix,
            notes=[note],
        )


def _may_depend_on_the_mode(op: Op) -> bool:
    is_norm = op.writes is Writes.RUNNING_STATISTICS
    return is_norm or "dropout" in op.name or op.name in _WITH_DROPOUT_INSIDE


def _combines_samples(call: Call, forwards: list[_Forward]) -> bool:
    """A `cat` may just join the batches of one evaluation, unless a mean over them follows."""
    if call.op.plain in ("mean", "sum"):
        return call.argument("dim", 1) == 0 and not forwards[0].is_scored
    return call.op.plain in ("std", "var") or (len(forwards) > 1 and call.name != "cat")


def _compares(call: Call, target: Any, rows: int, is_inside: bool) -> bool:
    if not target.ndim or target.shape[0] < rows:
        return False
    if call.op.plain == "sub":
        return not is_inside and target.shape == call.results[0].shape
    return call.op.is_loss or call.op.plain in ("eq", "ne")


def _names_the_mode(call: ast.AST | None) -> bool:
    """An explicit `training=True` states the intent, but its op looks just like the default's."""
    if not isinstance(call, ast.Call):
        return False
    return len(call.args) > 2 or any(each.arg in ("training", "train") for each in call.keywords)
