"""Finds an `eval()` that lasts into the training steps."""

import functools
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import counted
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.events import Assignment, Call, Fetch, ModuleCall, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.modes import Modes, keeps_statistics
from autograd_diagnosis.trace.tables import WeakTable


@dataclass
class _Eval:
    """A call that has put modules into eval mode."""

    site: Site
    step: int  # How many steps had been taken.
    was_evaluated: bool = False  # It was called, or batches were fetched, without gradients.
    was_scored: bool = False  # And a result was then compared with targets.
    was_repeated: bool = False  # The same line ran again, although the mode had not changed.


class TrainingInEval(EvidenceCheck):
    """Eval mode can be on purpose, so this looks for signs that it was meant to end."""

    kinds = (Kind.WRONG_MODE,)
    level = Level.STEPS
    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._modes = context.check(Modes)
        self._evals: WeakTable[_Eval] = WeakTable()  # By module.
        self._latest: _Eval | None = None  # Until the next step or `train()`.
        self._last_steps: dict[str, int] = {}  # By optimizer.
        self._trained_properly: set[int] = set()  # The optimizers that have stepped in that mode.

    def attribute_set(self, assignment: Assignment) -> None:
        if assignment.attribute != "training":
            return
        if assignment.value:
            self._evals.discard(assignment.module)
            self._latest = None
        elif earlier := self._evals.find(assignment.module):
            if earlier.step < self.collector.step_count and not earlier.was_repeated:
                earlier.was_repeated = self.spans.is_same_line(earlier.site, assignment.site)
        else:
            if self._latest is None or self._latest.was_evaluated:
                self._latest = _Eval(assignment.site, self.collector.step_count)
            self._evals.put(assignment.module, self._latest)

    def module_called(self, call: ModuleCall) -> None:
        if self._latest is not None and not self.engine.is_grad_enabled():
            self._latest.was_evaluated |= id(call.module) in self._evals

    def batch_fetched(self, fetch: Fetch) -> None:
        if self._latest is not None and not self.engine.is_grad_enabled():
            self._latest.was_evaluated = True

    def after_op(self, call: Call) -> None:
        if (latest := self._latest) is None or latest.was_scored:
            return
        if not latest.was_evaluated:
            uses_weights = any(map(self.state.extras.is_parameter, call.operands))
            # An op that writes or copies weights, as in `load_state_dict`, evaluates nothing.
            computes = len(call.operands) > 1 and bool(call.results) and not call.written
            latest.was_evaluated = uses_weights and computes and not self.engine.is_grad_enabled()
        elif call.op.is_loss:
            latest.was_scored = not call.results[0].ndim
        elif call.op.plain == "eq" and len(call.operands) > 1:
            latest.was_scored = self.spans.is_direct(call.site)

    def before_step(self, step: OptimizerEvent) -> None:
        self._latest, modes = None, step.record.modes
        last_step = self._last_steps.get(step.record.optimizer, 0)
        self._last_steps[step.record.optimizer] = step.number
        if not (modes.dropout_layers_in_eval or modes.norm_layers_in_eval):
            if modes.modules:
                self._trained_properly.add(step.identity)
            return
        if not modes.modules_in_eval:
            return
        in_eval = filter(_trains_in_eval, self._modes.trained_by(step.optimizer))
        call = next(filter(None, map(self._evals.find, in_eval)), None)
        # An `eval()` since the last step may have come after this step's forward pass.
        if call is not None and call.step < last_step and self._is_an_accident(step, call):
            explain = functools.partial(self._explain, step, call)
            self.weigh(step.identity, {"eval": explain}, unseen=1)

    def _is_an_accident(self, step: OptimizerEvent, call: _Eval) -> bool:
        modes, frames = step.record.modes, self.spans.user_frames(call.site)
        was_training = step.identity in self._trained_properly
        if not frames:
            return False
        if modes.modules_in_eval < modes.modules:  # Only a part was put back into training mode.
            is_telling = bool(modes.dropout_layers_in_eval) or call.was_scored
            return was_training and call.was_evaluated and is_telling
        # The loop's author does not see an `eval()` that is inside a helper or a library.
        is_hidden = all(frame.f_code is not frames[0][0] for frame in self.user_frames())
        is_hidden |= bool(self.spans.library_spans(call.site))
        was_for_evaluations = call.was_evaluated and call.was_repeated
        if modes.dropout_layers_in_eval:
            return was_training or is_hidden or call.was_scored or was_for_evaluations
        # Eval mode is also how the statistics of norm layers are frozen.
        return call.was_evaluated and (was_training or is_hidden or call.was_repeated)

    def _explain(self, step: OptimizerEvent, call: _Eval, count: int) -> Diagnosis:
        modes = step.record.modes
        counts = {"dropout": modes.dropout_layers_in_eval, "norm": modes.norm_layers_in_eval}
        layers = [counted(n, f"{kind} layer") for kind, n in counts.items() if n]
        what = "the model" if modes.modules_in_eval == modes.modules else "a part of the model"
        when = "after the evaluation, before the next" if call.was_evaluated else "before the next"
        return self.diagnose(
            Kind.WRONG_MODE,
            f"{what} goes on training in eval mode",
            call.site,
            "nothing puts it back into training mode",
            help=f"call the model's `train()` {when} training step",
            notes=[f"{self.steps_of(step, count)} ran with {' and '.join(layers)} in eval mode"],
        )


def _trains_in_eval(module: Any) -> bool:
    """A norm layer may be frozen on its own, so it says nothing about the model."""
    is_trained = any(weight.requires_grad for weight in module.parameters(recurse=False))
    return is_trained and not module.training and not keeps_statistics(module)
