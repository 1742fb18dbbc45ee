"""`.autograd_cache/`: the newest findings and loss terms of every test and script.

Each test or script has a report file of its own, replaced whole, so runs need no lock.
"""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import RAISED_BY_THE_ENGINE, Severity
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output import report
from autograd_diagnosis.output.files import write_json, write_whole
from autograd_diagnosis.source.paths import relative_path

FOLDER = ".autograd_cache"
MAX_SOURCE_BYTES = 2_000_000
# Another run may have stored a source and be about to write the entry that names it.
_SOURCE_GRACE_SECONDS = 3600
_OWNER_SUFFIX = re.compile(r" \((rank|watch in) .*\)$")
_Word = Annotated[str, msgspec.Meta(pattern=r"^[^\0]*$")]
_Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]


@dataclass(frozen=True)
class Command:
    """How a script was started, so that an editor can start it again."""

    # the script or the module, and then its arguments
    program: Annotated[tuple[_Word, ...], msgspec.Meta(min_length=1)]
    is_module: bool
    folder: _Word  # the absolute working directory


@dataclass(frozen=True)
class Entry:
    """What the last run of one test or script found."""

    owner: str  # a test's node id, or a script's path
    findings: list[Finding]
    sources: dict[str, Path]  # a source file -> its copy from the time of the run
    command: Command | None = None  # None for a test, and where an older release wrote the entry
    summary: RunSummary | None = None  # Only an entry in `descriptions/` has one.


class _StoredEntry(report.Report, kw_only=True):
    owner: str = ""
    sources: dict[str, _Digest] = msgspec.field(default_factory=dict)
    command: Command | None = None


class Cache:
    """The `.autograd_cache/` folder of one project."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / FOLDER
        self._entries = self.folder / "findings"
        self._descriptions = self.folder / "descriptions"
        self._sources = self.folder / "sources"

    def files(self) -> list[Path]:
        return sorted(self._entries.glob("*.json"))

    def description_files(self) -> list[Path]:
        return sorted(self._descriptions.glob("*.json"))

    def read(self, file: Path) -> Entry:
        """Raises ReportError or OSError."""
        return self._decode(report.read_json(file))

    def entries(self) -> list[Entry]:
        """The entries that this release can read."""
        entries = []
        for file in [*self.files(), *self.description_files()]:
            with contextlib.suppress(report.ReportError, OSError):
                entries.append(self.read(file))
        return entries

    def store(
        self, owner: str, findings: Sequence[Finding], command: Command | None = None
    ) -> None:
        """Replace what is stored for `owner`. Raises OSError."""
        paths = {span.path for finding in findings for span in finding.spans}
        entry = _StoredEntry(list(findings), owner=owner, command=command)
        self._replace(self._file_of(owner), entry if findings else None, paths)

    def store_description(self, owner: str, run: RunSummary | None) -> None:
        """Replace the loss terms and the description of `owner`. Raises OSError."""
        entry = _StoredEntry([], [run], owner=owner) if run else None
        paths = {term.path for term in run.terms} if run else set()
        self._replace(self._descriptions / self._file_of(owner).name, entry, paths)

    def drop_disproved(self, test: str) -> None:
        """Drop what a pass without detection disproves. Raises ReportError or OSError.

        A warning fails no test, and a NaN may not. So of the findings that the engine does not
        raise, only an error goes, and only once its code has changed.
        """
        file = self._file_of(test)
        if not file.exists():
            return
        data = report.read_json(file)
        entry = self._decode(data)
        has_changed = any(_differs(Path(path), copy) for path, copy in entry.sources.items())
        kept = [
            encoded
            for encoded, finding in zip(data["findings"], entry.findings, strict=True)
            if finding.kind not in RAISED_BY_THE_ENGINE
            and not (has_changed and finding.severity is Severity.ERROR)
        ]
        if not kept:
            file.unlink(missing_ok=True)
        elif len(kept) < len(entry.findings):
            write_json(file, {**data, "findings": kept})

    def drop_unused_sources(self) -> None:
        used = {copy for entry in self.entries() for copy in entry.sources.values()}
        for copy in set(self._sources.glob("*")) - used:
            with contextlib.suppress(OSError):
                if time.time() - copy.stat().st_mtime > _SOURCE_GRACE_SECONDS:
                    copy.unlink()

    def _replace(self, file: Path, entry: _StoredEntry | None, paths: set[str]) -> None:
        if entry is None:
            if file.exists():
                file.unlink(missing_ok=True)
            return
        if not (self.folder / ".gitignore").exists():
            write_whole(self.folder / ".gitignore", b"*\n")
        entry.sources = {
            relative_path(path, self.root): digest
            for path in sorted(paths)
            if (digest := self._copy_source(Path(path)))
        }
        write_json(file, report.encode_report(entry, self.root))

    def _decode(self, data: Any) -> Entry:
        stored = report.decode_report(data, self.root, _StoredEntry)
        copies = {str(self.root / path): self._sources / n for path, n in stored.sources.items()}
        summary = next(iter(stored.runs), None)
        return Entry(stored.owner, stored.findings, copies, stored.command, summary)

    def _file_of(self, owner: str) -> Path:
        return self._entries / f"{_digest(owner.encode(errors='backslashreplace'))}.json"

    def _copy_source(self, path: Path) -> str | None:
        """Keep the file as it is now, so that an editor can follow later edits to it."""
        try:
            if path.stat().st_size > MAX_SOURCE_BYTES:
                return None
            content = path.read_bytes()
        except OSError:
            return None
        digest = _digest(content)
        try:
            os.utime(self._sources / digest)  # or another run might drop it as unused
        except FileNotFoundError:
            write_whole(self._sources / digest, content)
        return digest


def script_of(owner: str) -> str:
    """Return the "train.py" of "train.py (rank 1)", or of "train.py (watch in main)"."""
    return _OWNER_SUFFIX.sub("", owner)


def _differs(source: Path, copy: Path) -> bool:
    """A copy is named by the digest of its content."""
    if not source.is_file() or source.stat().st_size > MAX_SOURCE_BYTES:
        return True
    return _digest(source.read_bytes()) != copy.name


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
