"""The categorical distribution, with one-hot vectors as its samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from autograd_core.distributions import constraints
from autograd_core.distributions.categorical import Categorical
from autograd_core.distributions.distribution import Distribution
from autograd_core.nn import functional as F

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


class OneHotCategorical(Distribution):
    """A choice among the classes of the last dimension, as a vector with a single one."""

    support = constraints.one_hot

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        self.param_shape = self._categorical.param_shape
        super().__init__(self.param_shape[:-1], self.param_shape[-1:], validate_args)

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def expand(self, batch_shape: Sequence[int]) -> OneHotCategorical:
        form = self._categorical._given
        parameter = getattr(self, form).expand(*batch_shape, -1)
        return type(self)(**{form: parameter}, validate_args=self._validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._one_hot(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._categorical.log_prob(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def _one_hot(self, classes: Tensor) -> Tensor:
        return F.one_hot(classes, self.param_shape[-1]).to(self.probs)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its samples pass their gradient straight on to the probabilities."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
