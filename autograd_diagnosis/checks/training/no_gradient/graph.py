"""Questions about the graph of a loss: what a cut value is used for, and which calls are in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from autograd_diagnosis.recorders.cuts import Cuts, Mark
from autograd_diagnosis.source.flow import flows_into
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.engine import Engine, Node, Tensor
from autograd_diagnosis.trace.events import Backward
from autograd_diagnosis.trace.graph import parents_of
from autograd_diagnosis.trace.ops import op_named


@dataclass
class Purpose:
    """What the ops of a loss's graph do with a value that has come through a cut."""

    is_only_a_target: bool = True  # It is only compared with a prediction.
    feeds_the_model: bool = False  # It is a feature, or a part of the prediction.


class Survey:
    """What the graphs of the latest passes hold. It keeps no node."""

    def __init__(self, engine: Engine, cuts: Cuts) -> None:
        self.marks: dict[Mark, Purpose] = {}
        self.steps = 0
        self.has_weights = False  # If not, the loss has no prediction that could learn.
        self._engine = engine
        self._cuts = cuts
        self._calls: set[tuple[int, int]] = set()  # The code and offset of each frame of each op.

    def add(self, backward: Backward) -> None:
        self.add_roots(backward.roots, is_nested=backward.outer is not None)

    def add_roots(self, tensors: Sequence[Tensor], is_nested: bool) -> None:
        engine = self._engine
        roots = [node for node in map(engine.grad_fn, tensors) if node is not None]
        # Each node is paired with whether a layer lies between it and the loss.
        waiting = [(root, is_nested) for root in roots]
        seen = set(waiting)
        # A loss without a graph is one that was wrapped anew, to make backward run at all.
        for mark in self._cuts.marks_of(tensors):
            self.marks[mark] = Purpose(is_only_a_target=False, feeds_the_model=True)
        while waiting:
            node, is_before_a_layer = waiting.pop()
            if (leaf := engine.leaf(node)) is not None:
                state = self._cuts.state
                self.has_weights |= (
                    state.extras.is_parameter(leaf) or state.leaf(leaf).is_in_optimizer
                )
            is_before_a_layer |= is_layer(engine, node)
            if (record := engine.record(node)) is not None:
                self._calls.update((id(code), offset) for code, offset in record.site.frames())
                for mark in self._cuts.marks_at(record):
                    self._note(mark, record.site, is_before_a_layer)
            unseen = {(parent, is_before_a_layer) for parent in parents_of(node)} - seen
            seen |= unseen
            waiting += unseen
        for mark in self._cuts.reached:
            if mark.cut.is_in_backward:
                self.marks[mark] = Purpose(is_only_a_target=False, feeds_the_model=True)

    def includes_call(self, site: Site) -> bool:
        code, offset = next(site.frames())
        return (id(code), offset) in self._calls

    def _note(self, mark: Mark, join: Site, is_before_a_layer: bool) -> None:
        op, purpose = op_named(join.op), self.marks.setdefault(mark, Purpose())
        compares = op.is_loss or op.plain in ("sub", "subtract", "nll_loss", "cosine_similarity")
        weighs = op.plain in ("mul", "multiply", "div", "divide", "true_divide")
        purpose.is_only_a_target &= compares
        if not (compares or weighs):
            purpose.feeds_the_model |= is_before_a_layer or op.plain in ("add", "cat")


def is_layer(engine: Engine, node: Node) -> bool:
    """Say whether a node takes a leaf, directly or through a view such as the transpose."""
    for parent in parents_of(node):
        behind = parents_of(parent)
        if not behind:
            return True
        record, own = engine.record(parent), engine.record(node)
        is_view = record and (op_named(record.site.op).views or (own and own.site is record.site))
        if is_view and len(behind) == 1 and not parents_of(behind[0]):
            return True
    return False


def is_followed(spans: Spans, mark: Mark) -> bool:
    """Say whether a value is known to come through a cut, by the trace or else by the source."""
    if mark.is_sure:
        return True
    entry = mark.entry
    return entry is not None and flows_into(spans.locate(mark.cut.site), spans.locate(entry))
