"""The Bernoulli distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from autograd_core.distributions import constraints
from autograd_core.distributions.distribution import Distribution
from autograd_core.distributions.utils import broadcast_all, clamp_probs, lazy_property
from autograd_core.nn import functional as F
from autograd_core.tensor_base import Operand

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__tracebackhide__ = True


class Bernoulli(Distribution):
    """One with probability `probs`, and else zero."""

    arg_constraints: ClassVar = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError("Either `probs` or `logits` must be specified, but not both.")
        (parameter,) = broadcast_all(given)
        self.param_shape, self._given = parameter.shape, "logits" if probs is None else "probs"
        setattr(self, self._given, parameter)
        super().__init__(parameter.shape, (), validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        return clamp_probs(self.probs).logit()

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs).masked_fill(self.probs == 0.5, math.nan)

    def expand(self, batch_shape: Sequence[int]) -> Bernoulli:
        parameter = getattr(self, self._given).expand(batch_shape)
        return Bernoulli(**{self._given: parameter}, validate_args=self._validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        logits, outcomes = broadcast_all(self.logits, value)
        return -F.binary_cross_entropy_with_logits(logits, outcomes, reduction="none")

    def entropy(self) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")
