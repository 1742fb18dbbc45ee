"""Random tensors."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, TypeAlias, Unpack, cast

import numpy as np

from autograd_core import dtypes
from autograd_core.autograd.grad_mode import no_grad
from autograd_core.dtypes import (
    BY_NUMPY_TYPE,
    FLOAT32,
    FLOAT64,
    FLOAT_KINDS,
    INT64,
    NumpyType,
    real_type,
)
from autograd_core.memory import Array, real_pairs
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Out, Values, constant, op, primitive, zero_gradient
from autograd_core.ops.factories import LikeOptions, Options, create, create_like, read_shape
from autograd_core.ops.inplace import inplace
from autograd_core.ops.promotion import common_type, values_of
from autograd_core.random import Generator, default_generator
from autograd_core.shapes import Ints, Shape, broadcast_shapes
from autograd_core.tensor_base import Operand, is_tensor, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "bernoulli", "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn",
    "randn_like", "randperm",
]  # fmt: skip

Source: TypeAlias = Generator | None


def _check_real(dtype: NumpyType) -> None:
    if dtype.kind not in FLOAT_KINDS:
        raise NotImplementedError(f"sampling is not implemented for '{dtypes.legacy_name(dtype)}'")


def _uniform_values(generator: Source, shape: Shape, dtype: NumpyType) -> Array:
    if dtype.kind == "c":
        return _uniform_values(generator, (*shape, 2), real_type(dtype)).view(dtype)[..., 0]
    _check_real(dtype)
    return (generator or default_generator).uniform(math.prod(shape), dtype).reshape(shape)


def _normal_values(generator: Source, shape: Shape, dtype: NumpyType) -> Array:
    if dtype.kind == "c":
        # Each part has half of the variance.
        parts = _normal_values(generator, (*shape, 2), real_type(dtype)) * math.sqrt(0.5)
        return parts.view(dtype)[..., 0]
    _check_real(dtype)
    return (generator or default_generator).normal(math.prod(shape), dtype).reshape(shape)


def _integers(generator: Source, low: int, high: int, shape: Shape, dtype: NumpyType) -> Array:
    if low >= high:
        raise RuntimeError(
            f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}"
        )
    words = (generator or default_generator).words(math.prod(shape), high - low >= 2**28)
    return np.asarray((words % np.uint64(high - low)).astype(INT64) + low, dtype).reshape(shape)


@op
def rand(
    *sizes: Ints,
    size: Ints | None = None,
    generator: Source = None,
    out: Out = None,
    **options: Unpack[Options],
) -> Tensor:
    return create(functools.partial(_uniform_values, generator, read_shape(sizes, size)), **options)


@op
def randn(
    *sizes: Ints,
    size: Ints | None = None,
    generator: Source = None,
    out: Out = None,
    **options: Unpack[Options],
) -> Tensor:
    return create(functools.partial(_normal_values, generator, read_shape(sizes, size)), **options)


@op
def randint(
    low: int = 0,
    high: Ints | None = None,
    size: Ints | None = None,
    *,
    generator: Source = None,
    out: Out = None,
    **options: Unpack[Options],
) -> Tensor:
    """`low` may be left out, also by position."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    build = functools.partial(_integers, generator, low, cast(int, high), read_shape((), size))
    return create(build, INT64, **options)


@op
def randperm(
    n: int, *, generator: Source = None, out: Out = None, **options: Unpack[Options]
) -> Tensor:
    order = list(range(*read_shape((n,))))
    for position, word in enumerate((generator or default_generator).words(max(n - 1, 0)).tolist()):
        other = position + word % (n - position)
        order[position], order[other] = order[other], order[position]
    return create(functools.partial(np.array, order), INT64, **options)


@op
def rand_like(input: Tensor, *, generator: Source = None, **options: Unpack[LikeOptions]) -> Tensor:
    return create_like(input, functools.partial(_uniform_values, generator), options)


@op
def randn_like(
    input: Tensor, *, generator: Source = None, **options: Unpack[LikeOptions]
) -> Tensor:
    return create_like(input, functools.partial(_normal_values, generator), options)


@op
def randint_like(
    input: Tensor, low: int = 0, high: int | None = None, **options: Unpack[LikeOptions]
) -> Tensor:
    bounds = (0, low) if high is None else (low, high)
    return create_like(input, functools.partial(_integers, None, *bounds), options)


