"""The files that a script or a block leaves: its cache entry, and its report."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output.report import Report, ReportError, read_report, write_report


def update_report(
    file: Path, root: Path, findings: Sequence[Finding], is_kept: Callable[[Finding], bool]
) -> None:
    """Write `findings` to a report that other processes share, beside those of theirs to keep."""
    import filelock  # Most runs have one process, and it takes a while to load.

    # The lock's own file would be litter in the user's folder.
    name = hashlib.sha256(str(file).encode(errors="replace")).hexdigest()[:32]
    with filelock.FileLock(Path(tempfile.gettempdir()) / f"autograd-{name}.lock"):
        others: list[Finding] = []
        with contextlib.suppress(OSError, ReportError):
            others = list(filter(is_kept, read_report(file, root)))
        by_rank = sorted([*others, *findings], key=lambda each: each.rank or 0)
        write_report(file, Report(by_rank), root)
