"""Collects what is found in one test, script or block, whichever engines it uses."""

import traceback
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_diagnosis.compare.recording import Recorded
from autograd_diagnosis.debugger.kept_locals import KeptLocals
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.clues import Clues
from autograd_diagnosis.history.description import Section
from autograd_diagnosis.history.history import History
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.errors import error_text, is_from_signal_handler, wrapped_errors
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.source.ignores import ignored_kinds
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans

MAX_ERRORS = 16  # This many explanations are kept, of errors that the program may have caught.


@dataclass(frozen=True)
class Settings:
    """What the user has asked for."""

    allowed: Collection[Kind] = ()
    strict: bool = False
    gradcheck: bool = False
    keep_locals: bool = False
    from_backward: int = 1
    record_history: bool = False
    rewind: bool = False
    keep_going: bool = False  # No finding ends the program.
    snapshot: str | None = None  # The file to which a rewind saves the state before its step.
    resume: str | None = None  # Such a file, to start from.
    describe: bool = False
    probe: bool = False
    user_code: tuple[Path, ...] = ()  # These count as the user's, although they are installed.
    record: str | None = None  # The file for the fingerprints of the first steps.
    compare: str | None = None  # Such a file, to compare the first steps with.

    @property
    def describes(self) -> bool:
        """Say whether the whole description is wanted. The loss terms are always kept."""
        return self.describe or self.record_history

    def fails(self, finding: Finding) -> bool:
        """Say whether a finding changes the outcome."""
        return self.strict or finding.severity is Severity.ERROR


class Listener:
    """Hears from a collector. Whoever runs the program overrides what it needs."""

    subject = "program"  # What a finding calls the code that runs.

    def revise(self, finding: Finding) -> Finding:
        return finding

    def found(self, diagnosis: Diagnosis) -> None:
        """This is called between the program's ops, and may stop in a debugger."""

    def may_interrupt(self) -> None:
        """This follows `found`, and may raise to end the program."""

    def withdrawn(self, finding: Finding) -> None:
        """Later steps have disproved a warning."""

    def pending(self) -> None:
        """There would be more to report if the program ended now."""

    def explained(self, error: BaseException, diagnosis: Diagnosis) -> None:
        """An error has a cause, which counts if the error ends the program."""

    def backward_started(self) -> None:
        """An outermost backward pass begins."""

    def stepped(self, record: StepRecord) -> None:
        """An optimizer's step has ended. An error from here is the program's."""

    def recorded(self, recorded: Recorded) -> None:
        """The first steps have been recorded."""


