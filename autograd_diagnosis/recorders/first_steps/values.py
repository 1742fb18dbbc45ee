"""Follows what each tensor holds, and what that was computed from. It keeps only fingerprints."""

import functools
import hashlib
import inspect
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autograd_diagnosis.compare import fingerprint, fused
from autograd_diagnosis.compare.fingerprint import Fingerprint
from autograd_diagnosis.recorders.first_steps.notes import NotedValue
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.actors import Actor
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, CompiledCall, tensors_in
from autograd_diagnosis.trace.graph import parents_of
from autograd_diagnosis.trace.ops import Op, Writes, op_named
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import WeakTable

MAX_NUMBERS = 1024  # This many results of `item()` and the like are followed at a time.
_MAX_ARGUMENT_ITEMS = 8
_MAX_EXITS = 8
_NO_VALUES = ("grad", "set_grad", "retain_grad", "data_ptr")
_HOOKS = ("register_hook", "register_post_accumulate_grad_hook")
_KEEPS_ELEMENTS = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as"}
_KEEPS_ELEMENTS |= {"contiguous", "clone", "detach", "data", "Parameter"}
_RANDOM_FILLS = {"bernoulli", "cauchy", "exponential", "geometric", "log_normal", "normal"}
_RANDOM_FILLS |= {"random", "uniform"}
_INITIALISERS = {"constant", "dirac", "eye", "orthogonal", "sparse", "zero", *_RANDOM_FILLS}


