"""Decides whether an (N, N) result is an accident that changes the loss."""

import functools
from collections import Counter
from typing import NamedTuple

from autograd_diagnosis.checks.training.loss_broadcast.explain import Broadcast, explain_broadcast
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor, is_inexact
from autograd_diagnosis.trace.events import Backward, Call
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.graph import nodes_behind, parents_of, record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import SUMS, op_named
from autograd_diagnosis.trace.tables import NodeRecord, WeakTable, now

_CASTS = ("clone", "contiguous", "double", "float", "to", "type", "type_as")
_DISTANCES = ("abs", "pow", "square", "mul", "mean", "sum", "norm", *_CASTS)


class Square(NamedTuple):
    """What is known of an (N, N) tensor that was computed from a broadcast."""

    broadcast: Broadcast
    has_added_dimension: bool  # The program added the column's dimension, so it wants all pairs.
    is_sum: bool  # It is still `column + flat`. The mean of that does not depend on the pairing.
    is_uniform: bool  # All rows of one operand are equal, so a mean is what it would have been.
    # It is still a plain distance from a constant column to this prediction. Over all pairs, that
    # teaches only the targets' average.
    prediction: NodeRecord | None


class AddedDimension(NamedTuple):
    """Where and when an op gave a tensor a second dimension of size 1."""

    site: Site
    at: int


