"""Follows writes to the tensors that live nodes have saved."""

import weakref
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autograd_diagnosis.recorders import reads
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.checksum import checksum, memory_order
from autograd_diagnosis.trace.engine import Node, Tensor
from autograd_diagnosis.trace.events import Backward, Call
from autograd_diagnosis.trace.handler import Context, Gate, Recorder
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import NodeRecord, Reference, WeakTable

MAX_WRITES = 4  # Of one saved tensor.
MAX_POLLED_ELEMENTS = 4096
# Foreign memory that no known array can write is mostly weights from a file, so only small
# tensors of that sort get a checksum.
MAX_SUSPECT_ELEMENTS = 65_536


class Write(NamedTuple):
    """A write to a saved tensor."""

    site: Site
    noticed: bool  # It changed the version that the engine checks.
    changed: bool = True  # The saved values differ since.
    version_before: int | None = None
    seen: bool = True  # If not, `site` is only the first line at which the change was there.


class Need:
    """How a node depends on a tensor. It is not an Enum, whose members are slow to look up."""

    VALUES = "values"
    SIGNS = "signs"
    UNVERSIONED = "unversioned"  # It is kept as `ctx.x`, whose version the engine does not check.
    GUESSED = "guessed"  # The node may not need the values, so they get no checksum.


class Saved(Reference):
    """The need of one node or more for a tensor. Calling it gives the tensor, while that lives."""

    __slots__ = ("__weakref__", "axes", "checksum", "intact_at", "need", "version", "writes")

    need: str  # One of `Need`.
    version: int | None
    intact_at: Site
    checksum: int | None  # It is taken only once a write could go unnoticed.
    axes: list[int]  # The order in which the checksum takes the values.
    writes: tuple[Write, ...]


class Needs(list[weakref.ref[Saved]]):
    """The needs for one storage. Closed ones are swept out when the list has doubled."""

    limit = 64

    def open(self) -> list[Saved]:
        """Return those that are alive, and have room for another write."""
        alive = [each for reference in self if (each := reference()) is not None]
        saved = [each for each in alive if len(each.writes) < MAX_WRITES]
        self[:] = map(weakref.ref, saved)
        self.limit = 2 * len(saved) + Needs.limit
        return saved


class NeedsByStorage(WeakTable[Needs]):
    """It outlives a test, as a fixture's graph does."""


class Checksummed(WeakTable[bool]):
    """The needs that have got a checksum. In most programs there are none."""


