"""Detection in a child process, which hands what it finds to its parent in a file."""

import contextlib
import math
import os
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from autograd_diagnosis.compare.file import write_recording
from autograd_diagnosis.compare.recording import Recorded
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.history import encode_history
from autograd_diagnosis.model.errors import error_text
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output.files import is_stream, write_json
from autograd_diagnosis.output.report import Report, encode_finding
from autograd_diagnosis.source.sites import RUNNER_FILES, live_frames
from autograd_diagnosis.trace.collector import MAX_ERRORS
from pytest_autograd.rerun.rewind.snapshot_file import file_of_child, file_to_resume_in_child
from pytest_autograd.run.children import Ticket
from pytest_autograd.run.report_file import update_report
from pytest_autograd.run.runner import running
from pytest_autograd.standalone.plugins import hooks_for
from pytest_autograd.standalone.runner import StandaloneRunner

__tracebackhide__ = True


class ChildRunner(StandaloneRunner):
    """A finding does not end its process, as the parent might wait for ever for a result."""

    saved_at_once = math.inf  # A pool may kill its workers at any moment.

    def __init__(self, ticket: Ticket, name: str) -> None:
        snapshot, resume = ticket.settings.snapshot, ticket.settings.resume
        settings = replace(
            ticket.settings,
            keep_locals=False,  # A child has no terminal for a debugger.
            from_backward=1,  # It counts its passes from its own start, and may run only a few.
            snapshot=snapshot and file_of_child(snapshot, ticket.number),
            resume=resume and file_to_resume_in_child(resume, ticket.number),
        )
        # A forked child still has its parent's plugins.
        hooks = running[-1].hooks if running else hooks_for(ticket.root)
        super().__init__(hooks, settings, run_child, root=ticket.root)
        self._ticket = ticket
        self._name = name
        self._file = ticket.folder / f"{os.getpid()}-{os.urandom(4).hex()}.json"
        self._bytes_of_counts = 0
        self._errors: deque[tuple[str, Finding]] = deque(maxlen=MAX_ERRORS)
        self.children.folder, self.children.report = ticket.folder, ticket.report
        self.children.print_findings = ticket.prints_findings
        self.children.number_prefix = f"{ticket.number}-"

    def revise(self, finding: Finding) -> Finding:
        finding = super().revise(finding)
        return replace(finding, notes=(*finding.notes, f"it arose in the process {self._name}"))

    def end_program(self, finding: Finding) -> None:
        """Under a rewind, a rank does end, since whatever has started it looks at its status."""
        modules = (frame.f_globals.get("__name__") for frame in live_frames(sys._getframe()))
        is_rank = self._name.startswith("of rank") or "torch.multiprocessing.spawn" in modules
        if is_rank and not self.collector.settings.keep_going:
            raise SystemExit(1)

    def show(self, finding: Finding) -> None:
        if self._ticket.prints_findings:
            super().show(finding)
        file, own = self._ticket.report, finding.identity
        if file is not None and not is_stream(file):  # The parent may be killed before it writes.
            with contextlib.suppress(OSError):
                update_report(
                    file,
                    Report([finding]),
                    self.root,
                    lambda each: getattr(each, "identity", None) != own,
                )

    def explained(self, error: BaseException, diagnosis: Diagnosis) -> None:
        """A pool catches a task's error and hands it to the parent, which may fail on it."""
        self._errors.append((error_text(error), self.revise(diagnosis.finding)))
        self.save()

    def recorded(self, recorded: Recorded) -> None:
        """The parent records or compares, since only it knows which process stands for the run."""
        if not recorded.rank and self._ticket.folder.exists():
            with contextlib.suppress(OSError):
                file = self._ticket.folder / f"{self._ticket.number}.steps"
                write_recording(file, [recorded.run])

    def backward_started(self) -> None:
        self._save_counts()  # A pool may end its workers by a signal at any moment.

    def _save_counts(self) -> None:
        """Each write is padded to cover the last, which is quicker than a rename."""
        counts = msgspec.json.encode(replace(self.summary(None, None), unwatched=()))
        self._bytes_of_counts = max(self._bytes_of_counts, len(counts))
        with contextlib.suppress(OSError):
            descriptor = os.open(self._file.with_suffix(".run"), os.O_WRONLY | os.O_CREAT)
            with open(descriptor, "wb") as file:
                file.write(counts.ljust(self._bytes_of_counts))

    def save(self) -> None:
        if self.collector.backward_count:
            self._save_counts()
        data: dict[str, Any] = {
            "findings": [encode_finding(each, self.root) for each in self.findings],
            "errors": [[text, encode_finding(each, self.root)] for text, each in self._errors],
            "remarks": [*self.collector.remarks, *self.collector.warnings],
            "unwatched": list(self.collector.unwatched),
            "histories": [
                encode_history(replace(each, process=f"process {self._name}"))
                for each in self.histories
            ],
        }
        if self._file.parent.exists():  # A pool may outlive the test that started it.
            with contextlib.suppress(OSError):
                write_json(self._file, data)

    def say_closing_words(self) -> None:
        """The parent prints them for the whole run."""


def run_child(run: Callable[[], None], ticket: Ticket, name: str) -> None:
    """Call `run` under detection, as the whole life of a child process."""
    RUNNER_FILES.add(__file__)
    runner = ChildRunner(ticket, name)
    runner.start()
    ending = None
    try:
        run()
    except BaseException as error:
        ending = error
        raise
    finally:
        runner.settle(ending)
        runner.stop()
