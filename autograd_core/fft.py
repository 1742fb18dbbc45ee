"""Discrete Fourier transforms, as `torch.fft`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, Unpack

import numpy as np

from autograd_core.dtypes import BY_NUMPY_TYPE, HALF_TYPES, complex_type
from autograd_core.memory import Array
from autograd_core.ops.define import Out, op
from autograd_core.ops.factories import Options, create
from autograd_core.ops.fourier import (
    _complex_to_complex,
    _half_spectrum_to_real,
    _real_to_half_spectrum,
)
from autograd_core.ops.promotion import as_float_type
from autograd_core.ops.slicing import _pad_part
from autograd_core.shapes import Dims, Shape, as_ints, with_size, wrap_dims
from autograd_core.unsupported import missing_from

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2",
    "rfftfreq", "rfftn",
]  # fmt: skip

# The signal's length along each transformed dimension. -1 keeps the input's.
Sizes: TypeAlias = Sequence[int] | None
# The direction that divides by the length: "backward" (the default), "forward", or "ortho" (both).
Norm: TypeAlias = str | None


def _axes_and_sizes(
    input: Tensor, s: Sizes, dim: Dims, is_half_spectrum: bool = False
) -> tuple[Shape, Shape]:
    """The dimensions to transform, and the signal's length along each."""
    if s is not None and len(s) > input.ndim:
        raise RuntimeError(f"Got shape with {len(s)} values but input has {input.ndim} dimensions")
    if dim is None:
        dim = range(-(input.ndim if s is None else len(s)), 0)
    axes = wrap_dims([input._existing_dim(each) for each in as_ints(dim)], input.ndim)
    given = (-1,) * len(axes) if s is None else as_ints(s)
    if len(given) != len(axes):
        raise RuntimeError("When given, dim and shape arguments must have the same length")
    present = [input.size(axis) for axis in axes]
    if is_half_spectrum and axes:
        present[-1] = 2 * (present[-1] - 1)
    sizes = tuple(own if size == -1 else size for size, own in zip(given, present, strict=True))
    if min(sizes, default=1) < 1:
        raise RuntimeError(f"Invalid number of data points ({min(sizes)}) specified")
    return axes, sizes


def _resized(input: Tensor, axes: Shape, sizes: Shape) -> Tensor:
    """Cut the input, or fill it up with zeros."""
    for axis, size in zip(axes, sizes, strict=True):
        if size < input.size(axis):
            input = input.narrow(axis, 0, size)
        elif size > input.size(axis):
            shape = with_size(input.shape, axis, size)
            input = _pad_part(input, shape, axis, slice(input.size(axis)))
    return input


def _scale(norm: Norm, sizes: Shape, direction: str) -> float:
    if norm not in (None, "backward", "forward", "ortho"):
        raise RuntimeError(f'Invalid normalization mode: "{norm}"')
    if norm == "ortho":
        return 1 / math.sqrt(math.prod(sizes))
    return 1 / math.prod(sizes) if (norm or "backward") == direction else 1.0


def _promoted(input: Tensor, to_complex: bool) -> Tensor:
    dtype = as_float_type(input._array.dtype)
    if dtype in HALF_TYPES:
        raise RuntimeError(f"Unsupported dtype {input.dtype.legacy_name}")
    return input.to(BY_NUMPY_TYPE[complex_type(dtype) if to_complex else dtype])


def _full(input: Tensor, s: Sizes, dim: Dims, norm: Norm, direction: str) -> Tensor:
    axes, sizes = _axes_and_sizes(input, s, dim)
    signal = _resized(_promoted(input, True), axes, sizes)
    return _complex_to_complex(signal, axes, _scale(norm, sizes, direction), direction != "forward")


def _from_real(input: Tensor, s: Sizes, dim: Dims, norm: Norm, direction: str) -> Tensor:
    axes, sizes = _axes_and_sizes(input, s, dim)
    if input.is_complex() or not axes:
        raise RuntimeError(
            "The transform expects a real input tensor and at least one dimension, but got "
            f"{input.dtype.legacy_name} and {list(axes)}"
        )
    signal = _resized(_promoted(input, False), axes, sizes)
    return _real_to_half_spectrum(signal, axes, _scale(norm, sizes, direction))