class Values:
    """The latest value of each tensor."""

    def __init__(self, state: TraceState, spans: Spans) -> None:
        self._state, self._engine, self._spans = state, state.engine, spans
        self._taken_apart: set[object] = set()
        self.in_pass = 0
        # Each with the last write to its storage at that time, and with its version.
        self._latest: WeakTable[tuple[NotedValue, NotedValue | None, int | None]] = WeakTable()
        self._writes: WeakTable[NotedValue] = WeakTable()  # By storage.
        self._numbers: dict[int, tuple[object, NotedValue]] = {}
        # The latest that dropped a graph.
        self._exits: deque[NotedValue] = deque(maxlen=_MAX_EXITS)
        self._random_state = b""

    def known(self, tensor: Tensor) -> NotedValue | None:
        entry = self._latest.find(tensor)
        return None if entry is None else entry[0]

    def of(self, tensor: Tensor, site: Site, is_read: bool = True) -> NotedValue:
        """Return what a tensor holds now. One that is new to us is first seen at `site`."""
        entry = self._latest.find(tensor)
        write = self._writes.find(self._engine.storage(tensor)) if self._writes else None
        if entry is None:
            value = self.add(tensor, "", site, ())
        elif write is not entry[1] and write is not None:  # It was written through an alias.
            is_whole = write.shape == entry[0].shape and write.print is not None
            operands = [write] if is_whole else [entry[0], write]
            value = self.add(tensor, write.op, write.site, operands)
            value.arguments, value.is_cut = write.arguments, entry[0].is_cut
        elif self._engine.version(tensor) != entry[2] and entry[0].print is not None:
            value = self.add(tensor, "", site, ())
        else:
            value = entry[0]
        if is_read and value.print is None:
            value.print = self.read(tensor)
        if value.is_tracked and value.hook is None and tensor._backward_hooks:
            value.hook = self._site_of_hook(tensor)
        return value

    def _site_of_hook(self, tensor: Tensor) -> Site | None:
        """Where the registration of a hook was not seen, its definition stands in for that."""
        hooks = map(inspect.unwrap, tensor._backward_hooks.values())
        codes = [each.__code__ for each in hooks if hasattr(each, "__code__")]
        own = [code for code in codes if self._spans.is_user_code(code.co_filename)]
        return Site("register_hook", (own[0], -1)) if own else None

    def add(
        self, tensor: Tensor, op: str, site: Site, operands: Sequence[NotedValue]
    ) -> NotedValue:
        value = NotedValue(tensor, op, site, operands)
        value.in_pass = self.in_pass
        if (earlier := self.known(tensor)) is not None:
            value.weight, value.hook = earlier.weight, earlier.hook
        self.assign(tensor, value)
        return value

    def assign(self, tensor: Tensor, value: NotedValue) -> None:
        write = self._writes.find(self._engine.storage(tensor)) if self._writes else None
        self._latest.put(tensor, (value, write, self._engine.version(tensor)))

    def read(self, tensor: Tensor) -> Fingerprint | None:
        array = self.array(tensor)
        return None if array is None else fingerprint.take(array)

    def array(self, tensor: Tensor) -> Any:
        engine = self._engine
        if engine.storage(tensor) is None:
            if not getattr(tensor, "is_sparse", False):
                return None
            tensor = tensor.detach().to_dense()
        return engine.array(tensor)

    def forget_numbers(self) -> None:
        self._numbers.clear()
        self._exits.clear()

    def before_write(self, call: Call) -> None:
        """Read the targets that the op depends on, while they still have their old values."""
        is_read = not (_fills(call.op) or call.name == "__setitem__")
        for target in call.targets:
            self.of(target, call.site, is_read)

    def after_op(self, call: Call) -> None:
        op = call.op
        if len(call.records) == len(call.results) == 1 and self._add_plain_result(call):
            return
        if op.name in _NO_VALUES:
            return
        if op.name in _HOOKS or op.changes_flag:
            self._note_flag_or_hook(call)
            return
        if op.exits:
            self._note_exit(call)
            return
        targets, written = set(map(id, call.targets)), set(map(id, call.written))
        if _has_lanes(call):
            for lane, result in enumerate(call.results):
                inputs = [x[lane] if _is_lane(x, call.results) else x for x in call.args]
                self._add_results(
                    call, [result], [*inputs, *call.kwargs.values()], targets, written
                )
            return
        # A call that hands back its operand, as `contiguous` may, has done nothing.
        untouched = set(map(id, call.operands)) - written
        if results := [each for each in call.results if id(each) not in untouched]:
            self._add_results(call, results, _inputs(call), targets, written)

    def _add_plain_result(self, call: Call) -> bool:
        """Most ops make one new tensor from tensors alone, and need less work. Say if this did."""
        op, site, result = call.op, call.site, call.results[0]
        if call.kwargs or call.written or len(call.args) != len(call.operands) or self._numbers:
            return False
        if not _is_plain(op.name) or _is_opaque(call) or call.args[0] is not call.operands[0]:
            return False
        if self._is_loss_scaling(call) or result is call.operands[0]:
            return False
        value = self.add(result, op.name, site, [self.of(each, site) for each in call.operands])
        value.arguments, value.print = ", ".join("_" * len(call.args)), self.read(result)
        return True

    def _add_results(
        self,
        call: Call,
        results: list[Tensor],
        inputs: list[Any],
        targets: set[int],
        written: set[int],
    ) -> None:
        op, site, engine = call.op, call.site, self._engine
        tensors = tensors_in(inputs, engine.tensor_type)
        is_blank = op.is_uninitialised or (op.views and self._is_blank(tensors))
        operands = [
            (id(x) in targets and self.known(x)) or self.of(x, site, not is_blank) for x in tensors
        ]
        if self._is_loss_scaling(call):
            self.assign(results[0], operands[0])
            return
        if isinstance(call, CompiledCall):
            operands += [self.of(each, site) for each in self._hidden_weights(call)]
        if self._numbers or op.enters:
            operands += self._operands_outside_tensors(call, inputs, has_tensors=bool(tensors))
        arguments = None if _is_opaque(call) else _describe(call, inputs, engine.tensor_type)
        is_random = self._has_drawn(op)
        is_cut = not (call.records or self._state.thread.in_function) and any(
            each.requires_grad for each in tensors
        )
        for output, result in enumerate(results):
            is_written = id(result) in written
            inner = self.known(result) if call.custom_function and not is_written else None
            value = self.add(result, op.name, site, [*operands, inner] if inner else operands)
            value.arguments, value.output, value.is_random = arguments, output, is_random
            value.is_cut = is_cut and not is_written and result.is_floating_point()
            value.is_blank = is_blank
            if is_written and (storage := engine.storage(result)) is not None:
                self._writes.put(storage, value)
                self.assign(result, value)
            # A tensor that is filled piece by piece, or many times over, is read when it is used.
            is_filled = is_written and (op.name == "__setitem__" or not operands)
            if not (is_blank or is_filled):
                value.print = self._print_of(result, call, operands)
            if fused.is_fused(op.name):
                value.inside = self._values_inside(call)

    def _hidden_weights(self, call: CompiledCall) -> list[Tensor]:
        """Return the leaves that compiled code has reached by itself, as through a closure."""
        engine, known = self._engine, set(map(id, call.args))
        found, seen = {}, set()
        waiting = [node for node in map(engine.grad_fn, call.results) if node is not None]
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                if engine.record(node) in call.records:
                    waiting += parents_of(node)
                elif (leaf := engine.leaf(node)) is not None and id(leaf) not in known:
                    found[id(leaf)] = leaf
        return list(found.values())

    def _values_inside(self, call: Call) -> dict[str, Fingerprint]:
        """Code that is written by hand would be wrong in its first call too, so one will do."""
        frames = self._spans.user_frames(call.site)
        line = call.name, *((id(code), offset) for code, offset in frames[:1])
        if line in self._taken_apart or call.operands[0].numel() > fused.MAX_ELEMENTS:
            return {}
        self._taken_apart.add(line)

        def argument(keyword: str, position: int) -> Any:
            value = call.argument(keyword, position)
            return self.array(value) if isinstance(value, self._engine.tensor_type) else value

        return fused.values_inside(call.name, argument)

    def _print_of(
        self, result: Tensor, call: Call, operands: list[NotedValue]
    ) -> Fingerprint | None:
        keeps_elements = call.op.plain in _KEEPS_ELEMENTS and len(operands) == 1
        if keeps_elements and result.dtype == call.operands[0].dtype:
            return operands[0].print
        return self.read(result)

    def _is_blank(self, tensors: Sequence[Tensor]) -> bool:
        value = self.known(tensors[0]) if tensors else None
        return value is not None and value.is_blank and value.print is None

    def _is_loss_scaling(self, call: Call) -> bool:
        is_product = call.name == "mul" and len(call.operands) == 2 and bool(call.records)
        return is_product and not call.operands[1].ndim and call.actor is Actor.LOSS_SCALER

    def _has_drawn(self, op: Op) -> bool:
        if not (op.draws or op.name.startswith("compiled ")):
            return False
        states = self._state.extras.random_state().values()
        digest = hashlib.sha1(usedforsecurity=False)
        for each in states:
            digest.update(self._engine.array(each).tobytes())
        earlier, self._random_state = self._random_state, digest.digest()
        return earlier != self._random_state or op.plain.startswith(("rand", *_RANDOM_FILLS))

    def _note_flag_or_hook(self, call: Call) -> None:
        tensor = call.operands[0]
        value = self.of(tensor, call.site, is_read=call.name in _HOOKS)
        if call.name == "detach_":
            cut = self.add(tensor, call.name, call.site, [value])
            cut.is_cut = value.is_tracked
        elif call.name in _HOOKS:
            value.hook = call.site
        elif value.is_tracked != tensor.requires_grad:
            flagged = self.add(tensor, value.op, value.site, value.operands)
            serial = flagged.serial
            vars(flagged).update(vars(value), serial=serial, is_tracked=tensor.requires_grad)
            flagged.hook = None if tensor.requires_grad else call.site

    def _note_exit(self, call: Call) -> None:
        """A value may come back from Python or NumPy, without its graph."""
        tensor = call.operands[0]
        if self._engine.storage(tensor) is None or not tensor.is_floating_point():
            return
        source = self.of(tensor, call.site)
        value = NotedValue(tensor, call.name, call.site, [source])
        value.print, value.is_cut, value.is_tracked = source.print, tensor.requires_grad, False
        if value.is_cut or source.is_cut or any(each.is_cut for each in source.operands):
            self._exits.append(value)
        if type(call.result) is float and len(self._numbers) < MAX_NUMBERS:
            self._numbers[id(call.result)] = call.result, value

    def _operands_outside_tensors(
        self, call: Call, inputs: Iterable[Any], has_tensors: bool
    ) -> list[NotedValue]:
        values = [y for x in inputs for y in (x[:MAX_NUMBERS] if type(x) is list else [x])]
        found = [self._numbers[id(each)][1] for each in values if id(each) in self._numbers]
        if found or not self._exits:
            return found
        # Values cannot be followed through NumPy or Python's arithmetic, so these are guesses.
        if call.op.enters and not has_tensors:
            return [self._exits[-1]]
        if call.op.plain in ("add", "sub", "rsub") and not call.results[0].ndim:
            constants = [
                x for code, _ in self._spans.user_frames(call.site)[:1] for x in code.co_consts
            ]
            if any(type(x) is float and not any(x is y for y in constants) for x in values):
                return [each for each in self._exits if not each.shape]
        return []


