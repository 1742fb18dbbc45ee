"""`loss-broadcast`: (N, 1) and (N,) broadcast to (N, N), which is reduced into a loss."""

import ast
import functools
from dataclasses import dataclass
from typing import NamedTuple

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.source.syntax import as_operand
from autograd_diagnosis.trace.engine import Tensor, is_inexact
from autograd_diagnosis.trace.events import Backward, Call
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import NodeRecord, WeakTable, now

Shape = tuple[int, ...]
_SUMS = ("add", "sub", "subtract")


@dataclass(eq=False)
class Broadcast:
    """An expression in which a column, (N, 1), is broadcast with a flat vector, (N,)."""

    site: Site
    first_at: int
    is_intended: bool = False
    column: Shape = ()
    flat: Shape = ()
    column_is_first: bool = True

    @property
    def square(self) -> Shape:
        return (self.flat[0], *self.flat)


class Square(NamedTuple):
    """What is known of an (N, N) tensor that was computed from a broadcast."""

    broadcast: Broadcast
    has_added_dimension: bool  # The program added the column's dimension, so it wants all pairs.
    is_sum: bool  # It is still `column + flat`. The mean of that does not depend on the pairing.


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
        self._reduced: dict[Broadcast, NodeRecord] = {}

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
            is_suspect = not (square.has_added_dimension or square.is_sum)
            if is_suspect and call.records and (op.is_loss or op.is_linear or op.plain == "norm"):
                self._reduced[square.broadcast] = call.records[0]
            return
        is_elementwise = op.is_elementwise or op.aliases or op.plain in ("min", "max")
        if is_elementwise and is_inexact(result) and result.shape == square.broadcast.square:
            self._squares.put(result, square)

    def backward_finished(self, backward: Backward) -> None:
        for broadcast, record in list(self._reduced.items()) if backward.accumulates else ():
            if record.ran_in >= backward.serial:
                del self._reduced[broadcast]
                explain = functools.partial(self._explain, broadcast, record.site)
                self.weigh(broadcast, {} if broadcast.is_intended else {"square": explain})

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
        return Square(broadcast, is_added, is_sum=call.op.plain in _SUMS)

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
            square = square._replace(has_added_dimension=False)
        is_scaled = op.is_linear and not others and len(found) == 1 and not _is_divisor(call)
        stays_a_sum = op.plain in _SUMS or op.aliases or is_scaled
        return square._replace(is_sum=stays_a_sum and all(each.is_sum for each in found))

    def _mark_intended(self, broadcast: Broadcast) -> None:
        broadcast.is_intended = True
        self.refute(broadcast)

    def _explain(self, broadcast: Broadcast, reduction: Site, count: int) -> Diagnosis:
        spans, column, flat = self.spans, broadcast.column, broadcast.flat
        square = broadcast.square
        shapes = (column, flat) if broadcast.column_is_first else (flat, column)
        location = spans.locate(broadcast.site)
        fix = _with_equal_shapes(location, broadcast)
        others = []
        if spans.locate(reduction) != location:
            others.append(spans.span(reduction, Role.STEP, "all of its elements go into the loss"))
        return self.diagnose(
            Kind.LOSS_BROADCAST,
            f"{op_named(broadcast.site.op).spoken} broadcasts {shapes[0]} and {shapes[1]} to "
            f"{square}, so the loss pairs each sample with every other",
            broadcast.site,
            f"the result is {square}, not {flat}",
            help=f"write `{' '.join(fix.split())}`"
            if fix
            else f"call `.squeeze(1)` on the operand of shape {column}, so that the shapes match",
            fix=fix,
            notes=[f"it was part of the loss in {count} backward passes"],
            others=others,
        )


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


def _with_equal_shapes(location: Location, broadcast: Broadcast) -> str:
    """Return the expression rewritten so that its operands have one shape, or "" if it can't be"""
    match location.expression:
        case ast.BinOp(left=first, right=second) | ast.Call(args=[first, second, *_]):
            # Later code may rely on the column's shape, so change the flat operand.
            flat = second if broadcast.column_is_first else first
            text = as_operand(flat, location.text(flat))
            return location.replacing(flat, f"{text}.unsqueeze(1)")
    return ""
