"""Powers and longer products of matrices, and tensors treated as matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autograd_core.dtypes import double_type
from autograd_core.linalg.decompositions import check_matrices
from autograd_core.linalg.solving import inv, solve
from autograd_core.ops import factories
from autograd_core.ops.complex_support import holomorphic
from autograd_core.ops.define import Out, Values, op, primitive, zero_gradient
from autograd_core.ops.joining import cat
from autograd_core.ops.products import matmul
from autograd_core.ops.promotion import require_floating, require_same_type, values_of
from autograd_core.requirements import load
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


@op
def matrix_power(A: Tensor, n: int, *, out: Out = None) -> Tensor:
    if A.ndim < 2 or A.size(-1) != A.size(-2):
        raise RuntimeError(
            f"linalg.matrix_power: A must be batches of square matrices, but is {list(A.shape)}"
        )
    if n < 0:
        return matrix_power(inv(A), -n)
    if n <= 1:
        return A.clone() if n else A.clone().copy_(factories.eye(A.size(-1)))
    half = matrix_power(A, n // 2)
    return half @ half @ A if n % 2 else half @ half


def _matrix_exp_gradient(grad: Tensor, A: Tensor) -> Tensor:
    """The upper right block of exp([[X, G], [0, X]]) is the derivative of exp at X towards G."""
    size, X = A.size(-1), A.mT
    blocks = cat([cat([X, grad], -1), cat([zero_gradient(X), X], -1)], -2)
    return matrix_exp(blocks)[..., :size, size:]


@primitive("LinalgMatrixExpBackward0", A=_matrix_exp_gradient)
@holomorphic
def matrix_exp(A: Tensor) -> Values:
    # SciPy takes long to import.
    expm = load("scipy.linalg").expm
    require_floating("matrix_exp", A)
    precise = values_of(A, double_type(A._array.dtype))
    check_matrices("matrix_exp", wrap(precise), square=True)
    is_finite = np.isfinite(A._array).all((-2, -1), keepdims=True)
    exponentials = expm(np.where(is_finite, precise, 0))
    return np.where(is_finite, exponentials, np.nan).astype(A._array.dtype, "C")


@op
def multi_dot(tensors: Sequence[Tensor], *, out: Out = None) -> Tensor:
    """The product of the matrices, in the order that takes the fewest multiplications."""
    if len(tensors) < 2:
        raise RuntimeError(f"multi_dot(): expected at least 2 tensors but got {len(tensors)}")
    if any(each.ndim != 2 for each in tensors[1:-1]) or max(each.ndim for each in tensors) > 2:
        raise RuntimeError("multi_dot(): the tensors must be 2D, but for the ends, which may be 1D")
    # A vector counts as a row at the start, and as a column at the end.
    first, last = tensors[0], tensors[-1]
    sides = [
        first.shape[:-1].numel(),
        *(each.size(0) for each in tensors[1:]),
        last.shape[1:].numel(),
    ]
    # For the product of `tensors[start:end]`: its least cost, and where it is then cut in two.
    best = {(start, start + 1): (0, start) for start in range(len(tensors))}
    for count in range(2, len(tensors) + 1):
        for start, end in enumerate(range(count, len(tensors) + 1)):
            best[start, end] = min(
                (
                    best[start, cut][0]
                    + best[cut, end][0]
                    + sides[start] * sides[cut] * sides[end],
                    cut,
                )
                for cut in range(start + 1, end)
            )

    def product(start: int, end: int) -> Tensor:
        cut = best[start, end][1]
        return tensors[start] if cut == start else matmul(product(start, cut), product(cut, end))

    return product(0, len(tensors))


@op
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Out = None) -> Tensor:
    require_same_type("linalg.vecdot", x, y)
    return (x.conj() * y).sum(dim)


@op
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    x = x if x.ndim else x.view(1)
    count = x.size(-1) if N is None else N
    if count < 2:
        raise RuntimeError("N must be greater than 1.")
    powers = x.unsqueeze(-1).expand(*x.shape, count - 1).cumprod(-1)
    return cat([powers.new_ones(*x.shape, 1), powers], -1)


@op
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return A.diagonal(offset, dim1, dim2)


@op
def householder_product(A: Tensor, tau: Tensor, *, out: Out = None) -> Tensor:
    check_matrices("householder_product", A)
    rows, columns = A.shape[-2:]
    if not rows >= columns >= tau.size(-1) or tau.shape[:-1] != A.shape[:-2]:
        raise RuntimeError(
            "linalg.householder_product: expected A of shape [*, m, n] and tau of shape [*, k] "
            f"with m >= n >= k, but got {list(A.shape)} and {list(tau.shape)}"
        )
    identity = factories.eye(rows, columns, dtype=A.dtype)
    vectors, product = A.tril(-1) + identity, A.clone().copy_(identity)
    for number in reversed(range(tau.size(-1))):
        vector = vectors[..., number, None]
        product = product - tau[..., number, None, None] * vector @ (vector.mH @ product)
    return product


def _as_square(name: str, A: Tensor, split: int) -> Tensor:
    side = A.shape[:split].numel()
    if side != A.shape[split:].numel():
        raise RuntimeError(
            f"linalg.{name}: Expected the first {split} dimensions of {list(A.shape)} to have as "
            "many elements as the rest"
        )
    return A.reshape(side, side)


@op
def tensorinv(A: Tensor, ind: int = 2, *, out: Out = None) -> Tensor:
    if ind <= 0:
        raise RuntimeError(f"Expected a strictly positive integer for 'ind', but got {ind}")
    return inv(_as_square("tensorinv", A, ind)).reshape(A.shape[ind:] + A.shape[:ind])


@op
def tensorsolve(
    A: Tensor, B: Tensor, dims: Sequence[int] | None = None, *, out: Out = None
) -> Tensor:
    if dims is not None:
        A = A.movedim(dims, range(-len(dims), 0))
    return solve(_as_square("tensorsolve", A, B.ndim), B.reshape(-1)).reshape(A.shape[B.ndim :])
