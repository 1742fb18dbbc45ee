"""The backward pass: runs each node once its gradients are complete, newest node first."""

from __future__ import annotations

import contextvars
import itertools
import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from autograd_core import observer
from autograd_core.autograd.hooks import Grads, run_user_code
from autograd_core.autograd.node import Edge, Node
from autograd_core.autograd.state import state
from autograd_core.dtypes import BY_NUMPY_TYPE, NumpyType
from autograd_core.quiet import quiet_context
from autograd_core.shapes import Shape, expanded_axes
from autograd_core.tensor_base import alias, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True

# Passes nested deeper than this go on in a new thread, which has a recursion limit of its own.
_MAX_NESTING = 30
_pass_ids = itertools.count()


class GraphRoot(Node):
    """A node that never runs: where a pass starts, or where it stops."""

    __slots__ = ()


_NOWHERE = GraphRoot((), ())


class BackwardPass:
    """One call of `backward()` or `grad()`.

    With `targets`, only the nodes that lead to them run. Their gradients are added to `.grad`
    where `accumulate` is set, and returned otherwise.
    """

    def __init__(
        self, roots: Sequence[Edge], targets: Sequence[Edge], accumulate: bool, retain_graph: bool
    ) -> None:
        self.id = next(_pass_ids)
        self.retain_graph = retain_graph
        self.accumulate = accumulate
        self.is_partial = bool(targets)
        self.callbacks: list[Callable[[], Any]] = []
        self._root = GraphRoot(tuple(roots), ())
        # For each node, the number of edges along which a gradient is still to come.
        self._waiting = self._count_incoming_edges()
        self._results: Grads = [None] * len(targets)
        self._captures: dict[Node, list[tuple[int, int]]] = {}
        self._to_run: set[Node] = set()
        if targets:
            self._restrict_to(targets)

    def will_reach(self, node: Node) -> bool:
        return node in self._waiting

    def run(self, grads: Grads, create_graph: bool) -> Grads:
        if state.backward_depth >= _MAX_NESTING:
            _run_in_new_thread(lambda: self.run(grads, create_graph))
            return self._results
        outer_pass, state.backward_pass = state.backward_pass, self
        state.backward_depth += 1
        was_enabled = state.set_grad_enabled(create_graph)
        try:
            self._run_nodes(grads)
            for callback in self.callbacks:
                run_user_code(callback)
        finally:
            state.set_grad_enabled(was_enabled)
            state.backward_depth -= 1
            state.backward_pass = outer_pass
        return self._results

    def _count_incoming_edges(self) -> dict[Node, int]:
        counts: dict[Node, int] = {}
        pending: list[Node] = [self._root]
        while pending:
            for child, _ in pending.pop().next_functions:
                if child in counts:
                    counts[child] += 1
                elif child is not None:
                    counts[child] = 1
                    pending.append(child)
        return counts

    def _restrict_to(self, targets: Sequence[Edge]) -> None:
        parents = defaultdict(list)
        for node in self._waiting:
            for child, _ in node.next_functions:
                parents[child].append(node)
        for position, (target, output_nr) in enumerate(targets):
            if target is not None and target in self._waiting:
                self._captures.setdefault(target, []).append((position, output_nr))
        pending = list(self._captures)
        while pending:
            for parent in parents.pop(pending.pop(), ()):
                self._to_run.add(parent)
                pending.append(parent)
        if self.accumulate:
            self._to_run.update(self._captures)
            self._captures.clear()
        self._waiting = {node: self._waiting[node] for node in (*self._to_run, *self._captures)}

    def _run_nodes(self, grad_inputs: Grads) -> None:
        """The hot loop: hand one node's results to its children, then run the next node."""
        waiting, is_partial, retain_graph = self._waiting, self.is_partial, self.retain_graph
        buffers: dict[Node, Grads] = {}
        # Partial sums, which no one else has seen yet, and so may be added to in place.
        sums: dict[Node, Tensor] = {}
        ready: list[tuple[int, int, Node, Grads]] = []
        arrivals = 0
        node: Node = self._root
        while True:
            position = -1
            for child, output_nr in node.next_functions:
                position += 1
                if child is None or not (remaining := waiting.get(child)):
                    continue
                grads = buffers.pop(child, None) or [None] * len(child._outputs)
                if (grad := grad_inputs[position]) is not None:
                    shape, dtype = child._outputs[output_nr]
                    if grad._array.shape != shape or grad._array.dtype is not dtype:
                        grad = _fit(grad, shape, dtype, node, position)
                    if (earlier := grads[output_nr]) is not None:
                        grad = _add(earlier, grad, sums.pop(child, None) is earlier)
                        if remaining > 1:
                            sums[child] = grad
                    grads[output_nr] = grad
                if remaining > 1:
                    waiting[child], buffers[child] = remaining - 1, grads
                else:
                    arrivals += 1
                    heappush(ready, (-child._number, arrivals, child, grads))
            if not ready:
                return
            _, _, node, grads = heappop(ready)
            if not is_partial and node._hooks is None and observer.current is None:
                grad_inputs = node._apply(grads, None)
                if node._hooks is not None:
                    # A custom `backward` has put a hook on its own node.
                    grad_inputs = node._hooks.run_after(_fit_gradients(node, grad_inputs), grads)
            elif not is_partial or node in self._to_run:
                # A leaf may take over the memory of a gradient that nothing else holds.
                grad = earlier = None
                del grad_inputs
                grad_inputs = self._run_node(node, grads)
            else:
                self._capture_only(node, grads)
                node = _NOWHERE
            if node._saved and not retain_graph:
                node._release()

    def _run_node(self, node: Node, grads: Grads) -> Grads:
        """Run a node with all that may surround it: the tracer, captures and hooks."""
        tracer, needs = observer.current, None
        if tracer is not None:
            tracer.node_started(node, grads)
        if self.is_partial:
            self._capture(node, grads)
            needs = [child in self._waiting for child, _ in node.next_functions]
        if node._hooks is not None:
            node._run_tensor_hooks(grads)
            grads = node._hooks.run_before(grads)
        grad_inputs = _fit_gradients(node, node._apply(grads, needs))
        if node._hooks is not None:
            grad_inputs = node._hooks.run_after(grad_inputs, grads)
        if tracer is not None:
            tracer.node_finished(node, grads, grad_inputs)
        return grad_inputs

    def _capture_only(self, node: Node, grads: Grads) -> None:
        """The node itself does not run, but the hooks of its tensors do."""
        node._run_tensor_hooks(grads)
        self._capture(node, grads)

    def _capture(self, node: Node, grads: Grads) -> None:
        for position, output_nr in self._captures.get(node, ()):
            self._results[position] = grads[output_nr]


