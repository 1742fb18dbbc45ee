"""An op's forward-mode derivative, from its gradient formulas.

A gradient formula is linear in the gradient that it is given: it multiplies by the transpose of
the op's Jacobian. Differentiating the formula by that gradient multiplies by the Jacobian itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from autograd_core.autograd.engine import BackwardPass, GraphRoot
from autograd_core.autograd.grad_mode import enable_grad
from autograd_core.autograd.history import gradient_edge, set_history
from autograd_core.autograd.hooks import Grads
from autograd_core.autograd.node import Edge, Node, output_info
from autograd_core.autograd.state import state
from autograd_core.autograd.tangents import set_tangent, tangent_of
from autograd_core.tensor_base import is_tensor, needs_grad, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True

# From the outputs' gradients, and whether each input's is wanted, to the inputs' gradients.
PullBack: TypeAlias = Callable[[Grads, Sequence[bool]], Grads]


def push_forward(inputs: Sequence[Any], outputs: Sequence[Tensor], pull_back: PullBack) -> None:
    """Give `outputs` a tangent at each level at which one of `inputs` has one."""
    # The outer levels come first, since they differentiate the tangents of the inner ones.
    for level in state.dual_levels:
        given = [tangent_of(each, level) if is_tensor(each) else None for each in inputs]
        if any(tangent is not None for tangent in given):
            with level.outside():
                found = _transpose(pull_back, given, outputs)
            for output, tangent in zip(outputs, found, strict=True):
                set_tangent(output, level, tangent)


def _transpose(pull_back: PullBack, tangents: Grads, outputs: Sequence[Tensor]) -> list[Tensor]:
    source = GraphRoot((), [*map(output_info, outputs)])
    probes: Grads = []
    for output_nr, output in enumerate(outputs):
        # Any values would do, as the formula is linear. Zeros pass every check of a gradient.
        probe = wrap(np.zeros(*output_info(output)))
        set_history(probe, source, output_nr)
        probes.append(probe)
    with enable_grad():
        grads = pull_back(probes, [tangent is not None for tangent in tangents])

    # The pass broadcasts and casts nothing upwards, so each tangent is made like its gradient.
    roots: list[Edge] = []
    seeds: Grads = []
    for grad, tangent in zip(grads, tangents, strict=False):
        if grad is not None and tangent is not None and needs_grad(grad):
            roots.append(gradient_edge(grad))
            seeds.append(tangent.expand(grad.shape).to(grad))
    found = _FormulaPass(roots, source).run(seeds, state.recording)
    return [_own(tangent, output) for tangent, output in zip(found, outputs, strict=True)]


def _own(tangent: Tensor | None, output: Tensor) -> Tensor:
    """A formula may hand on its input's tangent, or a view of it, which must not be shared."""
    if tangent is None:
        return output.new_zeros(output.shape)
    return tangent if tangent._base is None else tangent.clone()


class _FormulaPass(BackwardPass):
    """A backward pass through one formula's nodes, back to `source`. No tracer sees it."""

    def __init__(self, roots: Sequence[Edge], source: Node) -> None:
        self._oldest = source._number
        targets = [(source, output_nr) for output_nr in range(len(source._outputs))]
        super().__init__(roots, targets, accumulate=False, retain_graph=False)

    def _count_incoming_edges(self) -> dict[Node, int]:
        """Stop at older nodes. Else each op would walk through the whole model's graph."""
        counts: dict[Node, int] = {}
        pending: list[Node] = [self._root]
        while pending:
            for child, _ in pending.pop().next_functions:
                if child is not None and child._number >= self._oldest:
                    if child not in counts:
                        pending.append(child)
                    counts[child] = counts.get(child, 0) + 1
        return counts

    def _run_node(self, node: Node, grads: Grads) -> Grads:
        return node._apply(grads, [child in self._waiting for child, _ in node.next_functions])
