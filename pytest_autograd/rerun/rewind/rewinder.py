"""Decides when a run is only noted, when its notes run again, when it is traced and when it ends.

The checks of the run see the second run of a bad step, and then the program itself goes on under
the trace for a moment. So the same rules as in the full trace say whether the step did harm.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from autograd_diagnosis.checks.errors.non_finite.check import NonFinite
from autograd_diagnosis.history.onset import RANGE
from autograd_diagnosis.model.errors import wrapped_errors
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.recorders.batch_rows import BatchRows
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.engine import Modes, Tensor
from autograd_diagnosis.trace.errors import Problem
from autograd_diagnosis.trace.events import OptimizerEvent, tensors_in
from autograd_diagnosis.trace.evidence import LONG_RUN
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.policy import Finish
from autograd_diagnosis.trace.tables import now
from pytest_autograd.rerun.rewind.harm import Harm
from pytest_autograd.rerun.rewind.noter import Noter
from pytest_autograd.rerun.rewind.notes import MAX_BYTES
from pytest_autograd.rerun.rewind.second_run import SecondRun
from pytest_autograd.rerun.rewind.snapshots import Snapshots
from pytest_autograd.run.policies import Checks, RunPolicy

__tracebackhide__ = True

TRACED_STEPS = 10
MAX_OPS = 200  # With more outside modules in a step, their notes may cost a tenth of it at most.
_SECONDS_TO_REPORT_AN_OP = 4e-6
_MAX_PASSES = 256
_FEW = 8

UNTRACED = "the steps that were not traced were checked only for NaN, inf and divergence"
MODULES_ALONE = (
    f"a step has over {MAX_OPS} ops outside modules, so only the calls of modules were noted"
)
STEPS_IN_BACKWARD = "a step that is taken inside a backward pass was not watched"
CAPTURED = "the steps of a captured CUDA graph were not watched"
_NOT_BACK = "run again, the step gave finite values, so the fault depends on something not noted"


class Host(Protocol):
    """The runner of a script, a block or a child process."""

    collector: Collector

    def end_program(self, finding: Finding) -> None:
        """End the program, if that is wanted and leaves nobody waiting."""


class Rewinder(RunPolicy):
    """Watches the training on one engine."""

    wants_outer_calls = True

    def __init__(self, host: Host, adapter: Adapter, checks: Checks) -> None:
        recorders: Checks = [Noter, Harm, BatchRows]
        if host.collector.settings.snapshot is not None:
            recorders = [*recorders, Snapshots]
        super().__init__(adapter, host.collector, [*recorders, *checks])
        self.wants_outer_ops = True
        self._host = host
        self._trace = adapter.trace
        self._state = adapter.state
        self._is_tracing = self._is_warming_up = True
        self._traced_until = TRACED_STEPS  # A step's number.
        self._bad_passes = 0  # How many of the latest passes were not finite.
        self._harmless_faults = 0
        self._passes_without_step = self._updates_by_hand = self._last_pass_at = 0
        self._is_first_look = True  # A step with a closure is looked at after each call of it.
        self._operands: list[Tensor] = []  # Those of the op that waits for a look.
        self._largest_norm = 0.0
        self._ops, self._seconds, self._began_at, self._costly_steps = 0, 0.0, 0.0, 0
        self._notes_modules_alone = False

    def start(self) -> None:
        self.adapter.start(self.collector, self.checks, Level.OPS, self)
        self._context = self._trace.dispatch.context
        self._noter, self._harm = self._context.check(Noter), self._context.check(Harm)
        self._snapshots: Snapshots | None = self._context.handlers.get(Snapshots)

    def outer_call(
        self, op: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Finish | None:
        began, extras, finish = time.perf_counter(), self._state.extras, []
        if extras.is_capturing():
            self.collector.unwatched[CAPTURED] = None
            return None
        if not op and self._notes_modules_alone:
            self._want_ops(False)
        modes = extras.modes()

        def note() -> None:
            finish.append(self._note(op, function, (args, kwargs), modes))

        self._trace.guarded(note)
        if finish == [NotImplemented]:
            self._operands = tensors_in(args, self._state.engine.tensor_type)
            self._look()
            self._operands = []
            return None if self._is_tracing else self.outer_call(op, function, args, kwargs)
        if op:
            self._ops += 1
            self._seconds += time.perf_counter() - began + _SECONDS_TO_REPORT_AN_OP
        return finish[0] if finish else None

    def _note(self, name: str, function: Any, arguments: Any, modes: Modes) -> Any:
        """Return NotImplemented where the notes have to be looked at before this call."""
        noter, notes = self._noter, self._noter.notes
        if notes.size > MAX_BYTES:
            notes.size = 2 * sum(note.size for note in notes.alive())
        if notes.size > MAX_BYTES or len(notes.passes) > _MAX_PASSES or len(notes.bad_tests) > _FEW:
            return NotImplemented
        if not name:
            return noter.note_call(function, arguments, modes)
        if name == "grad" and notes.passes and self._updates_by_hand:
            return NotImplemented  # An update by hand begins here.
        op = op_named(name)
        targets = noter.targets_of(op, arguments)
        if targets and notes.passes and not op.changes_flag and name != "register_hook":
            is_update = any(map(noter.is_weight, targets))
            self._updates_by_hand += is_update and name != "set_grad"
            if is_update or (op.plain == "zero" and noter.is_gradient(targets[0])):
                return NotImplemented
        if self._notes_modules_alone and not op.aliases:
            return None
        return noter.note_op(op, function, arguments, modes, targets)

    def compiled_call(self) -> None:
        """Compiled code other than a module's may update the weights."""
        thread = self._state.thread
        if self._noter.notes.passes and not (thread.is_in_module or thread.step_depth):
            self._look()

    def before_clearing(self) -> None:
        if self._noter.notes.passes:
            self._look()

    def backward_ended(self) -> None:
        collector, thread = self.collector, self._state.thread
        self._passes_without_step += 1
        if not self._is_tracing:
            self._want_ops(True)  # An update by hand has to be seen.
            if thread.is_in_outer_call and not thread.step_depth:
                self._look()  # A step may follow within the same call.
            elif self._harm.was_updated_again():
                self._end()
            return
        was_bad, since, self._last_pass_at = self._bad_passes, self._last_pass_at, now()
        self._bad_passes = self._bad_passes + 1 if collector.saw_non_finite else 0
        collector.saw_non_finite = False
        if self._passes_without_step == 1:
            return
        self._updates_by_hand += any(x.written_at > since for _, x in self._state.leaves.pairs())
        has_updated = self._updates_by_hand >= TRACED_STEPS or not self._is_warming_up
        is_done = self._passes_without_step >= (TRACED_STEPS if has_updated else LONG_RUN)
        if (was_bad and self._harm.settle()) or (is_done and not self._bad_passes):
            self._stop_tracing()

    def step_started(self, optimizer: Any) -> None:
        self._is_first_look = True

    def step_due(self, step: OptimizerEvent) -> None:
        if self._trace.is_in_backward:
            self.collector.unwatched[STEPS_IN_BACKWARD] = None
            return
        is_first, self._is_first_look = self._is_first_look, False
        if is_first and not step.record.is_skipped and self._harm.has_any_of(step.parameters):
            self._end()
        if is_first:
            self._look(step)
        elif not step.optimizer.param_groups[0].get("line_search_fn"):
            self._look()  # A line search backs away from a trial point that overflows.
        else:
            self._clear()

    def step_ended(self, step: OptimizerEvent) -> None:
        if self._trace.is_in_backward:
            return
        self._passes_without_step = self._updates_by_hand = 0
        count, record = self.collector.step_count, step.record
        # Each time that the gradients triple, the next step is traced for the terms of its loss.
        norm = math.hypot(*(each.unclipped_norm or 0.0 for each in record.weights))
        has_grown = RANGE * self._largest_norm < norm < math.inf
        if has_grown or (self._is_warming_up and self._largest_norm < norm < math.inf):
            self._largest_norm = norm
        if not self._is_tracing:
            self._want_ops(not self._notes_modules_alone)
            if has_grown and not self._state.extras.is_capturing():
                self._trace_errors(len(self._state.optimizers))
            return
        is_spoilt = (self._bad_passes or self.collector.findings) and self._harm.settle()
        is_done = count >= self._traced_until and not self._bad_passes
        if is_spoilt or is_done or self._bad_passes >= LONG_RUN:
            self._stop_tracing()

    def check_suspects(self) -> None:
        """A check has evidence that later steps may disprove, so the first steps' trace goes on."""
        if self._is_warming_up:
            until = self.collector.step_count + len(self._state.optimizers) + 1
            self._traced_until = max(self._traced_until, min(until, LONG_RUN))

    def program_ended(self, error: BaseException | None) -> None:
        collector, notes = self.collector, self._noter.notes
        lost = Problem.DEVICE, Problem.OUT_OF_MEMORY
        if error is None or self._is_tracing or self._harm.has_any():
            self._look()
        elif self.adapter.classify(error).problem not in lost and (roots := notes.alive()):
            self._trace_errors()
            SecondRun(self._noter, notes.passes, with_other_ranks=False).run(roots, error)
            self._clear()
            for each in wrapped_errors(error):
                self.adapter.program_failed(each)
            if self._snapshots is not None:
                self._snapshots.save()
        self.adapter.conclude()
        self._harm.settle(is_last=True)
        if self._bad_passes >= _FEW:
            collector.remarks[f"the last {self._bad_passes} backward passes were not finite"] = None
        if collector.traced_passes < collector.backward_count:
            collector.unwatched[UNTRACED] = None

    def _look(self, step: OptimizerEvent | None = None) -> None:
        """Find out whether what was noted is finite, and run it again if it is not."""
        notes, harm = self._noter.notes, self._harm
        if self._is_tracing:
            if step and step.record.non_finite_parameters:
                self._trace.guarded(harm.before_bad_step)
                if self._snapshots and self._is_fault(step):
                    self._trace.guarded(self._snapshots.save)
            return
        found: list[tuple[bool, list[Tensor]]] = []
        self._trace.guarded(lambda: found.append(harm.non_finite(notes.passes, step)))
        has_bad_loss, leaves = found[0] if found else (False, [])
        if not (has_bad_loss or leaves or notes.bad_tests):
            self._bad_passes = 0 if notes.passes else self._bad_passes
            harm.explanation = harm.explanation if harm.has_any() else None
        elif self._bad_passes and harm.has_any():
            self._bad_passes += len(notes.passes)  # These follow from what has been reported.
        else:
            self._bad_passes += 1
            self._rewind(step, has_bad_loss, leaves)
        self._clear(step)

    def _rewind(
        self, step: OptimizerEvent | None, has_bad_loss: bool, leaves: list[Tensor]
    ) -> None:
        notes, harm, clues = self._noter.notes, self._harm, self.collector.clues
        is_scaled = step is not None and step.scaler is not None
        if not leaves or is_scaled:  # A loop may skip steps all the time, and has to stay quick.
            self._harmless_faults += 1
            if self._harmless_faults > _FEW and self._harmless_faults.bit_count() > 1:
                return
        ranks = harm.ranks()
        is_shared = ranks is not None and ranks.share_gradients
        is_fault = step is None or self._is_fault(step, has_bad_loss)
        self._trace_errors(1)
        if not is_fault:
            return
        self._trace.guarded(harm.before_bad_step)
        if step is not None and leaves and self._snapshots is not None:
            self._trace.guarded(self._snapshots.save)
        # The ranks have the same gradients only at a step. Elsewhere a pass might wait for them.
        is_together = is_shared and step is not None and bool(leaves)
        second = SecondRun(
            self._noter, () if is_shared and not is_together else notes.passes, is_together
        )
        try:
            second.run(notes.bad_tests)
        except Exception as error:
            self._trace.fault(error)
        clues.reason_not_replayable = second.reason_not_replayable
        self._trace.guarded(self._hand_over, second, has_bad_loss, leaves, is_scaled)
        self.collector.saw_non_finite = False

    def _hand_over(
        self, second: SecondRun, has_bad_loss: bool, leaves: list[Tensor], is_scaled: bool
    ) -> None:
        check, passes = self._context.check(NonFinite), self._noter.notes.passes
        if (
            check.adopt_origins(second.twins, [*(x.grad for x in leaves), *self._operands])
            or not passes
        ):
            return
        if self._harm.explanation is not None and not leaves:
            return
        self.collector.clues.reason_not_replayable = second.reason_not_replayable or _NOT_BACK
        if self._harm.ranks() is not None and not has_bad_loss:
            return  # It may have come from another rank.
        kind = Kind.NAN_FORWARD if has_bad_loss else Kind.NAN_GRADIENT
        victim = "the loss" if has_bad_loss else "a gradient"
        diagnosis = self._harm.describe(kind, victim, passes[-1].note.site, passes[0].number)
        if leaves and not is_scaled:
            check.follow_untraced(leaves, diagnosis)
        else:
            self._harm.warn(diagnosis)

    def _is_fault(self, step: OptimizerEvent, has_bad_loss: bool = False) -> bool:
        """Overflows are how a loss scaler finds its scale, but it never needs one below 1."""
        record, ranks = step.record, self._harm.ranks()
        has_bad_loss |= record.has_bad_loss
        is_fault = record.loss_scale is None or has_bad_loss or record.loss_scale < 1
        if ranks is None or not ranks.share_gradients or not record.non_finite_parameters:
            return is_fault
        return any(ranks.exchange(is_fault) or [is_fault])

    def _clear(self, step: OptimizerEvent | None = None) -> None:
        ended = time.perf_counter()
        is_costly = self._ops > MAX_OPS and self._seconds > (ended - self._began_at) / 10
        self._costly_steps = self._costly_steps + 1 if is_costly else 0
        self._ops, self._seconds, self._began_at = 0, 0.0, ended
        if self._costly_steps >= 3:  # One may have had an evaluation in it.
            self._notes_modules_alone = True
            self.collector.unwatched[MODULES_ALONE] = None
        if self._notes_modules_alone:
            self._noter.notes.clear(calls=None)
        elif step is None or self._is_tracing or len(self._state.optimizers) < 2:
            self._noter.notes.clear()
        else:
            self._trace.guarded(self._noter.keep_independent_of, [x for x, _ in step.parameters])

    def _want_ops(self, is_wanted: bool) -> None:
        if is_wanted != self.wants_outer_ops or not self._passes_without_step:
            self.wants_outer_ops = is_wanted
            self.adapter.wanted_ops_changed()

    def _trace_errors(self, steps: int = 0) -> None:
        """Warnings need an unbroken row of steps, so their checks stay off."""
        self._is_tracing, self._passes_without_step = True, 0
        self._traced_until = self.collector.step_count + steps
        checks = [each for each in self.checks if not _only_warns(each)]
        self.adapter.set_level(self.collector, Level.OPS, checks)

    def _stop_tracing(self) -> None:
        self.adapter.conclude(Level.OPS)
        if self._is_warming_up:
            self._noter.streams.find_generators(self.collector.spans.is_user_code)
        self._is_tracing = self._is_warming_up = False
        self.wants_outer_ops = True
        self.collector.clues.reason_not_replayable = self.collector.clues.spoilt_weight = ""
        self._clear()
        self.adapter.set_level(self.collector, Level.STEPS)
        self.collector.announce()

    def _end(self) -> None:
        if self._harm.error is not None:
            self._host.end_program(self._harm.error)


def _only_warns(check: type) -> bool:
    kinds = check.kinds if issubclass(check, Check) else ()
    return bool(kinds) and all(kind.severity is Severity.WARNING for kind in kinds)
