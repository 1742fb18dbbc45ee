"""Follows a program into its child processes, and gathers what is found there.

Each child writes its findings to a file in a folder of the parent's. The child's own side is in
`standalone/child.py`.
"""

import contextlib
import functools
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.history.encoding import decode_history
from autograd_diagnosis.history.timeline import History
from autograd_diagnosis.model.errors import error_text, wrapped_errors
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output.report import ReportError, decode_finding, read_json
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.collector import Collector
from pytest_autograd.run.patches import Function, Patches

# These processes only serve the program, and tracing them would slow it for nothing.
_SERVANTS = ("torch.utils.data", "multiprocessing.managers", "torch._inductor")
_SECONDS_FOR_RANKS_TO_END = 30


@dataclass(frozen=True)
class Ticket:
    """What a child needs to know in order to run under detection."""

    folder: str
    root: str
    allowed: list[str]
    strict: bool
    gradcheck: bool
    speaks: bool  # It prints its own findings, since a failing rank may get its parent killed.
    report: str | None
    record_history: bool = False
    rewind: bool = False
    snapshot: str | None = None
    resume: str | None = None

    def encode(self) -> str:
        return json.dumps(asdict(self))


class _TracedRun:
    """Stands in for a process's `run` method. It is pickled with the process, for a spawn."""

    def __init__(self, process: Any, ticket: Ticket) -> None:
        self._process = process
        self._ticket = ticket

    def __call__(self) -> None:
        # It is imported here, as the runner that it needs is built on this module.
        child = importlib.import_module("pytest_autograd.standalone.child")
        run = functools.partial(type(self._process).run, self._process)
        child.run_traced(run, self._ticket, self._process.name)


class Children:
    """The child processes of one test, script or block."""

    def __init__(self, collector: Collector) -> None:
        self.speak = False
        self.report: Path | None = None
        self.folder: Path | None = None  # A child passes its parent's on to its own children.
        self.passes: list[int] = []  # How many backward passes each child has run.
        self.spoken: list[Finding] = []  # The children have printed these themselves.
        self.histories: list[History] = []
        self._collector = collector
        self._own_folder: Path | None = None
        self._ranks: list[subprocess.Popen[Any]] = []
        self._pid = os.getpid()

    def follow(self, patches: Patches) -> None:
        """Follow `multiprocessing`, and so `concurrent.futures` and `torch.multiprocessing`."""

        def attach() -> None:
            process = sys.modules["multiprocessing.process"].BaseProcess
            patches.wrap((process, "start"), self._starting)

        patches.callback(self._remove_folder)
        patches.when_imported("multiprocessing.process", attach)

    def follow_launchers(self, patches: Patches) -> None:
        """Follow a launcher that starts a Python program for each rank, as Lightning's does."""
        patches.wrap((subprocess.Popen, "__init__"), self._launching)

    def wait(self) -> None:
        """Wait for the children that are about to end with the program."""
        if (module := sys.modules.get("multiprocessing.process")) is not None:
            for process in module.active_children():
                if not process.daemon:  # Python itself would wait for it next.
                    process.join()
        for rank in self._ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                rank.wait(_SECONDS_FOR_RANKS_TO_END)

    def collect(self, error: BaseException | None) -> None:
        """Report the children's findings, and the cause of an error that one has handed up."""
        if self._own_folder is None:
            return
        collector, root = self._collector, self._collector.spans.root
        self.passes = [file.stat().st_size for file in self._own_folder.glob("*.passes")]
        self.histories = []
        texts = [error_text(each) for each in wrapped_errors(error)] if error else []
        for file in sorted(self._own_folder.glob("*.json")):
            with contextlib.suppress(OSError, ReportError):
                data = read_json(file)
                findings = [decode_finding(each, root) for each in data["findings"]]
                self.spoken += findings if self.speak else []
                for text, explained in data["errors"]:
                    if text and any(text in each for each in texts):
                        findings.append(decode_finding(explained, root))
                for finding in findings:
                    collector.report(Diagnosis(finding, Stack(Site("", []))))
                collector.remarks.update(dict.fromkeys(data["remarks"]))
                self.histories += map(decode_history, data["histories"])

    def _ticket(self) -> Ticket:
        if self.folder is None:
            self.folder = self._own_folder = Path(tempfile.mkdtemp(prefix="autograd-"))
        settings = self._collector.settings
        return Ticket(
            str(self.folder),
            str(self._collector.spans.root),
            [str(kind) for kind in settings.allowed],
            settings.strict,
            settings.gradcheck,
            self.speak,
            None if self.report is None else str(self.report),
            settings.record_history,
            settings.rewind,
            settings.snapshot,
            settings.resume,
        )

    def _remove_folder(self) -> None:
        if self._own_folder is not None and os.getpid() == self._pid:
            shutil.rmtree(self._own_folder, ignore_errors=True)

    def _starting(self, start: Function) -> Function:
        def wrapper(process: Any) -> Any:
            module = getattr(getattr(process, "_target", None), "__module__", None) or ""
            if "run" in vars(process) or module.startswith(_SERVANTS) or os.getpid() != self._pid:
                return start(process)
            with contextlib.suppress(OSError):  # Without a folder, the child runs untraced.
                process.run = _TracedRun(process, self._ticket())
            try:
                return start(process)
            finally:
                vars(process).pop("run", None)

        return wrapper

    def _launching(self, init: Function) -> Function:
        def wrapper(popen: Any, args: Any, *more: Any, **options: Any) -> None:
            position = _start_of_program(args, options.get("env") or {})
            if position is None or os.getpid() != self._pid:
                return init(popen, args, *more, **options)  # type: ignore[no-any-return]
            ours = ["-m", "pytest_autograd", f"--child={self._ticket().encode()}"]
            init(popen, [*args[:position], *ours, *args[position:]], *more, **options)
            popen.args = args
            self._ranks.append(popen)
            return None

        return wrapper


def _start_of_program(command: Sequence[Any], environment: Any) -> int | None:
    """Return where the script or `-m` stands in a command that starts a rank with this Python."""
    is_python = isinstance(command, list | tuple) and command and command[0] == sys.executable
    if not is_python or "LOCAL_RANK" not in environment:
        return None
    position = 1 + (list(command[1:2]) == ["-u"])
    program = [str(word) for word in command[position : position + 2]]
    if not program or "pytest_autograd" in program:
        return None
    return position if program[0] == "-m" or program[0].endswith(".py") else None
