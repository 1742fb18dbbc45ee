"""`backward` and `grad`: their arguments, and the refusals before and after a pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from autograd_core import observer
from autograd_core.autograd.engine import BackwardPass
from autograd_core.autograd.history import gradient_edge
from autograd_core.autograd.hooks import Grads
from autograd_core.autograd.node import AccumulateGrad, Edge, Node, OutputInfo, output_info
from autograd_core.shapes import Size
from autograd_core.tensor_base import is_tensor, needs_grad, wrap
from autograd_core.warn import warn, warn_once

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


class GradientEdge(NamedTuple):
    """Stands for a tensor, as it was at one time, in `backward` and `grad`."""

    node: Node
    output_nr: int


End: TypeAlias = "Tensor | GradientEdge"
Ends: TypeAlias = "End | Iterable[End]"
GivenGrads: TypeAlias = "Tensor | Iterable[Tensor | None] | None"


def backward(
    tensors: Ends,
    grad_tensors: GivenGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: GivenGrads = None,
    inputs: Ends | Mapping[str, Tensor] | None = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of the leaves, or of `inputs` alone."""
    if grad_variables is not None:
        warn("`grad_variables` is deprecated. Use `grad_tensors`.", FutureWarning)
        if grad_tensors is not None:
            raise RuntimeError("`grad_tensors` and `grad_variables` were both passed to backward()")
        grad_tensors = grad_variables
    targets = () if inputs is None else _as_tuple(inputs)
    if inputs is not None and not targets:
        raise RuntimeError("`inputs` argument to `backward()` cannot be empty.")
    roots = _as_tuple(tensors)
    grads = _initial_gradients(roots, grad_tensors)
    retain = create_graph if retain_graph is None else retain_graph
    if create_graph:
        warn_once(
            "Using backward() with create_graph=True will create a reference cycle between each "
            "leaf and its gradient. Use autograd.grad, or set .grad to None afterwards."
        )

    def run() -> None:
        edges = _root_edges(roots)
        for target in targets:
            if is_tensor(target):
                target.retain_grad()
        BackwardPass(edges, _target_edges(targets), True, retain).run(list(grads), create_graph)

    _observed(run, roots, grads, targets, retain, accumulate=True)


