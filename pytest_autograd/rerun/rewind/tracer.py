"""Turns the full trace on and off in the course of one run."""

from enum import Enum, auto
from types import TracebackType

from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.recorders.batch_rows import BatchRows
from autograd_diagnosis.recorders.loss_terms import LossTerms
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.errors import Problem
from autograd_diagnosis.trace.handler import EventHandler
from autograd_diagnosis.trace.levels import Level
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError
from pytest_autograd.run.policies import Checks


class Depth(Enum):
    """Which checks run."""

    OFF = auto()
    TERMS = auto()  # Only the terms of the loss are read.
    ERRORS = auto()  # Steps are held, which the checks that warn would take for a fault.
    FULL = auto()


class Tracer:
    """Sets one engine's level, and the checks that go with it."""

    def __init__(self, adapter: Adapter, collector: Collector, checks: Checks) -> None:
        self.adapter = adapter
        self.depth = Depth.OFF
        self._collector = collector
        self._checks = checks

    @property
    def finds_errors(self) -> bool:
        return self.depth in (Depth.ERRORS, Depth.FULL)

    def switch(self, depth: Depth) -> None:
        if depth is self.depth:
            return
        self.depth = depth
        level = Level.STEPS if depth is Depth.OFF else Level.OPS
        self.adapter.set_level(self._collector, level, self._chosen(depth))

    def unseen(self) -> "_Unseen":
        return _Unseen(self.adapter, self._collector)

    def _chosen(self, depth: Depth) -> Checks:
        if depth is Depth.TERMS:
            return [LossTerms]
        checks: Checks = [BatchRows, *self._checks]
        return [each for each in checks if depth is not Depth.ERRORS or not _only_warns(each)]


def _only_warns(check: type[EventHandler]) -> bool:
    return issubclass(check, Check) and all(k.severity is Severity.WARNING for k in check.kinds)


class _Unseen:
    """A block of our own work, which no trace sees and whose faults do not fail the program."""

    def __init__(self, adapter: Adapter, collector: Collector) -> None:
        self._adapter = adapter
        self._collector = collector
        self._thread = adapter.trace.thread
        self._unobserved = adapter.trace.engine.unobserved()

    def __enter__(self) -> None:
        self._was_muted, self._thread.is_muted = self._thread.is_muted, True
        self._unobserved.__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        self._unobserved.__exit__(None, None, None)
        self._thread.is_muted = self._was_muted
        if not isinstance(error, Exception) or isinstance(error, SnapshotError):
            return False
        if self._adapter.classify(error).problem is Problem.DEVICE:
            return False  # A device raises a kernel's error at the next read, which was ours.
        self._collector.fault(error)
        return True
