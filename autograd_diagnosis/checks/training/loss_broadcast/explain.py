"""A broadcast, and the words for it."""

import ast
from dataclasses import dataclass

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import quoted
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.source.syntax import as_operand
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.ops import op_named

Shape = tuple[int, ...]


@dataclass(eq=False)
class Broadcast:
    """An expression in which a column, (N, 1), is broadcast with a flat vector, (N,)."""

    site: Site
    first_at: int
    is_intended: bool = False
    has_varied: bool = False  # Its operand without a graph has had rows that differ.
    column: Shape = ()
    flat: Shape = ()
    column_is_first: bool = True
    column_made_at: Site | None = None  # The op of this step that has made a target a column.
    # The first later op that combines the result with a column, and with a flat vector.
    meets_column: Site | None = None
    meets_flat: Site | None = None

    @property
    def square(self) -> Shape:
        return (self.flat[0], *self.flat)


def explain_broadcast(check: Check, broadcast: Broadcast, reduction: Site, count: int) -> Diagnosis:
    spans, column, flat = check.spans, broadcast.column, broadcast.flat
    shapes = (column, flat) if broadcast.column_is_first else (flat, column)
    location, fix, others = spans.locate(broadcast.site), "", []
    help = f"call `.squeeze(1)` on the operand of shape {column}"
    if broadcast.column_made_at is not None:
        help = f"leave the target flat, {flat}: take out what adds its second dimension"
        others.append(spans.span(broadcast.column_made_at, Role.STEP, f"this makes it {column}"))
    elif broadcast.meets_flat is not None and broadcast.meets_column is not None:
        help += f", here and at {spans.place(broadcast.meets_column)}"
    elif fix := _with_equal_shapes(location, broadcast):
        help = f"write {quoted(fix)}"
    if spans.locate(reduction) != location:
        others.append(spans.span(reduction, Role.STEP, "all of its elements go into the loss"))
    return check.diagnose(
        Kind.LOSS_BROADCAST,
        f"{op_named(broadcast.site.op).spoken} broadcasts {shapes[0]} and {shapes[1]} to "
        f"{broadcast.square}, so the loss pairs each sample with every other",
        broadcast.site,
        f"the result is {broadcast.square}, not {flat}",
        help=help,
        fix=fix,
        notes=[f"it was part of the loss in {count} backward passes"],
        others=others,
    )


def _with_equal_shapes(location: Location, broadcast: Broadcast) -> str:
    """Return the expression rewritten so that its operands have one shape, or "" if it can't be.

    The result gets the shape of what it meets later, or the broadcast would only move there.
    """
    match location.expression:
        case ast.BinOp(left=first, right=second) | ast.Call(args=[first, second, *_]):
            column, flat = (first, second) if broadcast.column_is_first else (second, first)
            odd, method = (column, "squeeze") if broadcast.meets_flat else (flat, "unsqueeze")
            return location.replacing(odd, f"{as_operand(odd, location.text(odd))}.{method}(1)")
    return ""
