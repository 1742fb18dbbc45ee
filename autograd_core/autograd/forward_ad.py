"""Forward-mode differentiation with dual tensors, as `torch.autograd.forward_ad`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, NamedTuple

from autograd_core.autograd.state import state
from autograd_core.autograd.tangents import Level, present_tangents, set_tangent, tangent_of
from autograd_core.memory import Geometry
from autograd_core.ops.define import op
from autograd_core.ops.views import _alias
from autograd_core.tensor_base import is_inexact
from autograd_core.unsupported import missing_from

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual",
    "unpack_dual",
]  # fmt: skip

__tracebackhide__ = True


class UnpackedDualTensor(NamedTuple):
    """A dual tensor's value, and its derivative if it has one."""

    primal: Tensor
    tangent: Tensor | None


def enter_dual_level() -> int:
    if state.dual_levels:
        raise RuntimeError(
            "Nested forward mode AD is not supported at the moment. Use func.jvp, which nests."
        )
    Level().open()
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    if not state.dual_levels or level not in (None, len(state.dual_levels) - 1):
        raise RuntimeError(
            "Trying to exit a forward AD level that was not the last one that was created."
        )
    state.dual_levels[-1].close()


class dual_level(contextlib.ContextDecorator):
    """The block in which dual tensors can be made. Their tangents are freed at its end."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def _open_level(number: int | None) -> Level:
    if number is not None and not 0 <= number < len(state.dual_levels):
        raise RuntimeError(f"Trying to access a forward AD level with an invalid index: {number}")
    return state.dual_levels[-1 if number is None else number]


def twin(tensor: Tensor) -> Tensor:
    """A tensor with the same memory, history and tangents, to which others can be given."""
    result = _alias(tensor)
    # As a view, it would read the tangents of its base.
    result._base = None
    if state.dual_levels:
        result._tangents = present_tangents(tensor)
    return result


@op
def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A tensor with the values of `tensor`, whose derivative is `tangent`."""
    if not state.dual_levels:
        raise RuntimeError(
            "Trying to create a dual Tensor for forward AD but no level exists, make sure to "
            "enter_dual_level() first."
        )
    for role, each in (("primal", tensor), ("tangent", tangent)):
        if not is_inexact(each):
            raise ValueError(
                f"Expected {role} to be floating point or complex, but got: {each.dtype}"
            )
    if tangent.shape != tensor.shape:
        raise RuntimeError(
            "Trying to set a forward gradient that has a different size than that of the original "
            f"Tensor, this is not supported. Tensor is of size {list(tensor.shape)} while the "
            f"given forward gradient is of size {list(tangent.shape)}."
        )
    chosen = _open_level(level)
    for role, each in (("tensor", tensor), ("tangent", tangent)):
        if tangent_of(each, chosen) is not None:
            raise RuntimeError(
                f"Making a dual Tensor from a {role} that already has a forward gradient at the "
                "same level is not supported."
            )
    # Elements that share memory could not have different tangents.
    overlaps = Geometry.of(tensor._array, tensor._array).may_overlap
    dual = twin(tensor.clone() if overlaps else tensor)
    set_tangent(dual, chosen, tangent.to(tensor))
    return dual


@op
def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    if not state.dual_levels:
        return UnpackedDualTensor(tensor, None)
    chosen = _open_level(level)
    primal = twin(tensor)
    tangent = None if primal._tangents is None else primal._tangents.pop(chosen, None)
    return UnpackedDualTensor(primal, tangent)


globals()["__getattr__"] = missing_from(__name__)
