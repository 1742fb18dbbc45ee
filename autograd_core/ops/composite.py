"""Everyday ops that are a few lines of other ops."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core import dtypes
from autograd_core.ops.arithmetic import check_divisor
from autograd_core.ops.complex_support import require_real
from autograd_core.ops.define import Out, Values, constant, named, op, primitive, same_gradient
from autograd_core.ops.inplace import with_copying_inplace, with_inplace
from autograd_core.ops.joining import cat
from autograd_core.ops.promotion import promoted
from autograd_core.ops.statistics import var_mean
from autograd_core.ops.views import broadcast_tensors
from autograd_core.shapes import Dims, broadcast_shapes, with_size, wrap_dim
from autograd_core.tensor_base import Operand, is_tensor, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "addbmm", "addmv", "addr", "baddbmm", "bincount", "diff", "dist", "exp2", "fliplr", "flipud",
    "fmod", "frac", "hstack", "index_copy", "index_fill", "inner", "kron", "masked_scatter",
    "meshgrid", "ravel", "std_mean", "take", "take_along_dim", "tensor_split", "tensordot",
    "unique", "vdot", "vstack",
]  # fmt: skip


@op
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend(input, mat.mv(vec), beta, alpha)


@op
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    return _blend(input, batch1.bmm(batch2), beta, alpha)


@op
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    return _blend(input, batch1.bmm(batch2).sum(0), beta, alpha)


@op
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend(input, vec1.outer(vec2), beta, alpha)


def _blend(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    """A zero `beta` leaves `input` out, and its NaN with it."""
    return (product * alpha).add(input.expand_as(product), alpha=beta) if beta else product * alpha


@op
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """`dims` lists the dimensions of each to sum over, or counts a's last and b's first."""
    of_a, of_b = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    for dim_a, dim_b in zip(of_a, of_b, strict=False):
        # A dimension of size 1 broadcasts, so the other can be summed first.
        if a.size(dim_a) == 1:
            b = b.sum(dim_b, True)
        elif b.size(dim_b) == 1:
            a = a.sum(dim_a, True)
    count = len(of_a)
    a, b = a.movedim(of_a, range(-count, 0)), b.movedim(of_b, range(count))
    rows, summed, columns = a.shape[: a.ndim - count], b.shape[:count], b.shape[count:]
    if a.shape != rows + summed:
        raise RuntimeError(
            f"contracted dimensions need to match, but got {list(a.shape[len(rows) :])} and "
            f"{list(summed)}"
        )
    product = a.reshape(rows.numel(), summed.numel()) @ b.reshape(summed.numel(), columns.numel())
    return product.view(rows + columns)


@op
def inner(input: Tensor, other: Tensor, *, out: Out = None) -> Tensor:
    if not (input.ndim and other.ndim):
        return input * other
    if input.size(-1) != other.size(-1):
        raise RuntimeError(
            "inner() the last dimension must match on both input tensors but got shapes "
            f"{list(input.shape)} and {list(other.shape)}"
        )
    return tensordot(input, other, ([-1], [-1]))


@op
def vdot(input: Tensor, other: Tensor, *, out: Out = None) -> Tensor:
    return input.conj().dot(other)


@op
def kron(input: Tensor, other: Tensor, *, out: Out = None) -> Tensor:
    ndim = max(input.ndim, other.ndim)
    coarse, fine = ((1,) * (ndim - each.ndim) + tuple(each.shape) for each in (input, other))
    left = input.reshape([size for length in coarse for size in (length, 1)])
    right = other.reshape([size for length in fine for size in (1, length)])
    return (left * right).contiguous().view([*map(operator.mul, coarse, fine)])


@op
def exp2(input: Tensor) -> Tensor:
    return 2.0**input


@op
def frac(input: Tensor) -> Tensor:
    return input - input.trunc()


@primitive(
    "FmodBackward1",
    input=same_gradient,
    other=lambda grad, input, other: -grad * input.div(other, rounding_mode="trunc"),
)
def fmod(input: Tensor, other: Operand) -> Values:
    """The remainder with the sign of `input`."""
    check_divisor(input, other)
    return promoted(np.fmod, input, other)


@op
def fliplr(input: Tensor) -> Tensor:
    return input.flip(1)


@op
def flipud(input: Tensor) -> Tensor:
    if not input.ndim:
        raise RuntimeError("Input must be >= 1-d.")
    return input.flip(0)


@op
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    if is_tensor(indices_or_sections):
        indices_or_sections = indices_or_sections.tolist()
    length = input.size(dim)
    if isinstance(indices_or_sections, int):
        if indices_or_sections <= 0:
            raise RuntimeError(
                f"number of sections must be larger than 0, got {indices_or_sections}"
            )
        size, longer = divmod(length, indices_or_sections)
        indices_or_sections = [n * size + min(n, longer) for n in range(1, indices_or_sections)]
    before = (slice(None),) * wrap_dim(dim, input.ndim)
    bounds = itertools.pairwise([0, *indices_or_sections, length])
    return tuple(input[*before, start:stop] for start, stop in bounds)


@op
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    if n < 0:
        raise RuntimeError(f"order must be non-negative but got {n}")
    if n and (prepend is not None or append is not None):
        input = cat([each for each in (prepend, input, append) if each is not None], dim)
    for _ in range(min(n, input.size(dim))):
        length = input.size(dim) - 1
        input = input.narrow(dim, 1, length) - input.narrow(dim, 0, length)
    return input


@op
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return (input - other).norm(p)


@op
def std_mean(input: Tensor, dim: Dims = None, **options: Any) -> tuple[Tensor, Tensor]:
    """Takes the options of `var_mean`."""
    return input.std(dim, **options), var_mean(input, dim, **options)[1]


@op
def ravel(input: Tensor) -> Tensor:
    return input.contiguous().view(-1)


@op
def take(input: Tensor, index: Tensor) -> Tensor:
    return input.reshape(-1)[index.reshape(-1)].view(index.shape)


@op
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.reshape(-1).gather(0, indices.reshape(-1))
    indices = indices.where(indices >= 0, indices + input.size(dim))
    others = broadcast_shapes(with_size(input.shape, dim, 1), with_size(indices.shape, dim, 1))
    input, indices = (each.expand(with_size(others, dim, -1)) for each in (input, indices))
    return input.gather(dim, indices)


@op
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    along = with_size((1,) * input.ndim, dim, input.size(dim)) if input.ndim else ()
    chosen = input.new_zeros(along, dtype=dtypes.bool_)
    chosen.view(-1)[index] = True
    return input.masked_fill(chosen, value)


@op
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if not input.ndim:
        return input.scatter(dim, index.reshape(()), source.reshape(()))
    return input.index_put((*(None,) * wrap_dim(dim, input.ndim), index), source)


@op
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    input, mask = broadcast_tensors(input, mask)
    return input.index_put((mask,), source.reshape(-1).narrow(0, 0, int(mask.sum())))


def _unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if not input.ndim:
        return _unfold(input.view(1), dimension, size, step)[0]
    length, strides = input.size(dimension), input.stride()
    if size > length or step <= 0:
        raise RuntimeError(f"cannot unfold size {size} with step {step} from length {length}")
    shape = with_size(input.shape, dimension, (length - size) // step + 1)
    apart = with_size(strides, dimension, strides[dimension] * step)
    return input.as_strided((*shape, size), (*apart, strides[dimension]))


@op
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = [each if each.ndim else each.view(1) for each in tensors]
    return cat(parts, 0 if parts and parts[0].ndim == 1 else 1)


@op
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([each if each.ndim > 1 else each.reshape(1, -1) for each in tensors])


@op
def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    if indexing not in ("ij", "xy"):
        raise RuntimeError(f'meshgrid: indexing must be one of "xy" or "ij", but got {indexing}')
    vectors = tensors if is_tensor(tensors[0]) else tensors[0]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = (with_size((1,) * len(axes), axis, -1) for axis in axes)
    return broadcast_tensors(
        *(each.reshape(shape) for each, shape in zip(vectors, shapes, strict=True))
    )


@constant
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Values:
    counts = np.bincount(input._array, None if weights is None else weights._array, minlength)
    return counts if weights is None else counts.astype(weights._array.dtype)


@op
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Always sorted. It has no gradient."""
    require_real("unique", input)
    values, inverse, counts = np.unique(input._array, False, True, True, dim, equal_nan=False)
    inverse = inverse.reshape(input.shape if dim is None else -1)
    extras = [*map(wrap, itertools.compress((inverse, counts), (return_inverse, return_counts)))]
    return (wrap(values), *extras) if extras else wrap(values)


class CompositeMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    bincount = bincount
    diff = diff
    dist = dist
    fliplr = fliplr
    flipud = flipud
    inner = inner
    kron = kron
    ravel = ravel
    take = take
    take_along_dim = take_along_dim
    tensor_split = tensor_split
    unfold = named("unfold", _unfold)
    unique = unique
    vdot = vdot
    addbmm, addbmm_ = with_copying_inplace(addbmm)
    addmv, addmv_ = with_copying_inplace(addmv)
    addr, addr_ = with_copying_inplace(addr)
    baddbmm, baddbmm_ = with_copying_inplace(baddbmm)
    exp2, exp2_ = with_copying_inplace(exp2)
    fmod, fmod_ = with_inplace(fmod)
    frac, frac_ = with_copying_inplace(frac)
    index_copy, index_copy_ = with_inplace(index_copy)
    index_fill, index_fill_ = with_inplace(index_fill)
    masked_scatter, masked_scatter_ = with_inplace(masked_scatter)
