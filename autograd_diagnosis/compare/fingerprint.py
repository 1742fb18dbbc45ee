"""A few numbers that stand for a tensor, and from which the distance of two can be estimated.

A fingerprint is an array of float64. It starts with five sums that ignore the order of the
elements, and ends with projections on fixed random signs. Recordings store it, so any change to
how it is computed needs a new version of their format.
"""

import functools
import hashlib
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Fingerprint: TypeAlias = NDArray[np.float64]

COUNT, SUM, SUM_OF_SIZES, SUM_OF_SQUARES, SUM_OF_SIGNED_SQUARES = range(5)
SUMS = 5
PROJECTIONS = 16
LENGTH = SUMS + PROJECTIONS

_SMALL = 2048  # Up to this many elements are projected in one product.
_SIDE = 256  # A larger tensor is read in square blocks, which fit into the processor's cache.
# These stand in for what has no size. A mask's -1e9 counts as -inf, or it would hide the rest.
_FOR_NAN, _FOR_INF, _FOR_MASKED = 2.718, 3.142, -1.618
_MASK_LEVEL = -9000.0


def take(values: NDArray[Any]) -> Fingerprint:
    """Return the fingerprint of an array's elements, in the order of its indices."""
    flat = values.reshape(-1)
    if flat.dtype.kind == "c":
        flat = np.stack([flat.real, flat.imag], axis=1).reshape(-1)
    with np.errstate(all="ignore"):
        found = _take(flat)
        squares = found[SUM_OF_SQUARES]
        if not squares < _MASK_LEVEL**2:
            cleaned = _without_extremes(flat, may_be_masked=values.ndim > 1)
            return found if cleaned is None else _take(cleaned)
        if flat.size > _SMALL and squares < 1e-25 and found[SUM_OF_SIZES]:
            return _take(flat.astype(np.float64))  # The squares have underflowed.
    return found


def of_number(number: float) -> Fingerprint:
    return take(np.array(number))


def zeros(count: float) -> Fingerprint:
    found = np.zeros(LENGTH)
    found[COUNT] = count
    return found


def norm(fingerprint: Fingerprint) -> float:
    return math.sqrt(fingerprint[SUM_OF_SQUARES])


def rms(fingerprint: Fingerprint) -> float:
    """Return the size of a typical element."""
    return math.sqrt(fingerprint[SUM_OF_SQUARES] / (fingerprint[COUNT] or 1))


def distance(first: Fingerprint, second: Fingerprint) -> float:
    """Estimate the norm of the difference of two tensors, to about a fifth."""
    apart = first[SUMS:] - second[SUMS:]
    return math.sqrt(apart.dot(apart) / PROJECTIONS)


def relative_distance(first: Fingerprint, second: Fingerprint) -> float:
    size = max(norm(first), norm(second))
    return distance(first, second) / size if size else 0.0


def unordered_distance(first: Fingerprint, second: Fingerprint) -> float:
    """Return a distance that two tensors have at least, however their elements are ordered."""
    count, total, sizes, squares, signed = first[:SUMS].tolist()
    _, other_total, other_sizes, other_squares, other_signed = second[:SUMS].tolist()
    norms = math.sqrt(squares), math.sqrt(other_squares)
    return float(
        max(
            max(abs(total - other_total), abs(sizes - other_sizes)) / math.sqrt(count or 1),
            abs(norms[0] - norms[1]),
            abs(signed - other_signed) / (sum(norms) or 1),
        )
    )


def scaled(fingerprint: Fingerprint, factor: float) -> Fingerprint:
    """Return the fingerprint of the tensor times a positive factor."""
    found = fingerprint * factor
    found[COUNT] = fingerprint[COUNT]
    found[[SUM_OF_SQUARES, SUM_OF_SIGNED_SQUARES]] *= factor
    return found


def added(first: Fingerprint, second: Fingerprint, sign: int = 1) -> Fingerprint:
    """Return a fingerprint for a sum or a difference. Its norm is only an estimate."""
    found = first + sign * second
    found[COUNT] = first[COUNT]
    found[SUM_OF_SIZES] = found[SUM_OF_SIGNED_SQUARES] = 0.0
    found[SUM_OF_SQUARES] = found[SUMS:].dot(found[SUMS:]) / PROJECTIONS
    return found


def joined(fingerprints: Iterable[Fingerprint]) -> Fingerprint:
    """Return a fingerprint for the elements of several tensors. It knows nothing of their order."""
    found = np.zeros(LENGTH)
    for each in fingerprints:
        found[:SUMS] += each[:SUMS]
    return found


