"""Follows a program into its child processes, and gathers what is found there.

Each child writes its findings to a file in a folder of the parent's. The child's own side is the
`RunChild` function that the runner hands in.
"""

import contextlib
import functools
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, cast

import msgspec

from autograd_diagnosis.compare.file import read_recording
from autograd_diagnosis.compare.recording import Recorded
from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.history.history import History, decode_history
from autograd_diagnosis.model.errors import error_text, wrapped_errors
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output import text
from autograd_diagnosis.output.report import ReportError, decode_finding, read_json
from autograd_diagnosis.source.paths import relative_path
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.collector import Collector, Settings
from pytest_autograd.run.patches import Function, Patches

# These processes only serve the program, and tracing them would slow it for nothing.
_SERVICE_MODULES = ("torch.utils.data", "multiprocessing.managers", "torch._inductor")
# These fork for a child that is followed, or for one that runs another program.
_KNOWN_FORKS = ("multiprocessing.", "subprocess")
_SECONDS_FOR_RANKS_TO_END = 30


@dataclass(frozen=True)
class Ticket:
    """What a child needs to know in order to run under detection. It travels as a pickle."""

    folder: Path
    root: Path
    settings: Settings
    number: str  # "2" for the second child, and "2-1" for that one's first
    prints_findings: bool  # It has to where a failing rank may get its parent killed.
    report: Path | None

    def save(self) -> Path:
        file = self.folder / f"{self.number}.ticket"
        file.write_bytes(pickle.dumps(self))
        return file

    @staticmethod
    def load(file: str) -> "Ticket":
        return cast(Ticket, pickle.loads(Path(file).read_bytes()))


# A child calls this with its own work, its ticket and its name. It has to be picklable.
RunChild = Callable[[Callable[[], None], Ticket, str], None]
_following: list["Children"] = []  # the innermost last


@dataclass(frozen=True)
class _TracedRun:
    """Stands in for a process's `run` method. It is pickled with the process, for a spawn."""

    process: Any
    ticket: Ticket
    run_child: RunChild

    def __call__(self) -> None:
        run = functools.partial(type(self.process).run, self.process)
        self.run_child(run, self.ticket, self.process.name)


def _note_fork() -> None:
    """Python calls this from the frame that forks."""
    caller = sys._getframe().f_back
    if _following and caller and not caller.f_globals.get("__name__", "").startswith(_KNOWN_FORKS):
        _following[-1].note_fork(caller)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_note_fork)


