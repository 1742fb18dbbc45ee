"""Decides, step by step, whether a run goes on, is traced, is held or ends."""

import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from autograd_diagnosis.history.onset import RANGE
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.output.report import decode_finding, encode_finding
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.containers import cloned, rebuilt
from autograd_diagnosis.trace.events import Fetch, OptimizerEvent
from autograd_diagnosis.trace.evidence import LONG_RUN
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.random_state import RandomState, RandomStreams
from autograd_diagnosis.trace.steps import parameters_of
from pytest_autograd.rerun.rewind import messages
from pytest_autograd.rerun.rewind.hold import Hold, drop_gradients
from pytest_autograd.rerun.rewind.models import Models
from pytest_autograd.rerun.rewind.playback import Playback
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError
from pytest_autograd.rerun.rewind.snapshots import Snapshots
from pytest_autograd.rerun.rewind.tape import StepInputs, Tape, loader_name
from pytest_autograd.rerun.rewind.tracer import Depth, Tracer
from pytest_autograd.rerun.rewind.untraced import (
    LOOP_ENDED,
    NO_CAUSE,
    NOT_BACK,
    BadStep,
    untraced_finding,
)
from pytest_autograd.run.policies import Checks, RunPolicy

__tracebackhide__ = True

TRACED_STEPS = 10
_PASSES_WITHOUT_A_STEP = 1000  # After this many, the user is told at once.
_MAX_STEPS_BEFORE_RESUMING = 50


class Host(Protocol):
    """The runner of a script, a block or a child process."""

    collector: Collector

    def tell(self, message: str) -> None:
        """Print a message now."""

    def show_findings(self) -> None:
        """Print and store what is new, and stop in the debugger, but let the program live."""

    def abort(self, finding: Finding) -> NoReturn:
        """End the program."""