class Collector:
    """The findings of one test, script or block, and what there is to say beside them."""

    def __init__(
        self, spans: Spans, settings: Settings | None = None, listener: Listener | None = None
    ) -> None:
        self.serial = 0  # Its runner's number in this process. The ranks of a program count alike.
        self.spans = spans
        self.settings = settings or Settings()
        self.listener = listener or Listener()
        self.kept_locals = KeptLocals(spans.is_user_code) if self.settings.keep_locals else None
        self.has_news = False  # `announce` has something to do.
        self.warnings: list[str] = []  # These are about the detection itself.
        self.remarks: dict[str, None] = {}  # Other things to say at the end.
        self.unwatched: dict[str, None] = {}  # A sentence for each thing that was not checked.
        self.history = History()
        self.clues = Clues()
        self.sections: dict[str, Section] = {}  # The description, by optimizer.
        self.backward_count = 0
        self.step_count = 0
        self.traced_passes = 0
        self.traced_steps = 0
        self.has_optimizer = False
        self.is_on_the_side = False  # This is for code that runs again eagerly, and is undone.
        self.saw_non_finite = False  # In a loss or a gradient, whether or not it did harm.
        self.is_suspect = False  # Replay's first run saw what only the full trace can judge.
        self.failed_nodes: dict[int, Site] = {}  # Replay keeps these, by the error's id.
        self.last_explained: Diagnosis | None = None  # Unless a later pass has succeeded.
        self._by_cause: dict[object, Diagnosis] = {}
        self._of_earlier_cells: dict[object, Finding] = {}  # Their warnings, by cause.
        self._tolerated: set[object] = set()
        self._unannounced: list[Diagnosis] = []
        self._errors: dict[tuple[int, type, str], Diagnosis] = {}
        self._has_faulted = False

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return list(self._by_cause.values())

    @property
    def findings(self) -> list[Finding]:
        return [diagnosis.finding for diagnosis in self.diagnoses]

    def report(self, diagnosis: Diagnosis | None) -> None:
        """Add a finding. A cause counts once, and an error replaces a warning about it."""
        if diagnosis is None:
            return
        finding = diagnosis.finding
        if finding.kind.severity is Severity.WARNING and not diagnosis.is_asserted:
            finding = replace(finding, severity=Severity.WARNING)
        earlier = self._by_cause.get(finding.identity)
        if earlier is not None and _rank(earlier.finding, earlier) >= _rank(finding, diagnosis):
            return
        if not self._tolerates(finding):
            diagnosis.finding = self.listener.revise(finding)
            self._by_cause[finding.identity] = diagnosis
            self._of_earlier_cells.pop(finding.identity, None)
            self._unannounced = [*(d for d in self._unannounced if d is not earlier), diagnosis]
            self.has_news = True

    def withdraw(self, diagnosis: Diagnosis) -> None:
        if self._by_cause.get(diagnosis.finding.identity) is diagnosis:
            del self._by_cause[diagnosis.finding.identity]
            if diagnosis in self._unannounced:
                self._unannounced.remove(diagnosis)
            else:
                self.listener.withdrawn(diagnosis.finding)
        if earlier := self._of_earlier_cells.pop(diagnosis.finding.identity, None):
            self.listener.withdrawn(earlier)

    def announce(self) -> None:
        """Tell the listener. Call it outside the trace's own work, as it may end the program."""
        self.has_news = False
        while self._unannounced:
            self.listener.found(self._unannounced.pop(0))
        self.listener.may_interrupt()

    def explain(self, error: BaseException, diagnosis: Diagnosis | None) -> None:
        """Keep an error's cause, without the error, until it is known whether that is caught."""
        if diagnosis is None or (diagnosis.is_fallback and self.explanation(error) is not None):
            return
        self._errors.pop(_identity(error), None)
        self._errors[_identity(error)] = self.last_explained = diagnosis
        if len(self._errors) > MAX_ERRORS:
            del self._errors[next(iter(self._errors))]
        self.listener.explained(error, diagnosis)

    def explanation(self, error: BaseException) -> Diagnosis | None:
        return self._errors.get(_identity(error)) if self._errors else None

    def explanations(self, error: BaseException) -> list[Diagnosis]:
        """Return the causes of `error` and of the errors that it wraps."""
        return [found for each in wrapped_errors(error) if (found := self.explanation(each))]

    def forget_explanation(self, error: BaseException) -> None:
        """Call this for a new error, which may have the id and the text of one that is gone."""
        if self._errors:
            self._errors.pop(_identity(error), None)

    def fault(self, error: Exception) -> None:
        """Turn an error of our own into one warning. One that is the program's is raised again."""
        if isinstance(error, TimeoutError) or is_from_signal_handler(error):
            raise error
        if not self._has_faulted:
            self._has_faulted = True
            details = "".join(traceback.format_exception(error, limit=-3, chain=False))
            self.warnings.append(
                f"pytest-autograd hit a fault of its own, so findings may be missing:\n{details}"
            )

    def drop_findings(self) -> None:
        self._by_cause.clear()
        self._unannounced.clear()

    def start_cell(self) -> None:
        """A notebook's cell counts its own steps, and has its own history."""
        self.step_count = self.traced_steps = 0
        self.history, self.clues, self.sections = History(), Clues(), {}

    def end_cell(self) -> None:
        """A later cell may find the same causes again, or disprove a warning."""
        warnings = (each for each in self.findings if each.severity is Severity.WARNING)
        self._of_earlier_cells.update((each.identity, each) for each in warnings)
        self.drop_findings()
        self.warnings.clear()
        self.unwatched.clear()
        self.close()

    def close(self) -> None:
        self._errors.clear()
        self.last_explained = None
        if self.kept_locals is not None:
            self.kept_locals.release_all()

    def _tolerates(self, finding: Finding) -> bool:
        if finding.identity in self._tolerated:
            return True
        cause = finding.cause
        ignored, mistakes = ignored_kinds(cause.source)
        self.warnings += [f"{cause.path}:{cause.line}: {mistake}" for mistake in mistakes]
        if finding.kind in ignored or finding.kind in self.settings.allowed:
            self._tolerated.add(finding.identity)
        return finding.identity in self._tolerated


def _rank(finding: Finding, diagnosis: Diagnosis) -> tuple[bool, bool]:
    return finding.severity is Severity.ERROR, not diagnosis.is_fallback


def _identity(error: BaseException) -> tuple[int, type, str]:
    return id(error), type(error), error_text(error)
