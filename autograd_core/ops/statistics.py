"""Measures of spread and size: variances, norms and distances."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import INEXACT_KINDS, double_type, numpy_type_of, real_type
from autograd_core.memory import Array, row_major
from autograd_core.ops.complex_numbers import view_as_complex, view_as_real
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Out, Values, multi_primitive, op, primitive, zero_gradient
from autograd_core.ops.inplace import with_copying_inplace
from autograd_core.ops.joining import cat
from autograd_core.ops.promotion import (
    as_float_type,
    compute,
    require_floating,
    require_same_type,
    values_of,
)
from autograd_core.ops.reductions import keep_dims, reduced_count
from autograd_core.ops.unary import _masked
from autograd_core.shapes import Dims, Shape, as_ints, broadcast_shapes, reduced_axes, with_size
from autograd_core.summation import accurate_sum
from autograd_core.tensor_base import is_inexact
from autograd_core.warn import warn

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "cdist", "corrcoef", "cov", "norm", "renorm", "std", "var", "var_mean",
]  # fmt: skip


def _read_options(
    input: Tensor, dim: Dims | bool, unbiased: bool | None, correction: float | None
) -> tuple[Dims, float]:
    """The dimensions and the correction. The old form `var(input, False)` gives no dimension."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError("give either `unbiased` or `correction`, not both")
    if not is_inexact(input):
        raise RuntimeError("std and var only support floating point and complex dtypes")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    if reduced_count(input.shape, dim) <= correction:
        warn("var(): degrees of freedom is <= 0.")
    return dim, correction


def _squared_size(x: Array) -> Values:
    return np.square(x.real) + np.square(x.imag) if x.dtype.kind == "c" else np.square(x)


def _moments(input: Tensor, dim: Dims, correction: float, keepdim: bool) -> tuple[Values, Values]:
    # In double precision the mean of equal values is exact, so that their variance is exactly 0.
    x = row_major(values_of(input, double_type(input._array.dtype)))
    axes = reduced_axes(dim, input.ndim)
    count = reduced_count(x.shape, dim)
    mean = x.sum(axes, keepdims=True) / count
    variance = _squared_size(x - mean).sum(axes, keepdims=keepdim) / max(count - correction, 0)
    return variance, mean.reshape(variance.shape)


def _variance_gradient(grad: Tensor, input: Tensor, dim: Dims, correction: float) -> Tensor:
    freedom = reduced_count(input.shape, dim) - correction
    precise = dtypes.promote_types(input.dtype, dtypes.float64)
    centred = input - input.mean(dim, True, dtype=precise).to(input.dtype)
    slope = 2 / freedom * centred if freedom > 0 else math.inf * centred.abs()
    return keep_dims(grad, input.shape, dim) * slope


@op
def var(
    input: Tensor,
    dim: Dims | bool = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Out = None,
) -> Tensor:
    return _var(input, *_read_options(input, dim, unbiased, correction), keepdim)


@primitive("VarBackward0", input=_variance_gradient)
@takes_complex
def _var(input: Tensor, dim: Dims, correction: float, keepdim: bool) -> Values:
    return _moments(input, dim, correction, keepdim)[0].astype(real_type(input._array.dtype))


@op
def std(
    input: Tensor,
    dim: Dims | bool = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Out = None,
) -> Tensor:
    return _std(input, *_read_options(input, dim, unbiased, correction), keepdim)


@primitive(
    "StdBackward0",
    input=lambda grad, input, result, dim, correction: _variance_gradient(
        _masked(grad / (result * 2), result != 0), input, dim, correction
    ),
)
@takes_complex
def _std(input: Tensor, dim: Dims, correction: float, keepdim: bool) -> Values:
    return np.sqrt(_moments(input, dim, correction, keepdim)[0]).astype(
        real_type(input._array.dtype)
    )


@op
def var_mean(
    input: Tensor,
    dim: Dims | bool = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, ...]:
    return _var_mean(input, *_read_options(input, dim, unbiased, correction), keepdim)


