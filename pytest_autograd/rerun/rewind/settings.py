"""Checks the settings of a rewind."""

from pathlib import Path
from typing import Any

from autograd_diagnosis.output.files import Format, output_file
from pytest_autograd.rerun.rewind.snapshot_file import check_resumable
from pytest_autograd.run.recordings import File


def rewind_settings(rewind: bool, snapshot: File, resume: File) -> dict[str, Any]:
    """Return fields of `Settings`. A bad file raises ValueError now, not hours into the run."""
    fields: dict[str, Any] = {}
    if snapshot is not None:
        fields["snapshot"] = str(output_file(snapshot, Format.SNAPSHOT))
    if resume is not None:
        check_resumable(Path(resume))
        fields["resume"] = str(Path(resume).absolute())
    return {"rewind": True, **fields} if rewind or fields else {}
