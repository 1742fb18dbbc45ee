"""The file of `--snapshot` and `--resume`."""

import glob
import importlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

from autograd_diagnosis.output.files import Format, is_stream, replacing
from pytest_autograd.run.ranks import rank_and_world_size

FORMAT = "pytest-autograd snapshot"
VERSION = 1
_FIELDS = {"engine", "step", "weights", "others", "optimizers", "scaler", "takes", "onset"}
# Each engine saves in its own format: a zip archive, or a pickle.
_ENGINES_BY_MAGIC = {b"PK": "torch", b"\x80\x04": "autograd_core"}
_CHILD_SUFFIX = re.compile(r"\.child[\d-]+$")


class SnapshotError(ValueError):
    """A snapshot cannot be read, or does not fit the program."""


def file_of_child(file: str, child: str) -> str:
    """`child` numbers a process: "2" is the second child, and "2-1" is that one's first."""
    return f"{_CHILD_SUFFIX.sub('', file)}.child{child}"


def file_to_resume_in_child(file: str, child: str) -> str | None:
    """Return the child's own snapshot, or else the one that the user has named, if it exists."""
    return next(filter(os.path.exists, [file_of_child(file, child), file]), None)


def file_of_rank(file: str, rank: int | None) -> Path:
    """Each rank has batches and random streams of its own. `rank` is that of a process group."""
    if rank is None:  # The tasks of srun need not form a group.
        rank, _ = rank_and_world_size()
    else:  # A rank has one file, whether a launcher or a parent has started it.
        file = _CHILD_SUFFIX.sub("", file)
    return Path(f"{file}.rank{rank}" if rank else file)


def check_resumable(file: Path) -> None:
    """Raises SnapshotError. It may be that only the program's children have saved a snapshot."""
    of_children = file.parent.glob(f"{glob.escape(file.name)}.child*")
    read_snapshot(file if file.exists() else min(of_children, default=file))


def write_snapshot(file: Path, contents: dict[str, Any], api: Any) -> None:
    """Leave the whole file, or what was there before. Raises OSError."""
    data = {"format": FORMAT, "version": VERSION, **contents}
    with replacing(file, Format.SNAPSHOT) as stream:
        try:
            api.save(data, stream)
        except RuntimeError as error:  # PyTorch's writer hides the system's error behind its own.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise OSError(0, str(error)) from None
        stream.flush()
        if not is_stream(file):  # The machine may be about to go down with the job.
            os.fsync(stream.fileno())


def read_snapshot(file: Path) -> dict[str, Any]:
    try:
        with open(file, "rb") as stream:
            engine = _ENGINES_BY_MAGIC.get(stream.read(2))
    except OSError as error:
        raise SnapshotError(f"cannot read the snapshot {file}: {error.strerror}") from None
    if engine is None:
        raise SnapshotError(f"{file} is not a snapshot, or is cut short")
    try:
        api = importlib.import_module(engine)
    except ImportError:
        raise SnapshotError(f"{file} needs {engine}, which is not installed") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            data = api.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # What a damaged file raises depends on where it ends.
        raise SnapshotError(f"{file} is cut short or damaged, or is not a snapshot") from error
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise SnapshotError(f"{file} is not a snapshot: `--snapshot` did not write it")
    if data.get("version") != VERSION:
        raise SnapshotError(
            f"{file} is a snapshot of version {data.get('version')}, "
            f"and this release reads version {VERSION}"
        )
    if missing := _FIELDS - data.keys():
        raise SnapshotError(f"the snapshot {file} is damaged: it lacks {min(missing)}")
    return data