class Rewinder(RunPolicy):
    """Watches the training on one engine.

    A run is healthy until its first bad step. From then on every step is held, while the loop is
    given that step again. A resumed run is held until its snapshot is loaded, and is then played
    the same way.
    """

    def __init__(self, host: Host, adapter: Adapter, checks: Checks) -> None:
        super().__init__(adapter, host.collector, checks)
        collector = host.collector
        self._host = host
        self._extras = adapter.state.extras
        self._engine = adapter.state.engine
        self._tracer = Tracer(adapter, collector, checks)
        self._streams = RandomStreams(adapter.state.extras)
        self._models = Models(adapter.state, self._streams, collector.spans.is_user_code)
        self._tape = Tape(self._engine, self._streams, self._models)
        self._hold = Hold()
        self._steps = 0
        self._passes = 0
        self._scaler: Any = None  # That of the latest step.
        self._has_stepped = False
        self._passes_at_look = 0
        self._random_at_step: RandomState | None = None
        self._looks = 0  # How often this step's gradients were looked at.
        self._is_warming_up = collector.settings.resume is None
        self._suspected_until = 0
        self._has_compiled_code = False
        self._probed_step = 0  # This step is traced for the terms of its loss.
        self._probed_norm = 0.0
        self._bad: BadStep | None = None
        self._playback: Playback | None = None
        self._is_resumed = collector.settings.resume is not None
        self._awaits_snapshot = self._is_resumed
        self._snapshots = Snapshots(collector, self._extras, self._models)
        self._held_steps = 0  # Those before the snapshot is loaded.
        self._verdict: Finding | None = None

    @property
    def _is_healthy(self) -> bool:
        return self._playback is None and not self._awaits_snapshot

    def start(self) -> None:
        self.adapter.start(self.collector, self.checks, Level.STEPS, self)
        self._switch_trace()

    def stop(self) -> None:
        self._hold.end()
        super().stop()

    def next_batch(self, fetch: Fetch, load: Callable[[], None]) -> None:
        loader = loader_name(fetch.dataset, fetch.sampler)
        if self._playback is not None:
            with self._tracer.unseen():
                if (again := self._playback.next_batch(loader)) is not None:
                    fetch.batch = rebuilt(again.batch, self._engine.tensor_type, cloned)
                    fetch.indices = again.indices
                    return
        try:
            load()
        except StopIteration:
            self._tape.loader_ended(loader, self._passes)
            raise
        if self._playback is None:
            with self._tracer.unseen():
                self._tape.add(loader, fetch.batch, fetch.indices, self._passes)

    def backward_ended(self) -> None:
        self._passes += 1
        if self._passes == _PASSES_WITHOUT_A_STEP and not self._has_stepped:
            self._host.tell(messages.no_step_yet(self._passes))

    def step_started(self, optimizer: Any) -> None:
        if self._is_in_backward():
            self.collector.unwatched[messages.STEPS_IN_BACKWARD] = None
            return
        if self._verdict is not None:  # The program has caught its end, and trains on.
            self._host.abort(self._verdict)
        self._hold.end()
        self._has_stepped, self._looks, self._random_at_step = True, 0, None
        with self._tracer.unseen():
            self._models.meet(optimizer)
            self._models.find_models()
            if self._is_healthy and self._passes == self._passes_at_look:
                self._random_at_step = self._streams.read()

    def step_due(self, step: OptimizerEvent, closure: Callable[[], Any] | None) -> None:
        """A closure that holds all of a step's passes is run again at once, where it goes bad."""
        optimizer, self._scaler = step.optimizer, step.scaler
        if self._is_in_backward():
            return
        self._hold.end()
        if self._looks and optimizer.param_groups[0].get("line_search_fn") and self._is_healthy:
            return  # A line search backs away from a trial point that overflows.
        self._look(step)
        random = self._random_at_step
        if self._bad is not None and closure and random is not None and self._are_ranks_ready():
            self._tracer.switch(Depth.ERRORS)
            with self._tracer.unseen():
                drop_gradients(optimizer)
                self._streams.restore(random)
                self._models.restore_buffers(self._bad.take.buffers)
            self._count_from(self._bad.take)
            closure()
            self._look(step)
        self._hold_if_needed(optimizer)

    def step_ended(self, step: OptimizerEvent) -> None:
        if self._is_in_backward():
            return
        self._hold.end()
        if self._is_healthy:
            self._steps += not step.record.is_skipped
            with self._tracer.unseen():
                self._tape.step_ended(self.collector.backward_count)
        elif self._awaits_snapshot:
            self._resume_if_due(step.optimizer)
        else:
            self._play_on()
        self._switch_trace()

    def _is_in_backward(self) -> bool:
        backward = self.adapter.trace.thread.backward
        return backward is not None and not backward.is_over

    def check_suspects(self) -> None:
        """A check has evidence that later steps may still disprove."""
        self._suspected_until = self._steps + len(self._models.optimizers)

    def compiled_call(self) -> None:
        """Eager code rounds and draws otherwise, so a healthy run gives up the trace instead."""
        if self._is_resumed or not self._is_healthy:
            return
        if self._is_warming_up:
            self.collector.unwatched[messages.STAYS_COMPILED] = None
        self._has_compiled_code, self._is_warming_up = True, False
        self._tracer.switch(Depth.OFF)

    def program_ended(self, error: BaseException | None) -> None:
        self.adapter.conclude()
        self._hold.end()
        remarks = self.collector.remarks
        if self.collector.traced_passes < self.collector.backward_count:
            self.collector.unwatched[messages.UNTRACED_STEPS] = None
        if self._verdict is not None or not self._passes:
            return
        if not self._has_stepped:
            remarks[messages.NO_OPTIMIZER] = None
        elif self._bad is not None:
            self._verdict = self._first_error() or self._report_untraced(LOOP_ENDED)
        elif self._awaits_snapshot:
            remarks[messages.NEVER_RESUMED] = None
        elif self._playback is not None and self._first_error() is None:
            remarks[messages.resume_cut_short(self._steps + 1, self._playback.played)] = None
        elif self._is_healthy and not self._tracer.finds_errors and error is not None:
            self._note_untraced_failure()

    def _note_untraced_failure(self) -> None:
        if self._first_error() is None:
            remark = messages.failed_untraced(self._steps + 1, self._tape.current.passes)
            self.collector.remarks[remark] = None
            with self._tracer.unseen():
                takes = self._tape.up_to_unfinished_step()
                self._snapshots.save(takes, self._steps + 1, self._scaler)

    def _look(self, step: OptimizerEvent) -> None:
        record, spoilt = step.record, []
        has_passes, self._passes_at_look = self._passes > self._passes_at_look, self._passes
        with self._tracer.unseen():
            spoilt = record.non_finite_parameters
            if self._looks or (has_passes and self._models.optimizer_count > 1):
                spoilt = self._with_non_finite_gradients()
            if self._is_healthy and not self._looks and not spoilt:
                self._plan_probe(record)
        self._looks += 1
        if not spoilt:
            return
        if not self._is_healthy and not has_passes:
            return  # These gradients are left over from the pass that an earlier step was held for.
        if self._awaits_snapshot and self._snapshots.to_resume().step > 1:
            return
        if not self._is_bad_on_some_rank(record):
            return
        if self._bad is None:
            self._begin_rewind(record, spoilt)
        if self._tracer.finds_errors:
            self._end_with_cause(step.optimizer)

    def _with_non_finite_gradients(self) -> list[str]:
        """One pass may feed several optimizers, and then none of them may step."""
        state = self.adapter.state
        held = [each for optimizer in self._models.optimizers for each in parameters_of(optimizer)]
        held = [each for each in held if each.grad is not None]
        finite = state.are_finite([each.grad for each in held])
        path_of = state.sites.modules.path
        return [path_of(x) or "a weight" for x, ok in zip(held, finite, strict=True) if not ok]

    def _plan_probe(self, record: StepRecord) -> None:
        step = self._steps + 1
        if record.has_bad_loss and not self._tracer.finds_errors:
            self.collector.remarks.setdefault(messages.BAD_LOSS_ONLY)
        # Each time that the gradients triple, the next step is traced for the terms of its loss.
        norm = math.hypot(*(each.unclipped_norm or 0.0 for each in record.weights))
        if self._is_warming_up or norm > RANGE * self._probed_norm:
            self._probed_norm = max(norm, self._probed_norm)
            if not self._is_warming_up and not self._has_compiled_code:
                self._probed_step = step + len(self._models.optimizers)

    def _hold_if_needed(self, optimizer: Any) -> None:
        if self._is_healthy:
            return
        playback = self._playback
        if self._bad is None and playback is not None and playback.is_at_last_take:
            self._host.tell(messages.resumed_cleanly(self._steps + 1, playback.bad.flaw))
            self._playback = None
            return
        with self._tracer.unseen():
            self._hold.begin(optimizer)

    def _is_bad_on_some_rank(self, record: StepRecord) -> bool:
        """Under a loss scaler, only the rank whose own loss is bad can tell it from an overflow."""
        # Overflows are how a scaler finds its scale, but it never needs one below 1.
        is_bad = record.loss_scale is None or record.has_bad_loss or record.loss_scale < 1
        ranks = self._extras.ranks(self._models.trained)
        if ranks is None or not ranks.share_gradients:
            return is_bad
        return any(ranks.exchange(is_bad) or [is_bad])

    def _are_ranks_ready(self) -> bool:
        """To run a closure again adds collectives, so all ranks have to do it or none."""
        ranks = self._extras.ranks(self._models.trained)
        return ranks is None or ranks.exchange(True) is not None

    def _begin_rewind(self, record: StepRecord, spoilt: list[str]) -> None:
        with self._tracer.unseen():
            site = self._tracer.adapter.state.sites.capture("step", sys._getframe())
            take = self._tape.current if self._playback is None else self._playback.bad
            self._bad = BadStep(
                self._steps + 1, self.collector.backward_count, site, record, spoilt, take
            )
            if self._playback is not None:
                return
            takes = self._tape.up_to_this_step()
            self.collector.clues.spoilt_weight = self._models.spoilt_weight()
            self._playback = Playback(takes, self._streams, self._models)
            self._awaits_snapshot = False
            if not self._tracer.finds_errors:
                self._host.tell(messages.rewinding(self._steps + 1))
            self._snapshots.save(takes, self._steps + 1, self._scaler)

    def _play_on(self) -> None:
        assert self._playback is not None
        if self._playback.is_at_last_take:
            self._end(self._report_untraced(NOT_BACK))
        with self._tracer.unseen():
            self._playback.advance()
        self._count_from(self._playback.bad)

    def _count_from(self, take: StepInputs) -> None:
        """A step that is run again keeps its number, and its passes keep theirs."""
        collector = self.collector
        collector.step_count, collector.backward_count = self._steps, take.passes
        collector.traced_passes = min(collector.traced_passes, take.passes)

    def _end_with_cause(self, optimizer: Any) -> NoReturn:
        self._tracer.adapter.optimizers.step_held(optimizer)
        self._host.show_findings()
        finding = self._first_error()
        # The rank with the cause has printed it by now, so no launcher can kill it too early.
        if (ranks := self._extras.ranks(self._models.trained)) is not None:
            root = self.collector.spans.root
            theirs = ranks.exchange(finding and encode_finding(finding, root)) or []
            if finding is None and any(theirs):
                finding = decode_finding(next(filter(None, theirs)), root)
        self._end(finding or self._report_untraced(NO_CAUSE))

    def _end(self, finding: Finding) -> NoReturn:
        self._verdict = finding
        if self._bad is not None:
            with self._tracer.unseen():
                self._models.restore_buffers(self._bad.take.buffers)
        self._host.show_findings()
        self._host.abort(finding)

    def _first_error(self) -> Finding | None:
        return next((f for f in self.collector.findings if f.severity is Severity.ERROR), None)

    def _report_untraced(self, reason: str) -> Finding:
        assert self._bad is not None
        diagnosis = untraced_finding(self._bad, reason, self.collector, self._engine.name)
        self.collector.report(diagnosis)
        return diagnosis.finding

    def _switch_trace(self) -> None:
        if self._has_stepped:
            self.collector.step_count = self._steps
        # A few steps prove little, so the trace follows a suspicion for as long as a check would.
        is_settled = self._steps > self._suspected_until or self._steps >= LONG_RUN
        if self._is_warming_up and self._steps >= TRACED_STEPS and is_settled and self._is_healthy:
            self._is_warming_up = False
            self.adapter.conclude(Level.OPS)
            self._tracer.switch(Depth.OFF)
            self.collector.announce()
        if not self._is_healthy:
            depth = Depth.ERRORS
        elif self._is_warming_up or self._is_resumed:
            depth = Depth.FULL
        elif self._steps < self._probed_step and not self._has_compiled_code:
            depth = Depth.TERMS
        else:
            depth = Depth.OFF
        self._tracer.switch(depth)

    def _resume_if_due(self, optimizer: Any) -> None:
        """The script shows its optimizers, and through them its model, only by stepping."""
        saved = self._snapshots.to_resume()
        self._held_steps += 1
        if not saved.is_due(self._models, optimizer):
            if self._held_steps < _MAX_STEPS_BEFORE_RESUMING:
                return
            count = len(self._models.optimizers)
            raise SnapshotError(messages.other_optimizers(saved.file, saved.optimizer_count, count))
        with self._tracer.unseen():
            takes = saved.load_into(self._models, self._scaler)
            self._playback = Playback(takes, self._streams, self._models)
            self.collector.clues.recalled = saved.onset
            self._steps, self._awaits_snapshot = saved.step - 1, False
            self._snapshots.release()
        if self._playback is None:
            raise SnapshotError(f"the snapshot {saved.file} could not be loaded into this program")
        self._play_on()
