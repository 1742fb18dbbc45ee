"""What follows from the singular values: rank, condition, pseudoinverse and least squares."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import FLOAT64
from autograd_core.linalg.decompositions import check_matrices, svd, svdvals
from autograd_core.linalg.measures import matrix_norm
from autograd_core.linalg.unchecked import inv_ex
from autograd_core.memory import Array
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Out, Values, op, primitive
from autograd_core.ops.promotion import values_of
from autograd_core.shapes import broadcast_shapes
from autograd_core.tensor_base import Operand, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


class LeastSquares(NamedTuple):
    """The result of `lstsq`. As in PyTorch, what a driver does not compute is empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _cutoff(A: Tensor, values: Array, atol: Operand | None, rtol: Operand | None) -> Array:
    """The size up to which a singular value counts as zero."""
    absolute = values_of(0 if atol is None else atol, FLOAT64)
    default = np.where(absolute > 0, 0, dtypes.finfo(A.dtype).eps * max(A.shape[-2:]))
    relative = default if rtol is None else values_of(rtol, FLOAT64)
    return np.asarray(np.maximum(absolute, relative * values.max(-1, initial=0)))[..., None]


def _hermitian(A: Tensor) -> Tensor:
    """The Hermitian matrix that the lower triangle of `A` describes."""
    return A.tril(-1) + A.tril(-1).mH + A.diagonal(0, -2, -1).real.diag_embed()


@op
def matrix_rank(
    A: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
    out: Out = None,
) -> Tensor:
    values = svdvals(_hermitian(A.detach()) if hermitian else A.detach())._array
    return wrap((values > _cutoff(A, values, atol if tol is None else tol, rtol)).sum(-1))


@op
def pinv(
    A: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
    out: Out = None,
) -> Tensor:
    check_matrices("pinv", A, square=hermitian)
    return _pinv(A, hermitian, (atol, rtol if rcond is None else rcond))


def _pinv_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    """It holds where the rank stays the same. The last two terms vanish for a regular matrix."""
    inverse, adjoint = result.mH, grad.mH
    if A.size(-2) < A.size(-1):
        # The products below have the shorter side in the middle only for a tall matrix.
        return _pinv_gradient(adjoint, A.mH, inverse).mH
    outside_columns = adjoint - A @ (result @ adjoint)
    outside_rows = adjoint - adjoint @ (result @ A)
    return outside_columns @ (result @ inverse) + inverse @ (result @ outside_rows - grad @ inverse)


@primitive("LinalgPinvBackward0", A=_pinv_gradient)
@takes_complex
def _pinv(A: Tensor, hermitian: bool, tolerances: tuple[Any, Any]) -> Values:
    factors = svd(_hermitian(A.detach()) if hermitian else A.detach(), False)
    left, values, right = (each._array for each in factors)
    inverted = np.where(values > _cutoff(A, values, *tolerances), 1 / values, 0)
    return (right.conj().mT * inverted[..., None, :]) @ left.conj().mT


@op
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """Every driver gives the solution of least norm. They differ in what else they return."""
    driver = driver or "gelsy"
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(
            "linalg.lstsq: parameter `driver` should be one of (gels, gelsy, gelsd, gelss)"
        )
    check_matrices("lstsq", A)
    are_vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    targets = B.unsqueeze(-1) if are_vectors else B
    if targets.ndim < 2 or targets.size(-2) != A.size(-2):
        raise RuntimeError("linalg.lstsq: input.size(-2) should match other.size(-2)")
    A = A.expand(broadcast_shapes(A.shape[:-2], targets.shape[:-2]) + A.shape[-2:])
    solution, rank = pinv(A, rcond) @ targets, matrix_rank(A, rtol=rcond)
    is_overdetermined = A.size(-2) > A.size(-1) and bool((rank == A.size(-1)).all())
    has_residuals = is_overdetermined and driver != "gelsy"
    errors, nothing = A @ solution - targets, A.real.new_zeros(0)
    return LeastSquares(
        solution.squeeze(-1) if are_vectors else solution,
        (errors.conj() * errors).real.sum(-2) if has_residuals else nothing,
        rank.new_zeros(0) if driver == "gels" else rank,
        svdvals(A.detach()) if driver in ("gelsd", "gelss") else nothing,
    )


@op
def cond(A: Tensor, p: float | str | None = None, *, out: Out = None) -> Tensor:
    if p is None or p in (2, -2):
        values = svdvals(A)
        largest, smallest = values[..., 0], values[..., -1]
        return smallest / largest if p == -2 else largest / smallest
    product = matrix_norm(A, p) * matrix_norm(inv_ex(A).inverse, p)
    return product.masked_fill(product.isnan(), math.inf)
