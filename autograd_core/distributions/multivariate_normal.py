"""The multivariate normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from autograd_core.distributions import constraints
from autograd_core.distributions.distribution import Distribution
from autograd_core.distributions.utils import lazy_property
from autograd_core.linalg import cholesky, solve_triangular
from autograd_core.ops.factories import eye
from autograd_core.ops.sampling import randn
from autograd_core.shapes import broadcast_shapes

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


def half_log_determinant(scale_tril: Tensor) -> Tensor:
    """Of the covariance that has this Cholesky factor."""
    return scale_tril.diagonal(0, -2, -1).log().sum(-1)


def squared_distance(scale_tril: Tensor, offsets: Tensor) -> Tensor:
    """Mahalanobis's, under the covariance that has this Cholesky factor."""
    return solve_triangular(scale_tril, offsets.unsqueeze(-1), upper=False).square().sum((-2, -1))


def _factor_of_inverse(precision: Tensor) -> Tensor:
    """Factoring the reversed matrix gives an upper factor, whose inverse's transpose is lower."""
    upper = cholesky(precision.flip(-2, -1)).flip(-2, -1)
    return solve_triangular(upper.mT, eye(upper.size(-1), dtype=upper.dtype), upper=False)


class MultivariateNormal(Distribution):
    """A normal distribution over vectors, given by exactly one of three matrices."""

    arg_constraints: ClassVar = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"Exactly one of {' or '.join(forms)} may be specified.")
        ((name, matrix),) = given
        if loc.ndim < 1 or matrix.ndim < 2:
            raise ValueError(f"loc must be at least one-dimensional, and {name} two-dimensional.")
        batch = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        setattr(self, name, matrix.expand(*batch, -1, -1))
        super().__init__(batch, loc.shape[-1:], validate_args)
        # Not broadcast, so that a matrix that the whole batch shares is factored once.
        self._factor = matrix
        if scale_tril is None:
            self._factor = (cholesky if precision_matrix is None else _factor_of_inverse)(matrix)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._factor.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return (self._factor @ self._factor.mT).expand(*self.batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._factor.cholesky_inverse().expand(*self.batch_shape, -1, -1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def expand(self, batch_shape: Sequence[int]) -> MultivariateNormal:
        loc = self.loc.expand(*batch_shape, -1)
        return MultivariateNormal(loc, scale_tril=self._factor, validate_args=self._validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + (noise.unsqueeze(-2) @ self._factor.mT).squeeze(-2)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        distance = squared_distance(self._factor, value - self.loc)
        constant = self.event_shape[0] * math.log(2 * math.pi)
        return -(constant + distance) / 2 - half_log_determinant(self._factor)

    def entropy(self) -> Tensor:
        constant = self.event_shape[0] * (1 + math.log(2 * math.pi)) / 2
        return (constant + half_log_determinant(self._factor)).expand(self.batch_shape)
