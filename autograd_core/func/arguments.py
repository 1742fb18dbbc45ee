"""What the differentiating transforms share: their checks, and the layout of a Jacobian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from autograd_core._tensor import Tensor
from autograd_core.autograd.state import state
from autograd_core.func.trees import leaves_of, with_leaves
from autograd_core.ops.joining import stack
from autograd_core.tensor_base import is_tensor

__tracebackhide__ = True

Argnums: TypeAlias = int | tuple[int, ...]


def running(transform: str) -> AbstractContextManager[None]:
    return state.using(transforms=(*state.transforms, transform))


def select_arguments(
    func: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """`func` as a function of the chosen arguments alone, and those arguments, as one tree."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers:
        raise RuntimeError("argnums must be non-empty")
    for number in numbers:
        if not isinstance(number, int):
            raise RuntimeError(f"argnums must be int or Tuple[int, ...], got: {type(number)}")
        if not -len(args) <= number < len(args):
            raise RuntimeError(f"Got argnum={number}, but only {len(args)} positional inputs")
    places = [number % len(args) for number in numbers]
    if len(set(places)) < len(places):
        raise RuntimeError(f"argnums elements must be unique, got {argnums}")

    def of_chosen(chosen: Any) -> Any:
        given = dict(zip(places, chosen if isinstance(argnums, tuple) else (chosen,), strict=True))
        return func(*(given.get(place, arg) for place, arg in enumerate(args)), **kwargs)

    chosen = tuple(args[place] for place in places)
    return of_chosen, chosen if isinstance(argnums, tuple) else chosen[0]


def split_aux(caller: str, returned: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return returned, None
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(
            f"{caller}: output of function f should be a tuple: (output, aux) if has_aux is True"
        )
    return returned[0], returned[1]


def tensors_of(caller: str, role: str, tree: Any) -> list[Tensor]:
    leaves = leaves_of(tree)
    if not leaves:
        raise RuntimeError(f"{caller}: Expected {role} to hold at least one Tensor")
    for leaf in leaves:
        if not is_tensor(leaf):
            raise RuntimeError(
                f"{caller}: Expected {role} to only contain Tensors, got {type(leaf)}"
            )
    return leaves


def check_real(caller: str, tensors: Sequence[Tensor]) -> None:
    """A complex function of complex numbers has no one Jacobian."""
    if any(each.is_complex() for each in tensors):
        raise RuntimeError(
            f"{caller}: Expected all inputs and outputs to be real but received a complex tensor"
        )


def jacobian_block(slices: Sequence[Tensor], dim: int, output: Tensor, input: Tensor) -> Tensor:
    """The derivative of `output` by `input`, from its rows (`dim` 0) or its columns (`dim` -1)."""
    shape = output.shape + input.shape
    return stack(slices, dim).reshape(shape) if slices else output.new_zeros(shape)


def jacobian_tree(outputs: Any, inputs: Any, blocks: Sequence[Sequence[Tensor]]) -> Any:
    """Nest the blocks as the outputs are nested, and within each as the inputs are."""
    return with_leaves(outputs, (with_leaves(inputs, row) for row in blocks))
