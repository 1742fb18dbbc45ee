"""`autograd-lsp`: the language server, or the static check on its own."""

import argparse
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from autograd_diagnosis.model.words import counted
from autograd_diagnosis.output.text import printable, render, wants_colour

from .files import TooBig, Unreadable, read_source, real_path
from .roots import is_searched
from .static.check import check_source

CLEAN, FOUND, FAILED = 0, 1, 2


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="autograd-lsp", description="With no command, serve an editor on stdin and stdout."
    )
    parser.add_argument("--stdio", action="store_true", help="the default; some editors pass it")
    commands = parser.add_subparsers(dest="command")
    summary = "print the faults that the source shows, without running it"
    check = commands.add_parser(
        "check",
        help=summary,
        description=summary,
        epilog="The exit status is 1 for a finding, and 2 for a file that cannot be read.",
    )
    check.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a file or a folder")
    options = parser.parse_args(arguments)
    if options.command == "check":
        return _check(options.paths)
    from .features import create_server  # pygls takes longer to import than most checks take

    create_server().start_io()
    return CLEAN


def _check(paths: Sequence[Path]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    colour = wants_colour(sys.stdout)
    files = {real_path(str(file)): file for path in paths for file in _python_files(path)}
    found = checked = failed = 0
    for file in files.values():
        try:
            findings = check_source(read_source(str(file)), str(file))
        except Unreadable as reason:
            is_error = not isinstance(reason, TooBig)
            failed += is_error
            verb = "cannot check" if is_error else "skipped"
            print(printable(f"autograd-lsp: {verb} {file}: {reason}"), file=sys.stderr)
            continue
        checked += 1
        found += len(findings)
        for finding in findings:
            print(render(finding, Path.cwd(), colour), end="\n\n")
    print(f"{counted(found, 'finding')} in {counted(checked, 'file')}")
    return FAILED if failed else FOUND if found else CLEAN


def _python_files(path: Path) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if is_searched(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))