def _fit_gradients(node: Node, grads: Grads) -> Grads:
    """Give each gradient its input's shape and type, so that no formula has to."""
    for position, (child, output_nr) in enumerate(node.next_functions):
        grad = grads[position]
        if grad is not None:
            if child is None:
                grads[position] = None
            elif child._outputs[output_nr] != (grad._array.shape, grad._array.dtype):
                grads[position] = _fit(grad, *child._outputs[output_nr], node, position)
    return grads


def _fit(grad: Tensor, shape: Shape, dtype: NumpyType, node: Node, position: int) -> Tensor:
    array = grad._array
    if array.shape != shape:
        axes = expanded_axes(shape, array.shape)
        if axes is None:
            raise RuntimeError(
                f"Function {node.name()} returned an invalid gradient at index {position} - got "
                f"{list(grad.shape)} but expected shape compatible with {list(shape)}"
            )
        if axes or state.recording or state.dual_levels:
            grad = grad.sum_to_size(shape)
        else:
            # Only leading dimensions of size 1 are to go, which is always a view.
            grad = alias(grad, array.reshape(shape))
    if array.dtype is dtype:
        return grad
    # A real input of a complex op can move only along the real axis.
    return (grad if dtype.kind == "c" else grad.real).to(BY_NUMPY_TYPE[dtype])


def _add(total: Tensor, grad: Tensor, in_place: bool) -> Tensor:
    if state.recording or state.dual_levels:
        return total + grad
    if not in_place:
        return wrap(quiet_context().run(operator.add, total._array, grad._array))
    quiet_context().run(operator.iadd, total._array, grad._array)
    return total


def _run_in_new_thread(function: Callable[[], object]) -> None:
    settings = {**vars(state), "backward_depth": 0}
    errors: list[BaseException] = []

    def work() -> None:
        vars(state).update(settings)
        try:
            function()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,))
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
