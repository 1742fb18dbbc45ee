"""Finds the terms of each traced loss, and puts them with their weights on the step record.

A term is a scalar with a graph that a reduction or a loss function has made. Its weight is the
gradient that backward brings to it, so it does not matter how the program spells the sum.
"""

import functools
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from autograd_diagnosis.history.clues import Reading, Term
from autograd_diagnosis.history.record import PassRecord, TermOrigin, TermRecord
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import positions
from autograd_diagnosis.trace.engine import Node, Tensor
from autograd_diagnosis.trace.events import Backward, Call, NodeRun, OptimizerEvent
from autograd_diagnosis.trace.gradient_log import MAX_PASSES
from autograd_diagnosis.trace.graph import graph_behind, record_of
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import SUMS, op_named
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import NodeRecord, WeakTable, now

MAX_PARTS = 2048  # Of the parts that one step makes, the latest are kept.
_MAX_ORIGINS = 4096
_JOINS = ("stack", "cat", "hstack", "__setitem__")
_CASTS = ("to", "float", "double", "clone", "contiguous", "type_as")
CLASS_LOSSES = ("cross_entropy", "nll_loss")
_ROW_LOSSES = (  # These give one value for each row.
    *("cosine_embedding_loss", "triplet_margin_loss", "triplet_margin_with_distance_loss"),
    *("multi_margin_loss", "multilabel_margin_loss", "multilabel_soft_margin_loss"),
)


@dataclass(eq=False, slots=True)
class Part:
    """A term, or a value that was computed from terms alone. It holds no graph."""

    site: Site
    sources: "tuple[Part, ...]" = ()
    origin: TermOrigin | None = None  # Only a term has one.
    is_linear: bool = False  # It is a weighted sum of its sources.
    value: Tensor | None = None  # A copy. A linear part needs none.
    count: Any = None  # A term's elements, as a number or as a scalar that is still to be read.
    divisor: Any = None  # What a term divides the sum of its elements by, in the same form.
    size: int = 0  # A term's elements with the masked ones.
    batch: int = 0  # It is equal for terms whose targets are parts of one tensor.
    number: float | None = None  # A Python number among the op's arguments.
    integer_factor: Any = None  # The integer tensor, or integer zero, that the op multiplies by.
    is_source: bool = False  # Another part was computed from it.
    was_read: bool = False  # It, or a part that was computed from it, has gone into another op.
    was_reached: bool = False  # By a backward pass.


def parts_behind(ends: Iterable[Part], only_linear: bool = False) -> Iterator[Part]:
    """Yield `ends`, and the parts that they were computed from."""
    waiting = deque(dict.fromkeys(ends))
    seen = set(waiting)
    while waiting and len(seen) <= MAX_PARTS:
        part = waiting.popleft()
        yield part
        if part.is_linear or not only_linear:
            waiting += [each for each in part.sources if each not in seen]
            seen.update(part.sources)


