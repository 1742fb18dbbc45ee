"""What the trace knows of storages, leaves and nodes. Nothing here keeps a tensor alive."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from autograd_diagnosis.source.sites import Site

V = TypeVar("V")

# Each call gives a larger number, so that checks can tell which of two events came first.
now = itertools.count(1).__next__


class Reference(weakref.ref[Any]):
    """Use this for a weak reference to a tensor or a storage. A plain one is not always safe."""

    __slots__ = ()

    @classmethod
    def pass_objects_to(cls, claim: Callable[[Any], None]) -> None:
        """From now on, call `claim` with each object that a reference returns."""

        def dereference(reference: Reference) -> Any:
            found = weakref.ref.__call__(reference)
            claim(found)
            return found

        cls.__call__ = dereference  # type: ignore[assignment, method-assign]


class Entry(Reference, Generic[V]):
    """A weak reference to a table's key, with its value."""

    __slots__ = ("value",)
    value: V


class WeakTable(dict[int, Entry[V]]):
    """A value for each of some objects, for as long as the object lives.

    It is a dict by id, so `id(tensor) in table` and `if table` cost a hot path next to nothing.
    """

    __slots__ = ("__weakref__",)

    def __init__(self) -> None:
        _TABLES[id(self)] = weakref.ref(self, functools.partial(_TABLES.pop, id(self)))

    def find(self, key: object) -> V | None:
        entry = self.get(id(key))
        return None if entry is None else entry.value

    def put(self, key: object, value: V) -> V:
        # The callback runs no Python code, in which Python would drop a Ctrl-C as unraisable.
        entry: Entry[V] = Entry(key, functools.partial(self.pop, id(key)))
        entry.value = value
        self[id(key)] = entry
        return value

    def discard(self, key: object) -> None:
        self.pop(id(key), None)

    def pairs(self) -> list[tuple[Any, V]]:
        entries = list(self.values())
        return [(key, entry.value) for entry in entries if (key := entry()) is not None]


_TABLES: dict[int, weakref.ref[WeakTable[Any]]] = {}


def forget(key: object) -> None:
    """Take an object out of every table, so that nothing of ours refers to it even weakly."""
    for reference in list(_TABLES.values()):
        if (table := reference()) is not None:
            table.discard(key)


class LeafRecord:
    """A tensor whose `.grad` backward fills, or may fill once it is unfrozen."""

    # Defaults on the class make a new record cheap.
    made: Site | None = None
    made_at = 0
    is_in_optimizer = False
    optimizer = 0  # The identity of the last optimizer that was given it, or stepped it.
    last_backward_with_gradient = 0  # The serial number of the last pass that gave it a gradient.
    is_cleared = False  # Its gradient was cleared after that pass.
    written_at = 0

    def __init__(self, table: "WeakTable[LeafRecord]", tensor: object) -> None:
        self._table = table
        self._id = id(tensor)

    @property
    def tensor(self) -> Any:
        """The leaf itself, or None once it is gone."""
        entry = self._table.get(self._id)
        return entry() if entry is not None and entry.value is self else None


class StorageRecord:
    """A block of memory, which a tensor shares with its views and aliases."""

    alias: Site | None = None  # Where NumPy got access to it.
    writers: tuple[Callable[[], bool], ...] = ()  # Each says if an array can still write it.
    is_borrowed = False  # Its owner may unmap it at any time, as with shared memory or a file.
    is_remote = False  # Other processes write to it.
    last_write: Site | None = None
    leaf: LeafRecord | None = None  # The leaf whose `.data` or `detach()` gave access to it.
    gradient_of: LeafRecord | None = None


class Batch(NamedTuple):
    """The batch that a tensor is a part of, or was computed from."""

    rows: int
    indices: Sequence[int] = ()  # Those of its rows in the data set, where they are known.
    is_loaded: bool = False  # A loader gave it. Otherwise it is merely data that met a weight.
    loaded_at: int = 0  # It is set for the loader's own tensors, not for what they lead to.
    fetch_site: Site | None = None


class Period:
    """The time from one backward pass or step to the next. Its nodes keep it alive."""

    __slots__ = ("__weakref__", "began_at", "step")

    def __init__(self, step: int) -> None:
        self.began_at = now()
        self.step = step  # It counts the steps of the whole process.


class NodeRecord:
    """What is known of a node of the graph. It lives on the node."""

    __slots__ = ("check_data", "freed_by", "parent", "period", "ran_in", "saved", "site")

    def __init__(
        self, site: Site, period: Period, parent: "tuple[str, NodeRecord] | None" = None
    ) -> None:
        self.site = site
        self.period = period
        self.parent = parent  # The node whose backward made this one, with its name.
        self.ran_in = 0  # The serial number of the last pass that ran it.
        self.freed_by: Site | None = None
        self.saved: Sequence[Any] = ()  # What `SavedTensors` follows for it, until it is freed.
        self.check_data: dict[object, Any] = {}  # Each check uses a key of its own.

    @property
    def forward_site(self) -> Site:
        """The original forward op, also for a node that a backward pass made."""
        record = self
        while record.parent is not None:
            record = record.parent[1]
        return record.site