def _to_real(input: Tensor, s: Sizes, dim: Dims, norm: Norm, direction: str) -> Tensor:
    axes, sizes = _axes_and_sizes(input, s, dim, is_half_spectrum=True)
    if not axes:
        raise RuntimeError("The transform must have at least one dimension")
    spectrum = _resized(_promoted(input, True), axes, (*sizes[:-1], sizes[-1] // 2 + 1))
    return _half_spectrum_to_real(spectrum, axes, _scale(norm, sizes, direction), sizes)


@op
def fft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return fftn(input, None if n is None else (n,), (dim,), norm)


@op
def fft2(
    input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None, *, out: Out = None
) -> Tensor:
    return fftn(input, s, dim, norm)


@op
def fftn(
    input: Tensor, s: Sizes = None, dim: Dims = None, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return _full(input, s, dim, norm, "forward")


@op
def ifft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return ifftn(input, None if n is None else (n,), (dim,), norm)


@op
def ifft2(
    input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None, *, out: Out = None
) -> Tensor:
    return ifftn(input, s, dim, norm)


@op
def ifftn(
    input: Tensor, s: Sizes = None, dim: Dims = None, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return _full(input, s, dim, norm, "backward")


@op
def rfft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return rfftn(input, None if n is None else (n,), (dim,), norm)


@op
def rfft2(
    input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None, *, out: Out = None
) -> Tensor:
    return rfftn(input, s, dim, norm)


@op
def rfftn(
    input: Tensor, s: Sizes = None, dim: Dims = None, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return _from_real(input, s, dim, norm, "forward")


@op
def irfft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return irfftn(input, None if n is None else (n,), (dim,), norm)


@op
def irfft2(
    input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None, *, out: Out = None
) -> Tensor:
    return irfftn(input, s, dim, norm)


@op
def irfftn(
    input: Tensor, s: Sizes = None, dim: Dims = None, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return _to_real(input, s, dim, norm, "backward")


@op
def hfft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return hfftn(input, None if n is None else (n,), (dim,), norm)


@op
def hfft2(
    input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None, *, out: Out = None
) -> Tensor:
    return hfftn(input, s, dim, norm)


@op
def hfftn(
    input: Tensor, s: Sizes = None, dim: Dims = None, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return _to_real(input.conj(), s, dim, norm, "forward")


@op
def ihfft(
    input: Tensor, n: int | None = None, dim: int = -1, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return ihfftn(input, None if n is None else (n,), (dim,), norm)


@op
def ihfft2(
    input: Tensor, s: Sizes = None, dim: Dims = (-2, -1), norm: Norm = None, *, out: Out = None
) -> Tensor:
    return ihfftn(input, s, dim, norm)


@op
def ihfftn(
    input: Tensor, s: Sizes = None, dim: Dims = None, norm: Norm = None, *, out: Out = None
) -> Tensor:
    return _from_real(input, s, dim, norm, "backward").conj()


def _shift(input: Tensor, dim: Dims, sign: int) -> Tensor:
    axes = tuple(range(input.ndim)) if dim is None else as_ints(dim)
    return input.roll([sign * (input.size(axis) // 2) for axis in axes], axes)


@op
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    return _shift(input, dim, 1)


@op
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    return _shift(input, dim, -1)


def _frequencies(cycles: Array, duration: float, options: Options) -> Tensor:
    return create(lambda dtype: (cycles / duration).astype(dtype), **options)


@op
def fftfreq(n: int, d: float = 1.0, *, out: Out = None, **options: Unpack[Options]) -> Tensor:
    return _frequencies(np.fft.ifftshift(np.arange(n) - n // 2), n * d, options)


@op
def rfftfreq(n: int, d: float = 1.0, *, out: Out = None, **options: Unpack[Options]) -> Tensor:
    return _frequencies(np.arange(n // 2 + 1), n * d, options)


globals()["__getattr__"] = missing_from(__name__)
