"""The three discrete Fourier transforms from which `fft.py` builds the rest.

Each multiplies the plain sum by `scale`. A transform's gradient is the opposite transform.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from autograd_core.memory import row_major
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Values, primitive
from autograd_core.ops.slicing import _pad_part
from autograd_core.shapes import Shape, with_size
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


def _complex_gradient(grad: Tensor, axes: Shape, scale: float, is_inverse: bool) -> Tensor:
    return _complex_to_complex(grad, axes, scale, not is_inverse)


@primitive("FftC2CBackward0", input=_complex_gradient)
@takes_complex
def _complex_to_complex(input: Tensor, axes: Shape, scale: float, is_inverse: bool) -> Values:
    # The inverse is unscaled under NumPy's norm "forward".
    transform = np.fft.ifftn if is_inverse else np.fft.fftn
    spectrum = transform(input._array, axes=axes, norm="forward" if is_inverse else "backward")
    return row_major(spectrum * scale)


def _signal_gradient(grad: Tensor, input_shape: Shape, axes: Shape, scale: float) -> Tensor:
    whole = _pad_part(grad, input_shape, axes[-1], slice(grad.size(axes[-1])))
    return _complex_to_complex(whole, axes, scale, True).real


@primitive("FftR2CBackward0", input=_signal_gradient)
def _real_to_half_spectrum(input: Tensor, axes: Shape, scale: float) -> Values:
    """Along the last of `axes`, the negative frequencies are left out."""
    return row_major(np.fft.rfftn(input._array, axes=axes) * scale)


def _half_spectrum_gradient(grad: Tensor, axes: Shape, scale: float) -> Tensor:
    """A frequency whose negative was left out stands for both."""
    length = grad.size(axes[-1])
    counts = np.ones(length // 2 + 1, grad._array.dtype)
    counts[1 : (length + 1) // 2] = 2
    along = with_size((1,) * grad.ndim, axes[-1], -1)
    return _real_to_half_spectrum(grad, axes, scale) * wrap(counts.reshape(along))


@primitive("FftC2RBackward0", input=_half_spectrum_gradient)
@takes_complex
def _half_spectrum_to_real(input: Tensor, axes: Shape, scale: float, sizes: Shape) -> Values:
    return row_major(np.fft.irfftn(input._array, sizes, axes, "forward") * scale)
