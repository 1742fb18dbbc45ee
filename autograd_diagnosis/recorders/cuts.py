"""Follows values past the places where their graph was cut."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Node, Tensor, is_inexact
from autograd_diagnosis.trace.events import Backward, Call, NodeRun
from autograd_diagnosis.trace.graph import parents_of, record_of
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import LeafRecord, NodeRecord, WeakTable, now

MAX_NUMBERS = 1024  # This many Python numbers are followed from one backward pass to the next.
_MARKS, _UPSTREAM = "marks", "upstream"
_SCALES = ("amax", "amin", "max", "min", "std", "var")  # These are often detached on purpose.


@dataclass(eq=False)
class Cut:
    """All the cuts that one stack made, so that a loop adds nothing."""

    site: Site
    grad_mode: bool = True
    is_discrete: bool = False  # Its result is a mask or an index.
    is_in_backward: bool = False  # A custom backward returned None.
    is_of_leaves: bool = False  # It was given parameters alone, as `weight.detach()` is.
    is_straight_through: bool = False  # As in `x + (y - x).detach()` or `x - x.detach()`.
    time: int = 0
    sources: Sequence[NodeRecord] = ()  # The nodes that it last cut off, and their parents.
    leaves: set[LeafRecord] = field(default_factory=set)  # Those whose graph ended here.
    earlier: "set[Mark]" = field(default_factory=set)
    leaves_limit: int = 64

    @property
    def is_freeze(self) -> bool:
        return self.site.op == "requires_grad_"


class Mark(NamedTuple):
    """Says that a value was computed from what lies behind a cut."""

    cut: Cut
    is_sure: bool = True  # Values cannot be followed through NumPy, or arithmetic in Python.
    entry: Site | None = None  # Where a value that may be from there became a tensor again.


Marks = frozenset[Mark]
NO_MARKS: Marks = frozenset()


class Upstream(NamedTuple):
    """The leaves and the cuts behind a node."""

    leaves: frozenset[LeafRecord]
    marks: Marks


class MarkedTensors(WeakTable[Marks]):
    """The marks of tensors without a graph. They outlive a test, as a fixture's tensors do."""


