"""Writes files whole, and never over a file of the user's that holds something else."""

import contextlib
import errno
import json
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import BinaryIO

_HEAD_BYTES = 4096


class Format(Enum):
    """What an output option writes: its name, and how such a file starts in every release."""

    REPORT = "a report", rb'\{\s*"version":\s*\d+,\s*"findings":\s*\[\s*(\]|\{\s*"kind")'
    SARIF = "a SARIF file", rb'\{.*"driver":\s*\{\s*"name":\s*"pytest-autograd"'
    PAGE = "a page", rb"<!doctype html>.*<title>[^<]* \xc2\xb7 pytest-autograd</title>"
    SNAPSHOT = "a snapshot", rb"(PK|\x80).*format.{1,16}pytest-autograd snapshot"
    RECORDING = "a recording", rb'(\xef\xbb\xbf)?\s*\{\s*"format":\s*"pytest-autograd recording"'

    def __init__(self, noun: str, start: bytes) -> None:
        self.noun, self.start = noun, start


def output_file(name: str | os.PathLike[str], format: Format) -> Path:
    """Return the absolute path for an output option. Raises ValueError now, not after the run."""
    file = Path(name).absolute()
    try:
        _check_replaceable(file, format)
        if file.exists() and not os.access(file, os.W_OK) and _own_descriptor(file) is None:
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not is_stream(file):
            # Missing folders are not made yet, as the program may want to make them itself.
            nearest = next(folder for folder in file.resolve().parents if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ValueError(cannot_write(file, error)) from None
    return file


def cannot_write(file: Path, error: OSError) -> str:
    return f"cannot write {file}: {error.strerror}"


def is_stream(file: Path) -> bool:
    """Say whether `file` is a device, a pipe or our own output, and so cannot be replaced."""
    is_special = os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file))
    return is_special or _own_descriptor(file) is not None


@contextlib.contextmanager
def replacing(file: Path, format: Format | None = None) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `file` if the block succeeds. Raises OSError.

    A reader, or a kill, finds the old content or the new and never a part. Give `format` for a
    file that the user has named: the program may have written something else there by now.
    """
    if format is not None:
        _check_replaceable(file, format)
    if is_stream(file):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        descriptor = _own_descriptor(file)  # Opening it again would erase a redirected output.
        with open(file if descriptor is None else os.dup(descriptor), "wb") as stream:
            yield stream
        return
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "wb") as stream:
            yield stream
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(file: Path, content: bytes, format: Format | None = None) -> None:
    with replacing(file, format) as stream:
        stream.write(content)


def write_json(file: Path, data: object, format: Format | None = None) -> None:
    # Not by msgspec, which refuses the lone surrogates that a file's name or a message can hold.
    write_whole(file, (json.dumps(data, indent=1) + "\n").encode(), format)


def discard(file: Path, format: Format) -> None:
    """Delete what an earlier run wrote to `file`. Raises OSError."""
    _check_replaceable(file, format)
    if not (file.is_symlink() or is_stream(file)):
        file.unlink(missing_ok=True)


def _check_replaceable(file: Path, format: Format) -> None:
    if file.is_dir():
        raise OSError(errno.EISDIR, f"it is a folder, and {format.noun} needs a file")
    if is_stream(file):
        return
    with contextlib.suppress(FileNotFoundError), open(file, "rb") as stream:
        head = stream.read(_HEAD_BYTES)
        if head and not re.match(format.start, head, re.DOTALL):
            reason = f"it exists, and is not {format.noun} that pytest-autograd wrote"
            raise OSError(errno.EEXIST, f"{reason}. Give another name, or delete the file")


def _own_descriptor(file: Path) -> int | None:
    """Return 1 or 2 where `file` is this process's standard output or error."""
    for descriptor in 1, 2:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(file), os.fstat(descriptor)):
                return descriptor
    return None
