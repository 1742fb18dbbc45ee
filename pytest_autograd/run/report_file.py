"""The file of `--autograd-report`, which the ranks and children of a run share."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output.files import is_stream
from autograd_diagnosis.output.report import (
    Report,
    ReportError,
    decode_report,
    read_json,
    write_report,
)
from pytest_autograd.run.ranks import locked


def save_report(file: Path, report: Report, root: Path, rank: int | None, world_size: int) -> None:
    """A rank replaces its own findings, and keeps those of the others. Raises OSError."""
    if rank is None:
        write_report(file, report, root)
        return
    own = [each if each.rank is not None else replace(each, rank=rank) for each in report.findings]
    others = set(range(world_size)) - {rank}
    update_report(file, Report(own, report.runs), root, lambda each: each.rank in others)


def update_report(
    file: Path, report: Report, root: Path, is_kept: Callable[[Finding | RunSummary], bool]
) -> None:
    """Write `report` together with those of the file's findings and runs that are to be kept."""
    with locked(file):
        earlier = Report([])
        with contextlib.suppress(OSError, ReportError):
            earlier = earlier if is_stream(file) else decode_report(read_json(file), root, Report)
        findings = [*(each for each in earlier.findings if is_kept(each)), *report.findings]
        runs = [*(each for each in earlier.runs if is_kept(each)), *report.runs]
        findings.sort(key=lambda each: each.rank or 0)
        runs.sort(key=lambda each: each.rank or 0)
        write_report(file, Report(findings, runs), root)
