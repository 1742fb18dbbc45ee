"""Derivatives of whole functions: Jacobians, Hessians and their products with vectors.

A function takes and returns a tensor or a tuple of tensors, and each result nests as they do.
With `strict`, an output that does not depend on an input is an error, rather than zeros.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from autograd_core._tensor import Tensor
from autograd_core.autograd.grad_mode import enable_grad
from autograd_core.autograd.passes import grad
from autograd_core.ops.factories import ones_like, zeros_like
from autograd_core.ops.joining import stack
from autograd_core.tensor_base import is_inexact, is_tensor

Tensors: TypeAlias = tuple[Tensor, ...]


def _as_tensors(values: Any, role: str, caller: str) -> Tensors:
    tensors = values if isinstance(values, tuple) else (values,)
    for position, value in enumerate(tensors):
        if not is_tensor(value):
            raise TypeError(
                f"The {role} given to {caller} must be either a Tensor or a tuple of Tensors but "
                f"the value at index {position} has type {type(value)}."
            )
    return tensors


# What strict mode says where a derivative is independent of input `n`, by what was differentiated.
_OF_OUTPUTS = "The output of the user-provided function is independent of input {n}"
_OF_ONE_OUTPUT = "Output {output} of the user-provided function is independent of input {{n}}"
_OF_JACOBIAN = "The jacobian of the user-provided function is independent of input {n}"
_OF_GRADIENT = "The jacobian of the user-provided function with respect to input {n} is independent"
_OF_HESSIAN = "The hessian of the user-provided function is independent of entry {n}"
_UNTRACKED = "Output {n} of the user-provided function does not require gradients"


def unit_vectors(like: Tensor) -> Iterator[Tensor]:
    """For each element of `like`, a tensor that is one there and zero elsewhere."""
    for position in range(like.numel()):
        unit = like.new_zeros(like.shape)
        unit._array.flat[position] = 1
        yield unit


class _Call:
    """One evaluation of the user's function, on inputs of its own."""

    def __init__(
        self, caller: str, func: Callable[..., Any], inputs: Any, create_graph: bool, strict: bool
    ) -> None:
        self.caller, self.create_graph, self.strict = caller, create_graph, strict
        self.inputs = tuple(
            each.view_as(each)
            if create_graph and each.requires_grad
            else each.detach().requires_grad_()
            for each in _as_tensors(inputs, "inputs", caller)
        )
        returned = func(*self.inputs)
        self.outputs = _as_tensors(returned, "outputs of the user-provided function", caller)
        self.takes_tuple = isinstance(inputs, tuple)
        self.returns_tuple = isinstance(returned, tuple)
        self._require((each.requires_grad for each in self.outputs), _UNTRACKED)

    def _require(self, conditions: Iterable[bool], complaint: str) -> None:
        for position, holds in enumerate(conditions if self.strict else ()):
            if not holds:
                raise RuntimeError(
                    f"{complaint.format(n=position)}. This is not allowed in strict mode."
                )

    def pull_back(
        self,
        outputs: Tensors,
        inputs: Tensors,
        vectors: Tensors,
        complaint: str = _OF_OUTPUTS,
        differentiable: bool = False,
    ) -> Tensors:
        """The product of `vectors` with the Jacobian of `outputs` by `inputs`."""
        tracked = [number for number, output in enumerate(outputs) if output.requires_grad]
        create_graph = differentiable or self.create_graph
        roots, grads = [outputs[n] for n in tracked], [vectors[n] for n in tracked]
        found = grad(roots, inputs, grads, True, create_graph, allow_unused=True)
        self._require((each is not None for each in found), complaint)
        if self.create_graph and not differentiable:
            self._require((each.requires_grad for each in found), _OF_JACOBIAN)
        pairs = zip(found, inputs, strict=True)
        return tuple(zeros_like(input) if each is None else each for each, input in pairs)

    def push_forward(self, outputs: Tensors, vectors: Tensors, complaint: str) -> Tensors:
        """The product of the Jacobian with `vectors`: a pull-back is linear, so pull it back."""
        probes = tuple(zeros_like(each, requires_grad=is_inexact(each)) for each in outputs)
        pulled = self.pull_back(outputs, self.inputs, probes, complaint, differentiable=True)
        return self.pull_back(pulled, probes, vectors, complaint)

    def jacobians(self, outputs: Tensors) -> tuple[Any, ...]:
        return tuple(itertools.starmap(self._jacobian, enumerate(outputs)))

    def _jacobian(self, number: int, output: Tensor) -> Any:
        rows, complaint = [], _OF_ONE_OUTPUT.format(output=number)
        if output.is_complex():
            raise RuntimeError(f"{self.caller} expects real outputs, but got {output.dtype}")
        for unit in unit_vectors(output):
            rows.append(self.pull_back((output,), self.inputs, (unit,), complaint))
        blocks = (
            stack([row[column] for row in rows]) if rows else input.new_zeros(0)
            for column, input in enumerate(self.inputs)
        )
        shapes = (output.shape + input.shape for input in self.inputs)
        return self.like_inputs(tuple(map(Tensor.view, blocks, shapes)))

    def gradient(self) -> Tensors:
        """The differentiable gradient of a scalar function."""
        if self.returns_tuple:
            raise RuntimeError(f"The function given to {self.caller} should return a single Tensor")
        if self.outputs[0].numel() != 1:
            raise RuntimeError(
                f"The Tensor returned by the function given to {self.caller} should contain a "
                "single element"
            )
        seed = ones_like(self.outputs[0])
        complaint = _OF_GRADIENT if self.caller == "hessian" else _OF_OUTPUTS
        found = self.pull_back(self.outputs, self.inputs, (seed,), complaint, differentiable=True)
        self._require((each.requires_grad for each in found), _OF_GRADIENT)
        return found

    def vectors(self, v: Any, like: Tensors) -> Tensors:
        if v is None:
            if len(like) != 1 or like[0].numel() != 1:
                subject = (
                    "user-provided function returns"
                    if like is self.outputs
                    else "input to the user-provided function is"
                )
                raise RuntimeError(
                    f"The vector v can only be None if the {subject} a single Tensor with a single "
                    "element."
                )
            return (ones_like(like[0]),)
        vectors = _as_tensors(v, "v", self.caller)
        if len(vectors) != len(like) == 1:
            raise RuntimeError("The given v should contain a single Tensor.")
        if len(vectors) != len(like):
            raise RuntimeError(
                f"v is a tuple of invalid length: should be {len(like)} but got {len(vectors)}."
            )
        for position, (vector, model) in enumerate(zip(vectors, like, strict=True)):
            if vector.shape != model.shape:
                subject = f"Entry {position} in v" if len(like) > 1 else "v"
                raise RuntimeError(
                    f"{subject} has invalid size: should be {model.shape} but got {vector.shape}."
                )
        return vectors

    def like_inputs(self, values: Tensors) -> Any:
        return self._result(values, self.takes_tuple)

    def like_outputs(self, values: Tensors) -> Any:
        return self._result(values, self.returns_tuple)

    def _result(self, values: Tensors, as_tuple: bool) -> Any:
        values = values if self.create_graph else tuple(each.detach() for each in values)
        return values if as_tuple else values[0]