class Cuts(Recorder):
    """Knows which cuts lie behind a tensor. It reports nothing itself."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.marked = self.state.table(MarkedTensors)
        self.exited: set[Mark] = set()  # The cuts that led to numbers since the last backward.
        self.exited_before: Marks = NO_MARKS  # Those from before the newest backward.
        self.reached: dict[Mark, int] = {}  # The last pass whose loss depended on each.
        self._by_stack: dict[tuple[int, ...], Cut] = {}
        self._entries: dict[tuple[int, ...], Site] = {}
        self._numbers: dict[int, tuple[float, Marks]] = {}

    def marks_of(self, tensors: Iterable[Tensor]) -> Marks:
        marks = NO_MARKS
        for tensor in tensors:
            if (entry := self.marked.get(id(tensor))) is not None:
                marks = marks | entry.value if marks else entry.value
        return marks

    def marks_of_numbers(self, values: Iterable[Any], depth: int = 3) -> Marks:
        """Return the marks of the very floats that `item()` gave, also in lists."""
        marks = NO_MARKS
        for value in values if self._numbers else ():
            if id(value) in self._numbers:
                marks |= self._numbers[id(value)][1]
            elif depth and isinstance(value, list | tuple):
                marks |= self.marks_of_numbers(value[:MAX_NUMBERS], depth - 1)
        return marks

    def marks_at(self, record: NodeRecord | None) -> Marks:
        """Return the marks of the operands of the op that made a node."""
        return NO_MARKS if record is None else record.check_data.get(_MARKS, NO_MARKS)

    def add_marks(self, record: NodeRecord, marks: Marks) -> None:
        """Note cuts that lie inside the op that made a node."""
        if marks:
            record.check_data[_MARKS] = self.marks_at(record) | marks

    def cut_at(self, site: Site) -> Cut | None:
        return self._by_stack.get(site.key)

    def upstream(self, tensor: Tensor) -> Upstream:
        node = self.engine.grad_fn(tensor)
        if node is None:
            leaves = [self.state.leaf(tensor)] if tensor.requires_grad else []
            return Upstream(frozenset(leaves), self.marks_of([tensor]))
        return self.walk(node)

    def known_upstream(self, record: NodeRecord | None) -> Upstream | None:
        """A node has an answer already if a cut lies at it or after it."""
        return None if record is None else record.check_data.get(_UPSTREAM)

    def walk(self, root: Node) -> Upstream:
        """Each record keeps its answer, or a cut in every turn of a loop would be quadratic."""
        engine = self.engine
        done: dict[Node, Upstream] = {}
        waiting: list[tuple[Node, list[Node] | None]] = [(root, None)]
        while waiting:
            node, parents = waiting.pop()
            record = engine.record(node)
            if parents is not None:  # They are all done now.
                done[node] = self._join(node, record, [done[parent] for parent in parents])
            elif (answer := self.known_upstream(record)) is not None:
                done[node] = answer
            elif node not in done:
                parents = parents_of(node)
                waiting.append((node, parents))
                waiting += [(parent, None) for parent in parents if parent not in done]
        return done[root]

    def _join(self, node: Node, record: NodeRecord | None, parents: list[Upstream]) -> Upstream:
        if parents:
            answer = functools.reduce(_joined, parents)
        else:
            leaf = self.engine.leaf(node)
            answer = Upstream(frozenset(() if leaf is None else [self.state.leaf(leaf)]), NO_MARKS)
        if record is not None:
            if _MARKS in record.check_data:
                answer = Upstream(answer.leaves, _union(answer.marks, record.check_data[_MARKS]))
            record.check_data[_UPSTREAM] = answer
        return answer

    def before_write(self, call: Call) -> None:
        """`detach_` and `requires_grad_` cut or mend a tensor itself."""
        if not call.op.changes_flag:
            return
        tensor, *flag = [*call.args, *call.kwargs.values()]
        marks = self.marks_of([tensor])
        if call.name == "requires_grad_" and all(flag):
            self._mark(tensor, frozenset(mark for mark in marks if not mark.cut.is_freeze))
        elif tensor.requires_grad:
            self._mark(tensor, frozenset([Mark(self._cut(call.site, [tensor], marks))]))

    def after_op(self, call: Call) -> None:
        if call.records:
            if self.marked or self._numbers:
                self._follow_into_graph(call)
            if len(call.results) > 1:
                self._follow(call, [each for each in call.results if not each.requires_grad])
        elif not self.state.thread.in_function and self._may_concern(call):
            if call.custom_function is not None and self._hides_a_cut(call):
                marks = frozenset([Mark(self._cut(call.site, (), self.marks_of(call.results)))])
                for result in call.results:
                    self._mark(result, marks)
                return
            # A call that hands back its operand, as `contiguous` may, has done nothing.
            untouched = set(map(id, call.operands)).difference(map(id, call.written))
            self._follow(call, [each for each in call.results if id(each) not in untouched])

    def backward_started(self, backward: Backward) -> None:
        # Past a Python number, all that is known is that the value left its graph before this.
        marks = self.marks_of(backward.roots) | self.exited
        self.reached.update(dict.fromkeys(marks, backward.serial))
        self.exited_before, self.exited = frozenset(self.exited), set()
        self._numbers.clear()

    def node_finished(self, run: NodeRun) -> None:
        if (record := run.record) is None:
            return
        if _MARKS in record.check_data:
            self.reached.update(dict.fromkeys(record.check_data[_MARKS], run.backward.serial))
        if record.site.op.endswith(".apply") and not run.backward.inputs:
            self._follow_custom_backward(run, record)

    def backward_finished(self, backward: Backward) -> None:
        """The results of `grad()` have no graph without `create_graph`."""
        if not (backward.accumulates or backward.outer or backward.builds_graph):
            marks = frozenset([Mark(self._cut(backward.site, backward.roots, NO_MARKS))])
            for _, gradient in backward.arrivals:
                if gradient is not None and not gradient.requires_grad:
                    self._mark(gradient, marks)

    def _may_concern(self, call: Call) -> bool:
        if call.name in ("grad", "set_grad", "step", "requires_grad_"):
            return False
        for operand in call.operands:
            if operand.requires_grad or id(operand) in self.marked:
                return True
        return call.op.enters or call.custom_function is not None or bool(self._numbers)

    def _follow_into_graph(self, call: Call) -> None:
        if marks := self.marks_of(call.operands) | self.marks_of_numbers(call.args, 0):
            for record in call.records:
                record.check_data[_MARKS] = marks
            if call.op.plain in ("add", "sub") and len(call.operands) == 2:
                self._note_straight_through(call.operands)

    def _note_straight_through(self, operands: Sequence[Tensor]) -> None:
        """Look for a tensor that meets its own detached copy, or a detached difference from it."""
        constant, tracked = sorted(operands, key=lambda each: each.requires_grad)
        own = record_of(self.engine, tracked)
        for cut in (mark.cut for mark in self.marks_of([constant]) if mark.cut.sources):
            first, *parents = cut.sources
            is_part = self.state.leaves.find(tracked) in cut.leaves or own in parents
            cut.is_straight_through |= own is first or (first.site.op == "sub" and is_part)

    def _follow(self, call: Call, results: Sequence[Tensor]) -> None:
        """Mark the results that got no node from the call."""
        inputs = call.input_tensors(self.engine.tensor_type)
        tracked = [tensor for tensor in inputs if tensor.requires_grad]
        marks = self.marks_of(inputs)
        if call.op.exits:
            self._follow_exit(call, tracked, marks)
            return
        if self._numbers:
            marks |= self.marks_of_numbers(call.args, 3 if call.op.enters else 0)
        if call.op.enters and not (inputs or marks) and self.exited:
            entry = self._entries.setdefault(call.site.key, call.site)
            marks = frozenset(Mark(mark.cut, False, entry) for mark in self.exited)
        for result in results if tracked or marks else ():
            is_operand = id(result) in map(id, call.operands)
            sources, passed_on = tracked, marks
            if len(call.results) > 1 and _is_from_a_constant(call, result):
                continue
            if is_operand and result.requires_grad:
                # An update of a parameter cuts nothing, unless it is from a value with a graph.
                sources = [
                    each
                    for each in tracked
                    if each is not result and self.engine.grad_fn(each) is not None
                ]
                passed_on = NO_MARKS
            if sources:
                cut = self._cut(call.site, sources, marks)
                cut.is_discrete = not is_inexact(result)
                cut.is_of_leaves &= len(sources) == len(inputs)
                passed_on = frozenset([Mark(cut)])
            if passed_on:
                self._mark(result, passed_on)
                if is_operand and result._base is not None:
                    self._mark(result._base, passed_on | self.marks_of([result._base]))

    def _follow_exit(self, call: Call, tracked: Sequence[Tensor], marks: Marks) -> None:
        if tracked:
            marks = frozenset([Mark(self._cut(call.site, tracked, marks))])
        self.exited.update(Mark(mark.cut, is_sure=False) for mark in marks)
        if marks and type(call.result) is float and len(self._numbers) < MAX_NUMBERS:
            self._numbers[id(call.result)] = call.result, marks

    def _hides_a_cut(self, call: Call) -> bool:
        """A custom Function without a graph cuts off the weights inside it, as a checkpoint may."""
        inner = self.marks_of(call.results) - self.marks_of(call.operands)
        return self.engine.is_grad_enabled() and any(not mark.cut.is_freeze for mark in inner)

    def _follow_custom_backward(self, run: NodeRun, record: NodeRecord) -> None:
        """A custom backward cuts off each input for which it returns None."""
        for (node, _), gradient in zip(run.node.next_functions, run.grad_inputs, strict=False):
            if node is not None and gradient is None:
                cut = self._cut(record.site, (), NO_MARKS)
                cut.leaves |= self.walk(node).leaves
                cut.is_in_backward = True
                self.reached[Mark(cut)] = run.backward.serial

    def _cut(self, site: Site, sources: Sequence[Tensor], earlier: Marks) -> Cut:
        engine = self.engine
        cut = self._by_stack.get(key := site.key) or self._by_stack.setdefault(key, Cut(site))
        cut.site, cut.time, cut.grad_mode = site, now(), engine.is_grad_enabled()
        cut.earlier |= earlier
        nodes = [node for node in map(engine.grad_fn, sources) if node is not None]
        cut.is_of_leaves = bool(sources) and not nodes
        nodes += [parent for node in nodes for parent in parents_of(node)]
        cut.sources = [record for record in map(engine.record, nodes) if record is not None]
        for source in sources:
            upstream = self.upstream(source)
            cut.leaves |= upstream.leaves
            cut.earlier |= upstream.marks
        if len(cut.leaves) > cut.leaves_limit:
            cut.leaves = {leaf for leaf in cut.leaves if leaf.tensor is not None}
            cut.leaves_limit = 2 * len(cut.leaves) + Cut.leaves_limit
        return cut

    def _mark(self, tensor: Tensor, marks: Marks) -> None:
        if marks:
            self.marked.put(tensor, marks)
        else:
            self.marked.discard(tensor)


def _is_from_a_constant(call: Call, result: Tensor) -> bool:
    """`broadcast_tensors` and its like give a graph to each result whose own input has one."""
    has_graphs = call.custom_function is None and any(x.requires_grad for x in call.results)
    return has_graphs and is_inexact(result) and not result.requires_grad


def leaves_behind(cut: Cut) -> set[LeafRecord]:
    """Return the leaves that a cut, or a cut before it, has cut off."""
    seen, waiting, leaves = {cut}, [cut], set()
    while waiting:
        each = waiting.pop()
        leaves |= each.leaves
        # A guess is not followed further, as it may have nothing to do with this value.
        earlier = {mark.cut for mark in each.earlier if mark.is_sure} - seen
        seen |= earlier
        waiting += earlier
    return leaves


def likeliest_first(marks: Iterable[Mark], leaf: LeafRecord | None = None) -> list[Mark]:
    """Rank cuts as causes, perhaps for the missing gradient of one `leaf`."""
    return sorted(marks, key=lambda mark: (*rank(mark, leaf), -mark.cut.time))


def rank(mark: Mark, leaf: LeafRecord | None = None) -> tuple[bool, ...]:
    """Deliberate cuts come last, and so does one that an earlier cut has kept the leaf from."""
    cut = mark.cut
    is_second = leaf is not None and leaf not in cut.leaves
    is_of_a_scale = leaf is not None and any(x.site.op in _SCALES for x in cut.sources[:1])
    is_usual = cut.is_straight_through or is_of_a_scale
    return cut.is_freeze, not mark.is_sure, is_second, cut.is_discrete, is_usual


def is_stop_gradient(cut: Cut) -> bool:
    """Say whether a cut is one of the ways in which people stop a gradient on purpose."""
    return cut.is_freeze or op_named(cut.site.op).plain in ("detach", "data") or not cut.grad_mode


def _joined(first: Upstream, second: Upstream) -> Upstream:
    return Upstream(_union(first.leaves, second.leaves), _union(first.marks, second.marks))


def _union(first: frozenset[Any], second: frozenset[Any]) -> frozenset[Any]:
    """Return one of the two itself where that will do, so that a long graph shares its sets."""
    small, large = (first, second) if len(first) <= len(second) else (second, first)
    return large if small is large or small <= large else large | small
