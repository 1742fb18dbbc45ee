"""`autograd-run`: runs a script as Python would, under detection."""

import argparse
import atexit
import builtins
import contextlib
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import threading
import time
import types
from collections.abc import Sequence
from pathlib import Path

from autograd_diagnosis.model.errors import traceback_entries
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output import text
from autograd_diagnosis.output.cache import Command
from autograd_diagnosis.source.paths import relative_path
from autograd_diagnosis.source.sites import RUNNER_FILES
from autograd_diagnosis.source.user_code import is_our_machinery
from autograd_diagnosis.trace.collector import Settings
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError
from pytest_autograd.run import debuggers
from pytest_autograd.run.patches import Patches
from pytest_autograd.run.project_settings import project_settings
from pytest_autograd.standalone.child import ChildRunner, run_child
from pytest_autograd.standalone.command_line import parse_arguments
from pytest_autograd.standalone.plugins import hooks_for
from pytest_autograd.standalone.runner import StandaloneRunner
from pytest_autograd.standalone.terminal import say

FOUND = 1
CANNOT_RUN = 2
SECONDS_FOR_OTHERS_TO_END = 10


def main(arguments: Sequence[str] | None = None) -> int | str | None:
    options = parse_arguments(sys.argv[1:] if arguments is None else arguments)
    if options.launcher is not None:
        os.execv(options.launcher[0], options.launcher)
    if options.listen is not None:
        try:
            debuggers.wait_for_client(options.listen, say)
        except debuggers.CannotListenError as error:
            say(f"autograd-run: {error}")
            return CANNOT_RUN
    is_file = _set_up_python(options.program, options.is_module)
    try:
        runner = _make_runner(options)
    except ValueError as error:
        say(text.printable(f"autograd-run: error: {error}"))
        return CANNOT_RUN
    RUNNER_FILES.update([__file__, runpy.run_path.__code__.co_filename])

    status: int | str | None = None
    ending: BaseException | None = None
    runner.start()
    try:
        with Patches() as patches:
            runner.children.follow_launchers(patches)
            try:
                _run(options.program[0], options.is_module, is_file)
            except SystemExit as exit:
                status, ending = exit.code, exit
            except KeyboardInterrupt as interrupt:
                _show_traceback(interrupt)
                runner.settle(interrupt)
                sys.excepthook = lambda *_: None  # Python still has to end by the signal.
                raise
            except SnapshotError as error:
                status = CANNOT_RUN
                say(text.printable(f"autograd-run: {error}"))
            except Exception as error:
                status, ending = 1, error
                _show_traceback(error)
        _wait_for_the_end(runner, ending, has_failed=bool(status))
    finally:
        runner.stop()
    has_failed = any(map(runner.collector.settings.fails, runner.findings))
    # A rank's status is its launcher's business, and a forked child has no findings of its own.
    decides_the_status = runner.is_in_own_process and options.child is None
    if not status and decides_the_status and (has_failed or runner.files.errors):
        return FOUND if has_failed else CANNOT_RUN
    return status


def _make_runner(options: argparse.Namespace) -> StandaloneRunner:
    target, root = options.program[0], Path.cwd()
    runner: StandaloneRunner
    if options.child is not None:
        runner = ChildRunner(options.child, f"of rank {os.environ.get('LOCAL_RANK')}")
    else:
        debug = options.debug or options.listen is not None
        path = os.path.abspath(target)
        folder = root if options.is_module else Path(path).parent
        hooks = hooks_for(folder)  # The plugins come first, as they may define kinds.
        project = project_settings(folder, root)
        runner = StandaloneRunner(
            hooks,
            Settings(
                allowed=project.allowed.union(*map(Kind.parse_all, options.allow)),
                strict=project.strict if options.strict is None else options.strict,
                user_code=project.user_code,
                gradcheck=options.gradcheck,
                keep_locals=debug,
                from_backward=options.from_step,
                keep_going=options.keep_going,
                describe=options.describe,
                probe=options.probe,
                **options.rewinding,
                **options.recording,
            ),
            run_child,
            owner=f"-m {target}" if options.is_module else relative_path(path, root),
            report=options.report,
            html=options.html,
            sarif=options.sarif,
        )
        runner.command = Command(tuple(options.program), options.is_module, str(root))
        runner.interrupt = None if options.keep_going else _end_program
    runner.spans.is_user_code.add(os.path.abspath(target))
    return runner


class _Ended(SystemExit):
    """A finding has ended the program. A training loop's `except Exception` lets this through."""


def _end_program(finding: Finding) -> None:
    raise _Ended(FOUND)


def _leave_others_behind(runner: StandaloneRunner) -> None:
    """Threads and children may wait for the main thread, which had no chance to stop them."""
    process = sys.modules.get("multiprocessing.process")
    children = process.active_children() if process else []
    threads = [each for each in threading.enumerate() if each is not threading.current_thread()]
    others = [each for each in (*threads, *children) if not each.daemon]
    deadline = time.monotonic() + SECONDS_FOR_OTHERS_TO_END

    def give_up() -> None:
        for each in others:
            each.join(max(deadline - time.monotonic(), 0))
        for child in children:
            child.terminate()
        if any(each.is_alive() for each in threads if not each.daemon):
            say("autograd: a thread of the program was still running, and was stopped")
            runner.stop()
            atexit._run_exitfuncs()
            for stream in sys.stdout, sys.stderr:
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(FOUND)

    if others:
        threading.Thread(target=give_up, daemon=True).start()


def _wait_for_the_end(
    runner: StandaloneRunner, ending: BaseException | None, has_failed: bool
) -> None:
    """Python goes on until its threads and children have ended, and so does detection."""
    runner.interrupt = None
    collector = runner.collector
    # debugpy cannot stop a main thread that has ended.
    if has_failed or collector.settings.keep_locals:
        runner.settle(ending)
    if isinstance(ending, _Ended):
        _leave_others_behind(runner)
    threading._shutdown()  # type: ignore[attr-defined]
    if not has_failed and runner.is_in_own_process:
        runner.settle(ending)  # An exit handler may end the process at once.
        # Python runs these next. The program's own may stop its workers, and after them
        # `multiprocessing` stops its managers and waits for the remaining children.
        atexit._run_exitfuncs()
        runner.children.wait_for_ranks()
    runner.settle(None if has_failed else ending, is_cut_short=has_failed)


def _set_up_python(program: list[str], is_module: bool) -> bool:
    """Set `sys.argv` and `sys.path` as Python would, and say whether the program is one file."""
    sys.argv = list(program)
    is_file = not is_module and pkgutil.get_importer(program[0]) is None
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(program[0])) if is_file else os.getcwd()
    return is_file


def _run(target: str, is_module: bool, is_file: bool) -> None:
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    elif not is_file:
        runpy.run_path(target, run_name="__main__")
    else:
        # Not by `runpy`, which takes `__main__` away again before threads and atexit are done.
        path = os.path.abspath(target)
        module = types.ModuleType("__main__")
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        vars(module).update(__file__=path, __loader__=loader, __builtins__=builtins)
        sys.modules["__main__"] = module
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))


def _show_traceback(error: BaseException) -> None:
    """As Python would, without our own frames."""
    traceback = None
    for entry in reversed(traceback_entries(error.__traceback__)):
        if not is_our_machinery(entry.tb_frame.f_code.co_filename):
            traceback = types.TracebackType(
                traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno
            )
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
