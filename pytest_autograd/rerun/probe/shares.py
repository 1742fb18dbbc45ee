"""Measures each loss term's share of the gradient, for the description of a probed run."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

from autograd_diagnosis.history.record import TermOrigin
from autograd_diagnosis.recorders.loss_terms import LossTerms
from autograd_diagnosis.trace.engine import Node, Tensor
from autograd_diagnosis.trace.events import Backward, Call
from autograd_diagnosis.trace.graph import graph_behind
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.ops import Op
from pytest_autograd.rerun.side import on_the_side

# These passes of each `backward()` call are measured. The first shows whether it runs hooks.
MEASURED_PASSES = (2, 16, 128, 1024)
MAX_TERMS = 12
_NOT_MEASURED = (
    "the loss terms' shares of the gradient were not measured: "
    "backward runs hooks, custom Functions or compiled code, which a second pass might disturb"
)


class GradientShares(Recorder):
    """Runs one more backward pass for each term, just before the program's own."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._terms = context.check(LossTerms)
        self._passes: Counter[Hashable] = Counter()
        self._has_hooks = False

    def wants(self, op: Op) -> bool:
        return op.name == "retain_grad"

    def after_op(self, call: Call) -> None:
        self._has_hooks = True

    def backward_finished(self, backward: Backward) -> None:
        self._has_hooks |= backward.has_run_hooks

    def backward_started(self, backward: Backward) -> None:
        if backward.record is None or self.collector.is_on_the_side:
            return
        call = self._terms.origin_of(backward.site)
        self._passes[call] += 1
        if self._passes[call] not in MEASURED_PASSES:
            return
        nodes, leaves = graph_behind(self.engine, backward.roots, backward.inputs)
        weights = [each for each in leaves if self._is_trained(each)]
        terms: defaultdict[Hashable, dict[Node, TermOrigin]] = defaultdict(dict)
        for node in nodes:
            if (origin := self._terms.term_at(node, backward)) is not None:
                place = self.spans.locate(origin.site)
                terms[place.path, place.start, place.end, origin.site.op][node] = origin
        if not weights or not 1 < len(terms) <= MAX_TERMS:
            return
        if not self._can_run_twice(nodes, leaves):
            self.collector.remarks[_NOT_MEASURED] = None
            return
        with on_the_side(self.context.adapter, self.collector, ()):
            norms = [self._norm(backward, list(each), weights) for each in terms.values()]
        if 0 < sum(norms) < math.inf:
            for alike, norm in zip(terms.values(), norms, strict=True):
                for origin in set(alike.values()):
                    origin.gradient_shares += (norm / sum(norms),)

    def _is_trained(self, leaf: Tensor) -> bool:
        if self.collector.has_optimizer:
            return self.state.leaf(leaf).is_in_optimizer
        return self.state.extras.is_parameter(leaf)

    def _can_run_twice(self, nodes: list[Node], leaves: list[Tensor]) -> bool:
        records = map(self.engine.record, nodes)
        ops = (record.site.op for record in records if record is not None)
        return not (
            self._has_hooks
            or any(op.endswith(".apply") or op.startswith("compiled ") for op in ops)
            or any(x._backward_hooks or self.state.extras.needs_other_ranks(x) for x in leaves)
        )

    def _norm(self, backward: Backward, nodes: list[Node], weights: list[Tensor]) -> float:
        """Return the norm of the gradient that reaches the weights through some terms' nodes."""
        autograd: Any = self.state.extras.api.autograd
        terms = [autograd.graph.GradientEdge(node, 0) for node in nodes]
        factors = autograd.grad(backward.roots, terms, backward.gradients, retain_graph=True)
        gradients = autograd.grad(terms, weights, factors, retain_graph=True, allow_unused=True)
        return math.hypot(*self.state.extras.measure(gradients, [])[0])
