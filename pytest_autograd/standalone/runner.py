"""What a script, a `watch()` block and a child process share, beyond what a test does."""

import contextlib
import os
import pdb
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from autograd_diagnosis.compare.file import write_recording
from autograd_diagnosis.compare.recording import Recorded
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output import description, text
from autograd_diagnosis.output.cache import Command
from autograd_diagnosis.output.report import Report
from autograd_diagnosis.output.summary import closing_line, withdrawal
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.user_code import UserCode
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Settings
from pytest_autograd.rerun.compiled import COMPILED_CODE_CHECKS
from pytest_autograd.rerun.probe import probe_checks
from pytest_autograd.rerun.rewind.resume import Resumer
from pytest_autograd.rerun.rewind.rewinder import Rewinder
from pytest_autograd.run import debuggers
from pytest_autograd.run.children import RunChild
from pytest_autograd.run.output_files import OutputFiles
from pytest_autograd.run.policies import Checks, RunPolicy
from pytest_autograd.run.ranks import rank_and_world_size
from pytest_autograd.run.recordings import steps_in_words
from pytest_autograd.run.runner import Runner
from pytest_autograd.run.store import Store
from pytest_autograd.standalone.terminal import say, show

__tracebackhide__ = True

_REST_PER_SAVE = 20  # Between saves, the program runs this many times as long as one took.


