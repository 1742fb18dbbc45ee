"""Decides, step by step, whether a run goes on, is traced, is held or ends."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

from autograd_diagnosis.history.onset import RANGE
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.output.report import decode_finding, encode_finding
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.evidence import LONG_RUN
from autograd_diagnosis.trace.random_state import RandomStreams
from pytest_autograd.rerun.rewind import messages
from pytest_autograd.rerun.rewind.batches import cloned, rebuilt
from pytest_autograd.rerun.rewind.hold import Hold, drop_gradients
from pytest_autograd.rerun.rewind.loop import Indices, Loop
from pytest_autograd.rerun.rewind.models import Models
from pytest_autograd.rerun.rewind.monitor import Monitor, StepReading
from pytest_autograd.rerun.rewind.playback import Playback
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError
from pytest_autograd.rerun.rewind.snapshots import Snapshots
from pytest_autograd.rerun.rewind.tape import StepInputs, Tape
from pytest_autograd.rerun.rewind.tracer import Depth, Tracer
from pytest_autograd.rerun.rewind.untraced import (
    LOOP_ENDED,
    NO_CAUSE,
    NOT_BACK,
    BadStep,
    untraced_finding,
)

__tracebackhide__ = True

TRACED_STEPS = 10
_PASSES_WITHOUT_A_STEP = 1000  # After this many, the user is told at once.
_MAX_STEPS_BEFORE_RESUMING = 50


class Host(Protocol):
    """The runner of a script, a block or a child process."""

    collector: Collector
    adapters: list[Adapter]

    def checks(self) -> Sequence[type[Check]]: ...

    def tell(self, message: str) -> None:
        """Print a message now."""

    def show_findings(self) -> None:
        """Print and store what is new, and stop in the debugger, but let the program live."""

    def abort(self, finding: Finding) -> NoReturn:
        """End the program."""


class Rewinder:
    """Watches the training on one engine.

    A run is healthy until its first bad step. From then on every step is held, while the loop is
    given that step again. A resumed run is held until its snapshot is loaded, and is then played
    the same way.
    """

    def __init__(self, host: Host, adapter: Adapter, loop: Loop) -> None:
        self._host = host
        self._collector = collector = host.collector
        self._loop = loop
        self._engine = adapter.state.engine
        self._tracer = Tracer(adapter, collector, host.adapters, host.checks)
        self._streams = RandomStreams(adapter.state.extras)
        self._models = Models(adapter.state, self._streams, collector.spans.is_user_code)
        self._tape = Tape(self._engine, self._streams, self._models)
        self._monitor = Monitor(adapter.state, collector, self._models)
        self._hold = Hold()
        self._steps = 0
        self._passes = 0
        self._scaler: Any = None  # That of the latest step.
        self._has_stepped = False
        self._is_in_step = False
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
        self._snapshots = Snapshots(collector, loop, self._models)
        self._held_steps = 0  # Those before the snapshot is loaded.
        self._verdict: Finding | None = None

    @property
    def _is_healthy(self) -> bool:
        return self._playback is None and not self._awaits_snapshot

    def start(self) -> None:
        self._switch_trace()

    def stop(self) -> None:
        self._hold.end()
        self._tracer.switch(Depth.OFF)

    def next_batch(self, loader: str, fetch: Callable[[], tuple[Any, Indices]]) -> Any:
        if self._playback is not None:
            with self._tracer.unseen():
                if (again := self._playback.next_batch(loader)) is not None:
                    batch = rebuilt(again.batch, self._engine.tensor_type, cloned)
                    self._tracer.label(batch, again.indices)
                    return batch
        try:
            batch, indices = fetch()
        except StopIteration:
            self._tape.loader_ended(loader, self._passes)
            raise
        with self._tracer.unseen():
            if self._playback is None:
                self._tape.add(loader, batch, indices, self._passes)
            if self._tracer.finds_errors:
                self._tracer.label(batch, indices)
        return batch

    def backward_started(self, roots: Sequence[Any], accumulates: bool) -> None:
        self._passes += 1
        if not self._tracer.is_on:
            self._collector.backward_count += 1
            self._collector.listener.backward_started()
        if accumulates:
            with self._tracer.unseen():
                self._monitor.note_pass(roots)
        if self._passes == _PASSES_WITHOUT_A_STEP and not self._has_stepped:
            self._host.tell(messages.no_step_yet(self._passes))

    def stepped_in_backward(self) -> None:
        self._collector.remarks[messages.STEPS_IN_BACKWARD] = None

    def step_started(self, optimizer: Any, scaler: Any) -> None:
        if self._verdict is not None:  # The program has caught its end, and trains on.
            self._host.abort(self._verdict)
        self._hold.end()
        self._models.meet(optimizer)
        self._has_stepped = self._collector.has_optimizer = True
        self._scaler, self._is_in_step, self._looks = scaler, True, 0

    def run_closure(self, optimizer: Any, closure: Callable[[], Any]) -> Any:
        """A closure that holds all of a step's passes is run again at once, where it goes bad."""
        self._hold.end()
        random = None
        if self._is_healthy and not self._monitor.passes:
            with self._tracer.unseen():
                random = self._streams.read()
        result = closure()
        if self._looks and optimizer.param_groups[0].get("line_search_fn") and self._is_healthy:
            return result  # A line search backs away from a trial point that overflows.
        has_passes = self._monitor.passes > 0
        self._look(optimizer)
        if self._bad is not None and random is not None and has_passes and self._are_ranks_ready():
            self._tracer.switch(Depth.ERRORS)
            with self._tracer.unseen():
                drop_gradients(optimizer)
                self._streams.restore(random)
                self._models.restore_buffers(self._bad.take.buffers)
            self._count_from(self._bad.take)
            result = closure()
            self._look(optimizer)
        self._hold_if_needed(optimizer)
        return result

    def examine(self, optimizer: Any) -> None:
        """The gradients are there, and no weight has been touched."""
        self._look(optimizer)
        self._hold_if_needed(optimizer)

    def step_finished(self, optimizer: Any, is_skipped: bool = False) -> None:
        self._hold.end()
        self._is_in_step = False
        if self._is_healthy:
            self._steps += not is_skipped
            with self._tracer.unseen():
                self._tape.step_ended(self._collector.backward_count)
            if not self._tracer.is_on and self._steps >= self._probed_step and not self._is_resumed:
                self._collector.step_count = self._steps
                return
        elif self._awaits_snapshot:
            self._resume_if_due(optimizer)
        else:
            self._play_on()
        self._switch_trace()

    def traced_step_ended(self) -> None:
        if not self._is_in_step:
            self._switch_trace()

    def check_suspects(self) -> None:
        """A check has evidence that later steps may still disprove."""
        self._suspected_until = self._steps + len(self._models.optimizers)

    def compiled_call(self) -> None:
        """Eager code rounds and draws otherwise, so a healthy run gives up the trace instead."""
        if self._is_resumed or not self._is_healthy:
            return
        if self._is_warming_up:
            self._collector.remarks[messages.STAYS_COMPILED] = None
        self._has_compiled_code, self._is_warming_up = True, False
        self._tracer.switch(Depth.OFF)

    def conclude(self, error: BaseException | None) -> None:
        """The program has ended, perhaps with `error`."""
        self._hold.end()
        remarks = self._collector.remarks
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
        elif self._is_healthy and not self._tracer.finds_errors:
            remarks[messages.watched(self._steps, self._has_compiled_code)] = None
            if error is not None and self._first_error() is None:
                remarks[messages.failed_untraced(self._steps + 1, self._tape.current.passes)] = None
                with self._tracer.unseen():
                    takes = self._tape.up_to_unfinished_step()
                    self._snapshots.save(takes, self._steps + 1, self._scaler)

    def _look(self, optimizer: Any) -> None:
        signs, has_passes = None, self._monitor.passes > 0
        with self._tracer.unseen():
            signs = self._monitor.read(optimizer, self._scaler)
            if self._is_healthy and not self._looks:
                self._record(optimizer, signs)
        self._looks += 1
        if signs is None or not signs.non_finite_parameters:
            return
        if not self._is_healthy and not has_passes:
            return  # These gradients are left over from the pass that an earlier step was held for.
        if self._awaits_snapshot and self._snapshots.to_resume().step > 1:
            return
        if not self._is_bad_on_some_rank(signs):
            return
        if self._bad is None:
            self._begin_rewind(signs)
        if self._tracer.finds_errors:
            self._end_with_cause(optimizer)

    def _record(self, optimizer: Any, signs: StepReading) -> None:
        step = self._steps + 1
        self._monitor.record(optimizer, step, signs, self._tape.latest_fetches)
        if signs.non_finite_parameters:
            return
        if signs.has_bad_loss and not self._tracer.finds_errors:
            self._collector.remarks.setdefault(messages.BAD_LOSS_ONLY)
        # Each time that the gradients triple, the next step is traced for the terms of its loss.
        norm = math.hypot(*signs.norms.values())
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

    def _is_bad_on_some_rank(self, signs: StepReading) -> bool:
        """Under a loss scaler, only the rank whose own loss is bad can tell it from an overflow."""
        ranks = self._loop.ranks(self._models.trained)
        if ranks is None or not ranks.share_gradients:
            return signs.is_bad
        return any(ranks.exchange(signs.is_bad) or [signs.is_bad])

    def _are_ranks_ready(self) -> bool:
        """To run a closure again adds collectives, so all ranks have to do it or none."""
        ranks = self._loop.ranks(self._models.trained)
        return ranks is None or ranks.exchange(True) is not None

    def _begin_rewind(self, signs: StepReading) -> None:
        with self._tracer.unseen():
            site = self._tracer.adapter.state.sites.capture("step", sys._getframe())
            take = self._tape.current if self._playback is None else self._playback.bad
            self._bad = BadStep(self._steps + 1, self._collector.backward_count, site, signs, take)
            if self._playback is not None:
                return
            takes = self._tape.up_to_this_step()
            self._collector.vitals.spoilt_weight = self._models.spoilt_weight()
            self._playback = Playback(takes, self._streams, self._models)
            self._awaits_snapshot = False
            for fetch in (fetch for each in takes for fetch in each.fetches):
                self._tracer.label(fetch.batch, fetch.indices)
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
        self._collector.step_count, self._collector.backward_count = self._steps, take.passes

    def _end_with_cause(self, optimizer: Any) -> NoReturn:
        self._tracer.adapter.optimizers.step_held(optimizer)
        self._host.show_findings()
        finding = self._first_error()
        # The rank with the cause has printed it by now, so no launcher can kill it too early.
        if (ranks := self._loop.ranks(self._models.trained)) is not None:
            root = self._collector.spans.root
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
        return next((f for f in self._collector.findings if f.severity is Severity.ERROR), None)

    def _report_untraced(self, reason: str) -> Finding:
        assert self._bad is not None
        diagnosis = untraced_finding(self._bad, reason, self._collector, self._engine.name)
        self._collector.report(diagnosis)
        return diagnosis.finding

    def _switch_trace(self) -> None:
        if not self._tracer.can_switch:
            return
        if self._has_stepped:
            self._collector.step_count = self._steps
        # A few steps prove little, so the trace follows a suspicion for as long as a check would.
        is_settled = self._steps > self._suspected_until or self._steps >= LONG_RUN
        if self._is_warming_up and self._steps >= TRACED_STEPS and is_settled and self._is_healthy:
            self._is_warming_up = False
            self._tracer.adapter.conclude()
            self._tracer.switch(Depth.OFF)
            self._collector.announce()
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
            self._collector.vitals.recalled = saved.onset
            self._steps, self._awaits_snapshot = saved.step - 1, False
            self._snapshots.release()
        if self._playback is None:
            raise SnapshotError(f"the snapshot {saved.file} could not be loaded into this program")
        self._play_on()
