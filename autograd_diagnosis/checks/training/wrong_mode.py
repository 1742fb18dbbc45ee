"""`wrong-mode`: a model trains in eval mode, or is evaluated in training mode."""

import functools
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site, live_frames
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.events import Assignment, Call, Fetch, OptimizerEvent
from autograd_diagnosis.trace.evidence import MIN_STEPS, EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.modes import Modes, keeps_statistics
from autograd_diagnosis.trace.tables import WeakTable


@dataclass
class _Eval:
    """A call that has put a module into eval mode."""

    site: Site
    step: int  # How many steps had been taken.
    was_evaluated: bool = False  # Batches were fetched, or weights used, without gradients since.


class TrainingInEval(EvidenceCheck):
    """Finds an `eval()` of a whole model that lasts into its training steps."""

    kinds = (Kind.WRONG_MODE,)
    level = Level.STEPS
    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._modes = context.check(Modes)
        self._evals: WeakTable[_Eval] = WeakTable()  # By module.
        self._latest: _Eval | None = None  # Until an evaluation or a step follows it.
        self._last_steps: dict[str, int] = {}  # By optimizer.
        self._trained_properly: set[int] = set()

    def attribute_set(self, assignment: Assignment) -> None:
        if assignment.attribute != "training" or assignment.value:
            return
        if self._latest is None or self._latest.step != self.collector.step_count:
            self._latest = _Eval(assignment.site, self.collector.step_count)
        self._evals.put(assignment.module, self._latest)

    def batch_fetched(self, fetch: Fetch) -> None:
        self._note_evaluation()

    def after_op(self, call: Call) -> None:
        if self._latest is not None and any(map(self.state.extras.is_parameter, call.operands)):
            self._note_evaluation()

    def _note_evaluation(self) -> None:
        if self._latest is not None and not self.engine.is_grad_enabled():
            self._latest.was_evaluated, self._latest = True, None

    def before_step(self, step: OptimizerEvent) -> None:
        self._latest, modes = None, step.record.modes
        has_layers = modes.dropout_layers_in_eval or modes.norm_layers_in_eval
        if not has_layers or modes.modules_in_eval < modes.modules:
            if modes.modules and not has_layers:
                self._trained_properly.add(step.identity)
            return
        last_step = self._last_steps.get(step.record.optimizer, 0)
        self._last_steps[step.record.optimizer] = step.number
        call = self._evals.find(self._modes.trained_by(step.optimizer)[0])
        # An `eval()` since the last step may have come after this step's forward pass.
        if call is None or call.step >= last_step or not self.spans.user_frames(call.site):
            return
        function = self.spans.user_frames(call.site)[0][0]
        has_returned = all(frame.f_code is not function for frame in self.user_frames())
        signs = has_returned + call.was_evaluated
        # Eval mode from the start is how tests get repeatable steps, and how statistics are frozen.
        was_training = step.identity in self._trained_properly
        if signs + was_training * (1 + bool(modes.dropout_layers_in_eval)) >= 2:
            self.weigh(step.identity, {"eval": functools.partial(self._explain, step, call)}, 1)

    def _explain(self, step: OptimizerEvent, call: _Eval, count: int) -> Diagnosis:
        modes = step.record.modes
        counts = {"dropout": modes.dropout_layers_in_eval, "norm": modes.norm_layers_in_eval}
        layers = [f"{n} {kind} layer{'s' * (n > 1)}" for kind, n in counts.items() if n]
        return self.diagnose(
            Kind.WRONG_MODE,
            "the model goes on training in eval mode",
            call.site,
            "nothing puts it back into training mode",
            help="call the model's `train()` after the evaluation, before the next training step",
            notes=[f"{self.steps_of(step, count)} ran with {' and '.join(layers)} in eval mode"],
        )


@dataclass(eq=False)
class _Forward:
    """One call of a trained model in training mode, without gradients."""

    site: Site
    model: str
    layer: str
    mode_site: Site | None  # The `train()` that came after the last step.
    rows: int
    is_scored: bool = False