def grad(
    outputs: Ends,
    inputs: Ends | Mapping[str, Tensor],
    grad_outputs: GivenGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """Return the gradients of `outputs` with respect to `inputs`, and leave `.grad` alone.

    They come as a tuple, or by name where `inputs` is a dict.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError(
            "Expected allow_unused to be True or not passed when materialize_grads=True, "
            "but got: allow_unused=False."
        )
    if not only_inputs:
        warn("only_inputs argument is deprecated, and is always True.", FutureWarning)
    roots, targets = _as_tuple(outputs), _as_tuple(inputs)
    if not targets:
        raise RuntimeError("`inputs` argument to `grad()` cannot be empty.")
    retain = create_graph if retain_graph is None else retain_graph

    def differentiate(given: GivenGrads, retain: bool) -> Grads:
        grads = _initial_gradients(roots, given)

        def run() -> Grads:
            this_pass = BackwardPass(_root_edges(roots), _target_edges(targets), False, retain)
            results = this_pass.run(list(grads), create_graph)
            if not (allow_unused or materialize_grads):
                _refuse_unused(results)
            return results

        return list(_observed(run, roots, grads, targets, retain, accumulate=False))

    if is_grads_batched:
        batch = _unbatch(roots, grad_outputs)
        rows = [differentiate(row, retain or row is not batch[-1]) for row in batch]
        results: list[Any] = [_stack(column) for column in zip(*rows, strict=True)]
    else:
        results = differentiate(grad_outputs, retain)
    if materialize_grads:
        results = [
            _materialized(target, create_graph) if found is None else found
            for found, target in zip(results, targets, strict=True)
        ]
    if isinstance(inputs, Mapping):
        return dict(zip(inputs, results, strict=True))
    return tuple(results)


def _materialized(target: End, create_graph: bool) -> Tensor:
    """The gradient of an input that was not used."""
    if isinstance(target, GradientEdge):
        raise RuntimeError(
            "materialize_grads cannot be used when the given input is a GradientEdge"
        )
    return target.new_zeros(target.shape, requires_grad=create_graph)


def _observed(
    run: Any,
    roots: Sequence[End],
    grads: Grads,
    targets: Sequence[End],
    retain_graph: bool,
    accumulate: bool,
) -> Any:
    tracer = observer.training
    if tracer is None:
        return run()
    root_tensors, inputs = [*map(_as_tensor, roots)], [*map(_as_tensor, targets)]
    return tracer.backward(run, root_tensors, grads, inputs, retain_graph, accumulate)


def _info(end: End) -> OutputInfo:
    return end.node._outputs[end.output_nr] if isinstance(end, GradientEdge) else output_info(end)


def _as_tensor(end: End) -> Tensor:
    """The tracer knows only tensors, so an edge is shown as zeros with that history."""
    if not isinstance(end, GradientEdge):
        return end
    if isinstance(end.node, AccumulateGrad):
        return end.node.variable
    stand_in = wrap(np.zeros(*_info(end)))
    stand_in._grad_fn, stand_in._output_nr = end
    stand_in._requires_grad = True
    return stand_in


def _as_tuple(ends: Any) -> tuple[Any, ...]:
    if is_tensor(ends) or isinstance(ends, GradientEdge):
        ends = [ends]
    found = tuple(ends.values() if isinstance(ends, Mapping) else ends)
    for end in found:
        if isinstance(end, GradientEdge) and not isinstance(end.node, Node):
            raise RuntimeError(
                "GradientEdge's first object must be an autograd.graph.Node but got "
                f"{type(end.node).__name__}"
            )
        if not is_tensor(end) and not isinstance(end, GradientEdge):
            raise RuntimeError(
                f"all inputs have to be Tensors or GradientEdges, but got {type(end).__name__}"
            )
    return found


def _root_edges(roots: Sequence[End]) -> list[Edge]:
    edges = [root if isinstance(root, GradientEdge) else gradient_edge(root) for root in roots]
    for position, (node, _) in enumerate(edges):
        if node is None:
            raise RuntimeError(
                f"element {position} of tensors does not require grad and does not have a grad_fn"
            )
    return edges


def _target_edges(targets: Sequence[End]) -> list[Edge]:
    if any(is_tensor(target) and not needs_grad(target) for target in targets):
        raise RuntimeError("One of the differentiated Tensors does not require grad")
    return [end if isinstance(end, GradientEdge) else gradient_edge(end) for end in targets]


def _refuse_unused(results: Grads) -> None:
    for position, result in enumerate(results):
        if result is None:
            raise RuntimeError(
                f"The differentiated Tensor at index {position} appears to not have been used in "
                "the graph. Set allow_unused=True if this is the desired behavior."
            )


def _initial_gradients(roots: Sequence[End], given: GivenGrads) -> Grads:
    grads = [None] * len(roots) if given is None else [given] if is_tensor(given) else list(given)
    if len(grads) < len(roots):
        raise RuntimeError(f"got {len(roots)} tensors and {len(grads)} gradients")
    return [
        _initial_gradient(position, root, grads[position]) for position, root in enumerate(roots)
    ]


def _initial_gradient(position: int, root: End, given: object) -> Tensor | None:
    shape, dtype = _info(root)
    if is_tensor(given):
        if given.shape != shape:
            raise RuntimeError(
                f"Mismatch in shape: grad_output[{position}] has a shape of {given.shape} and "
                f"output[{position}] has a shape of {Size(shape)}."
            )
        if given.is_complex() != (dtype.kind == "c"):
            raise RuntimeError(
                "For complex Tensors, both grad_output and output are required to have the same "
                f"dtype. Mismatch in dtype: grad_output[{position}] has a dtype of {given.dtype}."
            )
        return given
    if given is not None:
        raise TypeError(f"gradients can be either Tensors or None, but got {type(given).__name__}")
    if is_tensor(root) and not needs_grad(root):
        return None
    if Size(shape).numel() != 1:
        raise RuntimeError("grad can be implicitly created only for scalar outputs")
    if dtype.kind == "c":
        raise RuntimeError(
            f"grad can be implicitly created only for real scalar outputs but got torch.{dtype}"
        )
    return wrap(np.ones(shape, dtype))


def _unbatch(roots: Sequence[End], grad_outputs: GivenGrads) -> list[tuple[Tensor, ...]]:
    grads = _as_tuple(() if grad_outputs is None else grad_outputs)
    count = len(grads[0]) if grads and grads[0].ndim else 0
    shapes, expected = [each.shape for each in grads], [(count, *_info(each)[0]) for each in roots]
    if not count or shapes != expected:
        raise RuntimeError(
            "If `is_grads_batched=True`, we interpret the first dimension of each grad_output as "
            f"the batch dimension, and the rest must be the output's shape, but got {shapes}."
        )
    return list(zip(*grads, strict=True))


def _stack(column: Sequence[Any]) -> Tensor | None:
    from autograd_core.ops.joining import stack

    return None if column[0] is None else stack(column)