@enable_grad()
def vjp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's outputs, and the product of `v` with its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    product = call.pull_back(call.outputs, call.inputs, call.vectors(v, call.outputs))
    return call.like_outputs(call.outputs), call.like_inputs(product)


@enable_grad()
def jvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's outputs, and the product of its Jacobian with `v`."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    product = call.push_forward(call.outputs, call.vectors(v, call.inputs), _OF_OUTPUTS)
    return call.like_outputs(call.outputs), call.like_outputs(product)


@enable_grad()
def vhp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """A scalar function's output, and the product of `v` with its Hessian."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    product = call.pull_back(
        call.gradient(), call.inputs, call.vectors(v, call.inputs), _OF_JACOBIAN
    )
    return call.like_outputs(call.outputs), call.like_inputs(product)


@enable_grad()
def hvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """A scalar function's output, and the product of its Hessian with `v`."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    product = call.push_forward(call.gradient(), call.vectors(v, call.inputs), _OF_HESSIAN)
    return call.like_outputs(call.outputs), call.like_inputs(product)


def _check_method(create_graph: bool, strict: bool, vectorize: bool, strategy: str) -> None:
    """`vectorize` and `strategy` choose among methods that give the same result. One is used."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(
            f'Expected strategy to be either "forward-mode" or "reverse-mode", got "{strategy}"'
        )
    if strategy == "forward-mode" and (create_graph or not vectorize):
        raise NotImplementedError(
            "Forward mode is only implemented for `vectorize=True` and `create_graph=False`."
        )
    if strict and vectorize:
        raise RuntimeError("`strict=True` and `vectorized=True` are not supported together.")


@enable_grad()
def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Indexed by output, then by input. Each block has the output's shape, then the input's."""
    _check_method(create_graph, strict, vectorize, strategy)
    call = _Call("jacobian", func, inputs, create_graph, strict)
    blocks = call.jacobians(call.outputs)
    return blocks if call.returns_tuple else blocks[0]


@enable_grad()
def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    _check_method(create_graph, strict, vectorize, outer_jacobian_strategy)
    call = _Call("hessian", func, inputs, create_graph, strict)
    blocks = call.jacobians(call.gradient())
    return blocks if call.takes_tuple else blocks[0]
