"""The beta distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from autograd_core.distributions import constraints
from autograd_core.distributions.dirichlet import Dirichlet
from autograd_core.distributions.distribution import Distribution
from autograd_core.distributions.utils import broadcast_all
from autograd_core.ops.joining import stack
from autograd_core.tensor_base import Operand

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


class Beta(Distribution):
    """The first of a Dirichlet distribution's two shares."""

    arg_constraints: ClassVar = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None
    ) -> None:
        both = self.concentration1, self.concentration0 = broadcast_all(
            concentration1, concentration0
        )
        self._dirichlet = Dirichlet(stack(both, -1), validate_args=False)
        super().__init__(self._dirichlet.batch_shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def expand(self, batch_shape: Sequence[int]) -> Beta:
        both = self.concentration1.expand(batch_shape), self.concentration0.expand(batch_shape)
        return Beta(*both, self._validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape).select(-1, 0)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
