"""`watch()`: detection for a `with` block, as in a notebook."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import TracebackType

from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.errors import AutogradError
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output import text
from autograd_diagnosis.output.files import Format, output_file
from autograd_diagnosis.source.paths import relative_path
from autograd_diagnosis.trace.collector import Settings
from pytest_autograd.rerun.rewind.settings import rewind_settings
from pytest_autograd.run.project_settings import project_settings
from pytest_autograd.run.recordings import File, recording_settings
from pytest_autograd.run.runner import running
from pytest_autograd.standalone import terminal
from pytest_autograd.standalone.child import run_child
from pytest_autograd.standalone.figures import Figures
from pytest_autograd.standalone.plugins import hooks_for
from pytest_autograd.standalone.runner import StandaloneRunner

__tracebackhide__ = True

OnStep = Callable[[int, dict[str, float]], object]


class _BlockRunner(StandaloneRunner):
    """Prints warnings alone. A finding that fails the block goes into its exception."""

    on_step: OnStep | None = None

    @functools.cached_property
    def _figures(self) -> Figures:
        return Figures(self.spans)

    def stepped(self, record: StepRecord) -> None:
        if self.on_step is not None:
            with self.paused():
                self.on_step(record.number, self._figures.of(record))

    def show(self, finding: Finding) -> None:
        settings = self.collector.settings
        if settings.rewind or not settings.fails(finding):  # A long run may go on for hours.
            super().show(finding)


class watch:
    """Raises `AutogradError` at the first finding that does harm, and prints warnings.

    An error that leaves the block stays what it is, and gains its finding as a note.
    """

    def __init__(
        self,
        *,
        allow: Iterable[str] | str = (),
        keep_going: bool = False,
        debug: bool = False,
        report: File = None,
        strict: bool | None = None,
        gradcheck: bool = False,
        html: File = None,
        rewind: bool = False,
        snapshot: File = None,
        resume: File = None,
        describe: bool = False,
        probe: bool = False,
        record: File = None,
        compare: File = None,
        on_step: OnStep | None = None,
    ) -> None:
        if on_step is not None and not callable(on_step):
            raise TypeError("on_step must be a function that takes a step's number and a dict")
        self._on_step = on_step
        self.findings: list[Finding] = []
        code = sys._getframe(1).f_code
        is_file = os.path.isfile(code.co_filename)
        folder = Path(code.co_filename).absolute().parent if is_file else Path.cwd()
        # The plugins come first, as they may define kinds. In a test, they are pytest's.
        self._hooks = running[-1].hooks if running else hooks_for(folder)
        project = project_settings(folder, Path.cwd())
        self._settings = Settings(
            project.allowed | Kind.parse_all(allow),
            project.strict if strict is None else strict,
            gradcheck,
            user_code=project.user_code,
            keep_locals=debug,
            describe=describe,
            probe=probe,
            keep_going=keep_going,
            **rewind_settings(rewind, snapshot, resume),
            **recording_settings(record, compare, is_light=bool(rewind or snapshot or resume)),
        )
        self._report = None if report is None else output_file(report, Format.REPORT)
        self._html = None if html is None else output_file(html, Format.PAGE)
        self._raised: list[Finding] = []

    def __enter__(self) -> "watch":
        code = sys._getframe(1).f_code
        owner = None
        if os.path.isfile(code.co_filename):  # An editor cannot mark a notebook's cell.
            path = relative_path(os.path.abspath(code.co_filename), Path.cwd())
            owner = f"{path} (watch in {code.co_qualname})"
        self._runner = _BlockRunner(
            self._hooks,
            self._settings,
            run_child,
            owner=owner,
            report=self._report,
            html=self._html,
        )
        self._runner.on_step = self._on_step
        self._runner.interrupt = None if self._settings.keep_going else self._raise
        self.findings, self._raised = [], []
        self._runner.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        runner = self._runner
        try:
            is_ours = isinstance(error, AutogradError)
            runner.settle(None if is_ours else error, is_cut_short=is_ours)
            self.findings = runner.findings
            untold = [f for f in self.findings if self._settings.fails(f) and f not in self._raised]
            for finding in untold if isinstance(error, SystemExit) else ():
                terminal.show(finding, runner.root)  # Python prints no note of an exit.
        finally:
            runner.stop()
        if untold and error is None and runner.is_in_own_process:
            raise self._with_notes(AutogradError(untold[0]), untold)
        if untold and error is not None:
            self._with_notes(error, untold)
        if runner.files.errors and error is None and runner.is_in_own_process:
            raise OSError("; ".join(runner.files.errors.values()))

    def _raise(self, finding: Finding) -> None:
        self._raised.append(finding)
        raise self._with_notes(AutogradError(finding), [finding])

    def _with_notes(self, error: BaseException, findings: list[Finding]) -> BaseException:
        with contextlib.suppress(AttributeError, TypeError):  # An exception may be frozen.
            if not hasattr(error, "finding"):
                error.finding = findings[0]  # type: ignore[attr-defined]
            for finding in findings:
                error.add_note(text.render(finding, self._runner.root))
        return error
