"""Reading source files, whose paths may come from a report and so may name anything."""

import importlib.util
import os
import stat
from typing import NamedTuple

from autograd_diagnosis.output.cache import MAX_SOURCE_BYTES


class Unreadable(Exception):
    """A file cannot be read. The message says why."""


class TooBig(Unreadable):
    """The source is beyond a limit of size or nesting."""


class Stamp(NamedTuple):
    """Identifies one version of a file on disk."""

    modified: int
    size: int
    inode: int


def stamp(path: str) -> Stamp | None:
    """Return None for anything but a regular file: reading a pipe might never end."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return Stamp(status.st_mtime_ns, status.st_size, status.st_ino)


def real_path(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):
        return path


def check_size(size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise TooBig(f"it is larger than {MAX_SOURCE_BYTES // 1_000_000} MB")


def read_source(path: str) -> str:
    """Decode as Python does: by the byte order mark or the coding line, else as UTF-8."""
    file_stamp = stamp(path)
    if file_stamp is None:
        raise Unreadable("there is no such file")
    check_size(file_stamp.size)
    try:
        with open(path, "rb") as file:
            return importlib.util.decode_source(file.read())
    except OSError as error:
        raise Unreadable(error.strerror) from None
    except (SyntaxError, ValueError, LookupError) as error:
        raise Unreadable(f"it is not UTF-8 and has no coding line that fits ({error})") from None
