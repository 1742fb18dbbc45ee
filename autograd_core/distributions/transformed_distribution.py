"""The distribution of another one's samples after some transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from autograd_core.autograd.grad_mode import no_grad
from autograd_core.distributions import constraints
from autograd_core.distributions.constraints import Constraint
from autograd_core.distributions.distribution import Distribution
from autograd_core.distributions.independent import Independent
from autograd_core.distributions.transforms import ComposeTransform, Transform
from autograd_core.distributions.utils import sum_rightmost
from autograd_core.tensor_base import Operand

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


class TransformedDistribution(Distribution):
    """Draws from `base_distribution`, and applies `transforms` in their order."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = transforms if isinstance(transforms, list) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError("transforms must be a Transform or a list of Transforms")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape = whole.forward_shape(base.batch_shape + base.event_shape)
        if shape != base.batch_shape + base.event_shape:
            base = base.expand(shape[: len(shape) - len(base.event_shape)])
        if whole.event_dim > len(base.event_shape):
            base = Independent(base, whole.event_dim - len(base.event_shape))
        self.base_dist, self.has_rsample = base, base.has_rsample
        super().__init__(base.batch_shape, base.event_shape, validate_args)

    @property
    def support(self) -> Constraint:
        if not self.transforms:
            return self.base_dist.support
        codomain = self.transforms[-1].codomain
        return constraints.independent(codomain, len(self.event_shape) - codomain.event_dim)

    def expand(self, batch_shape: Sequence[int]) -> TransformedDistribution:
        base = self.base_dist.expand(batch_shape)
        return TransformedDistribution(base, self.transforms, self._validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        stretch: Operand = 0.0
        for transform in reversed(self.transforms):
            before = transform.inv(value)
            term = transform.log_abs_det_jacobian(before, value)
            stretch = stretch + sum_rightmost(term, len(self.event_shape) - transform.event_dim)
            value = before
        return self.base_dist.log_prob(value) - stretch

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))

    def _oriented(self, probability: Tensor) -> Tensor:
        """Under a falling map, the mass below a point becomes the mass above it."""
        sign = ComposeTransform(self.transforms).sign
        return probability * sign + (1 - sign) / 2
