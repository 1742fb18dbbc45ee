"""The file of `--snapshot` and `--resume`."""

import importlib
import os
import warnings
from pathlib import Path
from typing import Any

from autograd_diagnosis.output.files import replacing

FORMAT = "pytest-autograd snapshot"
VERSION = 1
_FIELDS = {"engine", "step", "weights", "others", "optimizers", "scaler", "takes", "onset"}
# Each engine saves in its own format: a zip archive, or a pickle.
_ENGINES_BY_MAGIC = {b"PK": "torch", b"\x80\x04": "autograd_core"}


class SnapshotError(ValueError):
    """A snapshot cannot be read, or does not fit the program."""


def file_of_rank(file: str, rank: int | None) -> Path:
    """Each rank has batches and random streams of its own."""
    return Path(f"{file}.rank{rank}" if rank else file)


def write_snapshot(file: Path, contents: dict[str, Any], api: Any) -> None:
    """Leave the whole file, or what was there before. Raises OSError."""
    data = {"format": FORMAT, "version": VERSION, **contents}
    with replacing(file) as stream:
        try:
            api.save(data, stream)
        except RuntimeError as error:  # PyTorch's writer hides the system's error behind its own.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise OSError(0, str(error)) from None
        stream.flush()
        if os.path.isfile(stream.name):  # The machine may be about to go down with the job.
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
