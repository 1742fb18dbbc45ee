"""Finding and counting values. None of these has a gradient."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import FLOAT64, INT64
from autograd_core.ops.complex_support import require_real
from autograd_core.ops.define import Out, Values, constant, op
from autograd_core.ops.factories import Options, create
from autograd_core.ops.promotion import common_type, require_floating, values_of
from autograd_core.tensor_base import Operand, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "argwhere", "bucketize", "histc", "isin", "searchsorted", "tril_indices", "triu_indices",
    "unique_consecutive",
]  # fmt: skip


@op
def argwhere(input: Tensor) -> Tensor:
    return wrap(np.argwhere(input._array))


@constant
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Values:
    dtype = dtypes.working_type(common_type(elements, test_elements))
    return np.isin(values_of(elements, dtype), values_of(test_elements, dtype), invert=invert)


@constant
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    out: Out = None,
    sorter: Tensor | None = None,
) -> Values:
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"torch.searchsorted(): got side={side!r} with right={right}")
    dtype = dtypes.working_type(common_type(sorted_sequence, input))
    bounds, values = values_of(sorted_sequence, dtype), values_of(input, dtype)
    if not bounds.ndim or (bounds.ndim > 1 and bounds.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            "torch.searchsorted(): boundaries tensor should be 1 dimension or the first N-1 "
            f"dimensions must match the input's, but got {list(bounds.shape)} and "
            f"{list(values.shape)}"
        )
    if sorter is not None:
        bounds = np.take_along_axis(bounds, sorter._array, -1)
    found = np.empty(values.shape, np.int32 if out_int32 else INT64)
    for row in np.ndindex(bounds.shape[:-1]):
        found[row] = bounds[row].searchsorted(
            values[row], "right" if right or side == "right" else "left"
        )
    return found


@op
def bucketize(
    input: Operand,
    boundaries: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    out: Out = None,
) -> Tensor:
    if boundaries.ndim != 1:
        raise RuntimeError(f"boundaries tensor must be 1 dimension, but got dim({boundaries.ndim})")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@constant
def histc(
    input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Out = None
) -> Values:
    require_floating("histc", input)
    values = values_of(input, FLOAT64)
    if min == max and values.size:
        min, max = values.min(), values.max()
    if min == max:
        min, max = min - 1, max + 1
    return np.histogram(values, bins, (min, max))[0].astype(input._array.dtype)


@op
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    require_real("unique_consecutive", input)
    array, axis = (
        (input._array.reshape(-1), 0) if dim is None else (input._array, input._existing_dim(dim))
    )
    slices = np.moveaxis(array, axis, 0)
    is_new = np.ones(len(slices), bool)
    is_new[1:] = (slices[1:] != slices[:-1]).any(tuple(range(1, slices.ndim)))
    runs = is_new.cumsum() - 1
    extras = runs.reshape(input.shape) if dim is None else runs, np.bincount(runs)
    wanted = [*map(wrap, itertools.compress(extras, (return_inverse, return_counts)))]
    values = wrap(array.compress(is_new, axis))
    return (values, *wanted) if wanted else values


@op
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return create(np.array(np.tril_indices(row, offset, col)).astype, INT64, **options)


@op
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return create(np.array(np.triu_indices(row, offset, col)).astype, INT64, **options)


class SearchingMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    argwhere = argwhere
    histc = histc
    unique_consecutive = unique_consecutive
