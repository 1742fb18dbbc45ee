"""`loss-broadcast`: (N, 1) meets (N,), and the (N, N) result is reduced into a loss."""

import ast
import functools
from dataclasses import dataclass

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.check import Context
from autograd_diagnosis.trace.engine import Tensor, is_inexact
from autograd_diagnosis.trace.events import Backward, Call
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import NodeRecord, WeakTable, now

Shape = tuple[int, ...]


@dataclass(eq=False)
class Broadcast:
    """An op at which a column has met a flat vector."""

    site: Site
    first_at: int
    is_meant: bool
    column: Shape = ()
    flat: Shape = ()
    column_is_first: bool = True


class LossBroadcast(EvidenceCheck):
    """Follows each such square result through elementwise ops, to a sum or mean over all of it."""

    kinds = (Kind.LOSS_BROADCAST,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._by_stack: dict[tuple[int, ...], Broadcast] = {}
        self._by_place: dict[object, Broadcast] = {}
        self._squares: WeakTable[Broadcast] = WeakTable()
        self._reduced: dict[Broadcast, NodeRecord] = {}

    def after_op(self, call: Call) -> None:
        operands = call.operands
        broadcast = self._inherited(call) if self._squares else None
        if broadcast is None:
            if not call.op.combines or len(operands) < 2 or operands[0].ndim == operands[1].ndim:
                return
            broadcast = self._begin(call, *operands[:2])
        if broadcast is None or broadcast.is_meant or len(call.results) != 1:
            return
        result, op = call.results[0], call.op
        if result.numel() == 1:
            if call.records and (op.is_loss or op.is_linear or op.plain == "norm"):
                self._reduced[broadcast] = call.records[0]
        elif (op.is_elementwise or op.aliases or op.plain in ("min", "max")) and is_inexact(result):
            is_square = tuple(result.shape) == (broadcast.flat[0], *broadcast.flat)
            if is_square:
                self._squares.put(result, broadcast)

    def backward_finished(self, backward: Backward) -> None:
        for broadcast, record in list(self._reduced.items()) if backward.accumulates else ():
            if record.ran_in >= backward.serial:
                del self._reduced[broadcast]
                explain = functools.partial(self._explain, broadcast, record.site)
                self.weigh(broadcast, {} if broadcast.is_meant else {"square": explain})

    def _begin(self, call: Call, first: Tensor, second: Tensor) -> Broadcast | None:
        column, flat = (first, second) if first.ndim > second.ndim else (second, first)
        wide, narrow = tuple(column.shape), tuple(flat.shape)
        if not narrow or narrow[0] < 2 or wide != (narrow[0], 1, *narrow[1:]):
            return None
        key = call.site.key
        if key not in self._by_stack:
            # A helper that one caller gives a column on purpose is meant for columns.
            location = self.spans.locate(call.site)
            new = Broadcast(call.site, now(), is_meant=False)
            found = self._by_stack[key] = self._by_place.setdefault(
                (location.path, location.end), new
            )
            if not call.op.is_loss and self._is_on_purpose(call, column, flat):
                self._excuse(found)
        broadcast = self._by_stack[key]
        broadcast.column, broadcast.flat, broadcast.column_is_first = wide, narrow, column is first
        return broadcast

    def _inherited(self, call: Call) -> Broadcast | None:
        found = [each for operand in call.operands if (each := self._squares.find(operand))]
        if not found:
            return None
        broadcast = min(found, key=lambda each: each.first_at)
        square = (broadcast.flat[0], *broadcast.flat)
        # A program that compares it with a table of that shape has meant it to be square.
        if any(id(x) not in self._squares and tuple(x.shape) == square for x in call.operands):
            for each in found:
                self._excuse(each)
        return broadcast

    def _excuse(self, broadcast: Broadcast) -> None:
        broadcast.is_meant = True
        self.refute(broadcast)

    def _is_on_purpose(self, call: Call, column: Tensor, flat: Tensor) -> bool:
        if not self.spans.is_direct(call.site):
            return True  # A library knows its shapes.
        if self.engine.storage(column) is self.engine.storage(flat):
            return True
        location = self.spans.locate(call.site)
        if location.expression is None or _adds_a_dimension(location.expression):
            return True
        # Data is often made a column early, for other reasons. A model's output seldom is.
        return column.requires_grad and any(map(_adds_a_dimension, _definitions(location)))

    def _explain(self, broadcast: Broadcast, reduction: Site, count: int) -> Diagnosis:
        spans, column, flat = self.spans, broadcast.column, broadcast.flat
        square = (flat[0], *flat)
        shapes = (column, flat) if broadcast.column_is_first else (flat, column)
        location = spans.locate(broadcast.site)
        fix = _with_equal_shapes(location, broadcast)
        others = []
        if spans.locate(reduction) != location:
            others.append(spans.span(reduction, Role.STEP, "all of it goes into the loss"))
        return self.diagnose(
            Kind.LOSS_BROADCAST,
            f"{op_named(broadcast.site.op).spoken} broadcasts {shapes[0]} and {shapes[1]} to "
            f"{square}, so the loss pairs each sample with every other",
            broadcast.site,
            f"the result is {square}, not {flat}",
            help=f"write `{' '.join(fix.split())}`"
            if fix
            else f"give both one shape: `.squeeze(1)` the operand of shape {column}",
            fix=fix,
            notes=[f"it was part of the loss in {count} backward passes"],
            others=others,
        )


def _definitions(location: Location) -> list[ast.expr]:
    """Return what the function has earlier assigned to the names in an expression."""
    if location.expression is None or location.scope is None:
        return []
    names = {node.id for node in ast.walk(location.expression) if isinstance(node, ast.Name)}
    return [
        node.value
        for node in ast.walk(location.scope)
        if isinstance(node, ast.Assign) and node.lineno < location.start[0]
        if any(getattr(each, "id", None) in names for each in ast.walk(node.targets[0]))
    ]


def _adds_a_dimension(tree: ast.AST) -> bool:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        match node:
            case ast.Call(func=ast.Attribute(attr="gather" | "take_along_dim")):
                continue  # Its index must be a column, so that shows no intent.
            case ast.Subscript(slice=ast.Tuple(elts=parts)):
                if any(ast.unparse(part) in ("None", "np.newaxis") for part in parts):
                    return True
            case ast.Call(func=ast.Attribute(attr="unsqueeze")):
                return True
            case ast.Call(func=ast.Attribute(attr="view" | "reshape"), args=[*_, ast.Constant(1)]):
                return True
            case ast.keyword(arg="keepdim" | "keepdims", value=ast.Constant(True)):
                return True
        waiting += ast.iter_child_nodes(node)
    return False


def _with_equal_shapes(location: Location, broadcast: Broadcast) -> str:
    """Return the op's expression with its operands in one shape, or "" where that is not plain."""
    match location.expression:
        case ast.BinOp(left=first, right=second) | ast.Call(args=[first, second, *_]):
            # Later code may go on with the column's shape, so the flat operand is widened.
            flat = second if broadcast.column_is_first else first
            text = location.text(flat)
            is_atom = isinstance(flat, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
            return location.replacing(flat, f"{text if is_atom else f'({text})'}.unsqueeze(1)")
    return ""