def _var_mean_gradient(
    grads: Sequence[Tensor | None], input: Tensor, dim: Dims, correction: float
) -> Tensor:
    of_variance, of_mean = grads
    total = zero_gradient(input)
    if of_variance is not None:
        total = total + _variance_gradient(of_variance, input, dim, correction)
    if of_mean is not None:
        total = total + keep_dims(of_mean, input.shape, dim) / reduced_count(input.shape, dim)
    return total


@multi_primitive("VarMeanBackward0", ("variance", "mean"), 2, input=_var_mean_gradient)
@takes_complex
def _var_mean(input: Tensor, dim: Dims, correction: float, keepdim: bool) -> Values:
    variance, mean = _moments(input, dim, correction, keepdim)
    return variance.astype(real_type(input._array.dtype)), mean.astype(input._array.dtype)


def _p_norm(x: Array, p: float, axes: Shape, keepdim: bool) -> Values:
    if p == 2:
        return np.sqrt(accurate_sum(_squared_size(x), axes, keepdim))
    if p == 0:
        return (x != 0).sum(axes, keepdims=keepdim).astype(real_type(x.dtype))
    if math.isinf(p):
        return (np.max if p > 0 else np.min)(np.abs(x), axes, keepdims=keepdim)
    return accurate_sum(np.abs(x) ** p, axes, keepdim) ** (1 / p)


def _norm_gradient(
    grad: Tensor, input: Tensor, result: Tensor, ord: float, dim: Dims
) -> Tensor | None:
    """Zero where the norm has a corner."""
    grad, norm = keep_dims(grad, input.shape, dim), keep_dims(result, input.shape, dim)
    if ord == 0:
        return None
    if ord == 1:
        return input.sgn() * grad
    if ord == 2:
        return grad * _masked(input / norm, norm != 0)
    if math.isinf(ord):
        attains = (input.abs() == norm) | input.isnan()
        return input.sgn() * (grad / attains.sum(dim, True) * attains)
    slope = input.sgn() * _masked(input.abs() ** (ord - 1), input != 0)
    if ord < 1:
        return slope * grad * norm ** (1 - ord)
    return slope * _masked(grad / norm ** (ord - 1), norm != 0)


@primitive("LinalgVectorNormBackward0", input=_norm_gradient)
@takes_complex
def _vector_norm(
    input: Tensor, ord: float, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None
) -> Values:
    result_type = numpy_type_of(dtype, input._array.dtype)
    if not is_inexact(input) or result_type.kind not in INEXACT_KINDS:
        raise RuntimeError(
            "linalg.vector_norm: Expected a floating point tensor as input. "
            f"Got {input.dtype.legacy_name}"
        )
    if input.is_complex() != (result_type.kind == "c"):
        raise RuntimeError("linalg.vector_norm: dtype should be complex for complex inputs only")
    axes = reduced_axes(dim, input.ndim)
    if (ord < 0 or ord == math.inf) and not reduced_count(input.shape, axes):
        raise RuntimeError(f"linalg.vector_norm cannot compute the {ord} norm of no elements")
    return row_major(compute(lambda x: _p_norm(x, ord, axes, keepdim), result_type, input))


@op
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    out: Out = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    if p == "nuc":
        from autograd_core.linalg import matrix_norm

        return matrix_norm(
            input, "nuc", (-2, -1) if dim is None else as_ints(dim), keepdim, dtype=dtype
        )
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"only valid string values are 'fro' and 'nuc', found {p}")
    return _vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype)


@op
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """Distances between rows. Each `compute_mode` gives the exact result, by differences."""
    if "use_mm_for_euclid_dist" not in compute_mode:
        raise ValueError(f"{compute_mode} is not a valid value for compute_mode")
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or p < 0:
        raise RuntimeError(
            "cdist expects matrices with the same number of columns and a non-negative p, but got "
            f"X1: {list(x1.shape)}, X2: {list(x2.shape)} and p={p}"
        )
    require_floating("cdist", x1)
    require_same_type("cdist", x1, x2)
    return _cdist(x1, x2, p)


