"""Detection for a notebook: one run over all cells, which reports at the end of each."""

import threading
from dataclasses import replace
from pathlib import Path

from autograd_diagnosis.model.errors import AutogradError
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output.summary import closing_line, withdrawal
from autograd_diagnosis.trace.collector import Settings
from pytest_autograd.run.children import Children
from pytest_autograd.run.patches import Patches
from pytest_autograd.run.project_settings import project_settings
from pytest_autograd.standalone.child import run_child
from pytest_autograd.standalone.notebook.outputs import Outputs
from pytest_autograd.standalone.plugins import hooks_for
from pytest_autograd.standalone.runner import StandaloneRunner
from pytest_autograd.standalone.terminal import say

__tracebackhide__ = True


class NotebookRunner(StandaloneRunner):
    """The checks keep their evidence from cell to cell. Findings and counts are each cell's own."""

    subject = "cell"

    def __init__(self, outputs: Outputs) -> None:
        hooks, project = hooks_for(Path.cwd()), project_settings(Path.cwd())
        settings = Settings(
            project.allowed, project.strict, user_code=project.user_code, record_history=True
        )
        super().__init__(hooks, settings, run_child)
        self.is_in_cell = False
        self._outputs = outputs
        self._cell_patches = Patches()
        self._earlier_passes = 0
        self._shown: dict[object, bool] = {}  # By cause: whether its output is final.

    @property
    def runs(self) -> list[RunSummary]:
        run = self.summary(None, self._rank)
        passes = run.passes - self._earlier_passes
        return [replace(run, passes=passes)] if passes else []

    def start_cell(self) -> None:
        self.is_in_cell, self._shown = True, {}
        self._earlier_passes = self.collector.backward_count
        self._thread, self._fatal, self.interrupt = threading.get_ident(), None, _raise
        self.collector.start_cell()
        self.children = Children(self.collector, run_child)
        self.children.follow(self._cell_patches)
        for adapter in self.adapters:
            adapter.trace.guarded(adapter.trace.emit, "cell_started")

    def explain(self, error: BaseException) -> bool:
        """Show the findings, and say if one explains `error`, which may end only an inner cell."""
        if not (self.is_in_cell and self.is_in_own_process):
            return False
        interrupt = self.interrupt
        self._settle_and_show(error)
        self._fatal, self.interrupt = None, interrupt
        return isinstance(error, AutogradError) or bool(self.collector.explanations(error))

    def end_cell(self, error: BaseException | None) -> None:
        """A cell that runs no backward pass, and finds nothing, stays silent."""
        if not (self.is_in_cell and self.is_in_own_process):
            return
        try:
            self._settle_and_show(error)
            for message in dict.fromkeys(self.collector.warnings):
                say(f"autograd: {message}")
            if runs := self.runs:
                for sentence in [*self.collector.unwatched, closing_line(self.findings, runs)]:
                    self._outputs.say(sentence)
        finally:
            self.is_in_cell = False
            self._cell_patches.close()
            self.collector.end_cell()

    def revise(self, finding: Finding) -> Finding:
        number = max(finding.backward_number - self._earlier_passes, 0)
        step = finding.step if self.collector.step_count else 0  # The cell may not train at all.
        return super().revise(replace(finding, backward_number=number, step=step))

    def show(self, finding: Finding) -> None:
        """A warning of a long run is shown at once, and the rest when the timeline is whole."""
        if self.interrupt is not None and not self.collector.settings.fails(finding):
            self._shown[finding.identity] = not self._outputs.can_replace
            self._outputs.show(finding, self.root, self.histories)

    def withdrawn(self, finding: Finding) -> None:
        self._shown.pop(finding.identity, None)
        self._outputs.replace_with(finding, withdrawal(finding, self.root))

    def pending(self) -> None:
        """A kernel that is ended has no file to save, so its signals are left alone."""

    def say_closing_words(self) -> None:
        """Each cell has had its own."""

    def _settle_and_show(self, error: BaseException | None) -> None:
        is_ours = isinstance(error, AutogradError)
        self.settle(None if is_ours else error, is_cut_short=is_ours)
        due = [each for each in self.findings if not self._shown.get(each.identity)]
        with self.guarded(), self.paused():
            for finding in due:
                is_shown = finding.identity in self._shown
                histories = self.histories if is_shown or finding is due[-1] else ()
                self._outputs.show(finding, self.root, histories, replace=is_shown)
                self._shown[finding.identity] = True


def _raise(finding: Finding) -> None:
    raise AutogradError(finding)
