"""Making complex tensors, and taking them apart."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from autograd_core.dtypes import FLOAT32, FLOAT64, complex_type
from autograd_core.memory import real_pairs
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import (
    Out,
    Values,
    constant,
    named,
    op,
    primitive,
    untraced,
    view_primitive,
    zero_gradient,
)
from autograd_core.ops.inplace import with_inplace
from autograd_core.ops.promotion import floating, require_same_type
from autograd_core.ops.unary import _masked

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "adjoint", "angle", "complex", "conj", "conj_physical", "imag", "is_conj", "isreal", "polar",
    "real", "resolve_conj", "resolve_neg", "view_as_complex", "view_as_real",
]  # fmt: skip


def _pairs_gradient(grad: Tensor) -> Tensor:
    """The gradient may have any strides, so it is copied rather than viewed."""
    return complex(grad.select(-1, 0), grad.select(-1, 1))


@view_primitive("ViewAsRealBackward0", input=_pairs_gradient)
def view_as_real(input: Tensor) -> Values:
    if not input.is_complex():
        raise RuntimeError("view_as_real is only supported for complex tensors")
    return real_pairs(input._array)


@view_primitive("ViewAsComplexBackward0", input=lambda grad: view_as_real(grad))
def view_as_complex(input: Tensor) -> Values:
    _check_parts("view_as_complex", input)
    if input.shape[-1:] != (2,):
        raise RuntimeError("Tensor must have a last dimension of size 2")
    *steps, last = (
        stride for size, stride in zip(input.shape, input.stride(), strict=True) if size > 1
    )
    if input.numel() and (
        last != 1 or any(step % 2 for step in steps) or input.storage_offset() % 2
    ):
        raise RuntimeError(
            "Tensor must have a last dimension with stride 1, and its other strides and its "
            "storage_offset must be divisible by 2"
        )
    return input._array.view(complex_type(input._array.dtype))[..., 0]


def _check_parts(name: str, first: Tensor, *others: Tensor) -> None:
    require_same_type(name, first, *others)
    if first._array.dtype not in (FLOAT32, FLOAT64):
        raise RuntimeError(
            f"{name} is only supported for Float and Double tensors, but got "
            f"{first.dtype.legacy_name}"
        )


@op
def real(input: Tensor) -> Tensor:
    return view_as_real(input).select(-1, 0) if input.is_complex() else input


@op
def imag(input: Tensor) -> Tensor:
    if not input.is_complex():
        raise RuntimeError("imag is not implemented for tensors with non-complex dtypes.")
    return view_as_real(input).select(-1, 1)


def _from_parts(real_part: Values, imaginary_part: Values) -> Values:
    """Unlike `x + 1j * y`, this keeps an infinite part from making the other one NaN."""
    shape = np.broadcast_shapes(real_part.shape, imaginary_part.shape)
    result = np.empty(shape, complex_type(real_part.dtype))
    result.real, result.imag = real_part, imaginary_part
    return result


@primitive("ComplexBackward0", real=lambda grad: grad.real, imag=lambda grad: grad.imag)
def complex(real: Tensor, imag: Tensor, *, out: Out = None) -> Values:
    _check_parts("complex", real, imag)
    return _from_parts(real._array, imag._array)


@primitive(
    "PolarBackward0",
    abs=lambda grad, result: (grad * result.sgn().conj()).real,
    angle=lambda grad, result: (grad * result.conj()).imag,
)
def polar(abs: Tensor, angle: Tensor, *, out: Out = None) -> Values:
    _check_parts("polar", abs, angle)
    return _from_parts(abs._array * np.cos(angle._array), abs._array * np.sin(angle._array))


def _angle_gradient(grad: Tensor, input: Tensor) -> Tensor:
    if not input.is_complex():
        return zero_gradient(grad)
    return _masked(grad, input != 0) * 1j / input.masked_fill(input == 0, 1).conj()


@primitive("AngleBackward0", input=_angle_gradient)
@takes_complex
def angle(input: Tensor, *, out: Out = None) -> Values:
    if input.is_complex():
        return np.angle(input._array)
    return floating(lambda x: np.where(np.isnan(x), x, (x < 0) * x.dtype.type(math.pi)), input)


@op
def conj(input: Tensor) -> Tensor:
    """For a complex tensor this is a copy, where PyTorch makes a view that it conjugates later."""
    return _conjugate(input) if input.is_complex() else input


@primitive("ConjBackward0", input=lambda grad: grad.conj())
@takes_complex
def _conjugate(input: Tensor) -> Values:
    return np.conjugate(input._array)


@op
def conj_physical(input: Tensor, *, out: Out = None) -> Tensor:
    return conj(input)


def _conj_physical_(input: Tensor) -> Tensor:
    return _conjugate_in_place(input) if input.is_complex() else input


_conjugate_in_place = with_inplace(_conjugate)[1]


@op
def resolve_conj(input: Tensor) -> Tensor:
    """No tensor has a conjugation or a negation pending, so this returns it as it is."""
    return input


resolve_neg = named("resolve_neg", untraced(resolve_conj))


def is_conj(input: Tensor) -> bool:
    return False


@op
def adjoint(input: Tensor) -> Tensor:
    return input.mT.conj()


@constant
@takes_complex
def isreal(input: Tensor) -> Values:
    return input._array.imag == 0


class ComplexMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    adjoint = adjoint
    angle = angle
    conj = conj
    conj_physical, conj_physical_ = conj_physical, named("conj_physical_", _conj_physical_)
    is_conj = is_neg = is_conj
    isreal = isreal
    resolve_conj = resolve_conj
    resolve_neg = resolve_neg
    # For the modules that the ops are built on, which cannot import them.
    _view_as_complex = view_as_complex
    _view_as_real = view_as_real
