"""Matrix decompositions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from autograd_core.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, complex_type
from autograd_core.ops.complex_support import holomorphic, takes_complex
from autograd_core.ops.define import (
    Out,
    Outs,
    Values,
    multi_primitive,
    op,
    primitive,
    zero_gradient,
)
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


SomeGrads: TypeAlias = "Sequence[Tensor | None]"


class LinAlgError(RuntimeError):
    """A matrix is singular, or otherwise unfit for the op."""


class Eigensystem(NamedTuple):
    """The result of `eig` and `eigh`."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QRFactors(NamedTuple):
    """A = Q @ R."""

    Q: Tensor
    R: Tensor


class SingularValueFactors(NamedTuple):
    """A = U @ diag(S) @ Vh."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def check_matrices(name: str, A: Tensor, square: bool = False) -> None:
    if A.ndim < 2:
        raise RuntimeError(f"linalg.{name}: The input tensor A must have at least 2 dimensions.")
    if square and A.shape[-1] != A.shape[-2]:
        raise RuntimeError(
            f"linalg.{name}: A must be batches of square matrices, but they are "
            f"{A.shape[-2]} by {A.shape[-1]} matrices"
        )
    if A._array.dtype not in (FLOAT32, FLOAT64, COMPLEX64, COMPLEX128):
        raise RuntimeError(
            f"linalg.{name}: Expected a float32, float64 or complex tensor. Got "
            f"{A.dtype.legacy_name}"
        )


def _decompose(function: Callable[..., Values], A: Tensor, **options: Any) -> Values:
    try:
        return function(A._array, **options)
    except np.linalg.LinAlgError as error:
        reason = str(error).replace("positive definite", "positive-definite")
        raise LinAlgError(f"linalg.{function.__name__}: {reason}") from None


def _or_zeros(grad: Tensor | None, like: Tensor) -> Tensor:
    return zero_gradient(like) if grad is None else grad


def _over_gaps(matrices: Tensor, values: Tensor) -> Tensor:
    """Divide the entry [i, j] by `values[j] - values[i]`, and make the diagonal zero."""
    diagonal = wrap(np.eye(values.size(-1), dtype=bool))
    gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(diagonal, 1)
    return (matrices / gaps).masked_fill(diagonal, 0)


def _diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1)


def _halve_diagonal(matrices: Tensor) -> Tensor:
    return matrices - _diagonal(matrices).diag_embed() / 2


def _check_phase_is_free(name: str, overlap: Tensor) -> None:
    """`overlap` is the vectors' adjoint times their gradient. Its diagonal shows the phases'."""
    if overlap.is_complex() and (_diagonal(overlap).imag.abs() > 1e-2).any():
        raise RuntimeError(
            f"linalg.{name}: The vectors in the complex case are specified up to multiplication by "
            "e^{i phi}. The specified loss function depends on this quantity, so it is ill-defined."
        )


@primitive("LinalgInvExBackward0", A=lambda grad, result: -(result.mT @ grad @ result.mT))
@holomorphic
def _invert_factor(A: Tensor) -> Values:
    """The inverse of a triangular factor, or NaN where it is singular, as a gradient should be."""
    is_singular = (A._array.diagonal(0, -2, -1) == 0).any(-1)[..., None, None]
    regular = np.where(is_singular, np.eye(A.size(-1), dtype=A._array.dtype), A._array)
    return np.where(is_singular, np.nan, np.linalg.inv(regular))


def _cholesky_gradient(grad: Tensor, result: Tensor, upper: bool) -> Tensor:
    lower, grad = (result.mH, grad.mH) if upper else (result, grad)
    inner, inverse = (lower.mH @ grad).tril(), _invert_factor(lower)
    return inverse.mH @ (0.5 * (inner + inner.tril(-1).mH)) @ inverse


@primitive("LinalgCholeskyExBackward0", A=_cholesky_gradient)
@takes_complex
def cholesky(A: Tensor, *, upper: bool = False, out: Out = None) -> Values:
    check_matrices("cholesky", A, square=True)
    return _decompose(np.linalg.cholesky, A, upper=upper)


@op
def eigh(A: Tensor, UPLO: str = "L", *, out: Outs = None) -> Eigensystem:
    return Eigensystem(*_eigh(A, UPLO))


def _eigh_gradient(grads: SomeGrads, eigenvalues: Tensor, eigenvectors: Tensor) -> Tensor:
    of_values, of_vectors = grads
    inner = _or_zeros(of_values, eigenvalues).diag_embed()
    if of_vectors is not None:
        overlap = eigenvectors.mH @ of_vectors
        _check_phase_is_free("eigh", overlap)
        inner = inner + _over_gaps(0.5 * (overlap - overlap.mH), eigenvalues)
    return eigenvectors @ inner.to(eigenvectors) @ eigenvectors.mH


@multi_primitive("LinalgEighBackward0", Eigensystem._fields, 2, A=_eigh_gradient)
@takes_complex
def _eigh(A: Tensor, triangle: str) -> Values:
    check_matrices("eigh", A, square=True)
    return _decompose(np.linalg.eigh, A, UPLO=triangle)


@op
def eigvalsh(A: Tensor, UPLO: str = "L", *, out: Out = None) -> Tensor:
    return _eigh(A, UPLO)[0]


@op
def eig(A: Tensor, *, out: Outs = None) -> Eigensystem:
    return Eigensystem(*_eig(A))


def _eig_gradient(grads: SomeGrads, eigenvalues: Tensor, eigenvectors: Tensor) -> Tensor:
    of_values, of_vectors = grads
    adjoint = eigenvectors.mH
    inner = _or_zeros(of_values, eigenvalues).diag_embed()
    if of_vectors is not None:
        overlap = adjoint @ of_vectors
        _check_phase_is_free("eig", overlap)
        # Each vector keeps the length 1, so the gradient along the vector itself is removed.
        overlap = overlap - adjoint @ (eigenvectors * _diagonal(overlap).real.unsqueeze(-2))
        inner = inner + _over_gaps(overlap, eigenvalues.conj())
    return adjoint.inverse() @ inner @ adjoint


@multi_primitive("LinalgEigBackward0", Eigensystem._fields, 2, A=_eig_gradient)
@takes_complex
def _eig(A: Tensor) -> Values:
    check_matrices("eig", A, square=True)
    return [each.astype(complex_type(A._array.dtype)) for each in _decompose(np.linalg.eig, A)]


@op
def eigvals(A: Tensor, *, out: Out = None) -> Tensor:
    return _eig(A)[0]


@op
def qr(A: Tensor, mode: str = "reduced", *, out: Outs = None) -> QRFactors:
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(
            f"qr received unrecognized mode '{mode}' but expected one of 'reduced' (default), 'r', "
            "or 'complete'"
        )
    return QRFactors(*_qr(A, mode))


def _qr_gradient(grads: SomeGrads, Q: Tensor, R: Tensor, mode: str) -> Tensor:
    rows, columns = Q.size(-2) if mode != "r" else 0, R.size(-1)
    if mode == "r" or (mode == "complete" and rows > columns):
        raise RuntimeError(f"linalg.qr is not differentiable for this matrix with mode='{mode}'")
    of_q, of_r = _or_zeros(grads[0], Q), _or_zeros(grads[1], R)
    inner = of_r @ R.mH - Q.mH @ of_q
    if rows >= columns:
        hermitian = _halve_diagonal(inner.triu() + inner.triu().mH)
        return (Q @ hermitian + of_q) @ _invert_factor(R).mH
    lower = _halve_diagonal((inner.mH - inner).tril())
    first_columns = Q @ lower @ _invert_factor(R[..., :rows]).mH
    return Q @ of_r + first_columns @ wrap(np.eye(rows, columns, dtype=Q._array.dtype))


@multi_primitive("LinalgQrBackward0", QRFactors._fields, 2, A=_qr_gradient)
@takes_complex
def _qr(A: Tensor, mode: str) -> Values:
    check_matrices("qr", A)
    factors = _decompose(np.linalg.qr, A, mode=mode)
    return (np.zeros(0, factors.dtype), factors) if mode == "r" else factors


@op
def svd(A: Tensor, full_matrices: bool = True, *, out: Outs = None) -> SingularValueFactors:
    return SingularValueFactors(*_svd(A, full_matrices))


def _svd_gradient(grads: SomeGrads, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    rank = S.size(-1)
    left, right = U[..., :rank], Vh[..., :rank, :].mH
    inner = _or_zeros(grads[1], S).diag_embed().to(U)
    if grads[0] is None and grads[2] is None:
        return left @ inner @ right.mH
    of_left = _or_zeros(grads[0], U)[..., :rank]
    of_right = _or_zeros(grads[2], Vh)[..., :rank, :].mH
    turn_left, turn_right = left.mH @ of_left, right.mH @ of_right
    by_column, by_row = S.unsqueeze(-2), S.unsqueeze(-1)
    turns = (turn_left - turn_left.mH) * by_column + by_row * (turn_right - turn_right.mH)
    _check_phase_is_free("svd", turn_left + turn_right)
    if U.is_complex() and grads[0] is not None and grads[2] is not None:
        inner = inner + (0.5j * _diagonal(turn_left - turn_right).imag / S).diag_embed()
    total = left @ (inner + _over_gaps(turns, S * S)) @ right.mH
    # The longer side can also move out of the space that its singular vectors span.
    if U.size(-2) > rank and grads[0] is not None:
        total = total + ((of_left - left @ turn_left) / by_column) @ right.mH
    if Vh.size(-1) > rank and grads[2] is not None:
        total = total + left @ ((of_right - right @ turn_right) / by_column).mH
    return total


@multi_primitive("LinalgSvdBackward0", SingularValueFactors._fields, 3, A=_svd_gradient)
@takes_complex
def _svd(A: Tensor, full_matrices: bool) -> Values:
    check_matrices("svd", A)
    if not np.isfinite(A._array).all():
        raise LinAlgError("linalg.svd: the input matrix contained non-finite values.")
    return _decompose(np.linalg.svd, A, full_matrices=full_matrices)


@op
def svdvals(A: Tensor, *, out: Out = None) -> Tensor:
    return _svd(A, False)[1]