class StandaloneRunner(Runner):
    """Stores and shows each finding as it comes, and may then end the program."""

    # Up to this many findings, each is saved at once. Later saves are spaced out in time: a save
    # writes all findings, so one for each would take quadratic time.
    saved_at_once: float = 20

    def __init__(
        self,
        hooks: Any,
        settings: Settings,
        run_child: RunChild,
        *,
        root: Path | None = None,
        owner: str | None = None,
        report: Path | None = None,
        html: Path | None = None,
        sarif: Path | None = None,
    ) -> None:
        """`owner` names the cache entry. Without one, nothing is cached."""
        self.root = root or Path.cwd()
        if html is not None:
            settings = replace(settings, record_history=True)
        super().__init__(hooks, Spans(self.root, UserCode(settings.user_code)), settings, run_child)
        self.command: Command | None = None
        # If this is set, it is called in the program's own thread for a finding that fails it.
        self.interrupt: Callable[[Finding], None] | None = None
        self.children.print_findings, self.children.report = True, report
        self.files = OutputFiles(self.root, report, sarif, html)
        self._owner = owner
        self._rank, self._world_size = rank_and_world_size()
        self._store = Store(self.root)
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._fatal: Finding | None = None
        self._has_reached_the_end = False
        self._has_stopped = False
        self._next_save = 0.0
        self._has_unsaved = False
        self._rewinders: list[Rewinder] = []

    @property
    def findings(self) -> list[Finding]:
        return self.collector.findings

    @property
    def runs(self) -> list[RunSummary]:
        summary = self.summary(self._owner, self._rank)
        summary = summary if self.collector.settings.describe else summary.undescribed()
        return [summary] if summary.passes else []

    @property
    def is_in_own_process(self) -> bool:
        """A forked child inherits the runner, but must not print or store for it."""
        return os.getpid() == self._pid

    def start(self) -> None:
        if self.files.are_wanted:  # Or a run that is killed would leave the last run's files.
            self.files.write_reports(Report(self.findings, self.runs), is_last=False)
            self.files.discard_page()
        super().start()
        self._patches.enter_context(self.watch_threads())

    def checks(self) -> Checks:
        probes = probe_checks(self.collector.settings)
        return [*super().checks(), *COMPILED_CODE_CHECKS, *probes]

    def policy_for(self, adapter: Adapter) -> RunPolicy:
        if not self.collector.settings.rewind:
            return super().policy_for(adapter)
        if adapter.state.extras.api is None:
            remark = (
                f"{adapter.state.engine.name} does not support --rewind, so it was traced in full"
            )
            self.collector.remarks[remark] = None
            return super().policy_for(adapter)
        policy = Rewinder if self.collector.settings.resume is None else Resumer
        self._rewinders.append(policy(self, adapter, self.checks()))
        return self._rewinders[-1]

    def backward_started(self) -> None:
        self._save_if_due()

    def recorded(self, recorded: Recorded) -> None:
        """Write and print at once, as the program may go on for hours."""
        first_steps, name = self.first_steps, self.collector.settings.record
        if first_steps.is_taken or not self.is_in_own_process:
            return
        super().recorded(recorded)
        if first_steps.same_steps:
            say(f"autograd: the same as the recording in {steps_in_words(first_steps.same_steps)}")
        if name is not None and (run := first_steps.run) is not None:
            self.files.write(Path(name), lambda file: write_recording(file, [run]))
            if Path(name) not in self.files.errors:
                steps = steps_in_words(len(run.steps))
                say(text.printable(f"autograd: recorded {steps} in {name}"))

    def end_program(self, finding: Finding) -> None:
        """Ending a worker thread could leave the program waiting for it, so that goes on."""
        if self.interrupt is not None and threading.get_ident() == self._thread:
            self.interrupt(finding)

    def settle(self, error: BaseException | None, is_cut_short: bool = False) -> None:
        """Report the findings that were deferred. `error` has ended the program, if given."""
        self.interrupt = None
        if not self.is_in_own_process:
            return
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        has_trained = self.collector.backward_count > 0
        self._has_reached_the_end = not is_cut_short and (
            error is None or (is_clean_exit and has_trained)
        )
        self.conclude(
            None if is_clean_exit or isinstance(error, KeyboardInterrupt) else error,
            not self._has_reached_the_end,
        )
        self.collector.announce()

    def stop(self) -> None:
        super().stop()
        self._has_stopped = True
        if self.is_in_own_process:
            self.save()
            self._store_description()
            self.say_closing_words()

    def say_closing_words(self) -> None:
        collector = self.collector
        for run in self.runs:
            if run.description and not run.rank:
                say(description.render(run))
        if collector.settings.record and self.first_steps.run is None and not self._rank:
            say(f"autograd: nothing was recorded in {text.printable(collector.settings.record)}")
        if collector.settings.compare and not (self.first_steps.is_taken or self._rank):
            say("autograd: nothing was compared, as no step was finished")
        messages = [*dict.fromkeys(collector.warnings), *collector.remarks, *collector.unwatched]
        for message in [*messages, *self._store.problems, *self.files.errors.values()]:
            say(f"autograd: {message}")
        if self.files.page is not None and not self._rank:
            say(f"autograd: the page is {self.files.page}")
        rank = "" if self._rank is None else f"rank {self._rank}: "
        line = closing_line(self.findings, self.runs, 1 + len(self.children.summaries))
        say(f"autograd: {rank}{line}")

    def revise(self, finding: Finding) -> Finding:
        notes = list(finding.notes)
        if self.collector.settings.from_backward > 1:  # The earlier steps were not counted.
            finding = replace(finding, step=0)
        # A warning's evidence spans many steps, and a child has told of its own findings.
        is_told = any(note.startswith("it arose") for note in notes)
        if finding.backward_number and finding.kind.severity is Severity.ERROR and not is_told:
            step = f", in step {finding.step}" if finding.step else ""
            notes.append(f"it arose at backward {finding.backward_number} of this run{step}")
        if self._rank is not None and finding.rank is None:
            notes.append(f"this is rank {self._rank} of {self._world_size}")
            finding = replace(finding, rank=self._rank)
        return super().revise(replace(finding, notes=tuple(notes)))

    def found(self, diagnosis: Diagnosis) -> None:
        finding = diagnosis.finding
        with self.paused():
            if len(self.findings) <= self.saved_at_once or self.collector.settings.keep_locals:
                self.save()
            else:
                self._has_unsaved = True
                self._handle_sigterm()
                self._save_if_due()
            is_shown = any(each.identity == finding.identity for each in self.children.printed)
            if not self.collector.settings.fails(finding):
                is_shown |= diagnosis.is_shown_by_another_rank
            if not is_shown:
                self.show(finding)
        if self.collector.settings.fails(finding):
            if self.collector.settings.keep_locals:
                self.stop_in_debugger(diagnosis, _stop_in_pdb)
            if not self.collector.settings.rewind:  # A rewind ends the run by its own rules.
                self._fatal = self._fatal or finding

    def show(self, finding: Finding) -> None:
        show(finding, self.root)

    def may_interrupt(self) -> None:
        if self._fatal is None or self.interrupt is None:
            return
        if threading.get_ident() == self._thread:
            finding, self._fatal = self._fatal, None
            self.interrupt(finding)
        else:
            # Ending a worker could leave the program waiting for it, so the owner's next op will.
            self.collector.has_news = True

    def withdrawn(self, finding: Finding) -> None:
        say(f"autograd: {withdrawal(finding, self.root)}")
        self.save()

    def pending(self) -> None:
        for rewinder in self._rewinders:
            rewinder.check_suspects()
        self._handle_sigterm()

    def _handle_sigterm(self) -> None:
        """Call this only once a finding could be lost, so that a healthy run has no handler."""
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)
            self._patches.callback(self._leave_sigterm)

    def save(self) -> None:
        began, self._has_unsaved = time.monotonic(), False
        self._store_findings()
        if self.files.are_wanted:
            found = Report(self.findings, self.runs)
            self.files.write_all(found, self.histories, is_last=self._has_stopped)
        ended = time.monotonic()
        self._next_save = ended + _REST_PER_SAVE * (ended - began)

    def _save_if_due(self) -> None:
        if self._has_unsaved and time.monotonic() >= self._next_save and self.is_in_own_process:
            self.save()

    def _store_findings(self) -> None:
        if self._owner is not None:
            owner = self._owner + (f" (rank {self._rank})" if self._rank else "")
            findings = self.findings
            if not findings and not self._has_reached_the_end:
                self._store.drop_if_passed(owner, self.collector.backward_count)
            else:
                self._store.replace(owner, findings, self.command)
            if not self._rank and (findings or self._has_reached_the_end):
                self._store.drop_ranks(self._owner, self._world_size)

    def _store_description(self) -> None:
        summary = self.summary(self._owner, self._rank)
        if self._owner is not None and summary.passes and not self._rank:
            self._store.replace_description(self._owner, summary)

    def _on_sigterm(self, number: int, frame: object) -> None:
        # The program's own handler may call the one that it has replaced, and expects no end.
        if signal.getsignal(signal.SIGTERM) != self._on_sigterm:
            return
        try:
            self.settle(None, is_cut_short=True)
            self.stop()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def _leave_sigterm(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            with contextlib.suppress(ValueError):  # Only the main thread may.
                signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _stop_in_pdb(error: BaseException) -> None:
    if debuggers.can_read_commands():
        pdb.post_mortem(error.__traceback__)
    else:
        say(debuggers.NO_TERMINAL)