class SavedTensors(Recorder):
    """Knows what each node has saved, and who has written to that since."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.checksummed = self.state.table(Checksummed)
        self._needs = self.state.table(NeedsByStorage)
        self._polled: deque[weakref.ref[Saved]] = deque(maxlen=256)
        # For each write that is under way, what it may hit, with the versions from before.
        self._exposed: WeakTable[dict[int, list[tuple[Saved, int | None]]]] = WeakTable()

    def track(self, tensors: Sequence[Tensor], site: Site, need: str = Need.VALUES) -> list[Saved]:
        """Follow writes to `tensors` for as long as the caller keeps the result."""
        engine, tracked = self.engine, []
        for tensor in tensors:
            storage = engine.storage(tensor)
            if storage is None:
                continue
            version = engine.version(tensor)
            entry = self._needs.get(id(storage))
            if entry is None:
                needs = self._needs.put(storage, Needs())
            else:
                needs = entry.value
                # A weight that a loop saves in each turn is followed once, while it is the same.
                last = needs[-1]() if needs else None
                if last is not None and last() is tensor and self._is_same(last, version, need):
                    last.intact_at = site
                    tracked.append(last)
                    continue
                if len(needs) > needs.limit:
                    needs.open()
            saved = Saved(tensor)
            saved.need, saved.version, saved.intact_at = need, version, site
            saved.checksum, saved.writes = None, ()
            tracked.append(saved)
            needs.append(weakref.ref(saved))
            if need is not Need.GUESSED and engine.is_shared_with_numpy(storage):
                self._guard(saved, tensor)
        return tracked

    def has_changed(self, saved: Saved) -> bool:
        tensor = saved()
        if saved.checksum is None or tensor is None or self.engine.storage(tensor) is None:
            return False
        return self._checksum(saved, tensor) != saved.checksum

    def node_created(self, node: Node, record: NodeRecord, call: Call | None) -> None:
        tensors = self.engine.saved(node)
        if tensors:
            record.saved = self.track(tensors, record.site, need_of(node))
        elif tensors is None and call is not None:
            guessed = [*call.operands, *call.results]
            record.saved = self.track(guessed, record.site, Need.GUESSED)
        if call is not None and call.custom_function is not None:
            attributes = reads.context_tensors(self.engine, node)
            kept = self.track(attributes, record.site, Need.UNVERSIONED)
            record.saved = [*record.saved, *kept]

    def before_write(self, call: Call) -> None:
        exposed = {}
        for target in call.targets:
            if needs := self._needs.find(self.engine.storage(target)):
                exposed[id(target)] = [self._expose(saved, call.site) for saved in needs.open()]
        if any(exposed.values()):
            self._exposed.put(call, exposed)

    def after_write(self, call: Call) -> None:
        if call.written and (exposed := self._exposed.find(call)):
            for target in call.written:
                for saved, version in exposed.get(id(target), ()):
                    self._note_write(saved, version, call.site)

    def wants(self, op: Op) -> Gate:
        return op.shares_with_numpy or op.name == "resize_storage" or self._polled

    def after_op(self, call: Call) -> None:
        if call.op.shares_with_numpy:
            for tensor in call.operands if call.op.exits else call.results:
                self._note_alias(tensor, call.site)
        elif call.name == "resize_storage":
            self._note_resize(call.args[0])
        if self._polled:
            self._poll(call)

    def backward_finished(self, backward: Backward) -> None:
        """A pass adds to each `.grad` in place, which no op shows."""
        for _, gradient in backward.arrivals if backward.accumulates else ():
            needs = None if gradient is None else self._needs.find(self.engine.storage(gradient))
            for saved in needs.open() if needs else ():
                tensor = saved()
                is_intact = tensor is None or self.engine.version(tensor) == saved.version
                if not (is_intact or saved.writes):
                    saved.writes += (Write(backward.site, noticed=True),)

    def _is_same(self, saved: Saved, version: int | None, need: str) -> bool:
        if saved.version != version or saved.need is not need or saved.writes:
            return False
        return not self.has_changed(saved)

    def _expose(self, saved: Saved, site: Site) -> tuple[Saved, int | None]:
        tensor = saved()
        if tensor is None:
            return saved, None
        if not saved.writes:
            self._look(saved, tensor, site)
            if saved.checksum is None and saved.need is not Need.GUESSED:
                saved.checksum = self._checksum(saved, tensor)
        return saved, self.engine.version(tensor)

    def _note_write(self, saved: Saved, version: int | None, site: Site) -> None:
        tensor = saved()
        noticed = tensor is None or self.engine.version(tensor) != version
        changed = self.has_changed(saved)
        # A write that the engine misses and that changes nothing does no harm.
        if noticed or changed:
            saved.writes += (Write(site, noticed, changed, version),)

    def _note_alias(self, tensor: Tensor, site: Site) -> None:
        storage = self.engine.storage(tensor)
        needs = self._needs.find(storage)
        for saved in needs.open() if needs and self.engine.is_shared_with_numpy(storage) else ():
            is_unguarded = saved.checksum is None and saved.need is not Need.GUESSED
            if is_unguarded and not saved.writes and saved() is not None:
                saved.intact_at = site
                self._guard(saved, saved())

    def _note_resize(self, storage: object) -> None:
        """Sharded training frees a parameter's memory, and fills it again before it is needed."""
        needs = self._needs.find(storage)
        for saved in needs.open() if needs else ():
            saved.need, saved.checksum = Need.GUESSED, None

    def _guard(self, saved: Saved, tensor: Tensor) -> None:
        """Take a checksum of a tensor that NumPy may write."""
        storage = self.state.known_storage(tensor)
        has_alias = storage is not None and storage.alias is not None
        writers = () if storage is None else storage.writers
        if tensor.numel() <= MAX_SUSPECT_ELEMENTS or any(can_write() for can_write in writers):
            saved.checksum = self._checksum(saved, tensor)
        # Memory that its owner may unmap is read only when the program reads it too.
        may_poll = storage is not None and has_alias and not storage.is_borrowed
        if may_poll and tensor.numel() <= MAX_POLLED_ELEMENTS:
            self._polled.append(weakref.ref(saved))

    def _poll(self, call: Call) -> None:
        """Look at one tensor that NumPy can write, to narrow down when it changes."""
        saved = self._polled.popleft()()
        if saved is not None and not saved.writes and (tensor := saved()) is not None:
            self._look(saved, tensor, call.site)
            self._polled.append(weakref.ref(saved))

    def _look(self, saved: Saved, tensor: Tensor, site: Site) -> None:
        noticed = self.engine.version(tensor) != saved.version
        if noticed or self.has_changed(saved):
            saved.writes += (Write(site, noticed, seen=False),)
        else:
            saved.intact_at = site

    def _checksum(self, saved: Saved, tensor: Tensor) -> int:
        values = self.engine.array(tensor)
        if saved.checksum is None:
            saved.axes = memory_order(values)
            self.checksummed.put(saved, True)
        if len(saved.axes) == values.ndim:  # Assigning to `.data` can change the shape.
            values = values.transpose(saved.axes)
        return checksum(np.packbits(values > 0) if saved.need is Need.SIGNS else values)


def need_of(node: Node) -> str:
    """Say how a node depends on the tensors that it has saved."""
    is_relu = node.name().startswith(("ReluBackward", "LeakyReluBackward"))
    return Need.SIGNS if is_relu else Need.VALUES
