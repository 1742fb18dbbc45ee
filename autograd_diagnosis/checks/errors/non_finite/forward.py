"""Follows non-finite values through the ops of a forward pass, by storage."""

import cmath
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autograd_diagnosis.checks.errors.non_finite import places
from autograd_diagnosis.checks.errors.non_finite.taint import (
    Input,
    Origin,
    Source,
    Taint,
    TaintedStorages,
    Taints,
    fits,
    likeliest_first,
    make_origin,
    propagate,
)
from autograd_diagnosis.checks.errors.non_finite.witnesses import LARGE, Witnesses
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor, is_inexact
from autograd_diagnosis.trace.events import Call, tensors_in
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import Period, WeakTable
from autograd_diagnosis.trace.workspace import Workspace

MAX_COPIED_ELEMENTS = 1024  # A finite tensor of this size is copied before it is overwritten.
MAX_NUMBERS = 16
MAX_SEARCHED_ELEMENTS = 20_000_000  # Over all assignments to one large table.
_SAFE_IN_EVERY_DTYPE = 6e4

Earlier = dict[int, Tensor | None]  # By id, copies of what a call writes, from before the write.


class CheckedStorages(WeakTable[bool]):
    """The storages that were checked for non-finite values. Those without a taint are finite."""


class ForwardTaints:
    """Finds which taints a non-finite result inherits, and whether it starts a new one."""

    def __init__(self, state: TraceState) -> None:
        self.tainted = state.table(TaintedStorages)
        # The latest non-finite Python numbers that came from tensors, as by `.item()`.
        self.numbers: deque[tuple[float, Taints]] = deque(maxlen=MAX_NUMBERS)
        # Where a collective last brought values that are not finite.
        self.receipt: tuple[Period, Site] | None = None
        self.witnesses = Witnesses(state)
        self._state = state
        self._engine = state.engine
        self._checked = state.table(CheckedStorages)
        self._garbage: WeakTable[Origin] = WeakTable()  # The storages that `empty` made.
        self._searched: WeakTable[int] = WeakTable()  # By storage, the elements searched so far.

    def taints_of(self, tensor: Tensor) -> Taints:
        """Return the taints of a tensor's storage. The tensor itself may still be finite."""
        taints = self.tainted.find(self._engine.storage(tensor)) if self.tainted else None
        return places.within(self._state.extras.local(tensor), taints) if taints else ()

    def of(self, tensor: Tensor, site: Site) -> Taints:
        """Return the taints of a tensor that is not finite. If it has none, one begins here."""
        taints, storage = self.taints_of(tensor), self._state.known_storage(tensor)
        if taints and not self._is_refilled(tensor, taints):
            return taints
        space = self._state.workspace([tensor])
        values = space.values(tensor)
        if _is_additive_mask(values):
            source = Source.LITERAL
        elif (storage is not None and storage.is_borrowed) or self._is_from_loader(tensor):
            source = Source.DATA
        else:
            source = Source.REMOTE if self._engine.is_distributed() else Source.UNSEEN
        site = (storage and storage.alias) or site
        origin = make_origin(space, site, source, values, ~space.xp.isfinite(values), (), False)
        origin.is_first_sight = True
        return self.taint(tensor, [Taint(origin, origin.is_nan)])

    def taint(self, tensor: Tensor, taints: Sequence[Taint]) -> Taints:
        ranked = likeliest_first(taints)
        if ranked and (storage := self._engine.storage(tensor)) is not None:
            self.tainted.put(storage, ranked)
        return ranked

    def are_finite(self, tensors: Sequence[Tensor]) -> list[bool]:
        """This is `TraceState.are_finite`, and is also quick for large tainted tensors."""
        if self.tainted and any(each.numel() > LARGE and self.taints_of(each) for each in tensors):
            is_finite = self._engine.is_finite
            return [
                self.witnesses.is_finite(x) if self.taints_of(x) else is_finite(x) for x in tensors
            ]
        return self._state.are_finite(tensors)

    def before_write(self, call: Call) -> Earlier:
        """Copy each target that is small, or that is needed to tell old values from new ones."""
        engine = self._engine
        storages = [(each, engine.storage(each)) for each in call.targets if is_inexact(each)]
        storages = [(target, storage) for target, storage in storages if storage is not None]
        unchecked = [target for target, storage in storages if self._claim_check(target, storage)]
        for target, is_finite in zip(unchecked, self._state.are_finite(unchecked), strict=True):
            if not is_finite:
                self.of(target, call.site)
        earlier: Earlier = dict.fromkeys(map(id, call.targets))
        for target, storage in storages:
            if call.op.is_collective:
                self.forget_garbage(target)
            is_tainted = id(storage) in self.tainted and not self.fills_a_table(call)
            if is_tainted or target.numel() <= MAX_COPIED_ELEMENTS:
                earlier[id(target)] = engine.copy(target)
            if is_tainted and call.name == "__setitem__":
                self._searched.put(storage, (self._searched.find(storage) or 0) + target.numel())
        return earlier

    def fills_a_table(self, call: Call) -> bool:
        """Say whether a call assigns to a large tainted tensor, and can make no new origin.

        Such a table is not searched at each assignment, or filling it would be quadratic. Only
        if it has NaNs of several origins is it searched for a while, as one may be overwritten.
        """
        if call.name != "__setitem__" or call.targets[0].numel() <= LARGE:
            return False
        target, value = call.targets[0], call.args[-1]
        taints, is_tensor = self.taints_of(target), isinstance(value, self._engine.tensor_type)
        if _has_nan_and_several_origins([*taints, *(self.taints_of(value) if is_tensor else ())]):
            searched = self._searched.find(self._engine.storage(target)) or 0
            if searched < MAX_SEARCHED_ELEMENTS:
                return False
        if is_tensor:
            return bool(taints) and value.dtype == target.dtype
        is_repeated = any(taint.origin.site.key == call.site.key for taint in taints)
        return bool(taints) and (is_repeated or is_safe_number(value))

    def pass_on_to_table(self, call: Call) -> Taints:
        """Add the taints of an assigned value to those of the table that it fills."""
        table, value = call.targets[0], call.args[-1]
        is_tensor = isinstance(value, self._engine.tensor_type)
        new = self.of(value, call.site) if is_tensor and not self._engine.is_finite(value) else ()
        old = self.tainted.find(self._engine.storage(table)) or ()
        return self.taint(table, [replace(taint, places=None) for taint in (*old, *new)])

    def forget_garbage(self, tensor: Tensor) -> None:
        """Forget the values that `empty` left in a buffer, which untraced code is about to fill."""
        storage = self._engine.storage(tensor)
        taints = self.tainted.find(storage) or ()
        self.tainted.discard(storage)
        self.taint(tensor, [t for t in taints if t.origin.source is not Source.UNINITIALISED])

    def mend(self, tensor: Tensor) -> bool:
        """A write has left `tensor` finite. Say whether that has cleaned all of its storage."""
        owner = tensor if tensor._base is None else tensor._base
        is_clean = owner is tensor or self.witnesses.is_finite(owner)
        if is_clean and self._state.extras.is_whole(owner):
            self.tainted.discard(self._engine.storage(tensor))
        return is_clean

    def explain(self, call: Call, result: Tensor, lane: int, earlier: Earlier) -> Taints:
        """Give a non-finite result its taints."""
        engine = self._engine
        arguments = call.inputs(lane)
        space = self._state.workspace([result, *call.operands])
        values = space.values(result)
        inputs = self._inputs(space, call, arguments, earlier)
        numbers = [each.values for each in inputs]
        elementwise = call.op.is_elementwise and fits(numbers, tuple(values.shape))
        is_complete = all(
            earlier.get(id(each), 0) is not None
            for each in tensors_in(arguments, engine.tensor_type)
        )
        source = _source(space, call, arguments, inputs, values)
        if self._has_received(call):
            source, elementwise = Source.REMOTE, False

        def origin(bad: Any, only_became_nan: bool) -> Origin:
            kind = Source.COMPUTED if only_became_nan and source is not Source.REMOTE else source
            is_aligned = elementwise and is_complete
            made = make_origin(space, call.site, kind, values, bad, numbers, is_aligned)
            made.after = call.node_of_first_operand(engine)
            if kind is Source.UNINITIALISED:
                self._garbage.put(engine.storage(result), made)
            return made

        taints = propagate(space, values, inputs, elementwise, origin)
        if source is Source.LITERAL and not elementwise and any(each.taints for each in inputs):
            taints.append(Taint(origin(space.xp.isinf(values), False), False))
        if id(result) in earlier and not self._state.extras.is_whole(result):
            rest = self.tainted.find(engine.storage(result)) or ()
            self.taint(result, [*taints, *(replace(taint, places=None) for taint in rest)])
            return likeliest_first(taints)
        placed = places.with_places(self._state, space, call, result, inputs, taints, elementwise)
        return self.taint(result, placed)

    def _has_received(self, call: Call) -> bool:
        """Say whether a collective inside a call has brought values that are not finite."""
        if self.receipt is None:
            return False
        (period, site), stack = self.receipt, call.site.stack
        return period is self._state.period and site.stack[-len(stack) :] == stack

    def _is_from_loader(self, tensor: Tensor) -> bool:
        batch = self._state.batches.find(tensor)
        return batch is not None and batch.loaded_at > 0

    def _claim_check(self, target: Tensor, storage: object) -> bool:
        """Mark a target as checked, and say whether the caller has to check it."""
        record = self._state.storages.find(storage)
        may_change_unseen = record is not None and (record.alias or record.is_remote)
        if id(storage) in self._checked and not may_change_unseen:
            return False
        if self._state.extras.is_whole(target):
            self._checked.put(storage, True)
        return id(storage) not in self.tainted

    def _inputs(
        self, space: Workspace, call: Call, arguments: Sequence[Any], earlier: Earlier
    ) -> list[Input]:
        engine = self._engine
        given = {
            id(tensor): values
            for tensor in tensors_in(arguments, engine.tensor_type)
            if (values := earlier.get(id(tensor), tensor)) is not None
            if engine.storage(tensor) is not None
        }
        is_finite = dict(zip(given, self.are_finite(list(given.values())), strict=True))
        inputs = []
        for argument in arguments:
            if isinstance(argument, int | float | complex) and not isinstance(argument, bool):
                inputs.append(Input(argument, self._taints_of_number(argument)))
            elif call.op.enters and isinstance(argument, list | tuple):
                inputs += [Input(x, taints) for x in argument if (taints := self._same_number(x))]
            for tensor in tensors_in([argument], engine.tensor_type):
                if id(tensor) in given:
                    taints = () if is_finite[id(tensor)] else self.of(tensor, call.site)
                    inputs.append(Input(space.values(given[id(tensor)]), taints, tensor))
        return inputs

    def _taints_of_number(self, number: Any) -> Taints:
        """A Python NaN most likely comes from the last non-finite `.item()`."""
        taints = self._same_number(number)
        if taints or not cmath.isnan(number) or number is math.nan:
            return taints
        taints = next((taints for _, taints in reversed(self.numbers)), ())
        return tuple(replace(taint, is_nan=True, is_guess=True) for taint in taints)

    def _same_number(self, number: Any) -> Taints:
        return next((taints for each, taints in self.numbers if each is number), ())

    def _is_refilled(self, tensor: Tensor, taints: Taints) -> bool:
        """Say whether a kernel has written through a pointer since `empty` left garbage there."""
        origin, storage = taints[0].origin, self._state.known_storage(tensor)
        if origin.source is not Source.UNINITIALISED or (storage and storage.last_write):
            return False
        if self._garbage.find(self._engine.storage(tensor)) is not origin:
            return False
        bad = ~np.isfinite(self._engine.array(tensor))
        return bad.size == origin.size and int(bad.sum()) != origin.count


