"""In-place ops that discard a tensor's values. Each kernel returns the values to write."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from autograd_core import dtypes
from autograd_core.memory import Array, restride
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Values, primitive, same_gradient, zero_gradient
from autograd_core.ops.inplace import inplace
from autograd_core.ops.promotion import castable, checked_value
from autograd_core.ops.selection import masked_fill
from autograd_core.shapes import broadcast_shapes
from autograd_core.tensor_base import Operand, is_tensor

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


def _converted(source: Operand, dtype: dtypes.NumpyType) -> Array:
    array = source._array if is_tensor(source) else np.asarray(source)
    return castable(array, dtype).astype(dtype, copy=False)


def _everywhere(values: Array, input: Tensor) -> Array:
    return restride(values.copy(), input.shape, (0,) * input.ndim)


@primitive("torch::autograd::CopyBackwards", input=zero_gradient, other=same_gradient)
@takes_complex
def _copy(input: Tensor, other: Operand, non_blocking: bool = False) -> Values:
    values = _converted(other, input._array.dtype)
    if values.shape == input._array.shape:
        return values
    if broadcast_shapes(input.shape, values.shape) != input.shape:
        raise RuntimeError(
            f"output with shape {list(input.shape)} doesn't match the broadcast shape "
            f"{list(broadcast_shapes(input.shape, values.shape))}"
        )
    return np.broadcast_to(values, input.shape)


@primitive("ZeroBackward0", input=zero_gradient)
@takes_complex
def _zero(input: Tensor) -> Values:
    return _everywhere(np.zeros((), input._array.dtype), input)


def _fill(input: Tensor, value: Operand) -> Tensor:
    if not is_tensor(value):
        return _fill_with_number(input, value)
    if value.ndim:
        raise RuntimeError(
            f"fill_ only supports 0-dimension value tensor but got tensor with {value.ndim} "
            "dimensions."
        )
    return _fill_with_tensor(input, value)


@primitive("FillBackward2", input=zero_gradient)
@takes_complex
def _fill_with_number(input: Tensor, value: float) -> Values:
    return _everywhere(checked_value(value, input._array.dtype), input)


@primitive("FillBackward3", input=zero_gradient, value=same_gradient)
@takes_complex
def _fill_with_tensor(input: Tensor, value: Tensor) -> Values:
    return _everywhere(_converted(value, input._array.dtype), input)


def _fill_diagonal(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise RuntimeError(
            "fill_diagonal_ expects a matrix, or a tensor with all dimensions of equal length, "
            f"but got {list(input.shape)}"
        )
    on_diagonal = input.new_zeros(input.shape, dtype=dtypes.bool_)
    np.fill_diagonal(on_diagonal._array, True, wrap)
    return masked_fill(input, on_diagonal, fill_value)


class FillMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    copy_ = inplace(_copy)
    fill_ = inplace(_fill)
    fill_diagonal_ = inplace(_fill_diagonal)
    zero_ = inplace(_zero)
