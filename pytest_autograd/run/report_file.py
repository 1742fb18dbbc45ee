"""The file of `--autograd-report`, which the ranks and children of a run share."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output.files import is_stream
from autograd_diagnosis.output.report import Report, ReportError, read_report, write_report
from pytest_autograd.run.ranks import locked


def save_report(file: Path, report: Report, root: Path, rank: int | None, world_size: int) -> None:
    """A rank replaces its own findings, and keeps those of the others. Raises OSError."""
    if rank is None:
        write_report(file, report, root)
        return
    own = [each if each.rank is not None else replace(each, rank=rank) for each in report.findings]
    others = set(range(world_size)) - {rank}
    report = msgspec.structs.replace(report, findings=own)
    update_report(file, report, root, lambda each: each.rank in others)


def update_report(
    file: Path, report: Report, root: Path, is_kept: Callable[[Finding], bool]
) -> None:
    """Write `report` together with those of the file's findings that are to be kept."""
    with locked(file):
        kept: list[Finding] = []
        with contextlib.suppress(OSError, ReportError):
            kept = [] if is_stream(file) else list(filter(is_kept, read_report(file, root)))
        findings = sorted([*kept, *report.findings], key=lambda each: each.rank or 0)
        write_report(file, msgspec.structs.replace(report, findings=findings), root)