@functools.cache
def _is_plain(name: str) -> bool:
    op = op_named(name)
    is_special = op.views or op.draws or op.reads_first_only or op.reads_no_tensor
    return not (is_special or op.plain in _KEEPS_ELEMENTS or fused.is_fused(name))


def _fills(op: Op) -> bool:
    is_initialiser = op.plain in _INITIALISERS or op.plain.endswith(("_uniform", "_normal"))
    return op.writes is not None and (op.fills or is_initialiser)


def _inputs(call: Call) -> list[Any]:
    """Return the arguments that the results depend on."""
    op = call.op
    if op.reads_no_tensor or op.reads_first_only or op.fills:
        return call.inputs()
    inputs = [*call.args, *(value for key, value in call.kwargs.items() if key != "out")]
    if _fills(op) or op.writes is Writes.RUNNING_STATISTICS:
        return [each for each in inputs if not any(each is target for target in call.targets)]
    return inputs


def _has_lanes(call: Call) -> bool:
    """Say whether an op works on lists of tensors, with a result for each position."""
    is_listwise = call.name == "step" or "foreach" in call.name or call.name.startswith("_fused_")
    return is_listwise and bool(call.args) and _is_lane(call.args[0], call.results)


def _is_lane(argument: object, results: Sequence[Tensor]) -> bool:
    return isinstance(argument, list | tuple) and len(argument) == len(results)


