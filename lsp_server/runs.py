"""The findings and descriptions that runs left in the caches, read again as they change."""

import contextlib
import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output.cache import FOLDER, Cache, script_of
from autograd_diagnosis.output.report import ReportError

from .files import Stamp, Unreadable, read_source, real_path, stamp
from .scripts import Script
from .targets import Test


@dataclass(frozen=True)
class Baseline:
    """A file as it was when findings were made: their lines and columns refer to this text."""

    path: str  # with symlinks resolved
    text: str | None  # None where it is not known


@dataclass(frozen=True)
class StoredRun:
    """What one test or script found, or what it optimised."""

    root: Path
    findings: list[Finding]
    baselines: dict[str, Baseline]  # by the path that findings give
    script: Script | None = None
    summary: RunSummary | None = None  # An entry has this in place of findings.


class StoredRuns:
    """The entries of every known cache."""

    def __init__(self) -> None:
        self.newest_first: list[StoredRun] = []
        self._caches: list[Cache] = []
        # A string says why the file is unreadable.
        self._read: dict[Path, tuple[Stamp, StoredRun | str]] = {}

    def refresh(self, roots: Iterable[Path]) -> tuple[bool, list[str]]:
        """Tell whether anything changed, and give a message for what has become unreadable."""
        with_cache = {real_path(str(root)) for root in roots if os.path.isdir(root / FOLDER)}
        self._caches = [Cache(Path(root)) for root in sorted(with_cache)]
        before = self._read
        self._read = {}
        for cache in self._caches:
            with contextlib.suppress(OSError):
                for file in [*cache.files(), *cache.description_files()]:
                    self._update(cache, file, before.get(file))
        if self._read == before:
            return False, []
        by_age = sorted(self._read.values(), key=lambda read: read[0], reverse=True)
        self.newest_first = [run for _, run in by_age if isinstance(run, StoredRun)]
        return True, self._complaints(told={run for _, run in before.values() if type(run) is str})

    def clear(self) -> None:
        """Raises OSError."""
        for cache in self._caches:
            for file in [*cache.files(), *cache.description_files()]:
                file.unlink(missing_ok=True)

    def _update(
        self, cache: Cache, file: Path, known: tuple[Stamp, StoredRun | str] | None
    ) -> None:
        file_stamp = stamp(str(file))
        if file_stamp is None:
            return
        if known and known[0] == file_stamp:
            self._read[file] = known
            return
        try:
            self._read[file] = file_stamp, _read_run(cache, file, file_stamp)
        except FileNotFoundError:
            pass  # its test has just passed
        except OSError as error:
            self._read[file] = file_stamp, str(error.strerror)
        except ReportError as error:
            self._read[file] = file_stamp, str(error)

    def _complaints(self, told: set[str]) -> list[str]:
        # Entries from a newer release all fail for the same reason, so show it only once.
        files = {why: file for file, (_, why) in self._read.items() if isinstance(why, str)}
        return [
            f"Cannot read the findings in {file}: {why}."
            for why, file in files.items()
            if why not in told
        ]


def _read_run(cache: Cache, file: Path, written: Stamp) -> StoredRun:
    entry = cache.read(file)
    copies = {real_path(path): copy for path, copy in entry.sources.items()}
    paths = {span.path for finding in entry.findings for span in finding.spans}
    paths |= {Test(cache.root, each.test).path for each in entry.findings if each.test}
    if entry.summary is not None:
        paths |= {term.path for term in entry.summary.terms}
        paths.add(str(cache.root / script_of(entry.owner).partition("::")[0]))
    baselines = {}
    for path in paths:
        real = real_path(path)
        copy = copies.get(real)
        text = _text_as_of(str(copy), None) if copy else None
        baselines[path] = Baseline(real, text or _text_as_of(real, written))
    if entry.summary is not None:
        return StoredRun(cache.root, entry.findings, baselines, summary=entry.summary)
    is_of_tests = any(finding.test for finding in entry.findings)
    script = None if is_of_tests else Script.of(entry, cache.root)
    return StoredRun(cache.root, entry.findings, baselines, script)


def _text_as_of(path: str, moment: Stamp | None) -> str | None:
    """The file's text, unless it was written after `moment`."""
    file_stamp = stamp(path)
    if file_stamp is None or (moment and file_stamp.modified > moment.modified):
        return None
    return _shared_text(path, file_stamp)


@functools.lru_cache(maxsize=256)
def _shared_text(path: str, version: Stamp) -> str | None:
    """Keep one copy of a file's text, as hundreds of entries may refer to it."""
    try:
        return read_source(path)
    except Unreadable:
        return None
