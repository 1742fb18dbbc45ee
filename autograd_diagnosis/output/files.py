"""Writes a file so that a reader, or a kill, finds the old content or the new and never a part."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `file` if the block succeeds. Raises OSError."""
    if file.exists() and not file.is_file():  # A device or a pipe must not be replaced.
        with open(file, "wb") as stream:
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


def write_whole(file: Path, content: bytes) -> None:
    with replacing(file) as stream:
        stream.write(content)


def write_json(file: Path, data: object) -> None:
    # Not by msgspec, which refuses the lone surrogates that a file's name or a message can hold.
    write_whole(file, (json.dumps(data, indent=1) + "\n").encode())