class Children:
    """The child processes of one test, script or block."""

    def __init__(self, collector: Collector, run_child: RunChild) -> None:
        self.print_findings = False
        self.report: Path | None = None
        self.folder: Path | None = None  # A child passes its parent's on to its own children.
        self.number_prefix = ""  # In a child, its own number and a hyphen.
        self.summaries: list[RunSummary] = []  # One for each child that has run a backward pass.
        self.printed: list[Finding] = []  # The children have printed these themselves.
        self.histories: list[History] = []
        self.recorded: Recorded | None = None  # The first steps of the first child that has any.
        self._collector = collector
        self._run_child = run_child
        self._numbers = itertools.count(1)
        self._running: dict[Any, str] = {}  # The name of each child, by its `Popen`.
        self._own_folder: Path | None = None
        self._ranks: list[subprocess.Popen[Any]] = []
        self._pid = os.getpid()

    def follow(self, patches: Patches) -> None:
        """Follow `multiprocessing`, and so `concurrent.futures` and `torch.multiprocessing`."""

        def attach() -> None:
            process = sys.modules["multiprocessing.process"].BaseProcess
            patches.wrap((process, "start"), self._starting)

        _following.append(self)
        patches.callback(_following.remove, self)
        patches.callback(self._remove_folder)
        patches.when_imported("multiprocessing.process", attach)

    def follow_launchers(self, patches: Patches) -> None:
        """Follow a launcher that starts a Python program for each rank, as Lightning's does."""
        patches.wrap((subprocess.Popen, "__init__"), self._launching)

    def note_fork(self, caller: FrameType) -> None:
        path = relative_path(caller.f_code.co_filename, self._collector.spans.root)
        remark = f"{path}:{caller.f_lineno} forked a process, and nothing in it was checked"
        self._collector.unwatched[text.printable(remark)] = None

    def wait_for_ranks(self) -> None:
        """Wait for the launched ranks, which are about to end with the program."""
        for rank in self._ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                rank.wait(_SECONDS_FOR_RANKS_TO_END)

    def collect(self, error: BaseException | None) -> None:
        """Report the children's findings, and the cause of an error that one has handed up."""
        if self._running and (module := sys.modules.get("multiprocessing.process")):
            module.active_children()  # This reads the status of those that have ended.
        self._note_killed()
        if self._own_folder is None:
            return
        collector, root = self._collector, self._collector.spans.root
        self.summaries = []
        for file in self._own_folder.glob("*.run"):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                self.summaries.append(msgspec.json.decode(file.read_bytes(), type=RunSummary))
        self.histories = []
        texts = [error_text(each) for each in wrapped_errors(error)] if error else []
        for file in sorted(self._own_folder.glob("*.json")):
            with contextlib.suppress(OSError, ReportError):
                data = read_json(file)
                findings = [decode_finding(each, root) for each in data["findings"]]
                self.printed += findings if self.print_findings else []
                for message, explained in data["errors"]:
                    if message and any(message in each for each in texts):
                        findings.append(decode_finding(explained, root))
                for finding in findings:
                    collector.report(Diagnosis(finding, Stack(Site("", []))))
                collector.remarks.update(dict.fromkeys(data["remarks"]))
                collector.unwatched.update(dict.fromkeys(data["unwatched"]))
                self.histories += map(decode_history, data["histories"])
        self._read_first_steps(self._own_folder)

    def _read_first_steps(self, folder: Path) -> None:
        files = sorted(folder.glob("*.steps"), key=lambda x: list(map(int, x.stem.split("-"))))
        if files and self.recorded is None:
            self.recorded = Recorded(read_recording(files[0])[0])

    def _ticket(self) -> Ticket:
        if self.folder is None:
            self.folder = self._own_folder = Path(tempfile.mkdtemp(prefix="autograd-"))
        collector, number = self._collector, f"{self.number_prefix}{next(self._numbers)}"
        root = collector.spans.root
        settings, prints = collector.settings, self.print_findings
        return Ticket(self.folder, root, settings, number, prints, self.report)

    def _note_killed(self) -> None:
        """A child saves what it has on SIGTERM, which is also how a pool ends its workers."""
        for process, name in list(self._running.items()):
            if (status := process.returncode) is not None:
                self._running.pop(process, None)
                if status < 0 and status != -signal.SIGTERM:
                    remark = (
                        f"the process {name} was killed by signal {-status} "
                        f"({signal.strsignal(-status)}), so its last findings may be missing"
                    )
                    self._collector.unwatched[text.printable(remark)] = None

    def _remove_folder(self) -> None:
        if self._own_folder is not None and os.getpid() == self._pid:
            shutil.rmtree(self._own_folder, ignore_errors=True)

    def _starting(self, start: Function) -> Function:
        def wrapper(process: Any) -> Any:
            module = getattr(getattr(process, "_target", None), "__module__", None) or ""
            if (
                "run" in vars(process)
                or module.startswith(_SERVICE_MODULES)
                or os.getpid() != self._pid
            ):
                return start(process)
            with contextlib.suppress(OSError):  # Without a folder, the child runs untraced.
                process.run = _TracedRun(process, self._ticket(), self._run_child)
            try:
                result = start(process)
            finally:
                vars(process).pop("run", None)
            self._note_killed()  # This lets go of the children that have ended.
            if hasattr(getattr(process, "_popen", None), "returncode"):
                self._running[process._popen] = process.name
            return result

        return wrapper

    def _launching(self, init: Function) -> Function:
        def wrapper(popen: Any, args: Any, *more: Any, **options: Any) -> None:
            position = _start_of_program(args, options.get("env") or {})
            if position is None or os.getpid() != self._pid:
                return init(popen, args, *more, **options)  # type: ignore[no-any-return]
            ours = ["-m", "pytest_autograd", f"--child={self._ticket().save()}"]
            init(popen, [*args[:position], *ours, *args[position:]], *more, **options)
            popen.args = args
            self._ranks.append(popen)
            self._running[popen] = f"of rank {options['env']['LOCAL_RANK']}"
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
