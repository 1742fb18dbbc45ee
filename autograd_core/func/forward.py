"""The forward-mode transforms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autograd_core.autograd.forward_ad import make_dual, unpack_dual
from autograd_core.autograd.functional import unit_vectors
from autograd_core.autograd.grad_mode import inference_mode
from autograd_core.autograd.state import state
from autograd_core.autograd.tangents import Level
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
from autograd_core.func.batching import check_randomness, each_sample
from autograd_core.func.reverse import jacrev
from autograd_core.func.trees import leaves_of, map_leaves, matching_leaves, with_leaves
from autograd_core.tensor_base import is_tensor

__tracebackhide__ = True


def jvp(
    func: Callable[..., Any],
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """The output of `func`, and the product of its Jacobian with `tangents`."""
    caller = "jvp(f, primals, tangents)"
    if not isinstance(primals, tuple):
        raise RuntimeError(
            f"{caller}: Expected primals to be a tuple. It should be valid to call f(*primals)."
        )
    inputs, directions = tensors_of(caller, "primals", primals), matching_leaves(tangents, primals)
    if directions is None:
        raise RuntimeError(
            f"{caller}: Expected primals and tangents to have the same python structure."
        )
    tensors_of(caller, "tangents", directions)
    level, was_recording = Level(), state.recording
    level.open()
    try:
        with running("jvp"), inference_mode(False):
            state.set_grad_enabled(was_recording)
            inputs = [each.clone() if each.is_inference() else each for each in inputs]
            duals = with_leaves(primals, map(make_dual, inputs, directions))
            output, aux = split_aux(caller, func(*duals), has_aux)
            pairs = [*map(unpack_dual, tensors_of(caller, "the output of f", output))]
            aux = map_leaves(
                lambda each: unpack_dual(each).primal if is_tensor(each) else each, aux
            )
    finally:
        level.close()
    if strict and any(tangent is None for _, tangent in pairs):
        raise RuntimeError(
            "jvp(f, primals, tangents, strict=True): The output of f is independent of the inputs. "
            "This is not allowed with strict=True."
        )
    values = with_leaves(output, (value for value, _ in pairs))
    products = with_leaves(
        output, (value.new_zeros(value.shape) if each is None else each for value, each in pairs)
    )
    return (values, products, aux) if has_aux else (values, products)


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """A function that returns the Jacobian of `func`, with one call of `func` a column."""
    check_randomness(randomness)

    @functools.wraps(func)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        function, primals = select_arguments(func, argnums, args, kwargs)
        inputs = tensors_of("jacfwd", "primals", primals)
        zeros = [each.new_zeros(each.shape) for each in inputs]

        def column(direction: list[Any]) -> Any:
            # Each call gets copies, in case that the function writes to its arguments.
            copies = with_leaves(primals, (each.clone() for each in inputs))
            return jvp(function, (copies,), (with_leaves(primals, direction),), has_aux=has_aux)

        directions = [
            [*zeros[:number], unit, *zeros[number + 1 :]]
            for number, input in enumerate(inputs)
            for unit in unit_vectors(input)
        ]
        # With no columns at all, one call still gives the shapes of the outputs.
        results = each_sample(column, directions or [zeros], randomness)
        output, columns = results[0][0], [leaves_of(result[1]) for result in results]
        check_real("jacfwd", [*inputs, *leaves_of(output)])
        blocks = []
        for number, value in enumerate(leaves_of(output)):
            slices, row = iter(each[number] for each in columns), []
            for input in inputs:
                own = [next(slices) for _ in range(input.numel())]
                row.append(jacobian_block(own, -1, value, input))
            blocks.append(row)
        jacobian = jacobian_tree(output, primals, blocks)
        return (jacobian, results[0][2]) if has_aux else jacobian

    return transformed


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that returns the Hessian of `func`, by forward mode over reverse mode."""
    return jacfwd(jacrev(func, argnums), argnums)