class EvaluationInTraining(Check):
    """Follows what a model computes in training mode without gradients, to see if it is scored.

    It is on purpose if the output trains a model, or is averaged with that of other calls.
    """

    kinds = (Kind.WRONG_MODE,)
    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._modes = context.check(Modes)
        self._trains: WeakTable[tuple[Site, int]] = WeakTable()  # Each model's last `train()`.
        self._outputs: WeakTable[_Forward] = WeakTable()  # By the tensors that come from one.
        self._scored: dict[tuple[int, ...], list[_Forward]] = {}  # By the place of the call.
        self._on_purpose: set[tuple[int, ...]] = set()
        self._models: WeakTable[bool] = WeakTable()  # Those that a step has trained.
        self._targets: WeakTable[tuple[_Forward, int]] = WeakTable()  # With the step's number.
        self._optimizers: set[int] = set()
        self._is_in_training = False

    def attribute_set(self, assignment: Assignment) -> None:
        if assignment.attribute == "training" and id(assignment.module) in self._models:
            self._is_in_training = bool(assignment.value)
            self._trains.put(assignment.module, (assignment.site, self.collector.step_count))

    def before_step(self, step: OptimizerEvent) -> None:
        modes = step.record.modes
        active = modes.dropout_layers + modes.norm_layers
        self._is_in_training = active > modes.dropout_layers_in_eval + modes.norm_layers_in_eval
        if self._is_in_training and step.identity not in self._optimizers:
            self._optimizers.add(step.identity)
            for module in self._modes.trained_by(step.optimizer):
                self._models.put(self.state.sites.modules.root(module), True)

    def batch_fetched(self, fetch: Fetch) -> None:
        """Only ops show what such a batch is for, so replay has to run the test again."""
        self.collector.is_suspect |= self._is_in_training and not self.engine.is_grad_enabled()

    def after_op(self, call: Call) -> None:
        if self._outputs and self._follow(call):
            return
        if not call.records and self._models and ("dropout" in call.name or call.targets):
            self._note_layer(call)

    def _note_layer(self, call: Call) -> None:
        if self.engine.is_grad_enabled() or not call.results or not call.results[-1].ndim:
            return
        frames = [x for x in live_frames(call.frame) if x.f_code is self.engine.module_call]
        if not frames or self.state.thread.in_function:
            return
        layer, outermost = frames[0].f_locals["self"], frames[-1].f_locals["self"]
        model = self.state.sites.modules.root(outermost)
        is_active = layer.training and (self._modes.drops(layer) or keeps_statistics(layer))
        if not (is_active and outermost.training and id(model) in self._models):
            return
        site = self.state.sites.capture("forward", frames[-1].f_back)
        if site.key not in self._on_purpose:
            mode_site, step = self._trains.find(model) or (None, -1)
            mode_site = mode_site if step == self.collector.step_count else None
            result, names = call.results[-1], (type(outermost).__name__, call.site.module)
            self._outputs.put(result, _Forward(site, *names, mode_site, result.shape[0]))

    def _follow(self, call: Call) -> bool:
        """Pass the mark on to an op's results. Return whether an operand had one."""
        sources: list[Any] = [self._outputs.find(each) for each in call.operands]
        forwards = list(dict.fromkeys(filter(None, sources)))
        if not forwards:
            return False
        forward = forwards[0]
        is_inside = any(x.f_code is self.engine.module_call for x in live_frames(call.frame))
        is_averaged = len(forwards) > 1 and call.name != "cat" and not is_inside
        if call.records or is_averaged or (call.op.plain in ("std", "var") and not is_inside):
            self._on_purpose.update(each.site.key for each in forwards)
            return True
        targets = [x for x, source in zip(call.operands, sources, strict=True) if source is None]
        compares = call.op.is_loss or call.op.plain in ("eq", "ne", "nll_loss")
        if compares and any(each.ndim and each.shape[0] >= forward.rows for each in targets):
            self._note_target(targets[0], forward)
            for each in forwards:
                if not each.is_scored and len(self._scored.setdefault(each.site.key, [])) < 1000:
                    each.is_scored = self.collector.is_suspect = True
                    self._scored[each.site.key].append(each)
        for result in call.results:
            if result.ndim and not (call.has_written(result) and len(call.results) > 1):
                self._outputs.put(result, forward)
        return True

    def _note_target(self, target: Any, forward: _Forward) -> None:
        """To score the same model against one target again and again is to sample from it."""
        earlier, step = self._targets.find(target) or (forward, -1)
        is_again = earlier is not forward and earlier.site.key == forward.site.key
        if is_again and step == self.collector.step_count:
            self._on_purpose.add(forward.site.key)
        self._targets.put(target, (forward, self.collector.step_count))

    def program_ended(self) -> None:
        for key, forwards in list(self._scored.items()):
            if len(forwards) >= MIN_STEPS and key not in self._on_purpose:
                del self._scored[key]  # A notebook's next cell needs evidence of its own.
                self.report(self._explain(forwards[-1], len(forwards)))

    def _explain(self, forward: _Forward, count: int) -> Diagnosis:
        return self.diagnose(
            Kind.WRONG_MODE,
            f"{forward.model} is evaluated in training mode",
            forward.mode_site or forward.site,
            "this holds for the evaluation too"
            if forward.mode_site
            else "this is in training mode",
            help="call the model's `eval()` before the evaluation, and `train()` after it",
            notes=[
                f"{count} calls without gradients ({self.spans.place(forward.site)}) "
                f"were compared with targets, while `{forward.layer}` was in training mode"
            ],
        )
