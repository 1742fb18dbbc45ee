"""Which tensors a call writes, and which it lets NumPy write."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.ops import Writes
from autograd_diagnosis.trace.state import TraceState

_MAX_ARRAYS = 8  # With more NumPy aliases than this, a storage counts as always writable.


def written_arguments(call: Call) -> Sequence[Any]:
    kwargs, writes = call.kwargs, call.op.writes
    if writes is Writes.ANY:
        return call.operands
    if kwargs.get("out") is not None:
        return [kwargs["out"]]
    if writes is Writes.RENORMED_WEIGHT:
        return [] if call.argument("max_norm", 3) is None else [call.argument("weight", 1)]
    if writes is Writes.RUNNING_STATISTICS:
        flag = "training" if call.name == "batch_norm" else "use_input_stats"
        statistics = [call.argument("running_mean", 1), call.argument("running_var", 2)]
        return statistics if call.argument(flag, 5) else []
    if writes is Writes.FIRST or kwargs.get("inplace"):
        return (call.args or [*kwargs.values()])[:1]
    return []


def writes_zeros(call: Call) -> bool:
    if call.op.plain == "zero":
        return True
    value = call.args[-1] if call.args else None
    is_zero = isinstance(value, int | float) and value == 0
    return is_zero and call.op.plain in ("fill", "mul")


def note_numpy_alias(state: TraceState, call: Call) -> None:
    """NumPy can now write a tensor's memory, and nobody will be told."""
    if call.op.exits:
        shared = call.operands
    elif not call.operands:
        shared = list(call.results)
    else:
        return
    for tensor in shared:
        memory = state.engine.storage(tensor)
        storage = state.storage(tensor)
        if storage is not None and state.engine.is_shared_with_numpy(memory):
            array = call.result if call.op.exits else next(iter(call.args), None)
            if storage.alias is None and not call.op.exits:
                storage.is_borrowed = is_foreign(array, state.engine.tensor_type)
            storage.alias = call.site
            writer = state.extras.follow_array(array, was_given=not call.op.exits)
            others = [each for each in storage.writers if each()]
            if len(others) >= _MAX_ARRAYS:
                others = [lambda: True]
            storage.writers = (*others, writer)


def is_foreign(array: object, tensor_type: type) -> bool:
    """Say whether the memory of an array or a buffer belongs to neither NumPy nor the engine."""
    owner = array
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    owns = isinstance(owner, np.ndarray) and owner.flags.owndata
    return not (owns or isinstance(owner, tensor_type))
