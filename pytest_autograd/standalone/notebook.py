"""`%load_ext pytest_autograd`: each later cell runs under detection."""

import html
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from autograd_diagnosis.model.errors import AutogradError
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output import text
from autograd_diagnosis.output.html import render_page
from autograd_diagnosis.output.summary import closing_line
from autograd_diagnosis.trace.collector import Settings
from pytest_autograd.run.patches import Function, Patches
from pytest_autograd.standalone.child import run_child
from pytest_autograd.standalone.plugins import hooks_for
from pytest_autograd.standalone.runner import StandaloneRunner
from pytest_autograd.standalone.terminal import say

__tracebackhide__ = True

# The page sets the frame's height itself. This one is for a front end that runs no scripts.
_FRAME = (
    '<iframe data-autograd title="pytest-autograd" srcdoc="{}" '
    'style="width: 100%; height: 640px; border: 1px solid #8884; border-radius: 8px"></iframe>'
)
_loaded: dict[Any, Patches] = {}  # What undoes the extension, by shell.


class CellRunner(StandaloneRunner):
    """Detection for one cell. What the trace knows of tensors outlives it."""

    subject = "cell"

    def __init__(self, publish: Callable[[dict[str, str]], None]) -> None:
        super().__init__(hooks_for(Path.cwd()), Settings(record_history=True), run_child)
        self.children.speak = False
        self.interrupt = _raise
        self._publish = publish
        self._shown: list[Finding] = []

    def show(self, finding: Finding) -> None:
        """A warning of a long run is shown at once, and the rest when the timeline is whole."""
        if self.interrupt is not None and not self.collector.settings.fails(finding):
            self._display(finding, with_histories=False)

    def say_closing_words(self) -> None:
        """A cell that runs no backward pass stays silent."""
        for message in dict.fromkeys(self.collector.warnings):
            say(f"autograd: {message}")
        unshown = [finding for finding in self.findings if finding not in self._shown]
        for finding in unshown:
            self._display(finding, with_histories=finding is unshown[-1])
        if self.runs:
            for sentence in [*self.collector.unwatched, closing_line(self.findings, self.runs)]:
                self._publish({"text/plain": f"autograd: {sentence}"})

    def _display(self, finding: Finding, with_histories: bool) -> None:
        self._shown.append(finding)
        page = render_page([finding], self.root, self.histories if with_histories else ())
        plain = text.render(finding, self.root)
        self._publish({"text/html": _FRAME.format(html.escape(page)), "text/plain": plain})


class Cells:
    """Starts a runner before each cell of a shell, and ends it afterwards."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._runner: CellRunner | None = None

    def start(self, info: object = None) -> None:
        if self._runner is None:  # A magic such as `%%capture` runs a cell inside a cell.
            self._runner = CellRunner(self._shell.display_pub.publish)
            self._runner.start()

    def end(self, result: Any = None) -> None:
        self._settle(None if result is None else result.error_in_exec)

    def shortening(self, show_traceback: Function) -> Function:
        """Show the finding in place of the traceback of an error that it explains."""

        def wrapper(*args: Any, **options: Any) -> Any:
            error = sys.exception()
            if error is not None and self._settle(error):
                options["exception_only"] = True
            return show_traceback(*args, **options)

        return wrapper

    def _settle(self, error: BaseException | None) -> bool:
        """End the cell's runner, and say whether a finding of it explains `error`."""
        runner, self._runner = self._runner, None
        if runner is None:
            return False
        is_ours = isinstance(error, AutogradError)
        try:
            runner.settle(None if is_ours else error, is_cut_short=is_ours)
            return is_ours or (error is not None and bool(runner.collector.explanations(error)))
        finally:
            runner.stop()


def load(shell: Any) -> None:
    unload(shell)
    cells = Cells(shell)
    patches = _loaded[shell] = Patches()
    for event, callback in ("pre_run_cell", cells.start), ("post_run_cell", cells.end):
        shell.events.register(event, callback)
        patches.callback(shell.events.unregister, event, callback)
    patches.set(shell, "showtraceback", cells.shortening(shell.showtraceback))
    patches.callback(cells.end)
    cells.start()  # The rest of this cell is watched too.


def unload(shell: Any) -> None:
    if shell in _loaded:
        _loaded.pop(shell).close()


def _raise(finding: Finding) -> None:
    raise AutogradError(finding)