@primitive("BernoulliBackward0", input=zero_gradient)
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Source = None, out: Out = None
) -> Values:
    chances = input._array if p is None else np.asarray(p)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise RuntimeError("bernoulli expects all probabilities to be in [0, 1]")
    draws = _uniform_values(generator, input.shape, FLOAT64 if chances.itemsize == 8 else FLOAT32)
    return (draws < chances).astype(input._array.dtype)


def _bernoulli(input: Tensor, p: float = 0.5, *, generator: Source = None) -> Tensor:
    return bernoulli(input, p, generator=generator)


@primitive("UniformBackward0", input=zero_gradient)
@takes_complex
def _uniform(input: Tensor, a: float = 0, b: float = 1, *, generator: Source = None) -> Values:
    if a > b:
        raise RuntimeError(f"uniform_ expects to return a [from, to) range, but found {a} > {b}")
    dtype = input._array.dtype
    if input.is_complex():
        parts = _uniform(wrap(real_pairs(input._array)), a, b, generator=generator)
        return parts._array.view(dtype)[..., 0]
    unit = _uniform_values(generator, input.shape, dtype).astype(FLOAT64)
    return (unit * (dtype.type(b) - dtype.type(a)) + dtype.type(a)).astype(dtype)


@primitive("NormalBackward0", input=zero_gradient)
@takes_complex
def _normal(input: Tensor, mean: float = 0, std: float = 1, *, generator: Source = None) -> Values:
    if std < 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    shift = complex(mean, mean) if input.is_complex() else float(mean)
    return _normal_values(generator, input.shape, input._array.dtype) * float(std) + shift


@primitive("ExponentialBackward0", input=zero_gradient)
def _exponential(input: Tensor, lambd: float = 1, *, generator: Source = None) -> Values:
    _check_real(input._array.dtype)
    if lambd <= 0:
        raise RuntimeError(f"exponential_ expects lambda > 0.0, but found lambda={lambd}")
    waits = -np.log1p(-_uniform_values(generator, input.shape, FLOAT64)) / lambd
    return waits.astype(input._array.dtype)


@op
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Ints | None = None,
    *,
    generator: Source = None,
    out: Out = None,
    **options: Unpack[Options],
) -> Tensor:
    """Without `size`, the shape is that of the tensors among `mean` and `std`."""
    if not (values_of(std, FLOAT64) >= 0).all():
        raise RuntimeError("normal expects all elements of std >= 0.0")
    if size is None:
        size = broadcast_shapes(*(each.shape for each in (mean, std) if is_tensor(each)))
        options.setdefault("dtype", BY_NUMPY_TYPE[common_type(mean, std)])
    noise = randn(size, generator=generator, **options)
    with no_grad():
        return noise.mul_(std).add_(mean)


@constant
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Source = None,
    out: Out = None,
) -> Values:
    weights = values_of(input, FLOAT64)
    if (
        input.ndim not in (1, 2)
        or num_samples < 1
        or (num_samples > input.size(-1) and not replacement)
    ):
        raise RuntimeError(f"cannot draw {num_samples} samples from shape {list(input.shape)}")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.sum(-1).all()):
        raise RuntimeError(
            "probability tensor contains either `inf`, `nan` or element < 0, or sums to 0"
        )
    if replacement and num_samples > 1:
        draws = _uniform_values(generator, (*weights.shape[:-1], num_samples), FLOAT64)
        bounds = weights.cumsum(-1) / weights.sum(-1, keepdims=True)
        rows = zip(np.atleast_2d(bounds), np.atleast_2d(draws), strict=True)
        return np.reshape([row[:-1].searchsorted(each) for row, each in rows], draws.shape)
    # A race: each class arrives after an exponential wait, sooner the more it weighs.
    waits = -np.log1p(-_uniform_values(generator, weights.shape, FLOAT64))
    return np.argsort(-weights / waits, -1)[..., :num_samples].copy()


def _random(
    input: Tensor, low: int, high: int | None = None, *, generator: Source = None
) -> Tensor:
    bounds = (0, low) if high is None else (low, high)
    return wrap(_integers(generator, *bounds, input.shape, input._array.dtype))


class SamplingMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    multinomial = multinomial
    random_ = inplace(_random)
    bernoulli, bernoulli_ = bernoulli, inplace(_bernoulli)
    exponential_ = inplace(_exponential)
    normal_ = inplace(_normal)
    uniform_ = inplace(_uniform)
