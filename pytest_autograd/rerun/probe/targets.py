"""Finds out whether a program's targets are a model's inputs shifted by one position."""

from typing import NamedTuple

from autograd_diagnosis.recorders.loss_terms import CLASS_LOSSES, ignore_index
from autograd_diagnosis.recorders.shifted_targets import count_matches
from autograd_diagnosis.trace.engine import Tensor, is_inexact
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.state import TraceState

_MIN_TARGETS = 6
_COMPARISONS = ("sub", "subtract", "gather")  # With these, a loss is written by hand.


class Shift(NamedTuple):
    """The targets are one of the inputs, shifted by one."""

    input: int  # Its position among the inputs.
    dim: int | None  # That of the positions. It is None for one sequence without a batch.


def prediction_and_targets(call: Call) -> tuple[Tensor, Tensor] | None:
    """Return the two sides of an op that compares a model's output with data."""
    if len(call.operands) < 2 or not (call.op.is_loss or call.op.plain in _COMPARISONS):
        return None
    first, second = call.operands[:2]
    if first.requires_grad == second.requires_grad:
        return None
    return (first, second) if first.requires_grad else (second, first)


def shifts_of(state: TraceState, inputs: list[Tensor], call: Call, targets: Tensor) -> list[Shift]:
    """Return each way in which `targets` are shifted inputs. This waits for the device."""
    if state.engine.storage(targets) is None:
        return []
    ignored = ignore_index(call) if call.op.plain in CLASS_LOSSES else None
    shifts = []
    for position, tensor in enumerate(inputs):
        if not tensor.ndim or tensor.requires_grad or is_inexact(tensor) != is_inexact(targets):
            continue
        space = state.workspace([targets, tensor])
        values, expected = space.values(tensor), space.values(targets)
        is_flat = tensor.ndim <= 1 + is_inexact(tensor)
        layouts = [(1, values), (0, values)] if tensor.ndim > 1 else []
        for dim, batched in [*layouts, *([(None, values[None])] if is_flat else [])]:
            counts = space.read(count_matches(batched, expected, ignored, is_time_first=dim == 0))
            # Sequences that are constant are shifted by any number.
            if counts and counts[1] and counts[2] >= _MIN_TARGETS and not counts[3]:
                shifts += [] if dim == 0 and is_flat else [Shift(position, dim)]
    return shifts
