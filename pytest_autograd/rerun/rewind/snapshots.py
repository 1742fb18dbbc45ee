"""Saves and finds the snapshots of one run, on each of its ranks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autograd_diagnosis.explain.onset import explain_onset
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.engine import Extras
from pytest_autograd.rerun.rewind import messages
from pytest_autograd.rerun.rewind.models import Models
from pytest_autograd.rerun.rewind.packing import PackingError
from pytest_autograd.rerun.rewind.saved_run import SavedRun, state_of_run
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError, file_of_rank, write_snapshot
from pytest_autograd.rerun.rewind.tape import StepInputs


class Snapshots:
    """Acts on the settings `snapshot` and `resume`."""

    def __init__(self, collector: Collector, extras: Extras, models: Models) -> None:
        self._collector = collector
        self._extras = extras
        self._models = models
        self._saved: SavedRun | None = None

    def save(self, takes: Sequence[StepInputs], step: int, scaler: Any) -> None:
        """A failure becomes a remark, as the finding matters more."""
        collector, api = self._collector, self._extras.api
        if collector.settings.snapshot is None or not self._models.optimizers:
            return
        file = self._own_file(collector.settings.snapshot)
        onset = explain_onset(collector)
        try:
            state = state_of_run(api, self._models, takes, step, scaler, onset)
            write_snapshot(file, state, api)
        except (OSError, PackingError, RuntimeError) as error:
            collector.remarks[messages.not_saved(file, error)] = None
        else:
            collector.remarks[messages.saved(file, step, state["takes"][-1]["flaw"])] = None

    def to_resume(self) -> SavedRun:
        """Read the file at the first call, by which time the process knows its rank."""
        if self._saved is None:
            assert self._collector.settings.resume is not None
            saved = SavedRun(self._own_file(self._collector.settings.resume))
            if saved.engine != self._extras.api.__name__:
                raise SnapshotError(messages.other_engine(saved.file, saved.engine))
            self._saved = saved
        return self._saved

    def release(self) -> None:
        """Let go of the loaded weights."""
        self._saved = None

    def _own_file(self, file: str) -> Path:
        ranks = self._extras.ranks()
        return file_of_rank(file, ranks.own if ranks else None)