class LossBroadcast(EvidenceCheck):
    """Follows each (N, N) result through elementwise ops, to a sum or mean over all of it."""

    kinds = (Kind.LOSS_BROADCAST,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._by_stack: dict[tuple[int, ...], Broadcast] = {}
        self._by_place: dict[object, Broadcast] = {}
        self._columns: WeakTable[AddedDimension] = WeakTable()
        self._squares: WeakTable[Square] = WeakTable()
        self._reduced: dict[Broadcast, tuple[NodeRecord, NodeRecord | None]] = {}

    def after_op(self, call: Call) -> None:
        op, operands = call.op, call.operands
        if op.views or op.reduces or call.written or self._columns:
            self._note_columns(call)
        square = self._inherited(call) if self._squares else None
        if square is None:
            if not op.combines or len(operands) < 2 or operands[0].ndim == operands[1].ndim:
                return
            square = self._begin(call, *operands[:2])
        if square is None or square.broadcast.is_intended or len(call.results) != 1:
            return
        result = call.results[0]
        if result.numel() == 1:
            is_mean = "sum" not in (op.plain, call.kwargs.get("reduction")) and op.plain != "norm"
            is_harmless = is_mean and (square.is_sum or square.is_uniform)
            is_meant = square.has_added_dimension and square.prediction is None
            is_reduction = op.is_loss or op.is_linear or op.plain == "norm"
            if call.records and is_reduction and not (is_harmless or is_meant):
                self._reduced[square.broadcast] = call.records[0], square.prediction
            return
        is_elementwise = op.is_elementwise or op.aliases or op.plain in ("min", "max")
        if is_elementwise and is_inexact(result) and result.shape == square.broadcast.square:
            self._squares.put(result, square)

    def backward_finished(self, backward: Backward) -> None:
        for broadcast, (record, prediction) in list(self._reduced.items()):
            if backward.accumulates and record.ran_in >= backward.serial:
                del self._reduced[broadcast]
                if prediction is not None and self._has_other_uses(prediction, backward):
                    self._mark_intended(broadcast)
                explain = functools.partial(explain_broadcast, self, broadcast, record.site)
                self.weigh(broadcast, {} if broadcast.is_intended else {"square": explain})

    def _has_other_uses(self, prediction: NodeRecord, backward: Backward) -> bool:
        """With a second term on the prediction, as in an energy distance, all pairs make sense."""
        nodes = list(nodes_behind(map(self.engine.grad_fn, backward.roots)))
        uses = Counter(parent for node in nodes for parent in parents_of(node))
        node = next((each for each in nodes if self.engine.record(each) is prediction), None)
        while node is not None and uses[node] == 1:
            record = self.engine.record(node)
            if record is None or not op_named(record.site.op).views:
                return False
            node = parents_of(node)[0]
        return True

    def _note_columns(self, call: Call) -> None:
        """Remember the columns whose dimension the program added, and those computed from them."""
        for result in call.results:
            # A lazy module's parameter has `size()`, but its `shape` raises.
            shape = result.size() if result.ndim > 1 and not _is_nested(result) else (0, 0)
            if shape[1] != 1 or shape[0] == 1 or not call.operands:
                continue
            if _adds_a_dimension(call, result):
                self._columns.put(result, AddedDimension(call.site, now()))
            elif call.op.is_elementwise or len(call.operands) == 1:
                # A dimension that was added to match another column says nothing about pairs.
                sources = [self._columns.find(x) for x in call.operands if x.size() == shape]
                if sources and all(sources) and sources[0] is not None:
                    self._columns.put(result, sources[0])

    def _begin(self, call: Call, first: Tensor, second: Tensor) -> Square | None:
        column, flat = (first, second) if first.ndim > second.ndim else (second, first)
        wide, narrow = tuple(column.shape), tuple(flat.shape)
        if not narrow or narrow[0] < 2 or wide != (narrow[0], 1, *narrow[1:]):
            return None
        key = call.site.key
        if key not in self._by_stack:
            # If one caller of a helper wants all pairs, then that is what the helper is for.
            location = self.spans.locate(call.site)
            found = self._by_stack[key] = self._by_place.setdefault(
                (location.path, location.end), Broadcast(call.site, now())
            )
            is_with_itself = self.engine.storage(column) is self.engine.storage(flat)
            is_in_library = not self.spans.is_direct(call.site)
            if not call.op.is_loss and (is_with_itself or is_in_library):
                self._mark_intended(found)
        broadcast = self._by_stack[key]
        broadcast.column, broadcast.flat, broadcast.column_is_first = wide, narrow, column is first
        is_added = not call.op.is_loss and self._was_made_for_broadcasting(column, call.site)
        is_difference = call.op.plain in ("sub", "subtract") and not column.requires_grad
        prediction = record_of(self.engine, flat) if is_added and is_difference else None
        added = self._columns.find(column) if prediction else None
        broadcast.column_made_at = added.site if added else None
        if not (broadcast.has_varied or broadcast.is_intended):
            constants = [each for each in (column, flat) if not each.requires_grad]
            broadcast.has_varied = all(map(self._has_different_rows, constants))
        is_sum = call.op.plain in SUMS
        return Square(broadcast, is_added, is_sum, not broadcast.has_varied, prediction)

    def _has_different_rows(self, tensor: Tensor) -> bool:
        if self.engine.storage(tensor) is None:
            return True
        space = self.state.workspace([tensor])
        values = space.values(tensor).reshape(tensor.shape[0], -1)
        return bool(space.read([(values != values[:1]).any()])[0])

    def _was_made_for_broadcasting(self, column: Tensor, site: Site) -> bool:
        """Say whether the program added the column's dimension as a part of this computation.

        It did not if the column is data from before this step, or is the output of a module.
        """
        added = self._columns.find(column)
        if added is None or (added.at < self.state.period.began_at and not column.requires_grad):
            return False
        stack = added.site.stack
        for index in range(0, len(stack), 2):
            if stack[index] is self.engine.module_call:
                return stack[index:] == site.stack[index - len(stack) :]  # That call still runs.
        return True

    def _inherited(self, call: Call) -> Square | None:
        found = [each for operand in call.operands if (each := self._squares.find(operand))]
        if not found:
            return None
        op = call.op
        square = min(found, key=lambda each: (each.has_added_dimension, each.broadcast.first_at))
        others = [x for x in call.operands if id(x) not in self._squares and x.numel() > 1]
        if any(tuple(x.shape) == square.broadcast.square for x in others):
            # A program that combines it with another (N, N) tensor wants that shape.
            for each in found:
                self._mark_intended(each.broadcast)
        elif op.is_loss and others:
            # A loss function expects equal shapes, so the square was an accident after all.
            square = square._replace(has_added_dimension=False, prediction=None)
        broadcast = square.broadcast
        for shape in (tuple(each.shape) for each in others):
            if shape == broadcast.flat:
                broadcast.meets_flat = broadcast.meets_flat or call.site
            elif shape == broadcast.column:
                broadcast.meets_column = broadcast.meets_column or call.site
        is_alone = not others and len(set(found)) == 1
        is_scaled = op.is_linear and not others and len(found) == 1 and not _is_divisor(call)
        stays_a_sum = op.plain in (*SUMS, *_CASTS) or op.aliases or is_scaled
        return square._replace(
            is_sum=stays_a_sum and all(each.is_sum for each in found),
            is_uniform=square.is_uniform and is_alone,
            prediction=square.prediction if is_alone and op.plain in _DISTANCES else None,
        )

    def _mark_intended(self, broadcast: Broadcast) -> None:
        broadcast.is_intended = True
        self.refute(broadcast)


def _adds_a_dimension(call: Call, column: Tensor) -> bool:
    """Say whether a call works like `unsqueeze(1)`, or like a reduction with `keepdim=True`."""
    op, operand = call.op, call.operands[0]
    if op.name == "__getitem__":
        index = call.args[1]
        return isinstance(index, tuple) and any(part is None for part in index)
    if op.reduces:
        return bool(operand.ndim == column.ndim and operand.shape[1] > 1)
    if op.views and operand.numel() == column.numel():
        return tuple(column.shape)[1:].count(1) > tuple(operand.shape)[1:].count(1)
    return op.plain == "unsqueeze"  # In place, the operand already has the new shape.


def _is_nested(tensor: Tensor) -> bool:
    """A nested tensor raises when it is asked for its shape."""
    return bool(getattr(tensor, "is_nested", False))


def _is_divisor(call: Call) -> bool:
    """Say whether a call divides by a tensor of several elements, which is not linear in it."""
    dividend = call.argument("input", 0)
    divisors = (each for each in call.operands if each is not dividend)
    return call.op.plain in ("div", "divide") and any(each.numel() > 1 for each in divisors)