def _row_blocks(x1: Tensor, x2: Tensor) -> list[slice]:
    """Ranges of the rows of `x1`, whose offsets from all the rows of `x2` fit into a few MB."""
    batch = broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    step = max(2**19 // max(batch.numel() * x2.shape[-2:].numel(), 1), 1)
    return [slice(start, start + step) for start in range(0, max(x1.size(-2), 1), step)]


def _cdist_gradients(
    grad: Tensor, needs: Sequence[bool], x1: Tensor, x2: Tensor, result: Tensor, p: float
) -> tuple[Tensor, Tensor]:
    of_rows, of_x2 = [], zero_gradient(x2)
    for rows in _row_blocks(x1, x2):
        offsets = x1[..., rows, None, :] - x2.unsqueeze(-3)
        found = _norm_gradient(grad[..., rows, :], offsets, result[..., rows, :], p, -1)
        found = zero_gradient(offsets) if found is None else found
        of_rows.append(found.sum(-2))
        of_x2 = of_x2 - found.sum(-3)
    return cat(of_rows, -2), of_x2


@primitive("CdistBackward0", x1=_cdist_gradients, x2=_cdist_gradients)
def _cdist(x1: Tensor, x2: Tensor, p: float) -> Values:
    blocks = []
    for rows in _row_blocks(x1, x2):
        offsets = x1._array[..., rows, None, :] - x2._array[..., None, :, :]
        blocks.append(_p_norm(offsets, p, (offsets.ndim - 1,), False))
    return row_major(np.concatenate(blocks, -2))


@op
def renorm(input: Tensor, p: float, dim: int, maxnorm: float, *, out: Out = None) -> Tensor:
    if p <= 0 or maxnorm < 0 or input.ndim < 2:
        raise RuntimeError(
            "renorm: expected a positive p, a non-negative maxnorm and at least 2 dimensions, but "
            f"got {p}, {maxnorm} and {input.ndim}"
        )
    if maxnorm == math.inf:
        return input.contiguous().clone()
    others = with_size(range(input.ndim), dim)
    norms = _vector_norm(input, p, others, True, None)
    return input.contiguous() * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)


def _observation_weights(name: str, given: Tensor | None, variables: Tensor) -> Tensor:
    if given is None:
        return variables.new_ones(variables.size(1), dtype=dtypes.int64)
    if given.ndim > 1 or given.numel() != variables.size(1) or (given < 0).any():
        raise RuntimeError(
            f"cov(): expected {name} to hold a non-negative number for each of the "
            f"{variables.size(1)} observations"
        )
    return given.reshape(-1)


@op
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariances of the rows. `fweights` counts each column, and `aweights` weighs it."""
    if input.ndim > 2:
        raise RuntimeError(
            f"cov(): expected input to have two or fewer dimensions but got {input.ndim}"
        )
    variables = input if input.ndim == 2 else input.reshape(1, -1)
    variables = variables.to(dtypes.BY_NUMPY_TYPE[as_float_type(input._array.dtype)])
    if fweights is not None and fweights.is_floating_point():
        raise RuntimeError("cov(): expected fweights to have integral dtype")
    importance = _observation_weights("aweights", aweights, variables)
    weights = _observation_weights("fweights", fweights, variables) * importance
    total = weights.sum()
    freedom = total - correction * (1 if aweights is None else (weights * importance).sum() / total)
    if freedom <= 0:
        warn("cov(): degrees of freedom is <= 0.")
    centred = variables - (variables * weights).sum(1, True) / total
    return (centred.mm((centred * weights).mH.to(centred)) / freedom.clamp_min(0)).squeeze()


@op
def corrcoef(input: Tensor) -> Tensor:
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    ratios = covariances / deviations.unsqueeze(1) / deviations
    if ratios.is_complex():
        return view_as_complex(view_as_real(ratios).clamp(-1, 1).contiguous())
    return ratios.clamp(-1, 1)


class StatisticsMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    corrcoef = corrcoef
    cov = cov
    renorm, renorm_ = with_copying_inplace(renorm)
    norm = norm
    std = std
    var = var
