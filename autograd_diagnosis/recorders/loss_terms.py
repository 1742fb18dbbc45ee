"""Takes each traced loss apart into the terms that were added up to make it."""

from collections.abc import Hashable
from typing import NamedTuple

from autograd_diagnosis.history.clues import Reading, Term
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.actors import Actor
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, Call
from autograd_diagnosis.trace.graph import record_of
from autograd_diagnosis.trace.handler import Recorder
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import NodeRecord

_MAX_PARTS = 64


class _Part(NamedTuple):
    """A term with its factor in a sum. The value is a copy, which has no graph."""

    site: Site
    value: Tensor
    factor: float


class LossTerms(Recorder):
    """Keeps the parts of each sum of scalars on its node, and reads those of the loss."""

    def wants(self, op: Op) -> bool:
        return op.plain in ("add", "sub", "mul", "div", "neg")

    def after_op(self, call: Call) -> None:
        if not call.records or call.results[0].ndim or call.kwargs:
            return
        op = call.op.plain
        if op in ("add", "sub") and len(call.args) == 2:
            first, second = (self._parts(call, each) for each in call.args)
            parts = [*first, *_scaled(second, -1.0 if op == "sub" else 1.0)]
        elif len(call.operands) == 2 and call.actor is Actor.LOSS_SCALER:
            parts = self._parts(call, call.operands[0])
        elif len(call.operands) == 1 and len(parts := self._parts(call, call.operands[0])) > 1:
            parts = _scaled(parts, _factor(call))
        else:
            return
        if 0 < len(parts) <= _MAX_PARTS:
            call.records[0].check_data[LossTerms] = parts

    def backward_started(self, backward: Backward) -> None:
        if backward.outer is not None or not backward.accumulates or len(backward.roots) != 1:
            return
        (root,) = backward.roots
        record = record_of(self.engine, root)
        if record is None or not self._is_number(root):
            return
        terms: dict[Hashable, Term] = {}
        parts = record.check_data.get(LossTerms) or [_Part(record.site, root, 1.0)]
        space = self.state.workspace([each.value for each in parts])
        values = space.read([space.values(each.value) for each in parts])
        for (site, _, factor), value in zip(parts, values, strict=True):
            key = site.key
            earlier = terms[key].value if key in terms else 0.0
            terms[key] = Term(Site(site.op, site.stack), earlier + factor * value.item())
        self.collector.clues.add_reading(Reading(self.collector.step_count + 1, terms))

    def _parts(self, call: Call, operand: Tensor) -> list[_Part]:
        """A constant is no term. An operand that the op has overwritten has lost its value."""
        if not isinstance(operand, self.engine.tensor_type) or not self._is_number(operand):
            return []
        is_overwritten = call.has_written(operand)
        record = self._record_before(operand) if is_overwritten else record_of(self.engine, operand)
        if record is None:
            return []
        parts: list[_Part] | None = record.check_data.get(LossTerms)
        if parts is not None:
            return parts
        value = self.engine.copy(operand)
        if not is_overwritten:
            return [_Part(record.site, value, 1.0)]
        if call.op.plain not in ("add", "sub"):
            return []
        # The first term of `loss += other` is what remains without the other.
        other = call.args[1]
        other = self.engine.copy(other) if isinstance(other, self.engine.tensor_type) else other
        return [_Part(record.site, value - other if call.op.plain == "add" else value + other, 1.0)]

    def _record_before(self, written: Tensor) -> NodeRecord | None:
        node = self.engine.grad_fn(written)
        earlier = None if node is None else node.next_functions[0][0]
        return None if earlier is None else self.engine.record(earlier)

    def _is_number(self, tensor: Tensor) -> bool:
        is_real = tensor.numel() == 1 and tensor.is_floating_point()
        return bool(is_real) and self.engine.storage(tensor) is not None


def _scaled(parts: list[_Part], factor: float | None) -> list[_Part]:
    return [] if factor is None else [each._replace(factor=each.factor * factor) for each in parts]


def _factor(call: Call) -> float | None:
    """Return what an op multiplies its one tensor by, or None if it does something else."""
    if call.op.plain == "neg":
        return -1.0
    numbers = [each for each in call.args if isinstance(each, int | float)]
    if len(numbers) != 1:
        return None
    if call.op.plain == "mul":
        return numbers[0]
    return 1 / numbers[0] if numbers[0] and call.args[0] is call.operands[0] else None
