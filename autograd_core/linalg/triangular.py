"""Triangular systems, and what a Cholesky factor solves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autograd_core.linalg.decompositions import check_matrices
from autograd_core.ops import factories
from autograd_core.ops.complex_support import holomorphic, takes_complex
from autograd_core.ops.define import Out, Values, op, primitive
from autograd_core.ops.promotion import require_same_type
from autograd_core.shapes import broadcast_shapes

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


def check_system(name: str, A: Tensor, B: Tensor, left: bool) -> None:
    """Check that AX = B, or XA = B, has the shapes and types of a linear system."""
    check_matrices(name, A, square=True)
    require_same_type(f"linalg.{name}", A, B)
    if B.ndim < 2 or B.size(-2 if left else -1) != A.size(-1):
        raise RuntimeError(
            f"linalg.{name}: Incompatible shapes of A and B for the equation "
            f"{'AX' if left else 'XA'} = B ({list(A.shape)} and {list(B.shape)})"
        )


@op
def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Out = None,
) -> Tensor:
    check_system("solve_triangular", A, B, left)
    if left:
        return _substitute(A, B, upper, unitriangular)
    return _substitute(A.mT, B.mT, not upper, unitriangular).mT.contiguous()


def _substitution_gradients(
    grad: Tensor, needs: Sequence[bool], A: Tensor, result: Tensor, upper: bool, is_unit: bool
) -> tuple[Tensor | None, Tensor]:
    of_b = _substitute(A.mT, grad, not upper, is_unit)
    if not needs[0]:
        return None, of_b
    of_a = -(of_b @ result.mT)
    return of_a.triu(int(is_unit)) if upper else of_a.tril(-int(is_unit)), of_b


@primitive("LinalgSolveTriangularBackward0", A=_substitution_gradients, B=_substitution_gradients)
@holomorphic
def _substitute(A: Tensor, B: Tensor, upper: bool, is_unit: bool) -> Values:
    """A row at a time for the whole batch. A zero on the diagonal gives inf, not an error."""
    matrices, size = A._array, A.size(-1)
    batch = broadcast_shapes(A.shape[:-2], B.shape[:-2])
    solution = np.broadcast_to(B._array, batch + B.shape[-2:]).copy()
    for row in reversed(range(size)) if upper else range(size):
        here, known = slice(row, row + 1), slice(row + 1, size) if upper else slice(row)
        solution[..., here, :] -= matrices[..., here, known] @ solution[..., known, :]
        if not is_unit:
            solution[..., here, :] /= matrices[..., here, here]
    return solution


@op
def cholesky_solve(
    input: Tensor, input2: Tensor, upper: bool = False, *, out: Out = None
) -> Tensor:
    """Solve for `input`, given the Cholesky factor `input2` of the matrix."""
    lower = input2.mH if upper else input2
    check_system("cholesky_solve", lower, input, True)
    return _cholesky_solve(input, lower)


def _cholesky_solve_gradients(
    grad: Tensor, needs: Sequence[bool], lower: Tensor, result: Tensor
) -> tuple[Tensor, Tensor | None]:
    """As in PyTorch, the factor gets a gradient in both its triangles."""
    of_b = _cholesky_solve(grad, lower)
    if not needs[1]:
        return of_b, None
    of_matrix = -(of_b @ result.mH)
    return of_b, (of_matrix + of_matrix.mH) @ lower


@primitive("CholeskySolveBackward0", B=_cholesky_solve_gradients, lower=_cholesky_solve_gradients)
@takes_complex
def _cholesky_solve(B: Tensor, lower: Tensor) -> Values:
    factor = lower.detach()
    halfway = _substitute(factor, B.detach(), False, False)
    return _substitute(factor.mH, halfway, True, False)._array


@op
def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Out = None) -> Tensor:
    check_matrices("cholesky_inverse", input, square=True)
    return cholesky_solve(factories.eye(input.size(-1), dtype=input.dtype), input, upper)
