"""The `_ex` forms, which report a bad matrix in `info` and give it NaN, rather than raise."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autograd_core.linalg.decompositions import check_matrices, cholesky
from autograd_core.linalg.elimination import lu_factor_ex
from autograd_core.linalg.solving import inv, solve
from autograd_core.ops import factories
from autograd_core.ops.define import Outs, op
from autograd_core.requirements import load
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


class FactorAndInfo(NamedTuple):
    """The result of `cholesky_ex`. `info` is 0, or the order of the first minor that fails."""

    L: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    """The result of `inv_ex`. `info` is 0, or the place of the first zero pivot."""

    inverse: Tensor
    info: Tensor


class SolutionAndInfo(NamedTuple):
    """The result of `solve_ex`. `info` is 0, or the place of the first zero pivot."""

    result: Tensor
    info: Tensor


def _where_valid(
    function: Callable[[Tensor], Tensor], A: Tensor, info: Tensor, dims: int = 2
) -> Tensor:
    """`function(A)`, with NaN in its last `dims` dimensions for each matrix that `info` marks."""
    if not info.any():
        return function(A)
    is_bad = info != 0
    harmless = A.where(~is_bad[..., None, None], factories.eye(A.size(-1), dtype=A.dtype))
    return function(harmless).masked_fill(is_bad[..., *(None,) * dims], math.nan)


@op
def cholesky_ex(
    A: Tensor, *, upper: bool = False, check_errors: bool = False, out: Outs = None
) -> FactorAndInfo:
    # SciPy takes long to import.
    get_lapack_funcs = load("scipy.linalg").get_lapack_funcs
    check_matrices("cholesky", A, square=True)
    factor = get_lapack_funcs("potrf", dtype=A._array.dtype)
    info = wrap(np.zeros(A.shape[:-2], np.int32))
    for index in np.ndindex(info.shape) if A.numel() and not check_errors else ():
        info._array[index] = factor(A._array[index], lower=not upper)[1]
    return FactorAndInfo(_where_valid(functools.partial(cholesky, upper=upper), A, info), info)


def _zero_pivots(name: str, A: Tensor, check_errors: bool) -> Tensor:
    check_matrices(name, A, square=True)
    info = lu_factor_ex(A.detach()).info
    return info.zero_() if check_errors else info


@op
def inv_ex(A: Tensor, *, check_errors: bool = False, out: Outs = None) -> InverseAndInfo:
    info = _zero_pivots("inv", A, check_errors)
    return InverseAndInfo(_where_valid(inv, A, info), info)


@op
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False, out: Outs = None
) -> SolutionAndInfo:
    info = _zero_pivots("solve", A, check_errors)
    dims = 1 if B.ndim == 1 or B.shape == A.shape[:-1] else 2
    return SolutionAndInfo(
        _where_valid(lambda valid: solve(valid, B, left=left), A, info, dims), info
    )
