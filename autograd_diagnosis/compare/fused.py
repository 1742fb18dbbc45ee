"""The values inside some fused ops, as code that is written by hand would compute them.

Where such code differs from the op, they show how far it is still right. They only ever choose the
line of a finding, and never decide whether there is one. Their names go into its message.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autograd_diagnosis.compare import fingerprint
from autograd_diagnosis.compare.fingerprint import Fingerprint

MAX_ELEMENTS = 2**18  # A larger op is not taken apart, as that would be slow.

# It is given an argument's keyword and position, and returns an array for a tensor.
Arguments = Callable[[str, int], Any]
Steps = Iterator[tuple[str, Any]]


def _attention(argument: Arguments) -> Steps:
    query, key, mask = argument("query", 0), argument("key", 1), argument("attn_mask", 3)
    if query.ndim > 2 and key.ndim > 2 and query.shape[-3] > key.shape[-3] > 1:
        key = key.repeat(query.shape[-3] // key.shape[-3], axis=-3)
        yield "repeated keys", key
    if query.size // query.shape[-1] * key.shape[-2] > MAX_ELEMENTS:
        return
    scale = argument("scale", 6) or 1 / math.sqrt(query.shape[-1])
    yield "scaled queries", query * scale
    yield "scaled keys", key * scale
    yield "scores", (scores := query @ key.swapaxes(-1, -2))
    yield "scaled scores", (scores := scores * scale)
    if argument("is_causal", 5):
        mask = np.tri(*scores.shape[-2:], dtype=bool)
    if mask is not None:
        if mask.dtype == bool:
            yield "mask", mask
            yield "inverted mask", ~mask
            yield "additive mask", (mask := np.where(mask, 0, -np.inf))
        yield "masked scores", (scores := scores + mask)
    yield from _softmax_along(scores, -1)


def _softmax_along(scores: Any, axis: int) -> Steps:
    yield "greatest scores", (greatest := scores.max(axis, keepdims=True))
    for words, shift in ("", 0), ("shifted ", greatest):
        yield f"{words}scores", (shifted := scores - shift)
        yield f"{words}exponentials", (exponentials := np.exp(shifted))
        yield f"sums of {words}exponentials", (sums := exponentials.sum(axis, keepdims=True))
        yield f"logarithms of the {words}sums", np.log(sums)
    yield "probabilities", exponentials / sums
    yield "log-probabilities", shifted - np.log(sums)


def _softmax(argument: Arguments) -> Steps:
    return _softmax_along(argument("input", 0), argument("dim", 1))


def _cross_entropy(argument: Arguments) -> Steps:
    scores, target = argument("input", 0), argument("target", 1)
    steps = dict(_softmax_along(scores, 1))
    yield from steps.items()
    if target.dtype.kind == "i":
        yield "mask of the targets", (is_counted := target != argument("ignore_index", 4))
        picks = np.expand_dims(target.clip(0), 1)
        yield "picked scores", np.take_along_axis(scores, picks, 1)
        picked = np.take_along_axis(steps["log-probabilities"], picks, 1).squeeze(1)
        for words, each in ("log-probabilities", picked), ("losses", -picked):
            yield f"targets' {words}", each
            yield f"masked {words}", each * is_counted
            yield f"counted {words}", each[is_counted]
            yield f"sum of the {words}", each[is_counted].sum()


def _normalised(x: Any, axes: tuple[int, ...], epsilon: float, subtracts_mean: bool) -> Steps:
    if subtracts_mean:
        yield "means", (mean := x.mean(axes, keepdims=True))
        yield "centred values", (x := x - mean)
    yield "squares", (squares := x * x)
    yield "mean squares", (variance := squares.mean(axes, keepdims=True))
    yield "deviations without epsilon", np.sqrt(variance)
    yield "mean squares with epsilon", variance + epsilon
    yield "deviations", (deviation := np.sqrt(variance + epsilon))
    yield "inverse deviations", 1 / deviation
    yield "normalised values", x / deviation


def _last_axes(shape: Any) -> tuple[int, ...]:
    return tuple(range(-np.size(shape), 0))


def _layer_norm(argument: Arguments) -> Steps:
    axes = _last_axes(argument("normalized_shape", 1))
    return _normalised(argument("input", 0), axes, argument("eps", 4) or 1e-5, True)


def _rms_norm(argument: Arguments) -> Steps:
    axes = _last_axes(argument("normalized_shape", 1))
    return _normalised(argument("input", 0), axes, argument("eps", 3) or 1.2e-7, False)


def _batch_norm(argument: Arguments) -> Steps:
    x = argument("input", 0)
    return _normalised(x, (0, *range(2, x.ndim)), argument("eps", 7) or 1e-5, True)


def _mse_loss(argument: Arguments) -> Steps:
    yield "errors", (errors := argument("input", 0) - argument("target", 1))
    yield "negated errors", -errors
    yield "squared errors", errors * errors


_OPS: dict[str, Callable[[Arguments], Steps]] = {
    "scaled_dot_product_attention": _attention,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "cross_entropy": _cross_entropy,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "batch_norm": _batch_norm,
    "mse_loss": _mse_loss,
}


def is_fused(op: str) -> bool:
    return op in _OPS


def values_inside(op: str, argument: Arguments) -> dict[str, Fingerprint]:
    """Return them in the order of their computation. An unusual call may give only the first."""
    found = {}
    with (
        np.errstate(all="ignore"),
        contextlib.suppress(AttributeError, IndexError, TypeError, ValueError),
    ):
        for name, values in _OPS[op](argument):
            if name not in found:
                found[name] = fingerprint.take(np.asarray(values))
    return found