def is_safe_number(value: object) -> bool:
    """Say whether a value is a Python number that is finite in every dtype."""
    return isinstance(value, int | float) and abs(value) < _SAFE_IN_EVERY_DTYPE


def _has_nan_and_several_origins(taints: Sequence[Taint]) -> bool:
    stacks = {taint.origin.site.key for taint in taints}
    return len(stacks) > 1 and any(taint.is_nan for taint in taints)


def _source(
    space: Workspace, call: Call, arguments: Sequence[Any], inputs: Sequence[Input], values: Any
) -> Source:
    op = call.op
    if op.is_uninitialised:
        return Source.UNINITIALISED
    if op.is_collective:
        return Source.REMOTE
    if op.enters:
        is_typed = not any(isinstance(each, np.ndarray | np.generic) for each in arguments)
        is_typed_inf = is_typed and not space.xp.isnan(values).any()
        return Source.LITERAL if is_typed_inf or _is_additive_mask(values) else Source.DATA
    scalars = [x.values for x in inputs if isinstance(x.values, float) and not x.taints]
    if any(map(math.isnan, scalars)):
        return Source.NUMBER
    if not any(map(math.isinf, scalars)):
        return Source.COMPUTED
    only_picks = op.plain in ("masked_fill", "where")
    is_first = not any(each.taints for each in inputs)
    makes_nan = is_first and not only_picks and space.xp.isnan(values).any()
    return Source.COMPUTED if makes_nan else Source.LITERAL


def _is_additive_mask(values: Any) -> bool:
    return bool(((values == 0) | (values == -math.inf)).all())