def to_bytes(fingerprint: Fingerprint) -> bytes:
    return fingerprint.astype("<f8", copy=False).tobytes()


def from_bytes(stored: bytes) -> Fingerprint:
    return np.frombuffer(stored, "<f8")


def _take(flat: NDArray[Any]) -> Fingerprint:
    if flat.size <= _SMALL:
        values = flat.astype(np.float64)
        sizes = np.abs(values)
        found: Fingerprint = values.dot(_SMALL_COLUMNS[: flat.size])
        found[COUNT], found[SUM_OF_SIZES] = flat.size, sizes.dot(_ONES[: flat.size])
        found[SUM_OF_SQUARES], found[SUM_OF_SIGNED_SQUARES] = values.dot(values), values.dot(sizes)
        return found
    found = np.zeros(LENGTH)
    dtype = np.float32 if flat.dtype.kind != "i" and flat.itemsize <= 4 else np.float64
    starts = range(0, flat.size, _SIDE**2)
    scratch = np.empty((_SIDE, _SIDE), dtype)
    for start, signs in zip(starts, _signs("blocks", len(starts)), strict=True):
        block = _take_block(flat[start : start + _SIDE**2].astype(dtype, copy=False), scratch)
        block[SUMS:] *= signs
        found += block
    return found


def _take_block(values: NDArray[Any], scratch: NDArray[Any]) -> Fingerprint:
    """An element's sign is that of its column times that of its row. Rows add up in float64."""
    count = values.size
    if count % _SIDE:
        values = np.concatenate([values, np.zeros(-count % _SIDE, values.dtype)])
    rows = values.reshape(-1, _SIDE)
    sizes = np.abs(rows, out=scratch[: len(rows)])
    columns = _columns(_SIDE, rows.dtype.char)
    projected = rows.dot(columns)
    by_row = [
        projected[:, 0],
        sizes.dot(np.ones(_SIDE, rows.dtype)),
        np.einsum("ij,ij->i", rows, rows),
        np.einsum("ij,ij->i", rows, sizes),
    ]
    found = np.empty(LENGTH)
    found[COUNT], found[SUM:SUMS] = count, np.sum(by_row, axis=1, dtype=np.float64)
    found[SUMS:] = np.einsum("ij,ij->j", projected[:, 1:], _signs("rows", _SIDE)[: len(rows)])
    return found


def _without_extremes(flat: NDArray[Any], may_be_masked: bool) -> NDArray[Any] | None:
    """Return a copy with ordinary numbers for NaN, inf and a mask, or None if there is no need."""
    if flat.dtype.kind != "f":
        return None
    least, greatest = float(flat.min()), float(flat.max())
    if least > _MASK_LEVEL and greatest < 1e15:
        return None
    # Squares overflow float32 from 1e19 on.
    values: NDArray[Any] = flat.astype(
        np.float32 if greatest < 1e15 and flat.itemsize <= 4 else np.float64
    )
    if greatest < math.inf:
        np.putmask(values, values == -math.inf, _FOR_MASKED)  # This is the quicker by far.
    else:
        np.nan_to_num(values, copy=False, nan=_FOR_NAN, posinf=_FOR_INF, neginf=_FOR_MASKED)
    is_masked = values < _MASK_LEVEL
    if may_be_masked and is_masked.any():
        rest = np.where(is_masked, 0, values)
        if max(rest.max(), -rest.min()) < -_MASK_LEVEL / 10:
            values[is_masked] = _FOR_MASKED
            return values
    if values.min() > -1e15 and values.dtype == np.float32:
        return values
    return values.astype(np.float64, copy=False).clip(-1e100, 1e100)


@functools.cache
def _columns(count: int, dtype: str) -> NDArray[Any]:
    """Return a column of ones, which gives the sum, and then the signs."""
    return np.concatenate([np.ones((count, 1)), _signs("columns", count)], axis=1).astype(dtype)


@functools.lru_cache(maxsize=64)
def _signs(name: str, count: int) -> NDArray[np.float64]:
    """These come from a hash, as NumPy's generators may change from one release to the next."""
    digest = hashlib.shake_128(name.encode()).digest(count * PROJECTIONS // 8)
    return np.unpackbits(np.frombuffer(digest, np.uint8)).reshape(count, PROJECTIONS) * 2.0 - 1


_ONES = np.ones(_SMALL)
# One product with these gives a fingerprint that has its sum and its projections in place.
_SMALL_COLUMNS = np.concatenate([np.ones((_SMALL, SUMS)), _signs("columns", _SMALL)], axis=1)
