"""The Kullback-Leibler divergence between two distributions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from autograd_core._tensor import Tensor
from autograd_core.distributions.bernoulli import Bernoulli
from autograd_core.distributions.beta import Beta
from autograd_core.distributions.categorical import Categorical
from autograd_core.distributions.dirichlet import Dirichlet, expected_log_shares, log_beta
from autograd_core.distributions.distribution import Distribution
from autograd_core.distributions.gamma import Gamma
from autograd_core.distributions.independent import Independent
from autograd_core.distributions.multivariate_normal import (
    MultivariateNormal,
    half_log_determinant,
    squared_distance,
)
from autograd_core.distributions.normal import Normal
from autograd_core.distributions.one_hot_categorical import OneHotCategorical
from autograd_core.distributions.transformed_distribution import TransformedDistribution
from autograd_core.distributions.uniform import Uniform
from autograd_core.distributions.utils import sum_rightmost
from autograd_core.linalg import solve_triangular
from autograd_core.nn import functional as F

Divergence = TypeVar("Divergence", bound=Callable[..., Any])

_FORMULAS: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Divergence], Divergence]:
    """Decorate the function that gives the divergence for this pair of classes."""

    def register(formula: Divergence) -> Divergence:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _FORMULAS:
            return _FORMULAS[pair](p, q)
    raise NotImplementedError(
        f"No KL(p || q) is implemented for p type {type(p).__name__} and q type {type(q).__name__}"
    )


@register_kl(Normal, Normal)
def _between_normals(p: Normal, q: Normal) -> Tensor:
    ratio, offset = (p.scale / q.scale) ** 2, (p.loc - q.loc) / q.scale
    return (ratio + offset**2 - 1 - ratio.log()) / 2


def _outcome_term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """What an outcome adds: nothing if `p` rules it out, and else infinity if `q` does."""
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(Categorical, Categorical)
def _between_categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _outcome_term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _between_bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    of_one = _outcome_term(p.probs, q.probs, F.logsigmoid(p.logits) - F.logsigmoid(q.logits))
    of_zero = _outcome_term(
        1 - p.probs, 1 - q.probs, F.logsigmoid(-p.logits) - F.logsigmoid(-q.logits)
    )
    return of_one + of_zero


@register_kl(OneHotCategorical, OneHotCategorical)
def _between_one_hots(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _between_categoricals(p._categorical, q._categorical)


@register_kl(Uniform, Uniform)
def _between_uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((q.low > p.low) | (q.high < p.high), math.inf)


@register_kl(Gamma, Gamma)
def _between_gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    of_shapes = (a - b) * a.digamma() - a.lgamma() + b.lgamma()
    return of_shapes + b * (p.rate / q.rate).log() + a * (q.rate / p.rate - 1)


@register_kl(Dirichlet, Dirichlet)
def _between_dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * expected_log_shares(a)).sum(-1)


@register_kl(Beta, Beta)
def _between_betas(p: Beta, q: Beta) -> Tensor:
    return _between_dirichlets(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
def _between_multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError("KL-divergence between different event shapes cannot be computed")
    spread = solve_triangular(q._factor, p._factor, upper=False).square().sum((-2, -1))
    distance = squared_distance(q._factor, q.loc - p.loc)
    volumes = half_log_determinant(q._factor) - half_log_determinant(p._factor)
    return volumes + (spread + distance - p.event_shape[0]) / 2


@register_kl(Independent, Independent)
def _between_independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("KL(p || q) needs the same reinterpreted_batch_ndims in both")
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _between_transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("KL(p || q) needs the same transforms and events in both")
    return kl_divergence(p.base_dist, q.base_dist)
