"""Finds targets that are a model's inputs shifted by one, and whether the model can see them."""

from typing import Any, NamedTuple

import numpy as np

from autograd_diagnosis.recorders.loss_terms import CLASS_LOSSES, ignore_index
from autograd_diagnosis.recorders.shifted_targets import count_matches
from autograd_diagnosis.trace.engine import Array, Tensor, is_inexact
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.state import TraceState
from pytest_autograd.rerun.probe.changes import change_positions, coprime_first
from pytest_autograd.rerun.probe.intent import means_to_look_ahead
from pytest_autograd.rerun.probe.search import Dependence, Output, Search
from pytest_autograd.rerun.probe.subject import OutputKey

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
            # Targets that also equal the unshifted inputs are constant, and show nothing.
            if counts and counts[1] and counts[2] >= _MIN_TARGETS and not counts[3]:
                shifts += [] if dim == 0 and is_flat else [Shift(position, dim)]
    return shifts


def leak_to_targets(
    search: Search, shifts: list[tuple[int, int]], predictions: OutputKey, is_scored: Array
) -> tuple[Dependence, int] | None:
    """Return how a prediction that the loss scores sees later inputs, and along which dimension."""
    subject, values = search.subject, search.first.values.get(predictions)
    if values is None or is_scored.shape != values.shape:
        return None
    leak = None
    for position, dim in shifts:
        shape, counted = subject.inputs[position].shape, is_scored.copy()
        if (layout := _by_position(counted, shape[1 - dim], shape[dim], dim)) is None:
            return None
        axes, by_position = layout
        scored: Any = by_position.reshape(*by_position.shape[:2], -1).any(2)
        sample = int(scored.sum(1).argmax())
        if not scored[sample, 0]:  # The last padding on the left may attend to all alike.
            by_position[sample, scored[sample].argmax()] = False
        # Position t predicts the token at t + 1. New tokens are drawn from those that are
        # predicted, so that none of them ends a prefix.
        predicted = [int(t) + 1 for t in np.flatnonzero(scored[sample]) if t + 1 < shape[dim]]
        middle = len(predicted) // 2
        cuts = coprime_first(predicted[middle : middle + 3], shape[dim])[:2]
        cuts += [each for each in predicted[:1] if each not in cuts]
        changes = [change_positions(subject, position, dim, x, predicted, sample) for x in cuts]
        effects = search.effects
        found = search.find(changes, {predictions: Output(axes, counted)})
        if found is None and search.effects > effects:
            return None  # This input is the decoder's, so another may be an encoder's.
        if found is not None and not means_to_look_ahead(found):
            leak = leak or (found, dim)
    return leak


def _by_position(
    output: Array, samples: int, length: int, dim: int
) -> tuple[list[int], Array] | None:
    """Return the axes that may hold positions, and a view that starts with (sample, position)."""
    shape, lengths = output.shape, (length, length - 1)
    axes = [axis for axis, size in enumerate(shape) if size in lengths]
    if shape and shape[0] in (samples * length, samples * (length - 1)) and len(shape) <= 2:
        if dim:
            return [0], output.reshape(samples, -1, *shape[1:])
        return [0], output.reshape(-1, samples, *shape[1:]).swapaxes(0, 1)
    for time in sorted(axes, key=lambda axis: axis != dim):
        for batch, size in enumerate(shape):
            if batch != time and size == samples:
                return axes, np.moveaxis(output, (batch, time), (0, 1))
    return None
