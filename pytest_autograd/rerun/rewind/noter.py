"""Takes the notes of a step. It reads no tensor that the program does not read too."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.containers import cloned, rebuilt
from autograd_diagnosis.trace.engine import Modes, Tensor
from autograd_diagnosis.trace.events import (
    Assignment,
    Backward,
    Call,
    CompiledSite,
    Fetch,
    tensors_in,
)
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.policy import Finish
from autograd_diagnosis.trace.random_state import RandomStreams
from autograd_diagnosis.trace.tables import WeakTable
from autograd_diagnosis.trace.trace import Trace
from autograd_diagnosis.trace.writes import written_arguments
from pytest_autograd.rerun.rewind.module_state import Buffers, ModuleState
from pytest_autograd.rerun.rewind.noted_streams import NotedStreams
from pytest_autograd.rerun.rewind.notes import Note, Notes, Pass, Value, history_of
from pytest_autograd.rerun.side import returned_tensors

_MAX_COPIED_BYTES = 2**20  # A larger tensor that is written in place is taken for a memory bank.
_MAX_CALLS_WITHOUT_GRAPH = 8  # A teacher is called a few times in a step. More is an evaluation.
_PASS_MODES: Modes = True, False, {}

Arguments = tuple[Sequence[Any], dict[str, Any]]


class Noter(Recorder):
    """The policy hands it each outer call. It is idle while every op is traced."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.notes = Notes()
        self.streams = RandomStreams(self.state.extras)
        self.buffers: WeakTable[Buffers] = WeakTable()  # By the outermost module.
        self._noted_streams = NotedStreams(self.streams)
        self._trace: Trace = context.adapter.trace
        self._weight_aliases: WeakTable[bool] = WeakTable()  # As `.data` makes them.
        self._counted: WeakTable[bool] = WeakTable()  # What outlives a step is the program's own.

    def targets_of(self, op: Op, arguments: Arguments) -> list[Tensor]:
        """Return the tensors that an op writes, or whose flag or hooks it sets."""
        if op.changes_flag or op.name in ("register_hook", "set_grad"):
            return list(arguments[0][:1])
        if op.writes is None and not arguments[1]:
            return []
        call = Call(op, list, *arguments, self.engine.tensor_type, self.state.sites, None)
        return tensors_in(written_arguments(call), self.engine.tensor_type)

    def is_weight(self, tensor: Tensor) -> bool:
        tensor = tensor if tensor._base is None else tensor._base
        if id(tensor) in self._weight_aliases or self.state.extras.is_parameter(tensor):
            return True
        return bool(tensor.requires_grad) and id(tensor) in self.state.leaves

    def is_gradient(self, tensor: Tensor) -> bool:
        storage = self.state.known_storage(tensor)
        return storage is not None and storage.gradient_of is not None

    def note(self, op: Op | None, function: Any, arguments: Arguments) -> Finish | None:
        """Begin the note of an op, or of a whole call. Return what finishes it."""
        modes = self.state.extras.modes()
        if op is None:
            return self._trace.guarded(self._note_call, function, arguments, modes)
        return self._trace.guarded(self._note_op, op, function, arguments, modes)

    def _note_call(self, function: Any, arguments: Arguments, modes: Modes) -> Finish:
        notes = self.notes
        note = self._begin("", function, arguments, modes)
        note.random_state = self._noted_streams.read()
        if self.state.extras.is_module(function):
            if (state := notes.module_states.find(function)) is None:
                buffers = self.buffers.find(function)
                buffers = buffers or self.buffers.put(function, Buffers(self.engine, function))
                state = notes.module_states.put(function, ModuleState(buffers.copy()))
            note.module_state, note.is_training = state, function.training
        return functools.partial(self._finish_call, note, self.engine.next_sequence_nr())

    def _note_op(self, op: Op, function: Any, arguments: Arguments, modes: Modes) -> Finish | None:
        """The result of an op that is not noted counts as coming from outside."""
        args, kwargs = arguments
        first: Tensor = args[0] if args and isinstance(args[0], self.engine.tensor_type) else None
        is_loss = first is not None and not first.ndim and first.requires_grad
        if op.exits or op.name in ("grad", "__bool__"):
            if is_loss and op.exits and self.notes.value_of(first):
                return functools.partial(self._finish_read, op.name, function, first, modes)
            return None
        if op.aliases and self.is_weight(first):
            return self._note_alias
        if op.tests_values and is_loss:  # The program is about to wait for the device itself.
            return lambda _: self._finish_read(op.name, function, first, modes, first.item())
        targets = self.targets_of(op, arguments)
        is_repeatable = not (op.is_collective or op.enters or kwargs.get("generator"))
        if not is_repeatable or not all(self._can_write(op, each) for each in targets):
            for each in targets:
                if not each.requires_grad:
                    self.notes.forget(each)
            return None
        if first is None and not tensors_in([*args, *kwargs.values()], self.engine.tensor_type):
            return None
        targets += [
            x._base for x in targets if x._base is not None and self.notes.value_of(x._base)
        ]
        note = self._begin(op.name, function, arguments, modes, targets)
        if op.draws:
            note.random_state = self._noted_streams.read()
        return functools.partial(self._finish, note, targets)

    def untraced_compiled_call(self, site: CompiledSite) -> None:
        if (note := self.notes.unfinished) is not None:
            note.compiled.setdefault(site.name, site)

    def batch_fetched(self, fetch: Fetch) -> None:
        self.notes.without_graph.clear()  # An evaluation may keep its results, but not its batches.

    def attribute_set(self, assignment: Assignment) -> None:
        notes, module, name = self.notes, assignment.module, assignment.attribute
        if self.state.thread.is_in_module:
            if notes.unfinished is not None and notes.unfinished.module_state is not None:
                notes.unfinished.module_state.keep_attribute(module, name)
        elif name != "training":
            notes.module_states.clear()  # The next call starts from other values.

    def backward_started(self, backward: Backward) -> None:
        if backward.number == 1:  # By now, the program has seeded its streams.
            self._noted_streams.check()
        if self._trace.traces_ops or backward.outer is not None:
            return
        notes, autograd = self.notes, self.state.extras.api.autograd
        if (note := notes.unfinished) is None or not self.state.thread.is_in_outer_call:
            inputs = backward.inputs or None
            gradients = backward.gradients or None
            options = {"retain_graph": backward.retains}
            arguments: Arguments = (backward.roots, gradients), {**options, "inputs": inputs}
            if not backward.accumulates:
                arguments = (backward.roots, inputs, gradients), {**options, "allow_unused": True}
            function = autograd.backward if backward.accumulates else autograd.grad
            note = self._begin(
                backward.site.op, function, arguments, _PASS_MODES, (), backward.site
            )
        losses = [each.detach() for each in backward.roots if each.numel() == 1]
        notes.passes.append(Pass(note, backward.number, backward.record, losses))

    def backward_finished(self, backward: Backward) -> None:
        if self._trace.traces_ops or backward.outer is not None or not self.notes.passes:
            return
        latest = self.notes.passes[-1]
        if backward.accumulates:
            latest.leaves, latest.is_kept_back = backward.leaves, bool(backward.kept_back)
        else:
            latest.results = [each for _, each in backward.arrivals if each is not None]
            self.notes.size += sum(each.nbytes for each in latest.results)
        if latest.note.op:
            latest.note.arguments[1]["create_graph"] = any(x.requires_grad for x in latest.results)
            self._finish(latest.note, [], latest.results)

    def keep_independent_of(self, weights: Sequence[Tensor]) -> None:
        """Clear the notes, but for graphs that a step of `weights` does not touch, as a GAN's."""
        notes, stepped, stale = self.notes, set(map(id, weights)), set()
        used = {each.note for done in notes.passes for each in done.note.operands}
        pairs = notes.with_graph.pairs()
        for note in history_of(value.note for _, value in pairs):
            own = note.function.parameters() if note.module_state else ()
            tensors = [*own, *(each.tensor for each in note.operands)]
            is_stale = note in used or not stepped.isdisjoint(map(id, tensors))
            if is_stale or any(each.note in stale for each in note.operands):
                stale.add(note)
        size = notes.size
        notes.clear(notes.calls.maxlen)
        for tensor, value in pairs:
            if value.note not in stale:
                notes.size = size
                notes.with_graph.put(tensor, value)

    def _begin(
        self,
        op: str,
        function: Callable[..., Any],
        arguments: Arguments,
        modes: Modes,
        targets: Sequence[Tensor] = (),
        site: Site | None = None,
    ) -> Note:
        notes = self.notes
        note = Note(op, function, site or self.state.sites.capture(op, sys._getframe(1)), modes)
        value_of = functools.partial(self._operand, note)
        note.arguments = rebuilt(arguments, self.engine.tensor_type, value_of)
        for target in targets:
            note.written.append(value := value_of(target))
            if value.note is None:
                value.tensor, value.version = cloned(target), None
                notes.kept.pop(id(target), None)
                if batch := self.state.batches.find(target):
                    self.state.batches.put(value.tensor, batch)
        notes.unfinished = note
        notes.size += note.size
        return note

    def _operand(self, note: Note, tensor: Tensor) -> Value:
        notes, engine = self.notes, self.engine
        value = notes.value_of(tensor) or notes.kept.get(id(tensor))
        if value is None:
            value = notes.kept[id(tensor)] = Value(tensor, version=engine.version(tensor))
            if (node := engine.grad_fn(tensor)) is not None:
                number = engine.sequence_nr(node)
                if call := next((x for x in reversed(notes.calls) if number in x.nodes), None):
                    value.note, value.position = call, (number - call.nodes.start, tensor.output_nr)
            if id(tensor) not in self._counted and not self.is_weight(tensor):
                self._counted.put(tensor, True)
                note.size += 0 if engine.storage(tensor) is None else tensor.nbytes
        note.operands.append(value)
        return value

    def _can_write(self, op: Op, target: Tensor) -> bool:
        """A second run can write a result of the first, or a copy of a small tensor."""
        notes = self.notes
        if target._base is not None and not notes.value_of(target._base):
            notes.forget(target)  # It is a part of something from outside.
        if notes.value_of(target):
            return True
        if op.changes_flag or self.engine.storage(target) is None or target.requires_grad:
            return False
        is_small = target.nbytes <= _MAX_COPIED_BYTES
        return is_small and not (self.is_weight(target) or self.is_gradient(target))

    def _finish(self, note: Note, targets: list[Tensor], result: Any) -> None:
        notes, batches = self.notes, self.state.batches
        notes.unfinished = None
        outputs = returned_tensors(result, self.engine.tensor_type)
        for position, tensor in enumerate([*outputs, *targets]):
            if id(tensor) not in notes.kept:  # `to` may return the tensor that it was given.
                notes.forget(tensor)
                table = notes.with_graph if tensor.requires_grad else notes.without_graph
                table.put(tensor, Value(None, note, position))
        # A loop that fetches ahead moves its batch to a device before the notes of its step begin.
        if note.op in ("to", "cuda") and (batch := batches.find(note.operands[0].tensor)):
            batches.put(result, batch)

    def _finish_call(self, note: Note, first_node: int, result: Any) -> None:
        notes = self.notes
        note.nodes = range(first_node, self.engine.next_sequence_nr())
        if note.nodes and note.modes[0]:
            notes.calls_without_graph = 0
            if note.is_training or notes.calls.maxlen:
                notes.calls.append(note)
        else:
            notes.calls_without_graph += 1
            if notes.calls_without_graph > _MAX_CALLS_WITHOUT_GRAPH:
                notes.without_graph.clear()
        self._finish(note, [], result)

    def _note_alias(self, tensor: Tensor) -> None:
        self._weight_aliases.put(tensor, True)

    def _finish_read(self, op: str, function: Any, loss: Tensor, modes: Modes, read: Any) -> None:
        if isinstance(read, float) and not math.isfinite(read):
            self.notes.bad_reads.append(self._begin(op, function, ((loss,), {}), modes))
            self.notes.unfinished = None
