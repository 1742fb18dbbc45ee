"""Linear maps, embeddings and attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from autograd_core.dtypes import INT64
from autograd_core.nn.functional.activations import dropout
from autograd_core.ops.complex_support import require_real, takes_complex
from autograd_core.ops.define import Values, constant, op, primitive
from autograd_core.ops.einsum import einsum
from autograd_core.ops.padding import pad
from autograd_core.ops.products import addmm
from autograd_core.ops.promotion import require_same_type
from autograd_core.ops.scans import _softmax
from autograd_core.ops.unary import _masked
from autograd_core.shapes import Shape
from autograd_core.tensor_base import is_tensor, wrap
from autograd_core.warn import warn

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "bilinear", "embedding", "embedding_bag", "linear", "one_hot", "pad",
    "scaled_dot_product_attention",
]  # fmt: skip


@op
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not is_tensor(input):
        raise TypeError(f"linear(): argument 'input' must be Tensor, not {type(input).__name__}")
    shape = input._array.shape
    if bias is None:
        return input.matmul(weight.t())
    if not shape or weight._array.ndim != 2 or bias._array.ndim > 1:
        return input.matmul(weight.t()) + bias
    if len(shape) == 2:
        return addmm(bias, input, weight.t())
    rows = input.reshape(math.prod(shape[:-1]), shape[-1])
    return addmm(bias, rows, weight.t()).view(*shape[:-1], len(weight))


@op
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        input1.shape[:-1] != input2.shape[:-1]
        or weight.shape[1:] != input1.shape[-1:] + input2.shape[-1:]
    ):
        raise RuntimeError(
            f"bilinear(): inputs of shapes {list(input1.shape)} and {list(input2.shape)} do not "
            f"match each other and a weight of shape {list(weight.shape)}"
        )
    result = einsum("...i,oij,...j->...o", input1, weight, input2)
    return result if bias is None else result + bias


@op
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if sparse:
        raise NotImplementedError("sparse gradients are not supported by autograd_core")
    if weight.ndim != 2:
        raise RuntimeError(f"'weight' must be 2-D, but got {list(weight.shape)}")
    if input._array.dtype not in (np.int64, np.int32):
        raise RuntimeError(
            "Expected tensor for argument #1 'indices' to have one of the following scalar types: "
            f"Long, Int; but got {input.type()} instead"
        )
    if input.numel() and not 0 <= input._array.min() <= input._array.max() < len(weight):
        raise IndexError(f"index out of range in self, which has {len(weight)} rows")
    if padding_idx is not None:
        if not -len(weight) <= padding_idx < len(weight):
            raise AssertionError("Padding_idx must be within num_embeddings")
        padding_idx %= len(weight)
    if max_norm is not None:
        _limit_row_norms(weight.detach(), wrap(np.unique(input._array)), max_norm, norm_type)
    return _embedding(weight, input, padding_idx, scale_grad_by_freq)


def _limit_row_norms(weight: Tensor, rows: Tensor, max_norm: float, norm_type: float) -> None:
    norms = weight[rows].norm(norm_type, 1, True)
    weight[rows] *= (max_norm / (norms + 1e-7)).where(norms > max_norm, 1)


def _embedding_gradient(
    grad: Tensor, weight_shape: Shape, indices: Tensor, padding_idx: int | None, by_frequency: bool
) -> Tensor:
    rows = indices.reshape(-1)
    grad = grad.reshape(len(rows), weight_shape[1])
    if padding_idx is not None:
        grad = _masked(grad, (rows != padding_idx).unsqueeze(1))
    if by_frequency:
        grad = grad / wrap(np.bincount(rows._array)[rows._array, None])
    return grad.new_zeros(weight_shape).index_add(0, rows, grad)


@primitive("EmbeddingBackward0", weight=_embedding_gradient)
@takes_complex
def _embedding(
    weight: Tensor, indices: Tensor, padding_idx: int | None, by_frequency: bool
) -> Values:
    return weight._array.take(indices._array, 0)


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The number of the bag of each index, and the number of bags."""
    if input.ndim == 2 and offsets is None:
        return wrap(np.arange(len(input)).repeat(input.size(1))), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(
            "embedding_bag takes a 2D input with no offsets, or a 1D input with 1D offsets"
        )
    bounds = offsets.tolist() if include_last_offset else [*offsets.tolist(), len(input)]
    if (len(bounds) > 1 and bounds[0]) or bounds != sorted(bounds) or bounds[-1] > len(input):
        raise RuntimeError(
            f"offsets must rise from 0 to at most the input's length, but got {offsets.tolist()}"
        )
    count = len(bounds) - 1
    return wrap(np.arange(count).repeat(np.diff(bounds))), count


@op
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    require_real("embedding_bag", weight)
    if input.is_floating_point() and not weight.is_floating_point():
        warn("The argument order embedding_bag(weight, input) is deprecated: give input first.")
        input, weight = weight, input
    if mode not in ("sum", "mean", "max"):
        raise ValueError("mode has to be one of sum, mean or max")
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(
            "embedding_bag: per_sample_weights is only supported for mode='sum'"
        )
    bags, count = _bags(input, offsets, include_last_offset)
    indices = input.reshape(-1)[: len(bags)]
    rows = embedding(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        if per_sample_weights.shape != input.shape:
            raise ValueError(
                "embedding_bag: per_sample_weights must have the same shape as the input"
            )
        rows = rows * per_sample_weights.reshape(-1, 1)[: len(bags)]
    if padding_idx is not None:
        is_kept = indices != padding_idx % len(weight)
        rows, bags = rows[is_kept], bags[is_kept]
    empty, reduce = rows.new_zeros(count, weight.size(1)), "amax" if mode == "max" else mode
    return empty.scatter_reduce(
        0, bags[:, None].expand(rows.shape), rows, reduce, include_self=False
    )


@constant
def one_hot(tensor: Tensor, num_classes: int = -1) -> Values:
    classes = tensor._array
    if classes.dtype != INT64:
        raise RuntimeError("one_hot is only applicable to index tensor of type LongTensor.")
    if num_classes == -1:
        if not classes.size:
            raise RuntimeError("Can not infer total number of classes from empty tensor.")
        num_classes = classes.max() + 1
    if classes.size and not 0 <= classes.min() <= classes.max() < num_classes:
        raise RuntimeError("Class values must be non-negative and smaller than num_classes.")
    return (classes[..., None] == np.arange(num_classes)).astype(INT64)


@op
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A boolean mask says where attention is allowed. A query with no such place gives zeros."""
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise RuntimeError("Expected query, key, and value to all be at least 2 dimensional")
    require_same_type("scaled_dot_product_attention", query, key, value)
    if enable_gqa:
        key = key.repeat_interleave(query.size(-3) // key.size(-3), -3)
        value = value.repeat_interleave(query.size(-3) // value.size(-3), -3)
    if is_causal:
        if attn_mask is not None:
            raise RuntimeError("Explicit attn_mask should not be set when is_causal=True")
        attn_mask = wrap(np.tri(query.size(-2), key.size(-2), dtype=bool))
    scale = 1 / math.sqrt(query.size(-1) or 1) if scale is None else scale
    scores = (query * scale) @ key.transpose(-2, -1)
    if attn_mask is not None:
        if not attn_mask.is_floating_point():
            attn_mask = scores.new_zeros(()).where(attn_mask, -math.inf)
        scores = scores + attn_mask
    return dropout(_softmax(scores, -1, masked_rows_are_zero=True), dropout_p) @ value
