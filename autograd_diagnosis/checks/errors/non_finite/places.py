"""When a tensor has non-finite values from several origins, tracks which elements each made.

Without that, a missing label that is later masked out could be blamed for another element's NaN.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autograd_diagnosis.checks.errors.non_finite.taint import Input, Taint, Taints
from autograd_diagnosis.trace.engine import Array, Tensor
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.workspace import Workspace

MAX_ELEMENTS = 1_000_000


def within(tensor: Tensor, taints: Taints) -> Taints:
    """Return those of a storage's taints that lie in `tensor`, which may be a part of it."""
    if all(taint.places is None for taint in taints) or tensor.numel() > MAX_ELEMENTS:
        return taints
    offsets = _offsets(tensor)
    inside = [t for t in taints if t.places is None or np.isin(t.places, offsets).any()]
    return tuple(inside) or taints


def with_places(
    state: TraceState,
    space: Workspace,
    call: Call,
    result: Tensor,
    inputs: Sequence[Input],
    taints: Sequence[Taint],
    elementwise: bool,
) -> Sequence[Taint]:
    """Give each taint its offsets in the result, and drop the taints that did not reach it."""
    accidental = {taint.origin for taint in taints if not taint.is_deliberate}
    assigns = call.name == "__setitem__"
    can_follow = elementwise or ((call.op.selects or assigns) and state.extras.api is not None)
    if len(accidental) < 2 or not can_follow:
        return taints
    if any(state.extras.local(each) is not each for each in (result, *call.operands)):
        return taints
    tainted = [each for each in inputs if each.taints]
    tensors = [result, *(each.tensor for each in tainted if each.tensor is not None)]
    if any(each.numel() > MAX_ELEMENTS for each in tensors):
        return taints
    bad = ~np.isfinite(state.engine.array(result))
    if bad.shape != tuple(result.shape):  # Under `vmap`, the tensor hides a dimension.
        return taints
    masks: dict[object, Array] = {}
    for each in tainted:
        was_bad = ~np.isfinite(space.read([each.values])[0])
        for taint in each.taints:
            mask = was_bad
            if taint.places is not None and each.tensor is not None:
                mask = mask & np.isin(_offsets(each.tensor), taint.places)
            if assigns:
                mask = _assigned(state, call, mask, is_target=each.tensor is result)
            elif not elementwise:
                mask = _selected(state, call, mask)
            masks[taint.origin] = masks.get(taint.origin, False) | (mask & bad)
    unexplained = bad.copy()
    for origin in accidental & masks.keys():
        unexplained &= ~masks[origin]
    offsets = _offsets(result)
    placed = [replace(t, places=offsets[masks.get(t.origin, unexplained)]) for t in taints]
    return [taint for taint in placed if taint.places is not None and taint.places.size] or taints


def _selected(state: TraceState, call: Call, mask: Array) -> Array:
    """Run an op that selects elements on a mask of its first operand."""
    stand_in = _stand_in(state, call, mask)

    def swapped(value: Any) -> Any:
        return stand_in if value is call.operands[0] else value

    kwargs = {key: swapped(value) for key, value in call.kwargs.items() if key != "out"}
    return state.engine.array(call.function(*map(swapped, call.args), **kwargs)) > 0


def _assigned(state: TraceState, call: Call, mask: Array, is_target: bool) -> Array:
    """Run an item assignment on a mask of its target, or of its value."""
    target, index, _ = call.args
    old = mask if is_target else np.zeros(tuple(target.shape))
    stand_in = _stand_in(state, call, old)
    stand_in[index] = 0 if is_target else _stand_in(state, call, mask)
    return state.engine.array(stand_in) > 0


def _stand_in(state: TraceState, call: Call, mask: Array) -> Any:
    return state.extras.api.tensor(mask.astype(np.float32)).to(call.operands[0].device)


def _offsets(tensor: Tensor) -> Array:
    offsets = np.array(tensor.storage_offset())
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = offsets[..., None] + np.arange(size) * stride
    return offsets