class LossTerms(Recorder):
    """Follows terms from the op that makes them until a pass reaches them."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.parts_of_step: list[Part] = []  # Those made before the step that is under way.
        self._steps = context.check(StepRecorder)
        self._parts: WeakTable[Part] = WeakTable()
        self._new_parts: deque[Part] = deque(maxlen=MAX_PARTS)
        self._origins: dict[Hashable, TermOrigin] = {}
        self._batches: WeakTable[int] = WeakTable()  # By their storages.
        self._passes_since_step = 0
        self._read_early: deque[PassRecord] = deque(maxlen=MAX_PASSES)  # Before any step was seen.
        # Counting costs ops, so it waits until a step has several passes to compare.
        self.counts_exactly = self.collector.settings.describes

    def origin_of(self, site: Site) -> TermOrigin:
        """Return the one origin of all calls that have the same stack."""
        key = site.key
        if key not in self._origins:
            if len(self._origins) > _MAX_ORIGINS:
                self._origins.clear()
            # The offset of a call changes once Python has specialised it. Its position does not.
            place = tuple((id(code), positions(code, offset)) for code, offset in site.frames())
            origin = TermOrigin(Site(site.op, site.stack, site.module))
            self._origins[key] = self._origins.setdefault(place, origin)
        return self._origins[key]

    def term_at(self, node: Node, backward: Backward) -> TermOrigin | None:
        """Return the origin of the term that `node` has made, if it is one of this pass's loss."""
        record, arrivals = self.engine.record(node), backward.check_data.get(LossTerms)
        part: Part | None = None if record is None else record.check_data.get(LossTerms)
        return part.origin if part and arrivals and part in arrivals.in_loss else None

    def after_op(self, call: Call) -> None:
        parts = self._parts
        for operand in call.operands:
            if id(operand) in parts:
                return self._note_use(call)
        if call.records and not call.results[0].ndim and _makes_a_term(call):
            self._add_term(call)
        return None

    def backward_started(self, backward: Backward) -> None:
        if backward.record is None:
            return
        self._passes_since_step += 1
        self.counts_exactly |= self._passes_since_step > 1
        roots = [self._parts.find(root) or self._adopt(root) for root in backward.roots]
        ends = [each for each in roots if each is not None]
        if ends:
            backward.check_data[LossTerms] = _Arrivals(ends)

    def node_finished(self, run: NodeRun) -> None:
        if run.record is None or (part := run.record.check_data.get(LossTerms)) is None:
            return
        part.was_reached = True
        if part.origin is not None:
            part.origin.was_reached = True
        arrivals: _Arrivals | None = run.backward.check_data.get(LossTerms)
        if arrivals is None or part.value is None or not run.grad_outputs:
            return
        # A reduction inside the model, as in `x / x.norm()`, is no term of the loss.
        is_wanted = part in arrivals.in_loss or op_named(part.site.op).is_loss
        if is_wanted and (weight := self._copy(run.grad_outputs[0])) is not None:
            arrivals.weights[part] = weight

    def backward_finished(self, backward: Backward) -> None:
        arrivals: _Arrivals | None = backward.check_data.get(LossTerms)
        if arrivals is None or backward.record is None:
            return
        arrivals.weights = dict(reversed(arrivals.weights.items()))  # In the order of the program.
        if self.counts_exactly:
            backward.record.leaves_hash = hash(frozenset(map(id, backward.leaves)))
        numbers = [
            each
            for part, weight in arrivals.weights.items()
            for each in (part.value, weight, part.count, part.divisor)
        ]
        step = self.collector.step_count + 1
        note = functools.partial(self._note_numbers, backward.record, arrivals, step)
        self._steps.read_later(numbers, note)
        if not self.collector.has_optimizer:  # There may be no step to read them.
            self._steps.read_now()
            self._read_early.append(backward.record)

    def before_step(self, step: OptimizerEvent) -> None:
        while self._read_early:  # Their loss scale was not known then.
            for term in self._read_early.pop().terms:
                term.weight /= step.record.loss_scale or 1.0
        self.parts_of_step = list(self._new_parts)
        self._new_parts.clear()
        self._passes_since_step = 0
        if not step.record.is_traced:
            self._parts.clear()
        step.record.unreached_terms = self.unreached_terms(self.parts_of_step)

    def unreached_terms(self, parts: Iterable[Part] | None = None) -> list[TermOrigin]:
        """Return where terms were made that no pass has reached, by default since the last step."""
        return [
            part.origin
            for part in (list(self._new_parts) if parts is None else parts)
            if part.origin is not None and not part.was_reached and part.count is not None
        ]

    def _note_numbers(
        self, record: PassRecord, arrivals: "_Arrivals", step: int, numbers: list[Any]
    ) -> None:
        summands: dict[Hashable, Term] = {}
        for index, part in enumerate(arrivals.weights):
            value, weight, count, divisor = numbers[4 * index : 4 * index + 4]
            if value is None or weight is None:
                continue
            weight /= self._steps.loss_scale or 1.0
            if part.origin is not None:
                count = round(1 if count is None else count)
                term = TermRecord(part.origin, value, weight, count, divisor, part.size, part.batch)
                record.terms.append(term)
            if part in arrivals.summands:
                origin = self.origin_of(arrivals.weighted_at.get(part, part.site))
                earlier = summands[origin].value if origin in summands else 0.0
                summands[origin] = Term(origin.site, earlier + weight * value)
        if summands:
            self.collector.clues.add_reading(Reading(step, summands))

    def _note_use(self, call: Call) -> None:
        """An op has got a part. It makes another part, or a term, or it just reads it."""
        sources = tuple(part for x in call.operands if (part := self._parts.find(x)) is not None)
        others = [x for x in call.operands if id(x) not in self._parts and x.requires_grad]
        if call.records and self._combines_terms(call, others):
            if call.op.plain in SUMS and not call.written:
                sources += tuple(filter(None, map(self._adopt, others)))
            return self._add_combination(call, sources, is_linear=_is_linear(call, others))
        if any(call.result is each for each in call.operands) and not call.written:
            return None  # A cast or a move that had nothing to do.
        waiting = list(sources)
        while waiting:
            part = waiting.pop()
            waiting += () if part.was_read else part.sources
            part.was_read = True
            if part.origin is not None:
                part.origin.was_read = True
        for tensor in call.written:
            self._parts.discard(tensor)
        if call.records and not call.results[0].ndim and _makes_a_term(call):
            self._add_term(call)
        return None

    def _combines_terms(self, call: Call, others: list[Tensor]) -> bool:
        op = call.op
        if len(call.results) != 1 or op.is_loss or self.engine.storage(call.results[0]) is None:
            return False
        if op.plain in _JOINS:
            return all(each.numel() == 1 or call.has_written(each) for each in others)
        size = max(each.numel() for each in call.operands if id(each) in self._parts)
        return all(each.numel() <= size for each in (call.results[0], *others))

    def _add_combination(self, call: Call, sources: tuple[Part, ...], is_linear: bool) -> None:
        part = Part(call.site, sources, is_linear=is_linear)
        for source in sources:
            source.is_source = True
        if not is_linear:
            part.value = self._copy(call.results[0])
        for argument in call.args:
            if type(argument) in (int, float):
                part.number = argument
        if call.op.plain == "mul":
            tensors = [x for x in call.operands if "int" in str(x.dtype)]
            zeros = [x for x in call.args if x is not False and isinstance(x, Integral) and not x]
            part.integer_factor = next(iter(tensors + zeros), None)
        self._add(part, call.results[0], call.records[0])

    def _add_term(self, call: Call) -> None:
        if (value := self._copy(call.results[0])) is None:
            return
        origin = self.origin_of(call.site)
        part = Part(call.site, origin=origin, value=value)
        if call.op.is_loss or call.op.reduces:
            part.size = _size(call)
            part.count, part.divisor = self._count(call, part.size)
        if call.op.is_loss and self.counts_exactly and len(call.operands) > 1:
            part.batch = self._batch_of(call.operands[1])
        if call.op.is_loss and self.collector.settings.describes and not origin.trains_its_target:
            origin.trains_its_target = self._trains_its_target(call)
        self._add(part, call.results[0], call.records[0])

    def _adopt(self, tensor: Tensor) -> Part | None:
        """Make a term of a scalar that joins the loss although no reduction has made it."""
        record = record_of(self.engine, tensor)
        if record is None or (value := self._copy(tensor)) is None:
            return None
        part = Part(record.site, origin=self.origin_of(record.site), value=value)
        self._add(part, tensor, record)
        return part

    def _add(self, part: Part, tensor: Tensor, record: NodeRecord) -> None:
        record.check_data[LossTerms] = self._parts.put(tensor, part)
        backward = self.state.thread.backward
        if backward is None or backward.is_over:  # A checkpoint makes its terms a second time.
            self._new_parts.append(part)

    def _batch_of(self, target: Tensor) -> int:
        if (storage := self.engine.storage(target)) is None or target._base is None:
            return 0
        return self._batches.find(storage) or self._batches.put(storage, now())

    def _count(self, call: Call, size: int) -> tuple[Any, Any]:
        """Return a term's number of elements, and what their sum is divided by, if it is a sum."""
        op, elements, count = call.op, call.operands[0], size
        if self.engine.storage(elements) is None:
            return 1, None
        if self.counts_exactly and op.plain == "sum":
            count = self._count_unequal(elements, 0)  # A mask leaves zeros.
        elif self.counts_exactly and op.plain in CLASS_LOSSES:
            target = call.argument("target", 1)
            if not target.is_floating_point():
                count = size = self._count_unequal(target, ignore_index(call))
        reduction = reduction_of(call) if op.is_loss else op.plain
        if reduction == "batchmean" and elements.ndim:
            return count, elements.shape[0]
        return count, {"mean": size, "sum": 1}.get(reduction)

    def _count_unequal(self, tensor: Tensor, value: int) -> Any:
        # As a float, it is not rounded when it is read together with half-precision numbers.
        return (self.state.workspace([tensor]).values(tensor) != value).sum() * 1.0

    def _trains_its_target(self, call: Call) -> bool:
        """A program may pass the two sides of a symmetric loss in either order."""
        if len(call.operands) < 2 or not all(each.requires_grad for each in call.operands[:2]):
            return False
        target = call.operands[1]
        leaves = map(self.state.leaves.find, [target, *graph_behind(self.engine, [target], [])[1]])
        return any(leaf is not None and leaf.is_in_optimizer for leaf in leaves)

    def _copy(self, tensor: Tensor | None) -> Tensor | None:
        """Return a copy of a real scalar, and None for anything else."""
        if tensor is None or self.state.extras.api is None or self.engine.storage(tensor) is None:
            return None
        if tensor.numel() != 1 or not tensor.is_floating_point():
            return None
        copy = self.engine.copy(tensor)
        return copy if copy.numel() == 1 else None  # Under `vmap`, it stands for a whole batch.


