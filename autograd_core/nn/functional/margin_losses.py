"""Losses that ask for a margin between scores or distances, and the distances that they use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from autograd_core.nn.functional.activations import logsigmoid
from autograd_core.nn.functional.losses import _weighted, chosen_reduction, reduce_losses
from autograd_core.ops.define import op
from autograd_core.ops.searching import triu_indices
from autograd_core.ops.statistics import cdist
from autograd_core.ops.unary import _masked

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__all__ = [
    "cosine_embedding_loss", "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss",
    "multilabel_margin_loss", "multilabel_soft_margin_loss", "pairwise_distance", "pdist",
    "soft_margin_loss", "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


@op
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@op
def pdist(input: Tensor, p: float = 2) -> Tensor:
    if input.ndim != 2:
        raise RuntimeError(f"pdist only supports 2D tensors, got: {input.ndim}D")
    first, second = triu_indices(len(input), len(input), 1)
    return cdist(input, input, p)[first, second]


@op
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return reduce_losses(-logsigmoid(input * target), size_average, reduce, reduction)


@op
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return reduce_losses(_weighted(losses, weight).mean(-1), size_average, reduce, reduction)


@op
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    if not input1.ndim == input2.ndim == target.ndim:
        raise RuntimeError(
            "margin_ranking_loss : All input tensors should have same dimension but got sizes: "
            f"input1: {input1.shape}, input2: {input2.shape}, target: {target.shape}"
        )
    losses = (margin - target * (input1 - input2)).clamp_min(0)
    return reduce_losses(losses, size_average, reduce, reduction)


@op
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    losses = _masked(input, target != -1) + _masked((margin - input).clamp_min(0), target != 1)
    return reduce_losses(losses, size_average, reduce, reduction)


@op
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "cosine_embedding_loss expects 2D inputs with a 1D target, or 1D inputs with a 0D "
            f"target, but got {list(input1.shape)}, {list(input2.shape)} and {list(target.shape)}"
        )
    first, second = (each.square().sum(-1) + 1e-12 for each in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = _masked(1 - cosine, target == 1) + _masked(
        (cosine - margin).clamp_min(0), target == -1
    )
    return reduce_losses(losses, size_average, reduce, reduction)


@op
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    if margin <= 0:
        raise ValueError(f"margin must be greater than 0, got {margin}")
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise RuntimeError(
            "The anchor, positive, and negative tensors are expected to have the same number of "
            f"dimensions, but got: {anchor.ndim}, {positive.ndim} and {negative.ndim}"
        )
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduce_losses((margin + near - far).clamp_min(0), None, None, reduction)


@op
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=functools.partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(size_average, reduce, reduction),
    )


def _score_rows(input: Tensor) -> Tensor:
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(
            "Expected non-empty vector or matrix with optional 0-dim batch size, but got: "
            f"{list(input.shape)}"
        )
    return input if input.ndim == 2 else input.reshape(1, -1)


@op
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    if p not in (1, 2):
        raise ValueError("only p == 1 and p == 2 supported")
    scores, labels = _score_rows(input), target.reshape(-1, 1)
    if target.ndim > 1 or len(labels) != len(scores):
        raise RuntimeError(
            f"inconsistent target size, expected {len(scores)} but got {list(target.shape)}"
        )
    shortfalls = (margin - scores.gather(1, labels) + scores).relu().scatter(1, labels, 0)
    losses = _weighted(shortfalls**p, None if weight is None else weight[labels]).mean(1)
    return reduce_losses(losses.view(target.shape), size_average, reduce, reduction)


@op
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Each row of `target` lists the right classes, up to its first -1."""
    if target.shape != input.shape:
        raise RuntimeError(
            f"inconsistent target size: {list(target.shape)} for input of size: {list(input.shape)}"
        )
    scores, labels = _score_rows(input), _score_rows(target)
    is_listed = (labels < 0).cumsum(1) == 0
    longest = int(is_listed.any(0).sum())
    labels, is_listed = _masked(labels, is_listed)[:, :longest], is_listed[:, :longest]
    is_wrong = labels.new_zeros(scores.shape).scatter_add(1, labels, is_listed.long()) == 0
    shortfalls = (1 - scores.gather(1, labels).unsqueeze(2) + scores.unsqueeze(1)).relu()
    losses = _masked(shortfalls, is_listed.unsqueeze(2) & is_wrong.unsqueeze(1)).sum(1).mean(1)
    return reduce_losses(losses.view(input.shape[:-1]), size_average, reduce, reduction)
