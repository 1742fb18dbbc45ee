"""The LU decomposition with partial pivoting."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import INT64, NumpyType
from autograd_core.linalg.decompositions import check_matrices
from autograd_core.linalg.triangular import check_system, solve_triangular
from autograd_core.ops import factories
from autograd_core.ops.complex_support import holomorphic
from autograd_core.ops.define import Out, Outs, Values, multi_primitive, op
from autograd_core.ops.joining import cat
from autograd_core.requirements import load
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


class LUFactors(NamedTuple):
    """A = P @ L @ U."""

    P: Tensor
    L: Tensor
    U: Tensor


class PackedLU(NamedTuple):
    """Both triangles in one matrix, and the row that each step swapped in, counted from 1."""

    LU: Tensor
    pivots: Tensor


class PackedLUAndInfo(NamedTuple):
    """As `PackedLU`. `info` is 0, or the place of the first zero pivot, counted from 1."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


def _permutation(pivots: Tensor, rows: int, dtype: NumpyType) -> Tensor:
    order = np.broadcast_to(np.arange(rows), (*pivots.shape[:-1], rows)).copy()
    for step in range(pivots.size(-1)):
        other = pivots._array[..., step, None].astype(INT64) - 1
        chosen = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, order[..., step, None], -1)
        order[..., step, None] = chosen
    return wrap((np.arange(rows)[:, None] == order[..., None, :]).astype(dtype))


@op
def lu_unpack(
    LU_data: Tensor,
    LU_pivots: Tensor,
    unpack_data: bool = True,
    unpack_pivots: bool = True,
    *,
    out: Outs = None,
) -> LUFactors:
    check_matrices("lu_unpack", LU_data)
    rows, rank = LU_data.size(-2), min(LU_data.shape[-2:])
    P, L, U = (LU_data.new_zeros(0) for _ in range(3))
    if unpack_pivots:
        if LU_pivots.shape != (*LU_data.shape[:-2], rank) or LU_pivots.dtype is not dtypes.int32:
            raise RuntimeError("lu_unpack: LU_pivots must be the int32 pivots from lu_factor")
        P = _permutation(LU_pivots, rows, LU_data._array.dtype)
    if unpack_data:
        L = LU_data[..., :rank].tril(-1) + factories.eye(rows, rank, dtype=LU_data.dtype)
        U = LU_data[..., :rank, :].triu()
    return LUFactors(P, L, U)


def _lu_gradient(grad: Tensor, LU: Tensor, pivots: Tensor) -> Tensor:
    P, L, U = lu_unpack(LU, pivots)
    rank = pivots.size(-1)
    # The square corner is factored. The rows below it, or the columns beside it, follow from that.
    square_l, below, square_u, beside = (
        L[..., :rank, :],
        L[..., rank:, :],
        U[..., :rank],
        U[..., rank:],
    )
    corner = grad[..., :rank, :rank]

    def over_l(values: Tensor) -> Tensor:
        return solve_triangular(square_l.mT, values, upper=True, unitriangular=True)

    def over_u(values: Tensor) -> Tensor:
        return solve_triangular(square_u.mT, values, upper=False, left=False)

    of_below, of_beside = over_u(grad[..., rank:, :rank]), over_l(grad[..., :rank, rank:])
    of_l, of_u = (corner - of_beside @ beside.mT).tril(-1), (corner - below.mT @ of_below).triu()
    of_corner = over_l(over_u((square_l.mT @ of_l).tril(-1) + (of_u @ square_u.mT).triu()))
    is_tall = LU.size(-2) > rank
    return P @ (cat([of_corner, of_below], -2) if is_tall else cat([of_corner, of_beside], -1))


@multi_primitive("LinalgLuFactorExBackward0", PackedLUAndInfo._fields, A=_lu_gradient)
@holomorphic
def _lu_factor(A: Tensor) -> Values:
    # SciPy takes long to import.
    get_lapack_funcs = load("scipy.linalg").get_lapack_funcs
    packed, batch = A._array.copy(), A.shape[:-2]
    pivots, info = np.zeros((*batch, min(A.shape[-2:])), np.int32), np.zeros(batch, np.int32)
    factor = get_lapack_funcs("getrf", dtype=packed.dtype)
    for index in np.ndindex(batch) if packed.size else ():
        packed[index], pivots[index], info[index] = factor(packed[index])
    return packed, pivots + 1, info


@op
def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Outs = None
) -> PackedLUAndInfo:
    check_matrices("lu_factor", A)
    if not pivot:
        raise RuntimeError("linalg.lu_factor: LU without pivoting is not implemented on the CPU")
    result = PackedLUAndInfo(*_lu_factor(A))
    if check_errors and result.info.any():
        raise RuntimeError("linalg.lu_factor: U has a zero on its diagonal, so A is singular.")
    return result


@op
def lu_factor(A: Tensor, *, pivot: bool = True, out: Outs = None) -> PackedLU:
    return PackedLU(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@op
def lu(A: Tensor, *, pivot: bool = True, out: Outs = None) -> LUFactors:
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2])


@op
def lu_solve(
    LU: Tensor,
    pivots: Tensor,
    B: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
    out: Out = None,
) -> Tensor:
    check_system("lu_solve", LU, B, left)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH.contiguous()
    P, L, U = lu_unpack(LU, pivots)
    if adjoint:
        return P @ solve_triangular(L.mH, solve_triangular(U.mH, B, upper=False), upper=True)
    return solve_triangular(U, solve_triangular(L, P.mH @ B, upper=False), upper=True)