class _Arrivals:
    """The parts of one pass's loss, and the gradients that the pass has brought to them."""

    def __init__(self, ends: list[Part]) -> None:
        self.in_loss = set(parts_behind(ends))
        self.summands = set(parts_behind(ends, only_linear=True))
        self.weights: dict[Part, Tensor] = {}
        self.weighted_at: dict[Part, Site] = {}  # Where a summand is multiplied by a number.
        for part in self.summands:
            if part.number and part.is_linear and len(part.sources) == 1:
                (source,), op = part.sources, op_named(part.site.op).plain
                if op == "mul":
                    self.weighted_at[source] = part.site
                elif op == "add" and source.origin is not None:
                    source.origin.added_constant = part.number


def ignore_index(call: Call) -> int:
    """Return the target that a call of `cross_entropy` or `nll_loss` leaves out."""
    index = call.argument("ignore_index", 4)
    return index if isinstance(index, int) else -100


def reduction_of(call: Call) -> str:
    """Return the `reduction` of a call of a loss function."""
    if call.results[0].ndim:
        return "none"
    given = (each for each in (*call.args, *call.kwargs.values()) if isinstance(each, str))
    return next(given, "mean")


def _size(call: Call) -> int:
    """Return how many values a term is taken over. A row of scores counts as one."""
    name, elements = call.op.plain, call.operands[0]
    if getattr(elements, "is_nested", False) or not elements.ndim:
        return 1
    size: int = elements.numel()
    if name == "ctc_loss":  # Its input is (time, sequence, class).
        return int(elements.shape[1]) if elements.ndim == 3 else 1
    if name in CLASS_LOSSES:
        return size // max(int(elements.shape[min(1, elements.ndim - 1)]), 1)
    return size // max(int(elements.shape[-1]), 1) if name in _ROW_LOSSES else size


def _makes_a_term(call: Call) -> bool:
    return call.op.is_loss or any(each.ndim and each.requires_grad for each in call.operands)


def _is_linear(call: Call, others: list[Tensor]) -> bool:
    op = call.op
    if op.plain in (*SUMS, *_JOINS, *_CASTS) or op.views:
        return True
    tracked = [each for each in call.operands if each.requires_grad]
    if not op.is_linear or others or len(tracked) != 1:
        return False
    return op.plain not in ("div", "divide") or call.argument("input", 0) is tracked[0]
