"""The short-time Fourier transform, its inverse, and the usual windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

import numpy as np

from autograd_core import fft
from autograd_core.dtypes import FLOAT_KINDS, legacy_name, numpy_type_of
from autograd_core.memory import Array
from autograd_core.ops.complex_numbers import view_as_real
from autograd_core.ops.define import Values, op
from autograd_core.ops.factories import Options, create
from autograd_core.ops.padding import pad
from autograd_core.tensor_base import is_inexact, wrap
from autograd_core.warn import warn_once

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "bartlett_window", "blackman_window", "hamming_window", "hann_window", "istft", "kaiser_window",
    "stft",
]  # fmt: skip


def _window(
    shape: Callable[[Array], Values], length: int, periodic: bool, options: Options
) -> Tensor:
    """`shape` of points from 0 to 1. A periodic window leaves the last of them out."""
    dtype = numpy_type_of(options.get("dtype"))
    if length < 0 or dtype.kind not in FLOAT_KINDS:
        raise RuntimeError(
            "a window requires a non-negative window_length and a floating point dtype, but got "
            f"{length} and {legacy_name(dtype)}"
        )
    values = np.ones(1) if length == 1 else shape(np.linspace(0, 1, length, endpoint=not periodic))
    return create(values.astype, **options)


@op
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    def shape(x: Array) -> Values:
        return alpha - beta * np.cos(2 * math.pi * x)

    return _window(shape, window_length, periodic, options)


@op
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    return hamming_window(window_length, periodic, 0.5, 0.5, **options)


@op
def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    def shape(x: Array) -> Values:
        return 0.42 - 0.5 * np.cos(2 * math.pi * x) + 0.08 * np.cos(4 * math.pi * x)

    return _window(shape, window_length, periodic, options)


@op
def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    return _window(lambda x: 1 - np.abs(2 * x - 1), window_length, periodic, options)


@op
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    def shape(x: Array) -> Values:
        return np.i0(2 * beta * np.sqrt(x * (1 - x))) / np.i0(beta)

    return _window(shape, window_length, periodic, options)


def _framing(
    name: str,
    like: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
) -> tuple[int, Tensor]:
    """The step from frame to frame, and the window centred in a whole frame."""
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    if hop <= 0 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, but got "
            f"hop_length={hop}, win_length={width} and n_fft={n_fft}"
        )
    if window is None:
        warn_once(f"A window was not provided to {name}. A rectangular window will be applied.")
        window = like.new_ones(width, dtype=like.dtype.to_real())
    if window.shape != (width,):
        raise RuntimeError(
            f"{name}: expected a 1D window tensor of size equal to win_length={width}, but got "
            f"window with size {list(window.shape)}"
        )
    before = (n_fft - width) // 2
    return hop, pad(window, (before, n_fft - width - before))


@op
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectrum of each frame of a signal, as [batch, frequency, frame]."""
    if input.ndim not in (1, 2) or not is_inexact(input):
        raise RuntimeError(
            "stft: expected a 1D or 2D tensor of floating point or complex values, but got "
            f"{input.type()} of shape {list(input.shape)}"
        )
    hop, taper = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or taper.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft requires the return_complex parameter be given for real inputs")
    if onesided and is_complex:
        raise RuntimeError("Cannot have onesided output if window or input is complex")
    if center and align_to_window is not None:
        raise RuntimeError("stft align_to_window should only be set when center = false")
    if center:
        input = pad(input.unsqueeze(0), (n_fft // 2,) * 2, pad_mode).squeeze(0)
    if input.size(-1) < n_fft:
        raise RuntimeError(f"stft: expected 0 < n_fft <= {input.size(-1)}, but got n_fft={n_fft}")
    if align_to_window:
        input = pad(input, ((n_fft - (win_length or n_fft)) // 2,) * 2)

    transform = fft.fft if is_complex or onesided is False else fft.rfft
    frames = input.unfold(-1, n_fft, hop) * taper
    spectra = transform(frames, norm="ortho" if normalized else None).mT
    if return_complex is False:
        warn_once("stft with return_complex=False is deprecated. Use view_as_real on the result.")
        return view_as_real(spectra)
    return spectra


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    *batch, count, width = frames.shape
    places = np.arange(count)[:, None] * hop + np.arange(width)
    silence = frames.new_zeros(*batch, (count - 1) * hop + width)
    return silence.index_add(-1, wrap(places.reshape(-1)), frames.flatten(-2))


@op
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `input`."""
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(
            "istft requires a complex-valued input tensor with 2 or 3 dimensions, such as the "
            f"output of stft, but got {input.type()} of shape {list(input.shape)}"
        )
    hop, taper = _framing("istft", input, n_fft, hop_length, win_length, window)
    if hop > (win_length or n_fft):
        raise RuntimeError(f"istft: expected 0 < hop_length <= win_length, but got {hop}")
    onesided = input.size(-2) != n_fft if onesided is None else onesided
    if input.size(-2) != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(
            f"istft: the frequency dimension of size {input.size(-2)} does not match "
            f"n_fft={n_fft} with onesided={onesided}"
        )
    if (return_complex and onesided) or (taper.is_complex() and not return_complex):
        raise RuntimeError(
            "istft: a complex window requires return_complex=True, and that requires onesided=False"
        )

    inverse = fft.ifft if return_complex else fft.irfft
    frames = inverse(input.mT, n_fft, norm="ortho" if normalized else None) * taper
    start = n_fft // 2 if center else 0
    total = (input.size(-1) - 1) * hop + n_fft
    end = total - start if length is None else start + length
    envelope = _overlap_add(taper.square().expand(input.size(-1), -1), hop)[start:end]
    if (envelope.abs() < 1e-11).any():
        raise RuntimeError("istft: window overlap add min is zero, so some samples are lost")
    return pad(_overlap_add(frames, hop)[..., start:end] / envelope, (0, max(end - total, 0)))


class SpectralMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    istft = istft
    stft = stft
