"""The options of `autograd-run`."""

import argparse
import importlib.metadata
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output import text
from autograd_diagnosis.output.files import Format, output_file
from pytest_autograd.rerun.rewind.settings import rewind_settings
from pytest_autograd.run import debuggers
from pytest_autograd.run.children import Ticket
from pytest_autograd.run.recordings import recording_settings
from pytest_autograd.standalone.launchers import launcher_command
from pytest_autograd.standalone.manual import explanation
from pytest_autograd.standalone.plugins import hooks_for


def _step(number: str) -> int:
    if not (number.isdecimal() and int(number) >= 1):
        raise argparse.ArgumentTypeError(f"{number!r} is not a step; steps count from 1")
    return int(number)


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Exits for a bad option or file, and after `--version` or `--explain`."""
    parser = argparse.ArgumentParser(
        prog="autograd-run",
        usage="%(prog)s [OPTION...] [torchrun ... | accelerate launch ...] "
        "(SCRIPT | -m MODULE) [ARG...]",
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
    add("--sarif", metavar="FILE", type=Path, help="also write the findings as SARIF 2.1.0")
    add("--keep-going", action="store_true", help="do not end the program at the first finding")
    add("--strict", action=argparse.BooleanOptionalAction, help="count warnings as errors")
    add("--allow", metavar="KIND", action="append", default=[], help="tolerate a kind of finding")
    add("--gradcheck", action="store_true", help="test custom Functions, which runs them again")
    add("--probe", action="store_true", help="run the model again, to see samples or time mix")
    add("--describe", action="store_true", help="print what the program optimises, at its end")
    add("--record", metavar="FILE", help="keep fingerprints of the first steps in FILE")
    add("--compare", metavar="FILE", help="name the first line that differs from that recording")
    add("--rewind", action="store_true", help="watch each step lightly, and trace a bad one")
    add("--snapshot", metavar="FILE", help="as --rewind, and save the state before that step")
    add("--resume", metavar="FILE", help="start at the step of a snapshot, under the full trace")
    add("--child", type=Ticket.load, help=argparse.SUPPRESS)
    add("--from-step", metavar="N", type=_step, default=1, help="trace from the Nth backward on")
    add("--explain", metavar="KIND", help="print an example of that kind with its fix, and exit")
    add("--version", action="store_true", help="print the version, and exit")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.version:
        print(f"pytest-autograd {importlib.metadata.version('pytest-autograd')}")
        parser.exit()
    if options.explain is not None:
        _explain(parser, options.explain)
    options.is_module = options.module is not None
    options.program = (options.module or []) + options.script
    if options.program[:1] == ["--"]:
        del options.program[0]
    if not options.program:
        parser.error("give a script, or -m and a module")
    ours = [word for word in arguments[: -len(options.program)] if word != "--"]
    try:
        options.launcher = None if options.is_module else launcher_command(options.program, ours)
        if not options.is_module and options.launcher is None:
            _check_script(options.program[0])
        options.report = options.report and output_file(options.report, Format.REPORT)
        options.html = options.html and output_file(options.html, Format.PAGE)
        options.sarif = options.sarif and output_file(options.sarif, Format.SARIF)
        options.rewinding = rewind_settings(options.rewind, options.snapshot, options.resume)
        is_light = bool(options.rewinding) or options.from_step > 1
        options.recording = recording_settings(options.record, options.compare, is_light)
    except ValueError as error:
        parser.error(text.printable(str(error)))
    if options.rewinding and options.from_step > 1:
        parser.error("--from-step does not go with --rewind, --snapshot or --resume")
    return options


def _explain(parser: argparse.ArgumentParser, name: str) -> None:
    hooks_for(Path.cwd())  # Plugins may define kinds.
    try:
        kind = Kind.parse(name)
    except ValueError as error:
        parser.error(text.printable(str(error)))
    sys.stdout.write(text.for_stream(f"{explanation(kind)}\n", sys.stdout))
    parser.exit()


def _check_script(name: str) -> None:
    if os.path.exists(name):
        return
    if shutil.which(name):
        raise ValueError(
            f"{name} is a command, not a script. Write autograd-run in the place of python, "
            "as in `autograd-run train.py` or `srun autograd-run train.py`"
        )
    raise ValueError(f"cannot open {name}: no such file")
