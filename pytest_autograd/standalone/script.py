"""`autograd-run`: runs a script as Python would, under detection."""

import argparse
import builtins
import importlib.machinery
import json
import os
import pkgutil
import runpy
import sys
import threading
import types
from collections.abc import Sequence
from pathlib import Path

from autograd_diagnosis.model.errors import traceback_entries
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output import text
from autograd_diagnosis.output.cache import Command
from autograd_diagnosis.source.paths import relative_path
from autograd_diagnosis.source.sites import RUNNER_FILES
from autograd_diagnosis.source.user_code import is_our_machinery
from autograd_diagnosis.trace.collector import Settings
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError
from pytest_autograd.rerun.rewind.start import rewind_settings
from pytest_autograd.run import debuggers
from pytest_autograd.run.children import Ticket
from pytest_autograd.run.patches import Patches
from pytest_autograd.standalone.child import ChildRunner
from pytest_autograd.standalone.plugins import hooks_for
from pytest_autograd.standalone.runner import StandaloneRunner
from pytest_autograd.standalone.terminal import say

FOUND = 1


def _step(number: str) -> int:
    if not (number.isdecimal() and int(number) >= 1):
        raise argparse.ArgumentTypeError(f"{number!r} is not a step; steps count from 1")
    return int(number)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="autograd-run",
        usage="%(prog)s [OPTION...] (SCRIPT | -m MODULE) [ARG...]",
        description="Run a program, and name the line that breaks its gradients.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--debug", action="store_true", help="stop in the attached debugpy client, else in pdb")
    add(
        "--listen",
        metavar="PORT",
        type=debuggers.port,
        help="as --debug, after waiting for a client",
    )
    add("--report", metavar="FILE", type=Path, help="also write the findings to FILE, as JSON")
    add("--html", metavar="FILE", type=Path, help="also write a page with graphs and timelines")
    add("--keep-going", action="store_true", help="do not end the program at the first finding")
    add("--strict", action="store_true", help="count warnings as errors")
    add("--gradcheck", action="store_true", help="test custom Functions, which runs them again")
    add("--rewind", action="store_true", help="watch each step lightly, and trace the bad one")
    add("--snapshot", metavar="FILE", help="as --rewind, and save the state before that step")
    add("--resume", metavar="FILE", help="start at the step of a snapshot, under the full trace")
    add("--child", type=lambda given: Ticket(**json.loads(given)), help=argparse.SUPPRESS)
    add("--from-step", metavar="N", type=_step, default=1, help="trace from the Nth backward on")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    options.is_module = options.module is not None
    options.program = (options.module or []) + options.script
    if options.program[:1] == ["--"]:
        del options.program[0]
    if not options.program:
        parser.error("give a script, or -m and a module")
    if not options.is_module and not os.path.exists(options.program[0]):
        parser.error(f"cannot open {text.printable(options.program[0])}: no such file")
    for name, file in ("--report", options.report), ("--html", options.html):
        if file is not None and file.is_dir():
            parser.error(f"{name} needs a file, and {file} is a folder")
    try:
        options.rewinding = rewind_settings(options.rewind, options.snapshot, options.resume)
    except ValueError as error:
        parser.error(text.printable(str(error)))
    if options.rewinding and options.from_step > 1:
        parser.error("--from-step does not go with --rewind, --snapshot or --resume")
    return options


def main(arguments: Sequence[str] | None = None) -> int | str | None:
    options = _parse(arguments)
    if options.listen is not None:
        try:
            debuggers.wait_for_client(options.listen, say)
        except debuggers.CannotListenError as error:
            say(f"autograd-run: {error}")
            return 2
    is_file = _set_up_python(options.program, options.is_module)
    runner = _make_runner(options)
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
                status = 2
                say(text.printable(f"autograd-run: {error}"))
            except Exception as error:
                status, ending = 1, error
                _show_traceback(error)
        _wait_for_the_end(runner, ending, has_failed=bool(status))
    finally:
        runner.stop()
    has_failed = any(map(runner.collector.settings.fails, runner.findings))
    # A rank's status is its launcher's business, and a forked child has no findings of its own.
    speaks_for_the_run = runner.is_in_own_process and options.child is None
    return status or (FOUND if has_failed and speaks_for_the_run else status)


def _make_runner(options: argparse.Namespace) -> StandaloneRunner:
    target, root = options.program[0], Path.cwd()
    runner: StandaloneRunner
    if options.child is not None:
        runner = ChildRunner(options.child, f"of rank {os.environ.get('LOCAL_RANK')}")
    else:
        debug = options.debug or options.listen is not None
        path = os.path.abspath(target)
        runner = StandaloneRunner(
            hooks_for(root if options.is_module else Path(path).parent),
            Settings(
                (), options.strict, options.gradcheck, debug, options.from_step, **options.rewinding
            ),
            owner=f"-m {target}" if options.is_module else relative_path(path, root),
            report=options.report and options.report.absolute(),
            html=options.html and options.html.absolute(),
        )
        runner.command = Command(tuple(options.program), options.is_module, str(root))
        runner.interrupt = None if options.keep_going else _end_program
    runner.end_program = _end_program
    runner.spans.is_user_code.add(os.path.abspath(target))
    return runner


def _end_program(finding: Finding) -> None:
    raise SystemExit(FOUND)  # A training loop's `except Exception` lets this through.


def _wait_for_the_end(
    runner: StandaloneRunner, ending: BaseException | None, has_failed: bool
) -> None:
    """Python goes on until its threads and children have ended, and so does detection."""
    runner.interrupt = None
    collector = runner.collector
    # debugpy cannot stop a main thread that has ended.
    if has_failed or collector.settings.keep_locals:
        runner.settle(ending)
    threading._shutdown()  # type: ignore[attr-defined]
    if not has_failed and runner.is_in_own_process:
        runner.children.wait()
    runner.settle(None if has_failed else ending, is_cut_short=has_failed)
    if collector.backward_count + 1 < collector.settings.from_backward:
        count = collector.backward_count
        remark = f"nothing was traced, as the program ended after {count} backward passes"
        collector.remarks[remark] = None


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
