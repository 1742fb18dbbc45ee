"""Norms, and the cross product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autograd_core import dtypes
from autograd_core.linalg.decompositions import svdvals
from autograd_core.memory import row_major
from autograd_core.ops.complex_support import holomorphic
from autograd_core.ops.define import Out, Values, op, primitive
from autograd_core.ops.promotion import require_same_type
from autograd_core.ops.reductions import keep_dims
from autograd_core.ops.statistics import _vector_norm
from autograd_core.shapes import Dims, as_ints

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


@op
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Out = None,
) -> Tensor:
    return _vector_norm(x, ord, dim, keepdim, dtype)


@op
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Out = None,
) -> Tensor:
    if len(dim) != 2 or A.ndim < 2:
        raise RuntimeError(
            f"linalg.matrix_norm: expected two dims, but got {list(dim)} of {list(A.shape)}"
        )
    if ord == "fro":
        return _vector_norm(A, 2, dim, keepdim, dtype)
    matrices = A.to(dtype=dtype).movedim(dim, (-2, -1))
    if ord in ("nuc", 2, -2):
        candidates = svdvals(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        candidates = _vector_norm(matrices, 1, -2 if ord in (1, -1) else -1, False, None)
    else:
        raise RuntimeError(f"linalg.matrix_norm: Order {ord} not supported.")
    if isinstance(ord, str):
        result = candidates.sum(-1)
    else:
        result = candidates.amax(-1) if ord > 0 else candidates.amin(-1)
    return keep_dims(result, A.shape, dim) if keepdim else result


@op
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    out: Out = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """A matrix norm over two dimensions where `ord` is given, and else a vector norm."""
    axes = tuple(range(A.ndim)) if dim is None else as_ints(dim)
    if len(axes) not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(f"linalg.norm: expected 1 or 2 dimensions, but got {list(axes)}")
    if isinstance(ord, str) or (ord is not None and len(axes) == 2):
        return matrix_norm(A, ord, axes, keepdim, dtype=dtype)
    return _vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype)


def _cross_gradient(grad: Tensor, other: Tensor, dim: int) -> Tensor:
    return cross(other, grad, dim=dim)


@primitive(
    "LinalgCrossBackward0",
    input=_cross_gradient,
    other=lambda grad, input, dim: _cross_gradient(-grad, input, dim),
)
@holomorphic
def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Out = None) -> Values:
    if input.ndim != other.ndim or not input.size(dim) == other.size(dim) == 3:
        raise RuntimeError(
            f"linalg.cross: inputs must have as many dimensions, and length 3 in dimension {dim}, "
            f"but got {list(input.shape)} and {list(other.shape)}"
        )
    require_same_type("linalg.cross", input, other)
    return row_major(np.cross(input._array, other._array, axis=dim))
