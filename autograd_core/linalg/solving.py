"""Inverses, determinants and linear systems, on batches of square matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autograd_core.linalg.decompositions import LinAlgError, check_matrices, svd
from autograd_core.ops.complex_support import holomorphic, takes_complex
from autograd_core.ops.define import Out, Outs, Values, multi_primitive, op, primitive
from autograd_core.ops.promotion import require_same_type
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


class SignAndLogDeterminant(NamedTuple):
    """The result of `slogdet`."""

    sign: Tensor
    logabsdet: Tensor


def _singular(name: str, matrices: Tensor) -> LinAlgError:
    return LinAlgError(f"linalg.{name}: the input matrix {list(matrices.shape)} is singular.")


@primitive("LinalgInvExBackward0", A=lambda grad, result: -(result.mT @ grad @ result.mT))
@holomorphic
def inv(A: Tensor, *, out: Out = None) -> Values:
    check_matrices("inv", A, square=True)
    try:
        return np.linalg.inv(A._array)
    except np.linalg.LinAlgError:
        raise _singular("inv", A) from None


@op
def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Out = None) -> Tensor:
    check_matrices("solve", A, square=True)
    require_same_type("linalg.solve", A, B)
    are_vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    if not left and are_vectors:
        raise RuntimeError(
            "linalg.solve: Vector broadcasting of the left hand side is not supported"
        )
    return _solve(A, B, are_vectors) if left else _solve(A.mT, B.mT, False).mT.contiguous()


def _solve_gradients(
    grad: Tensor, needs: Sequence[bool], A: Tensor, result: Tensor, are_vectors: bool
) -> tuple[Tensor | None, Tensor]:
    of_b = _solve(A.mT, grad, are_vectors)
    if not needs[0]:
        return None, of_b
    return -(of_b.unsqueeze(-1) * result.unsqueeze(-2) if are_vectors else of_b @ result.mT), of_b


@primitive("LinalgSolveExBackward0", A=_solve_gradients, B=_solve_gradients)
@holomorphic
def _solve(A: Tensor, B: Tensor, are_vectors: bool) -> Values:
    try:
        solution = np.linalg.solve(A._array, B._array[..., None] if are_vectors else B._array)
    except np.linalg.LinAlgError:
        raise _singular("solve", A) from None
    return solution[..., 0] if are_vectors else solution


def _det_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    """The gradient is the matrix of cofactors."""
    if result.all():
        return (grad * result)[..., None, None] * inv(A).mT
    # A singular matrix has no inverse, but its cofactors follow from its singular values.
    left, values, right = svd(A)
    itself = wrap(np.eye(A.size(-1), dtype=bool))
    others = values.unsqueeze(-2).masked_fill(itself, 1).prod(-1)
    orientation = (det(left.detach()) * det(right.detach())).sgn()
    return (grad * orientation)[..., None, None] * ((left * others.unsqueeze(-2)) @ right).conj()


@primitive("LinalgDetBackward0", A=_det_gradient)
@holomorphic
def det(A: Tensor, *, out: Out = None) -> Values:
    check_matrices("det", A, square=True)
    return np.linalg.det(A._array)


@op
def slogdet(A: Tensor, *, out: Outs = None) -> SignAndLogDeterminant:
    return SignAndLogDeterminant(*_slogdet(A))


def _slogdet_gradient(grads: Sequence[Tensor | None], A: Tensor, sign: Tensor) -> Tensor | None:
    of_sign, grad = grads
    if of_sign is not None and A.is_complex():
        # The sign of a complex determinant turns with the imaginary part of its logarithm.
        turn = 1j * (of_sign * sign.conj()).imag
        grad = turn if grad is None else grad + turn
    if grad is None:
        return None
    # The logarithm is -inf at a singular matrix, where the gradient is not finite either.
    is_singular = (sign == 0)[..., None, None]
    regular = A.where(~is_singular, wrap(np.eye(A.size(-1), dtype=A._array.dtype)))
    return grad[..., None, None] * inv(regular).mH.masked_fill(is_singular, math.nan)


@multi_primitive("LinalgSlogdetBackward0", ("sign", "logabsdet"), 2, A=_slogdet_gradient)
@takes_complex
def _slogdet(A: Tensor) -> Values:
    check_matrices("slogdet", A, square=True)
    return np.linalg.slogdet(A._array)
