"""Matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from autograd_core import dtypes
from autograd_core.dtypes import FLOAT32, HALF_TYPES
from autograd_core.memory import Array
from autograd_core.ops.arithmetic import scaled
from autograd_core.ops.complex_support import holomorphic
from autograd_core.ops.define import Out, Values, op, primitive, untraced
from autograd_core.ops.inplace import with_inplace
from autograd_core.ops.promotion import require_same_type
from autograd_core.ops.views import _reshape_temporary
from autograd_core.shapes import Shape, Size, broadcast_shapes, expanded_axes, with_size
from autograd_core.tensor_base import TensorBase

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "addmm", "bmm", "dot", "matmul", "mm", "mv", "outer",
]  # fmt: skip


def multiply_matrices(left: Array, right: Array) -> Values:
    dtype = left.dtype
    if dtype is not right.dtype and dtype != right.dtype:
        raise RuntimeError(
            "expected m1 and m2 to have the same dtype, but got: "
            f"{dtypes.legacy_name(dtype)} != {dtypes.legacy_name(right.dtype)}"
        )
    if dtype in HALF_TYPES:
        return (left.astype(FLOAT32) @ right.astype(FLOAT32)).astype(dtype)
    # `dot` starts faster, but clears its result first.
    return left.dot(right) if left.size < 4096 and left.ndim == 2 == right.ndim else left @ right


def _checked_product(left: Array, right: Array) -> Values:
    if left.ndim == 2 == right.ndim and left.shape[1] == len(right):
        return multiply_matrices(left, right)
    sizes = " and ".join("x".join(map(str, array.shape)) for array in (left, right))
    raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({sizes})")


@primitive(
    "MmBackward0",
    grad_output=lambda grad, mat2: grad.mm(mat2),
    mat2=lambda grad, grad_output: grad.t().mm(grad_output),
)
@holomorphic
def _left_gradient(grad_output: Tensor, mat2: Tensor) -> Values:
    """`grad_output @ mat2.T` as one op, which spares a backward pass the making of a view."""
    return multiply_matrices(grad_output._array, mat2._array.T)


@primitive(
    "MmBackward0",
    left=lambda grad, right: right.mm(grad.t()),
    right=lambda grad, left: left.mm(grad),
)
@holomorphic
def _transposed_mm(left: Tensor, right: Tensor) -> Values:
    """`left.T @ right`."""
    return multiply_matrices(left._array.T, right._array)


def _right_gradient(grad: Tensor, input: Tensor, mat2_strides: Shape) -> Tensor:
    """Laid out as the matrix is, so that a transposed weight gets a contiguous gradient."""
    if mat2_strides[0] < mat2_strides[1]:
        return _transposed_mm(grad, input).t()
    return _transposed_mm(input, grad)


@primitive(
    "MmBackward0",
    input=lambda grad, mat2: _left_gradient(grad, mat2),
    mat2=_right_gradient,
)
@holomorphic
def mm(input: Tensor, mat2: Tensor, *, out: Out = None) -> Values:
    return _checked_product(input._array, mat2._array)


@primitive(
    "AddmmBackward0",
    input=lambda grad, beta: scaled(grad, beta),
    mat1=lambda grad, mat2, alpha: scaled(_left_gradient(grad, mat2), alpha),
    mat2=lambda grad, mat1, mat2_strides, alpha: scaled(
        _right_gradient(grad, mat1, mat2_strides), alpha
    ),
)
@holomorphic
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1, out: Out = None
) -> Values:
    result = _checked_product(mat1._array, mat2._array)
    require_same_type("addmm", mat1, input)
    if expanded_axes(input._array.shape, result.shape) is None:
        raise RuntimeError(f"addmm: {list(input.shape)} does not expand to {list(result.shape)}")
    if alpha != 1:
        result *= alpha
    if beta:
        result += input._array if beta == 1 else beta * input._array
    return result


@primitive(
    "BmmBackward0",
    input=lambda grad, mat2: grad.bmm(mat2.transpose(1, 2)),
    mat2=lambda grad, input: input.transpose(1, 2).bmm(grad),
)
@holomorphic
def bmm(input: Tensor, mat2: Tensor, *, out: Out = None) -> Values:
    left, right = input._array, mat2._array
    if left.ndim != 3 or right.ndim != 3 or right.shape[:2] != left.shape[::2]:
        raise RuntimeError(
            "bmm expects batches of shapes [b, n, m] and [b, m, p], but got "
            f"{list(left.shape)} and {list(right.shape)}"
        )
    return multiply_matrices(left, right)


@primitive(
    "MvBackward0",
    input=lambda grad, vec: grad.outer(vec),
    vec=lambda grad, input: input.t().mv(grad),
)
@holomorphic
def mv(input: Tensor, vec: Tensor, *, out: Out = None) -> Values:
    if input.ndim != 2 or vec.shape != input.shape[1:]:
        raise RuntimeError(
            f"size mismatch, got matrix {list(input.shape)} and vector {list(vec.shape)}"
        )
    return multiply_matrices(input._array, vec._array)


@primitive(
    "DotBackward0",
    input=lambda grad, tensor: grad * tensor,
    tensor=lambda grad, input: grad * input,
)
@holomorphic
def dot(input: Tensor, tensor: Tensor, *, out: Out = None) -> Values:
    if input.ndim != 1 or tensor.shape != input.shape:
        raise RuntimeError(
            "dot expects 1D tensors with the same number of elements, but got "
            f"{list(input.shape)} and {list(tensor.shape)}"
        )
    return multiply_matrices(input._array, tensor._array)


@op
def outer(input: Tensor, vec2: Tensor, *, out: Out = None) -> Tensor:
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(
            f"outer: Expected 1-D arguments, but got {list(input.shape)} and {list(vec2.shape)}"
        )
    return input.unsqueeze(1) * vec2


_mm = untraced(mm)


@op
def matmul(input: Tensor, other: Tensor, *, out: Out = None) -> Tensor:
    if not (isinstance(input, TensorBase) and isinstance(other, TensorBase)):
        raise TypeError("matmul(): both arguments must be Tensors")
    left, right = input._array.ndim, other._array.ndim
    if left == right == 2:
        return _mm(input, other)
    if not left or not right:
        raise RuntimeError(
            f"both arguments to matmul need to be at least 1D, but they are {left}D and {right}D"
        )
    if right == 1 and left <= 2:
        return dot(input, other) if left == 1 else mv(input, other)
    if left == 1:
        row = matmul(input.unsqueeze(0), other)
        return _reshape_temporary(row, with_size(row.shape, -2))
    if right <= 2:
        *batch, length = input._array.shape
        rows = matmul(input.reshape(math.prod(batch), length), other)
        return _reshape_temporary(rows, (*batch, *other._array.shape[1:]))
    shape = broadcast_shapes(input._array.shape[:-2], other._array.shape[:-2])
    result = bmm(_as_batch(input, shape), _as_batch(other, shape))
    return _reshape_temporary(result, (*shape, *result._array.shape[1:]))


def _as_batch(matrices: Tensor, batch: Size) -> Tensor:
    sides = matrices._array.shape[-2:]
    if matrices._array.shape[:-2] != batch:
        matrices = matrices.expand(*batch, *sides)
    return matrices.reshape(batch.numel(), *sides)


class ProductMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    bmm = bmm
    dot = dot
    matmul = matmul
    mm = mm
    mv = mv
    outer = ger = outer
    addmm, addmm_ = with_inplace(addmm)
