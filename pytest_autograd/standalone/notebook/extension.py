"""Connects a runner to the events of an IPython shell."""

import inspect
import sys
from typing import Any

from autograd_diagnosis.source.sites import RUNNER_FILES
from pytest_autograd.run.patches import Function, Patches
from pytest_autograd.standalone.notebook.inner_code import InnerCode
from pytest_autograd.standalone.notebook.outputs import Outputs
from pytest_autograd.standalone.notebook.runner import NotebookRunner

__tracebackhide__ = True

_loaded: dict[Any, Patches] = {}  # What undoes the extension, by shell.


class Cells:
    """Tells the runner where each cell begins and ends. A cell that another runs is part of it."""

    def __init__(self, shell: Any, runner: NotebookRunner) -> None:
        self._runner = runner
        self._inner_code = InnerCode(shell)
        self._outermost: object = None  # IPython's record of the running cell, where it was seen.

    def install(self, shell: Any, patches: Patches) -> None:
        for event, callback in ("pre_run_cell", self._start), ("post_run_cell", self._end):
            shell.events.register(event, callback)
            patches.callback(shell.events.unregister, event, callback)
        patches.set(shell, "showtraceback", self._shortening(shell.showtraceback))
        self._inner_code.install(patches)
        self._runner.start_cell()  # The rest of the cell that loads the extension is watched too.
        patches.callback(self._end, None)

    def _start(self, info: Any) -> None:
        if not self._runner.is_in_cell:
            self._outermost = info
            self._inner_code.start_cell(info.raw_cell)
            self._runner.start_cell()

    def _end(self, result: Any) -> None:
        if result is None:  # The cell was cancelled, or it unloads the extension.
            self._runner.end_cell(None)
        elif result.info is self._outermost or self._outermost is None:
            self._runner.end_cell(result.error_in_exec)

    def _shortening(self, show_traceback: Function) -> Function:
        """Show the finding in place of the traceback of an error that it explains."""

        def wrapper(*args: Any, **options: Any) -> Any:
            error = sys.exception()
            if error is not None and self._runner.explain(error):
                options["exception_only"] = True
            return show_traceback(*args, **options)

        return wrapper


def load(shell: Any) -> None:
    unload(shell)
    RUNNER_FILES.add(inspect.getfile(inspect.unwrap(shell.run_code)))
    patches = _loaded[shell] = Patches()
    runner = NotebookRunner(Outputs(shell))
    runner.start()
    patches.callback(runner.stop)
    Cells(shell, runner).install(shell, patches)


def unload(shell: Any) -> None:
    if shell in _loaded:
        _loaded.pop(shell).close()
