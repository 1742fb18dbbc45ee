"""Keeps `.autograd_cache/` up to date. Trouble with the folder costs one warning, not the run."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output.cache import Cache, Command, script_of
from autograd_diagnosis.output.report import ReportError


class Store:
    """The cache, as one run updates it."""

    def __init__(self, root: Path) -> None:
        self.problems: list[str] = []
        self._cache = Cache(root)
        self._owners: list[str] | None = None

    def replace(
        self, owner: str, findings: Sequence[Finding], command: Command | None = None
    ) -> None:
        with self._tolerant():
            self._cache.store(owner, findings, command)

    def replace_description(self, owner: str, run: RunSummary) -> None:
        """Keep the terms of a training run. Those of its first steps alone would mislead."""
        has_trained = run.steps > 0 or run.passes > 1
        is_whole = bool(run.terms) and run.traced_passes == run.passes
        is_kept = has_trained and (is_whole or bool(run.description))
        # A run that has found nothing, and was asked for nothing, has no reason to complain.
        with self._tolerant() if run.description else contextlib.suppress(OSError):
            self._cache.store_description(owner, run if is_kept else None)

    def drop_if_passed(self, owner: str, passes: int) -> None:
        """A run that was cut short disproves a finding only by getting past where it arose."""
        if owner in self._known_owners():
            with self._tolerant():
                entries = [entry for entry in self._cache.entries() if entry.owner == owner]
                if all(f.backward_number < passes for each in entries for f in each.findings):
                    self._cache.store(owner, [])

    def drop_disproved(self, test: str) -> None:
        """The test has passed without detection."""
        with self._tolerant(), contextlib.suppress(ReportError):
            self._cache.drop_disproved(test)

    def keep_only(self, collector: str, children: Sequence[str]) -> None:
        """Drop the tests that a file or class no longer has."""
        known = set(children)
        for owner in self._known_owners():
            if owner.startswith(f"{collector}::") and owner not in known:
                child = owner.removeprefix(f"{collector}::").partition("::")[0]
                if f"{collector}::{child}" not in known:
                    self._drop(owner)

    def drop_ranks(self, script: str, world_size: int) -> None:
        """Drop what an earlier run with more processes left."""
        for owner in self._known_owners():
            rank = owner.removeprefix(f"{script} (rank ").removesuffix(")")
            if rank.isdecimal() and int(rank) >= world_size:
                self.replace(owner, [])

    def _drop(self, owner: str) -> None:
        self.replace(owner, [])
        self.replace_description(owner, RunSummary())

    def _known_owners(self) -> list[str]:
        if self._owners is None:
            self._owners = []
            with self._tolerant():
                self._owners = [entry.owner for entry in self._cache.entries()]
        return self._owners

    def tidy(self) -> None:
        for owner in self._known_owners():
            file, is_test, _ = owner.partition("::")
            if not is_test:
                file = script_of(owner)
            is_file = bool(file) if is_test else file.endswith(".py") and not file.startswith("-m ")
            if is_file and not os.path.exists(self._cache.root / file):
                self._drop(owner)
        with self._tolerant():
            self._cache.drop_unused_sources()

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = f"warning: cannot update {self._cache.folder}: {error.strerror}"
            self.problems = self.problems or [f"{reason}; the editor's markers may be out of date"]
