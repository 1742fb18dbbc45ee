"""Decides when a run is only noted, when its notes run again, when it is traced and when it ends.

The checks of the run see the second run of a bad step, and then the program itself goes on under
the trace for a moment. So the same rules as in the full trace say whether the step did harm.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from autograd_diagnosis.history.onset import RANGE
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.recorders.batch_rows import BatchRows
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import Problem
from autograd_diagnosis.trace.events import OptimizerEvent, tensors_in
from autograd_diagnosis.trace.evidence import LONG_RUN
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.policy import Finish
from autograd_diagnosis.trace.tables import now
from pytest_autograd.rerun.rewind.bad_steps import BadSteps, is_beyond_overflow
from pytest_autograd.rerun.rewind.harm import Harm, NonFiniteValues
from pytest_autograd.rerun.rewind.noter import Arguments, Noter
from pytest_autograd.rerun.rewind.op_cost import MODULES_ALONE, OpCost
from pytest_autograd.rerun.rewind.snapshots import Snapshots
from pytest_autograd.run.policies import Checks, RunPolicy

__tracebackhide__ = True

TRACED_STEPS = 10
_MANY_BAD_PASSES = 8

UNTRACED = "the steps that were not traced were checked only for NaN, inf and divergence"
STEPS_IN_BACKWARD = "a step that is taken inside a backward pass was not watched"
CAPTURED = "the steps of a captured CUDA graph were not watched"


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
        self._passes_without_step = self._updates_by_hand = self._last_pass_at = 0
        self._is_first_check = True  # A step with a closure is checked after each call of it.
        self._largest_norm = 0.0
        self._op_cost = OpCost()

    def start(self) -> None:
        self.adapter.start(self.collector, self.checks, Level.OPS, self)
        context = self._trace.dispatch.context
        self._noter, self._harm = context.check(Noter), context.check(Harm)
        self._bad_steps = BadSteps(context)

    def outer_call(
        self, op: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Finish | None:
        began_at, noter = time.perf_counter(), self._noter
        if self._state.extras.is_capturing():
            self.collector.unwatched[CAPTURED] = None
            return None
        arguments, traits = (args, kwargs), op_named(op) if op else None
        if traits is None and self._op_cost.is_too_high and self.wants_outer_ops:
            self._want_ops(False)
        if noter.notes.is_full() or (traits and self._uses_gradients(traits, arguments)):
            self._check_notes(operands=tensors_in(args, self._state.engine.tensor_type))
            if self._is_tracing:
                return None
        if traits is None:
            return noter.note(None, function, arguments)
        if self._op_cost.is_too_high and not traits.aliases:
            return None
        finish = noter.note(traits, function, arguments)
        self._op_cost.op_noted(began_at)
        return finish

    def _uses_gradients(self, op: Op, arguments: Arguments) -> bool:
        """Say whether an op applies or clears, by hand, gradients that have not been looked at."""
        noter = self._noter
        if not noter.notes.passes or op.changes_flag or op.name == "register_hook":
            return False
        if op.name == "grad":
            return self._updates_by_hand > 0  # The next such update begins with this read.
        with self._state.engine.unobserved():
            targets = noter.targets_of(op, arguments)
            if any(map(noter.is_weight, targets)):
                self._updates_by_hand += op.name != "set_grad"
                return True
            return op.plain == "zero" and any(map(noter.is_gradient, targets))

    def compiled_call(self) -> None:
        """Compiled code other than a module's may update the weights."""
        thread = self._state.thread
        if self._noter.notes.passes and not (thread.is_in_module or thread.step_depth):
            self._check_notes()

    def before_clearing(self) -> None:
        if self._noter.notes.passes:
            self._check_notes()

    def backward_ended(self) -> None:
        collector, thread = self.collector, self._state.thread
        self._passes_without_step += 1
        if not self._is_tracing:
            self._want_ops(True)  # An update by hand has to be seen.
            if thread.is_in_outer_call and not thread.step_depth:
                self._check_notes()  # A step may follow within the same call.
            elif self._harm.was_updated_again():
                self._end_program()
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
        self._is_first_check = True

    def step_due(self, step: OptimizerEvent) -> None:
        if self._trace.is_in_backward:
            self.collector.unwatched[STEPS_IN_BACKWARD] = None
            return
        is_first, self._is_first_check = self._is_first_check, False
        if (
            is_first
            and not step.record.is_skipped
            and self._harm.has_spoilt_any_of(step.parameters)
        ):
            self._end_program()
        if is_first:
            self._check_notes(step)
        elif not step.optimizer.param_groups[0].get("line_search_fn"):
            self._check_notes()  # A line search backs away from a trial point that overflows.
        else:
            self._clear()

    def step_ended(self, step: OptimizerEvent) -> None:
        if self._trace.is_in_backward:
            return
        self._passes_without_step = self._updates_by_hand = 0
        count, record = self.collector.step_count, step.record
        # Each time that the gradients triple, the next step is traced for the terms of its loss.
        norm = record.unclipped_norm
        has_grown = RANGE * self._largest_norm < norm < math.inf
        if has_grown or (self._is_warming_up and self._largest_norm < norm < math.inf):
            self._largest_norm = norm
        if not self._is_tracing:
            if self._bad_passes and not self._harm.has_spoilt_weights():
                self._harm.settle()
            self._want_ops(not self._op_cost.is_too_high)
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
        if error is None or self._is_tracing or self._harm.has_spoilt_weights():
            self._check_notes()
        elif self.adapter.classify(error).problem not in lost and notes.alive():
            self._trace_errors()
            self._bad_steps.run_failed_step_again(error)
        self.adapter.conclude()
        self._harm.settle(is_last=True)
        if self._bad_passes >= _MANY_BAD_PASSES:
            collector.remarks[f"the last {self._bad_passes} backward passes were not finite"] = None
        if collector.traced_passes < collector.backward_count:
            collector.unwatched[UNTRACED] = None

    def _check_notes(
        self, step: OptimizerEvent | None = None, operands: Sequence[Tensor] = ()
    ) -> None:
        """Find out whether what was noted is finite, and run it again if it is not."""
        notes, harm = self._noter.notes, self._harm
        if self._is_tracing:
            if (
                step is not None
                and step.record.non_finite_parameters
                and not harm.has_spoilt_weights()
            ):
                self._bad_steps.traced_step_due(step)
            return
        bad = NonFiniteValues()
        self._trace.guarded(harm.find_non_finite, bad, notes.passes, step)
        if not (bad.has_bad_loss or bad.leaves or notes.bad_reads):
            self._bad_passes = 0 if notes.passes else self._bad_passes
            if harm.explanation is not None and not harm.has_spoilt_weights():
                harm.explanation = None
        elif self._bad_passes and harm.has_spoilt_weights():
            self._bad_passes += len(notes.passes)  # These follow from what has been reported.
        elif harm.has_another_rank_just_spoilt_weights():
            self._bad_passes += len(notes.passes)
            if step is not None and not step.record.is_skipped:
                self._end_program()
        else:
            self._bad_passes += 1
            verdict = self._bad_steps.judge(step, bad)
            # The next step is traced, to see whether a scaler's overflows come to an end.
            if verdict.is_fault or (step is not None and not is_beyond_overflow(step)):
                self._trace_errors(1)
            if verdict.is_fault:
                self._bad_steps.run_again(verdict, step, bad, operands)
        self._clear(step)

    def _clear(self, step: OptimizerEvent | None = None) -> None:
        self._op_cost.step_ended()
        if self._op_cost.is_too_high:
            self.collector.unwatched[MODULES_ALONE] = None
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

    def _end_program(self) -> None:
        if self._harm.error is not None:
            self._host.end_program(self._harm.error)


def _only_warns(check: type) -> bool:
    kinds = check.kinds if issubclass(check, Check) else ()
    return bool(kinds) and all(kind.severity is Severity.WARNING for kind in kinds)
