"""Puts off the look at results on a device, so that one wait answers for a few dozen of them."""

import copy
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autograd_diagnosis.trace.engine import Engine, Tensor
from autograd_diagnosis.trace.events import Call, CompiledCall, NodeRun
from autograd_diagnosis.trace.handler import Context, Recorder

MAX_ENTRIES = 64
# An explanation needs the values, so an entry keeps their memory in use. Larger tensors keep the
# device busy for much longer than a wait takes.
MAX_BYTES = 32 * 2**20


class Entry(NamedTuple):
    """An op or a node whose results nobody has looked at yet."""

    peaks: list[Tensor]  # The largest magnitude in each result. It is finite if that result is.
    examine: Callable[[bool], None]  # It is told whether all results are finite.


class Backlog(Recorder):
    """Keeps ops and nodes in the order in which they ran, until values change or are judged."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.entries: list[Entry] = []
        self._bytes = 0
        self._lock = threading.RLock()  # Each device runs its nodes on a thread of its own.

    def can_take(self, call: Call) -> bool:
        """The program itself waits for a value that it reads, and may act on it at once."""
        op = call.op
        if op.exits or op.enters or op.tests_values or op.exposes_memory or not call.results:
            return False
        if call.custom_function is not None or isinstance(call, CompiledCall):
            return False
        return self.can_hold([*call.operands, *call.results])

    def can_hold(self, tensors: Sequence[Tensor]) -> bool:
        """The debugger shows live values, and code that runs on the side is judged op by op."""
        if self.collector.kept_locals is not None or self.state.thread.is_on_the_side:
            return False
        return self.state.extras.can_read_later(tensors)

    def add(
        self, results: Sequence[Tensor], held: Sequence[Tensor], examine: Callable[[bool], None]
    ) -> None:
        """Call `examine` later. Until then, it keeps the memory of the `held` tensors in use."""
        extras = self.state.extras
        peaks = extras.peaks(results)
        with self._lock:
            self.entries.append(Entry(peaks, examine))
            self._bytes += sum(each.nbytes for each in held if not extras.is_parameter(each))
            if len(self.entries) >= MAX_ENTRIES or self._bytes >= MAX_BYTES:
                self.flush()

    def flush(self, *event: Any, **named: Any) -> None:
        """Examine all entries, with one wait for the device if they are finite."""
        if not self.entries:
            return
        with self._lock:
            try:
                peaks = [each for entry in self.entries for each in entry.peaks]
                numbers = iter(self.state.extras.read_peaks(peaks))
                for entry in self.entries:
                    own = [next(numbers) for _ in entry.peaks]
                    entry.examine(all(map(math.isfinite, own)))
            finally:
                # Not sooner: another thread that sees entries waits until they are examined.
                self.entries.clear()
                self._bytes = 0

    # At each of these events, values may change unseen, or a check decides.
    before_write = compiled_call_started = op_failed = flush
    backward_started = backward_finished = backward_failed = flush
    before_step = after_scaled_step = program_failed = program_ended = flush


def detached_call(engine: Engine, call: Call) -> Call:
    """Return a copy of a call that keeps the values, but none of the program's graphs or frames."""
    aliases = {id(each): each.detach() for each in (*call.operands, *call.results)}

    def replaced(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(replaced, value))
        return aliases.get(id(value)) if isinstance(value, engine.tensor_type) else value

    kept = copy.copy(call)
    kept.let_go_of_frame()
    kept.args, kept.operands, kept.results = map(replaced, (call.args, call.operands, call.results))
    kept.kwargs = {name: replaced(value) for name, value in call.kwargs.items()}
    kept.result, kept.records = None, ()
    kept.detached_from = call.node_of_first_operand(engine)
    return kept


def detached_run(run: NodeRun, saved: Sequence[Tensor]) -> NodeRun:
    """Return a copy of a node's run that has the `saved` values also once the node is freed."""
    given = run.grad_outputs or ()
    tensors = (each for each in (*given, *run.grad_inputs, *saved) if each is not None)
    aliases = {id(each): each.detach() for each in tensors}
    kept = NodeRun(run.backward, run.node, run.record, [aliases.get(id(each)) for each in given])
    kept.grad_inputs = [aliases.get(id(each)) for each in run.grad_inputs]
    kept.detached_saved = [aliases[id(each)] for each in saved]
    return kept
