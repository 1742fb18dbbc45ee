"""Gamma and Dirichlet samples, with implicit reparameterization gradients.

As a parameter changes, a sample x keeps its quantile F(x). So it moves at the rate
-(dF/dparameter) / (dF/dx). SciPy lacks the first derivative, which is taken by central differences.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from autograd_core.dtypes import FLOAT64, finfo
from autograd_core.memory import Array
from autograd_core.ops.define import Values, named, primitive
from autograd_core.ops.promotion import require_floating, values_of
from autograd_core.ops.unary import special
from autograd_core.random import default_generator

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


def _gamma_values(concentration: Tensor) -> Array:
    require_floating("gamma", concentration)
    shapes = values_of(concentration, FLOAT64)
    return np.reshape([*map(default_generator.gamma, shapes.reshape(-1).tolist())], shapes.shape)


def _rate_of_movement(
    below: Callable[[Array], Values], above: Callable[[Array], Values], at: Array, density: Array
) -> Values:
    """`below` and `above` give the mass on each side of the sample, for a parameter's value."""
    step = 1e-5 * np.minimum(at, np.sqrt(at))
    # The smaller mass has the more digits.
    change = np.where(
        below(at) < 0.5, below(at - step) - below(at + step), above(at + step) - above(at - step)
    )
    return np.where(change == 0, 0, change / (2 * step) / density)


def _no_second_derivative(grad: Tensor) -> NoReturn:
    raise NotImplementedError(
        "the second derivative of a gamma or Dirichlet sample is not supported"
    )


@primitive("StandardGammaGradBackward0", concentration=_no_second_derivative)
def _gamma_slope(concentration: Tensor, sample: Tensor) -> Values:
    a, x, scipy = values_of(concentration, FLOAT64), values_of(sample, FLOAT64), special()
    density = np.exp((a - 1) * np.log(x) - x - scipy.gammaln(a))
    rate = _rate_of_movement(
        lambda a: scipy.gammainc(a, x), lambda a: scipy.gammaincc(a, x), a, density
    )
    return rate.astype(sample._array.dtype)


@primitive(
    "StandardGammaBackward0",
    concentration=lambda grad, concentration, result: grad * _gamma_slope(concentration, result),
)
def _standard_gamma(concentration: Tensor) -> Values:
    samples = np.maximum(_gamma_values(concentration), finfo(concentration.dtype).tiny)
    return samples.astype(concentration._array.dtype)


@primitive("DirichletGradBackward0", concentration=_no_second_derivative)
def _dirichlet_slope(concentration: Tensor, sample: Tensor) -> Values:
    """How fast each share grows, as a part of what is left. By itself it is a beta sample."""
    a, x, scipy = values_of(concentration, FLOAT64), values_of(sample, FLOAT64), special()
    b = a.sum(-1, keepdims=True) - a
    density = np.exp((a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - scipy.betaln(a, b))
    rate = _rate_of_movement(
        lambda a: scipy.betainc(a, b, x), lambda a: scipy.betaincc(a, b, x), a, density
    )
    return (rate / (1 - x)).astype(sample._array.dtype)


def _dirichlet_gradient(grad: Tensor, concentration: Tensor, result: Tensor) -> Tensor:
    """As one share grows, all the others shrink in proportion."""
    return _dirichlet_slope(concentration, result) * (grad - (result * grad).sum(-1, True))


@primitive("_DirichletBackward", concentration=_dirichlet_gradient)
def _sample_dirichlet(concentration: Tensor) -> Values:
    gammas = np.maximum(_gamma_values(concentration), np.finfo(FLOAT64).tiny)
    limits = finfo(concentration.dtype)
    shares = np.clip(gammas / gammas.sum(-1, keepdims=True), limits.tiny, 1 - limits.eps / 2)
    return shares.astype(concentration._array.dtype)


standard_gamma = named("standard_gamma", _standard_gamma)
sample_dirichlet = named("sample_dirichlet", _sample_dirichlet)
