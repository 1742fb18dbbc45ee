"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from autograd_core import dtypes
from autograd_core.distributions import constraints
from autograd_core.distributions.constraints import Constraint
from autograd_core.distributions.distribution import Distribution
from autograd_core.distributions.utils import clamp_probs, lazy_property
from autograd_core.shapes import broadcast_shapes

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__tracebackhide__ = True


class Categorical(Distribution):
    """A choice among the classes of the last dimension. Its parameter need not be normalized."""

    arg_constraints: ClassVar = {"probs": constraints.simplex, "logits": constraints.real_vector}

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError("Either `probs` or `logits` must be specified, but not both.")
        if not given.ndim:
            raise ValueError("`probs` or `logits` must be at least one-dimensional.")
        self.param_shape, self._given = given.shape, "logits" if probs is None else "probs"
        if probs is None:
            self.logits = given - given.logsumexp(-1, True)
        else:
            self.probs = given / given.sum(-1, True)
        super().__init__(given.shape[:-1], (), validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.param_shape[-1] - 1)

    @lazy_property
    def logits(self) -> Tensor:
        return clamp_probs(self.probs).log()

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @property
    def mean(self) -> Tensor:
        """Classes have no order, so this is NaN."""
        return self.probs.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def expand(self, batch_shape: Sequence[int]) -> Categorical:
        parameter = getattr(self, self._given).expand(*batch_shape, -1)
        return Categorical(**{self._given: parameter}, validate_args=self._validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.reshape(-1, self.param_shape[-1])
        draws = rows.multinomial(math.prod(sample_shape), True)
        return draws.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        shape = broadcast_shapes(value.shape, self.batch_shape)
        classes = value.long().expand(shape).unsqueeze(-1)
        return self.logits.expand(*shape, -1).gather(-1, classes).squeeze(-1)

    def entropy(self) -> Tensor:
        # A class with a logit of -inf adds nothing.
        finite = self.logits.clamp_min(dtypes.finfo(self.logits.dtype).min)
        return -(finite * self.probs).sum(-1)
