"""The reverse-mode transforms."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from autograd_core._tensor import Tensor
from autograd_core.autograd import passes
from autograd_core.autograd.forward_ad import twin
from autograd_core.autograd.functional import unit_vectors
from autograd_core.autograd.grad_mode import inference_mode, no_grad
from autograd_core.autograd.graph import get_gradient_edge
from autograd_core.autograd.history import gradient_edge
from autograd_core.autograd.node import AccumulateGrad, Node
from autograd_core.autograd.state import state
from autograd_core.func.arguments import (
    Argnums,
    check_real,
    jacobian_block,
    jacobian_tree,
    running,
    select_arguments,
    split_aux,
    tensors_of,
)
from autograd_core.func.trees import leaves_of, map_leaves, matching_leaves, with_leaves
from autograd_core.ops.define import report
from autograd_core.tensor_base import is_inexact, is_tensor, needs_grad

__tracebackhide__ = True

# The leaves that transforms made for their own use, once the user's function has returned.
_spent_leaves: weakref.WeakSet[Node] = weakref.WeakSet()


def _tracked(tensor: Tensor) -> Tensor:
    """An input that the transform can tell from every other use of `tensor`."""
    was_recording = state.recording
    with inference_mode(False):
        state.set_grad_enabled(was_recording)
        result = twin(tensor.clone() if tensor.is_inference() else tensor)
        return result.requires_grad_()


def _has_outer_history(tensors: Sequence[Any]) -> bool:
    """Say whether anything outside the transform may want to differentiate these."""
    pending = [gradient_edge(each)[0] for each in tensors if needs_grad(each)]
    seen: set[Node] = set()
    while pending:
        node = pending.pop()
        if node is None or node in seen or node in _spent_leaves:
            continue
        if isinstance(node, AccumulateGrad):
            return True
        seen.add(node)
        pending += [child for child, _ in node.next_functions]
    return False


def _released(value: Any) -> Any:
    """A result as the caller gets it: with no history, unless that leads outside the transform."""
    if not needs_grad(value) or (state.recording and _has_outer_history([value])):
        return value
    with no_grad():
        return report("detach", twin, value)


class _Evaluation:
    """One call of the user's function, whose graph can then be run backwards."""

    def __init__(
        self, caller: str, func: Callable[[Any], Any], primals: Any, has_aux: bool
    ) -> None:
        given = tensors_of(caller, "primals", primals)
        self.inputs = [report("alias", _tracked, each) for each in given]
        # The function may write to an input, so its edge is taken now.
        self._edges = [*map(get_gradient_edge, self.inputs)]
        with running("grad"), inference_mode(False):
            returned = func(with_leaves(primals, self.inputs))
        _spent_leaves.update(node for node, _ in self._edges if isinstance(node, AccumulateGrad))
        self.output, self.aux = split_aux(caller, returned, has_aux)
        self._is_nested = _has_outer_history(leaves_of(self.output))

    def pull_back(
        self,
        outputs: Sequence[Tensor],
        cotangents: Sequence[Tensor],
        retain_graph: bool = True,
        create_graph: bool | None = None,
    ) -> list[Tensor]:
        """The product of `cotangents` with the Jacobian of `outputs`, for each input."""
        if create_graph is None:
            create_graph = state.recording
        create_graph = create_graph and (self._is_nested or any(map(needs_grad, cotangents)))
        pairs = [pair for pair in zip(outputs, cotangents, strict=True) if needs_grad(pair[0])]
        found = [None] * len(self.inputs)
        if pairs:
            roots, grads = zip(*pairs, strict=True)
            retain_graph = retain_graph or create_graph
            found = passes.grad(
                roots, self._edges, grads, retain_graph, create_graph, allow_unused=True
            )
        return [
            input.new_zeros(input.shape) if each is None else each
            for each, input in zip(found, self.inputs, strict=True)
        ]

    def float_outputs(self, caller: str) -> list[Tensor]:
        outputs = tensors_of(caller, "the output of f", self.output)
        for output in outputs:
            if not is_inexact(output):
                raise RuntimeError(
                    f"{caller}: All outputs of f must be floating-point or complex Tensors, got "
                    f"Tensor with dtype {output.dtype}"
                )
        return outputs


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of the scalar `func`, and what `func` returns."""
    caller = "grad_and_value(f)(*args)"

    @functools.wraps(func)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        function, primals = select_arguments(func, argnums, args, kwargs)
        call = _Evaluation(caller, function, primals, has_aux)
        output = call.output
        if not is_tensor(output):
            raise RuntimeError(
                f"{caller}: Expected f(*args) to return a Tensor, got {type(output)}"
            )
        if output.ndim:
            raise RuntimeError(
                f"{caller}: Expected f(*args) to return a scalar Tensor, got tensor with "
                f"{output.ndim} dims. Maybe you wanted to use the vjp or jacrev APIs instead?"
            )
        if output.is_complex():
            raise RuntimeError("grad can be implicitly created only for real scalar outputs")
        # The auxiliary results may share the graph, and be differentiated later.
        grads = call.pull_back([output], [output.new_ones(())], retain_graph=has_aux)
        value = (output, call.aux) if has_aux else output
        return with_leaves(primals, grads), map_leaves(_released, value)

    return transformed


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of the scalar `func` by the arguments at `argnums`."""
    with_value = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        gradient, value = with_value(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return transformed


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The output of `func`, and a function that multiplies cotangents with its Jacobian."""
    caller = "vjp(f, *primals)"
    call = _Evaluation(caller, lambda given: func(*given), primals, has_aux)
    outputs = call.float_outputs(caller)

    def pull_back(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        given = matching_leaves(cotangents, call.output)
        if given is None:
            raise RuntimeError(
                "Expected pytree structure of cotangents to be the same as pytree structure of "
                "outputs to the function."
            )
        return with_leaves(primals, call.pull_back(outputs, given, retain_graph, create_graph))

    output, aux = map_leaves(_released, (call.output, call.aux))
    return (output, pull_back, aux) if has_aux else (output, pull_back)


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that returns the Jacobian of `func`, with one backward pass a row."""
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError("jacrev: `chunk_size` should be greater than 0.")

    @functools.wraps(func)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        function, primals = select_arguments(func, argnums, args, kwargs)
        call = _Evaluation("jacrev", function, primals, has_aux)
        blocks, outputs = [], call.float_outputs("jacrev")
        check_real("jacrev", [*call.inputs, *outputs])
        for output in outputs:
            rows = [call.pull_back([output], [unit]) for unit in unit_vectors(output)]
            blocks.append(
                [
                    jacobian_block([row[number] for row in rows], 0, output, input)
                    for number, input in enumerate(call.inputs)
                ]
            )
        jacobian = jacobian_tree(call.output, primals, blocks)
        return (jacobian, map_leaves(_released, call.aux)) if has_aux else jacobian

    return transformed
