"""What the trace of one engine knows for as long as the process lives.

A fixture's graph may outlive the test that made it, so none of this belongs to one test.
"""

import threading
from collections.abc import Sequence
from typing import Any, TypeVar

from autograd_diagnosis.trace.engine import Engine, Extras, Tensor
from autograd_diagnosis.trace.events import Backward, CompiledCall, NodeRun, Region
from autograd_diagnosis.trace.sites import SiteRecorder
from autograd_diagnosis.trace.tables import Batch, LeafRecord, Period, StorageRecord, WeakTable
from autograd_diagnosis.trace.workspace import Workspace

T = TypeVar("T")


class ThreadState(threading.local):
    """What one thread is in the middle of."""

    backward: Backward | None = None
    run: NodeRun | None = None
    calls_backward = False
    host: Backward | None = None  # On a device's thread, the pass whose nodes it runs.
    in_function = False  # It is in the forward of a custom Function that joins the graph.
    is_muted = False  # It runs our own code, or an optimizer's, which counts as one op.
    step_depth = 0
    steps_begun = 0
    scaler: Any = None  # The loss scaler whose `step` it is in.
    is_in_scheduler = False
    is_in_module = False
    is_in_outer_call = False  # It is in a call that the policy knows of, a fetch or an optimizer.
    region: Region | None = None
    compiled_call: CompiledCall | None = None
    is_on_the_side = False  # It runs a part of the program again, with compiled code run eagerly.


class TraceState:
    """The tables of storages, leaves and modules, and those that checks keep for themselves."""

    def __init__(self, engine: Engine, extras: Extras) -> None:
        self.engine = engine
        self.extras = extras
        self.thread = ThreadState()
        self.sites = SiteRecorder(engine.module_call, self._callers)
        self.storages: WeakTable[StorageRecord] = WeakTable()
        self.leaves: WeakTable[LeafRecord] = WeakTable()
        self.optimizers: WeakTable[int] = WeakTable()  # When each was first seen.
        self.batches: WeakTable[Batch] = WeakTable()  # By the tensors that come from one.
        self.running_regions: list[Region] = []  # On any thread.
        self.first_sequence_nr = 0  # Nodes with a lower number are from before detection began.
        self.period = Period(1)
        self._host = Workspace(engine.array)
        self._tables: dict[type, Any] = {}

    def storage(self, tensor: Tensor) -> StorageRecord | None:
        """Return the record of a tensor's memory, or None for a tensor without values."""
        storage = self.engine.storage(tensor)
        if storage is None:
            return None
        return self.storages.find(storage) or self.storages.put(storage, StorageRecord())

    def known_storage(self, tensor: Tensor) -> StorageRecord | None:
        return self.storages.find(self.engine.storage(tensor))

    def leaf(self, tensor: Tensor) -> LeafRecord:
        return self.leaves.find(tensor) or self.leaves.put(tensor, LeafRecord(self.leaves, tensor))

    def can_read(self, tensor: Tensor) -> bool:
        """Say whether a tensor has values, and its engine has the ops with which to read them."""
        return self.extras.api is not None and self.engine.storage(tensor) is not None

    def are_finite(self, tensors: Sequence[Tensor]) -> list[bool]:
        """This is `engine.is_finite` for several tensors, and waits for their device only once."""
        is_finite = self.engine.is_finite
        sure = self.extras.surely_finite(tensors) if len(tensors) > 1 else None
        if sure is None:
            return list(map(is_finite, tensors))
        return [is_sure or is_finite(each) for is_sure, each in zip(sure, tensors, strict=True)]

    def are_all_zero(self, tensors: Sequence[Tensor]) -> list[bool]:
        """This is `is_all_zero` for several tensors, and waits for their device only once."""
        readable = [each for each in tensors if self.engine.storage(each) is not None]
        space = self.workspace(readable)
        has_values = space.read([(space.values(each) != 0).any() for each in readable])
        zeros = {id(x) for x, has_some in zip(readable, has_values, strict=True) if not has_some}
        return [id(each) in zeros for each in tensors]

    def workspace(self, tensors: Sequence[Tensor]) -> Workspace:
        """Return the place at which to work on the values of `tensors`."""
        return (self.extras.workspace(tensors) if tensors else None) or self._host

    def table(self, kind: type[T]) -> T:
        """Return the one instance of `kind`, in which a check keeps what must outlive a test."""
        if kind not in self._tables:
            self._tables[kind] = kind()
        table: T = self._tables[kind]
        return table

    def _callers(self) -> Sequence[Any]:
        host = self.thread.host
        return () if host is None or host.is_over else host.site.stack
