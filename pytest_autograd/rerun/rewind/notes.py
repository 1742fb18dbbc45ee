"""The notes of a step: each call outside modules, with where its tensors came from.

A note lives as long as a tensor that depends on it. So what the program lets go of is not kept.
"""

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from autograd_diagnosis.history.record import PassRecord
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Modes, Tensor
from autograd_diagnosis.trace.events import CompiledSite
from autograd_diagnosis.trace.random_state import RandomState
from autograd_diagnosis.trace.tables import WeakTable, now
from pytest_autograd.rerun.rewind.module_state import ModuleState

MAX_BYTES = 2**30  # Of all that is kept for one step.
_MAX_PASSES = 256
_MAX_BAD_READS = 8
_RECENT_CALLS = 8
NOTE_BYTES = 2**13  # What a note counts as by itself.


@dataclass(eq=False)
class Value:
    """Stands for a tensor. One that came from outside the notes is kept, and has no `note`."""

    tensor: Tensor | None
    note: "Note | None" = None
    # Its place among the note's outputs. A tensor that a module has handed out in another way, as
    # through an attribute or a hook, goes by the number of its node in the call, and its own.
    position: int | tuple[int, int] = 0
    version: int | None = None


@dataclass(eq=False, slots=True)
class Note:
    """One op, one backward pass, or one whole call of a module or of a function."""

    op: str  # It is "" for a whole call.
    function: Any  # It may be a module.
    site: Site
    modes: Modes
    arguments: Any = None  # The pair of `args` and `kwargs`, with a value for each tensor.
    operands: list[Value] = field(default_factory=list)
    written: list[Value] = field(default_factory=list)  # They follow its results as outputs.
    random_state: RandomState | None = None
    module_state: ModuleState | None = None
    is_training: bool = True
    compiled: dict[str, CompiledSite] = field(default_factory=dict)  # What it has called, by name.
    nodes: range = range(0)  # The sequence numbers of the nodes that it has made.
    size: int = NOTE_BYTES  # With the tensors that it was the first to keep.
    time: int = field(default_factory=now)


@dataclass(eq=False)
class Pass:
    """A backward pass whose result has not been looked at yet."""

    note: Note
    number: int
    record: PassRecord | None  # A step fills in its loss. A call of `grad()` has no record.
    losses: list[Tensor]
    leaves: list[Tensor] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)  # Those of `grad()`.
    is_kept_back: bool = False  # FSDP holds its gradients, as their sync is off.


class Notes(threading.local):
    """What one thread has noted."""

    def __init__(self) -> None:
        self.with_graph: WeakTable[Value] = WeakTable()  # By the tensor that a value stands for.
        self.without_graph: WeakTable[Value] = WeakTable()
        self.kept: WeakValueDictionary[int, Value] = WeakValueDictionary()  # By the tensor's id.
        self.module_states: WeakTable[ModuleState] = WeakTable()
        self.clear()

    def clear(self, calls: int | None = _RECENT_CALLS) -> None:
        """From now on, keep so many of the latest whole calls, whether or not they are used."""
        self.with_graph.clear()
        self.without_graph.clear()
        self.kept.clear()
        self.module_states.clear()
        self.calls: deque[Note] = deque(maxlen=calls)
        self.passes: list[Pass] = []
        self.bad_reads: list[Note] = []  # The program's own reads of a loss that was not finite.
        self.unfinished: Note | None = None  # It is running, or has raised.
        self.calls_without_graph = 0
        self.size = 0  # This may still count notes that are gone.

    def is_full(self) -> bool:
        if self.size > MAX_BYTES:
            self.size = 2 * sum(note.size for note in self.alive())  # So that this is seldom done.
        is_long = len(self.passes) > _MAX_PASSES or len(self.bad_reads) > _MAX_BAD_READS
        return is_long or self.size > MAX_BYTES

    def value_of(self, tensor: Tensor) -> Value | None:
        entry = self.with_graph.get(id(tensor)) or self.without_graph.get(id(tensor))
        return None if entry is None else entry.value

    def forget(self, tensor: Tensor) -> None:
        self.with_graph.discard(tensor)
        self.without_graph.discard(tensor)

    def alive(self) -> list[Note]:
        tables = *self.with_graph.pairs(), *self.without_graph.pairs()
        roots = [*self.calls, *self.bad_reads, *(each.note for each in self.passes)]
        return history_of([*roots, self.unfinished, *(value.note for _, value in tables)])


def history_of(roots: Iterable[Note | None]) -> list[Note]:
    """Return the roots and all notes that they depend on, in the order in which they ran."""
    found, waiting = set(), list(roots)
    while waiting:
        if (note := waiting.pop()) is not None and note not in found:
            found.add(note)
            waiting += [each.note for each in note.operands]
    return sorted(found, key=lambda note: note.time)
