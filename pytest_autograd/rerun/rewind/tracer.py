"""Turns the full trace on and off in the course of one run."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from types import TracebackType
from typing import Any

from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.recorders.batch_rows import Batch, BatchRows, BatchTensors
from autograd_diagnosis.recorders.loss_terms import LossTerms
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.errors import Problem
from pytest_autograd.rerun.rewind.batches import tensors_of
from pytest_autograd.rerun.rewind.loop import Indices
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError


class Depth(Enum):
    """Which checks run."""

    OFF = auto()
    TERMS = auto()  # Only the terms of the loss are read.
    ERRORS = auto()  # Steps are held, which the checks that warn would take for a fault.
    FULL = auto()


class Tracer:
    """One engine's full trace. It is among the runner's adapters only while it is on."""

    def __init__(
        self,
        adapter: Adapter,
        collector: Collector,
        adapters: list[Adapter],
        checks: Callable[[], Sequence[type[Check]]],
    ) -> None:
        self.adapter = adapter
        self.depth = Depth.OFF
        self.is_on = False
        self._collector = collector
        self._adapters = adapters
        self._checks = checks

    @property
    def can_switch(self) -> bool:
        """A trace that is in the middle of a step has to see its end."""
        return not self.is_on or not self.adapter.trace.thread.step_depth

    @property
    def finds_errors(self) -> bool:
        return self.depth in (Depth.ERRORS, Depth.FULL)

    def switch(self, depth: Depth) -> None:
        if depth is self.depth:
            return
        if self.is_on:
            self._adapters.remove(self.adapter)
            self.adapter.stop(self._collector)
        self.depth, self.is_on = depth, depth is not Depth.OFF
        if self.is_on:
            self.adapter.start(self._collector, self._chosen(depth))
            self._adapters.append(self.adapter)

    def label(self, batch: Any, indices: Indices) -> None:
        """Tell the trace which tensors a loader has given, so that it can name a row of them."""
        state = self.adapter.state
        tensors = tensors_of(batch, state.engine.tensor_type)
        sized = [each for each in tensors if each.ndim and state.engine.storage(each) is not None]
        for tensor in sized:
            rows = len(indices) or sized[0].shape[0]
            state.table(BatchTensors).put(tensor, Batch(rows, indices, is_loaded=True))

    def unseen(self) -> "_Unseen":
        return _Unseen(self.adapter, self._collector)

    def _chosen(self, depth: Depth) -> list[type[Check]]:
        if depth is Depth.TERMS:
            return [LossTerms]
        checks: list[type[Check]] = [BatchRows, *self._checks()]
        if depth is Depth.FULL:
            return checks
        return [each for each in checks if not each.kinds or _finds_errors(each)]


def _finds_errors(check: type[Check]) -> bool:
    return any(kind.severity is Severity.ERROR for kind in check.kinds)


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
