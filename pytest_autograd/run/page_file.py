"""The page and the SARIF file, which the ranks of a distributed run share."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_diagnosis.history.history import History, decode_history, encode_history
from autograd_diagnosis.output import cache, report
from autograd_diagnosis.output.files import Format, discard, write_json, write_whole
from autograd_diagnosis.output.report import Report
from autograd_diagnosis.output.sarif import write_sarif
from pytest_autograd.run.ranks import locked, rank_and_world_size


def write_page(file: Path, found: Report, root: Path, histories: Sequence[History]) -> None:
    _write_shared(file, found, root, histories, _render)


def save_sarif(file: Path, found: Report, root: Path) -> None:
    _write_shared(file, found, root, (), lambda to, each, *_: write_sarif(to, each.findings, root))


def _write_shared(
    file: Path,
    found: Report,
    root: Path,
    histories: Sequence[History],
    write: Callable[[Path, Report, Path, Sequence[History]], None],
) -> None:
    """A rank replaces its own part, and writes the file with the parts of all. Raises OSError."""
    rank, world_size = rank_and_world_size()
    if rank is None:
        write(file, found, root, histories)
        return
    own = [replace(each, process=each.process or f"rank {rank}") for each in histories]
    part = {**report.encode_report(found, root), "histories": list(map(encode_history, own))}
    write_whole(root / cache.FOLDER / ".gitignore", b"*\n")
    write_json(_part(file, root, rank), part)
    with locked(file):
        whole = Report([])
        all_histories: list[History] = []
        for each in range(world_size):
            with contextlib.suppress(FileNotFoundError, report.ReportError):
                data = report.read_json(_part(file, root, each))
                theirs = report.decode_report(data, root, Report)
                whole.findings += theirs.findings
                whole.runs += theirs.runs
                all_histories += map(decode_history, data["histories"])
        write(file, whole, root, all_histories)


def discard_page(file: Path, root: Path) -> None:
    """Call this at the start, or a run that is killed would leave the last one's page."""
    rank, _ = rank_and_world_size()
    with contextlib.suppress(OSError):
        if rank is not None:
            _part(file, root, rank).unlink(missing_ok=True)
        if not rank:
            discard(file, Format.PAGE)


def _part(file: Path, root: Path, rank: int) -> Path:
    name = hashlib.sha256(str(file).encode(errors="replace")).hexdigest()[:32]
    return root / cache.FOLDER / "pages" / name / f"rank-{rank}.json"


def _render(file: Path, found: Report, root: Path, histories: Sequence[History]) -> None:
    # Jinja2 and Pygments are loaded only for a run that asks for a page.
    from autograd_diagnosis.output.html import render_page

    write_whole(
        file, render_page(found.findings, root, histories, found.runs).encode(), Format.PAGE
    )
