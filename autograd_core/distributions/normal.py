"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from autograd_core.distributions import constraints
from autograd_core.distributions.distribution import Distribution
from autograd_core.distributions.utils import broadcast_all
from autograd_core.ops.sampling import randn
from autograd_core.ops.special_functions import ndtr, ndtri
from autograd_core.tensor_base import Operand

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__tracebackhide__ = True

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    def expand(self, batch_shape: Sequence[int]) -> Normal:
        return Normal(
            self.loc.expand(batch_shape), self.scale.expand(batch_shape), self._validate_args
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * randn(
            self._extended_shape(sample_shape), dtype=self.loc.dtype
        )

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (value - self.loc) ** 2 / (-2 * self.variance) - self.scale.log() - _LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ndtr((value - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (_LOG_ROOT_TWO_PI + 0.5)
