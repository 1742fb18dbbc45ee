"""The gamma distribution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from autograd_core import dtypes
from autograd_core.distributions import constraints
from autograd_core.distributions.distribution import Distribution
from autograd_core.distributions.utils import broadcast_all
from autograd_core.ops.factories import as_tensor
from autograd_core.ops.implicit_sampling import standard_gamma
from autograd_core.tensor_base import Operand

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


class Gamma(Distribution):
    """The gamma distribution with the shape `concentration` and the inverse scale `rate`."""

    arg_constraints: ClassVar = {
        "concentration": constraints.positive,
        "rate": constraints.positive,
    }
    support = constraints.nonnegative
    has_rsample = True

    def __init__(
        self, concentration: Operand, rate: Operand, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp_min(0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate**2

    def expand(self, batch_shape: Sequence[int]) -> Gamma:
        parameters = self.concentration.expand(batch_shape), self.rate.expand(batch_shape)
        return Gamma(*parameters, self._validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shapes = self.concentration.expand(self._extended_shape(sample_shape))
        return (standard_gamma(shapes) / self.rate).clamp_min(dtypes.finfo(shapes.dtype).tiny)

    def log_prob(self, value: Operand) -> Tensor:
        value = as_tensor(value, self.rate.dtype)
        self._validate_sample(value)
        shape, rate = self.concentration, self.rate
        return shape.xlogy(rate) + (shape - 1).xlogy(value) - rate * value - shape.lgamma()

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()