def _is_opaque(call: Call) -> bool:
    """Say whether two calls with the same name and arguments may yet do different things."""
    is_own_code = call.custom_function is not None or isinstance(call, CompiledCall)
    return is_own_code or call.op.enters or call.op.writes is Writes.ANY or call.name == "step"


def _describe(call: Call, inputs: list[Any], tensor_type: type) -> str | None:
    """Return an op's arguments as text, with "_" for a tensor, or None if they hold data."""
    names = [""] * (len(inputs) - len(call.kwargs)) + [f"{key}=" for key in call.kwargs]
    if len(names) != len(inputs) or "out" in call.kwargs:
        names = [""] * len(inputs)
    texts = [_text(each, tensor_type) for each in inputs]
    if None in texts:
        return None
    return ", ".join(f"{name}{text}" for name, text in zip(names, texts, strict=True) if text)


def _text(value: Any, tensor_type: type) -> str | None:
    if isinstance(value, tensor_type):
        return "_"
    if value is None or value is ... or isinstance(value, int | float | complex):
        return str(value)
    if isinstance(value, str):
        return repr(value) if len(value) < 80 else None
    if isinstance(value, slice):
        parts = [_text(each, tensor_type) for each in (value.start, value.stop, value.step)]
        return (
            None
            if None in parts
            else ":".join(map(str, parts)).replace("None", "").removesuffix(":")
        )
    if isinstance(value, list | tuple):
        if value and all(isinstance(each, tensor_type) for each in value):
            return "[_]"
        parts = [_text(each, tensor_type) for each in value[: _MAX_ARGUMENT_ITEMS + 1]]
        is_known = None not in parts and len(parts) <= _MAX_ARGUMENT_ITEMS
        return f"({', '.join(map(str, parts))})" if is_known else None
    if isinstance(value, np.generic):
        return str(value)
    return "" if type(value).__name__ in ("dtype", "device", "memory_format", "layout") else None
