"""Reads from a call which positions of a sequence the model hides from which."""

from typing import Any

from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.state import TraceState

ATTENTION_OPS = ("multi_head_attention_forward", "scaled_dot_product_attention", "softmax")
_HIDES = -1e3  # An additive mask below this hides a position.


def hidden_keys(state: TraceState, call: Call) -> Any:
    """Return a (batch, position) array that is true at the padding of an attention op, or None."""
    if call.op.plain == "multi_head_attention_forward":
        mask = call.argument("key_padding_mask", 14)
        return _hidden(state, mask, True) if mask is not None and mask.ndim == 2 else None
    hidden = _hidden_pairs(state, call)
    if hidden is None or hidden.ndim < 3:
        return None
    hidden = hidden[:, 0] if hidden.ndim == 4 else hidden
    # A query that sees nothing attends evenly to all, so a softmax tells only by its last row.
    return hidden[:, -1] if call.op.plain == "softmax" else hidden.all(-2)


def is_causal(state: TraceState, call: Call) -> bool:
    """Say whether an attention op hides later positions. This may wait for the device."""
    if call.op.plain != "softmax" and call.argument("is_causal", 5) is True:
        return True
    hidden = _hidden_pairs(state, call)
    if hidden is None or not 1 < hidden.shape[-1] == hidden.shape[-2]:
        return False
    return bool(hidden[..., 0, 1].all()) and not bool(hidden[..., 1, 0].all())


def _hidden_pairs(state: TraceState, call: Call) -> Any:
    """Return an array that ends in (query, key) and is true where the key is hidden, or None."""
    if call.op.plain == "softmax":
        weights = call.results[0]
        if state.engine.storage(weights) is None or weights.ndim not in (3, 4):
            return None
        if weights.shape[-1] != weights.shape[-2]:
            return None
        values = state.workspace([weights]).values(weights)
        return (values[:, 0] if values.ndim == 4 else values) == 0
    is_fused = call.op.plain == "scaled_dot_product_attention"
    mask = call.argument("attn_mask", 3 if is_fused else 16)
    return _hidden(state, mask, not is_fused) if mask is not None and 2 <= mask.ndim <= 4 else None


def _hidden(state: TraceState, mask: Any, true_hides: bool) -> Any:
    if state.engine.storage(mask) is None:
        return None
    values = state.workspace([mask]).values(mask)
    return values < _HIDES if mask.is_floating_point() else (values != 0) == true_hides
