"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from autograd_core.distributions import constraints
from autograd_core.distributions.distribution import Distribution
from autograd_core.nn import functional as F
from autograd_core.ops.implicit_sampling import sample_dirichlet

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the distribution's normalizing constant."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def expected_log_shares(concentration: Tensor) -> Tensor:
    return concentration.digamma() - concentration.sum(-1, True).digamma()


class Dirichlet(Distribution):
    """A distribution over shares that sum to one along the last dimension."""

    arg_constraints: ClassVar = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("`concentration` parameter must be at least one-dimensional.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        """Where the density rises towards every corner, PyTorch gives the first."""
        excess = (self.concentration - 1).clamp_min(0)
        first_corner = F.one_hot(excess.argmax(-1), excess.size(-1)).to(excess)
        return first_corner.where(
            (self.concentration < 1).all(-1, True), excess / excess.sum(-1, True)
        )

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def expand(self, batch_shape: Sequence[int]) -> Dirichlet:
        return Dirichlet(self.concentration.expand(*batch_shape, -1), self._validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (self.concentration - 1).xlogy(value).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        powers = (self.concentration - 1) * expected_log_shares(self.concentration)
        return log_beta(self.concentration) - powers.sum(-1)
