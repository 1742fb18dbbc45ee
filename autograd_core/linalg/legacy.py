"""The linear algebra of the top level and of `Tensor`, which has older signatures than `linalg`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from autograd_core.linalg import decompositions, elimination, measures, solving
from autograd_core.linalg.elimination import lu_unpack
from autograd_core.linalg.least_squares import pinv
from autograd_core.linalg.products import householder_product, matrix_exp, matrix_power
from autograd_core.linalg.triangular import cholesky_inverse, cholesky_solve, solve_triangular
from autograd_core.ops.define import Out, Outs, op
from autograd_core.ops.padding import pad

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "cross", "logdet", "lu", "lu_solve",
    "lu_unpack", "matrix_exp", "matrix_power", "ormqr", "pinverse", "qr", "svd",
    "triangular_solve",
]  # fmt: skip


class SingularVectors(NamedTuple):
    """A = U @ diag(S) @ V.mH."""

    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolution(NamedTuple):
    """The result of `triangular_solve`."""

    solution: Tensor
    cloned_coefficient: Tensor


@op
def cholesky(input: Tensor, upper: bool = False, *, out: Out = None) -> Tensor:
    return decompositions.cholesky(input, upper=upper)


@op
def qr(input: Tensor, some: bool = True, *, out: Outs = None) -> decompositions.QRFactors:
    return decompositions.qr(input, "reduced" if some else "complete")


@op
def svd(
    input: Tensor, some: bool = True, compute_uv: bool = True, *, out: Outs = None
) -> SingularVectors:
    U, S, Vh = decompositions.svd(input, not (some and compute_uv))
    if compute_uv:
        return SingularVectors(U, S, Vh.mH.contiguous())
    return SingularVectors(U.new_zeros(U.shape), S, Vh.new_zeros(Vh.shape))


@op
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return pinv(input, rcond)


@op
def logdet(input: Tensor) -> Tensor:
    sign, size = solving.slogdet(input)
    return sign.log() + size if input.is_complex() else size.masked_fill(sign < 0, math.nan)


@op
def cross(input: Tensor, other: Tensor, dim: int | None = None, *, out: Out = None) -> Tensor:
    """Without `dim`, it takes the first dimension of size 3."""
    if dim is None:
        if 3 not in input.shape:
            raise RuntimeError("no dimension of size 3 in input")
        dim = input.shape.index(3)
    return measures.cross(input, other, dim=dim)


@op
def triangular_solve(
    b: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    *,
    out: Outs = None,
) -> TriangularSolution:
    matrices = A.mT if transpose else A
    solution = solve_triangular(matrices, b, upper=upper != transpose, unitriangular=unitriangular)
    return TriangularSolution(solution, A.expand(solution.shape[:-2] + A.shape[-2:]).clone())


@op
def ormqr(
    input: Tensor,
    tau: Tensor,
    other: Tensor,
    left: bool = True,
    transpose: bool = False,
    *,
    out: Out = None,
) -> Tensor:
    """Multiply `other` by the product of the Householder reflections that `input` holds."""
    count = min(input.shape[-2:])
    if tau.size(-1) != count:
        raise RuntimeError(f"ormqr: tau.shape[-1] must be equal to {count}, but is {tau.size(-1)}")
    reflections = pad(input[..., :count], (0, input.size(-2) - count))
    Q = householder_product(reflections, tau)
    Q = Q.mH if transpose else Q
    return Q @ other if left else other @ Q


@op
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    return tuple(elimination.lu_factor_ex(A, pivot=pivot))[: 3 if get_infos else 2]


@op
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor, *, out: Out = None) -> Tensor:
    return elimination.lu_solve(LU_data, LU_pivots, b)


class LinalgMethods:
    """The linear algebra that `Tensor` has as methods."""

    cholesky = cholesky
    cholesky_inverse = cholesky_inverse
    cholesky_solve = cholesky_solve
    cross = cross
    det = solving.det
    inverse = solving.inv
    logdet = logdet
    lu = lu
    lu_solve = lu_solve
    matrix_exp = matrix_exp
    matrix_power = matrix_power
    ormqr = ormqr
    pinverse = pinverse
    qr = qr
    slogdet = solving.slogdet
    svd = svd
    triangular_solve = triangular_solve
