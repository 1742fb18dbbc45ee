"""Tells whether steps change a weight, by checksums. It stops looking once a change has lasted."""

from collections.abc import Sequence
from dataclasses import dataclass

from autograd_diagnosis.history.record import WeightRecord
from autograd_diagnosis.trace.checksum import checksums
from autograd_diagnosis.trace.state import TraceState

SAMPLED_ELEMENTS = 1024  # Most weights show in so few that they have changed.
MAX_WATCHED_STEPS = 200  # After so many, a weight that has never changed is taken to stay so.


@dataclass
class Movement:
    """What has been seen of one weight's values."""

    has_changed: bool = False  # It has differed from one step to the next.
    is_whole: bool = False  # The checksum is of all its values, not of a sample.
    checksum: int | None = None  # From before the last step.
    steps: int = 0
    moved: bool = False  # The last step changed it.
    was_restored: bool = False


Watched = Sequence[tuple[WeightRecord, Movement]]


def look_before_step(state: TraceState, watched: Watched) -> None:
    """Compare each weight with what it was before the previous step."""
    due = [pair for pair in watched if pair[1].steps < MAX_WATCHED_STEPS]
    widened = []
    for (weight, movement), checksum in zip(due, _checksums(state, due), strict=True):
        if checksum is None or movement.checksum not in (None, checksum):
            movement.has_changed = True
        elif movement.checksum is not None:
            movement.was_restored = movement.moved
            if not movement.is_whole:
                movement.is_whole = True
                widened.append((weight, movement))
        movement.checksum = checksum
    for (_, movement), checksum in zip(widened, _checksums(state, widened), strict=True):
        movement.checksum = checksum
    for weight, movement in watched:
        weight.was_restored = movement.was_restored and not movement.has_changed


def look_after_step(state: TraceState, watched: Watched) -> None:
    """Compare each weight with what it was before this step. A rate of 0 moves nothing."""
    watched = [pair for pair in watched if not pair[1].has_changed and pair[0].rate != 0]
    for _, movement in watched:
        movement.steps += 1
    due = [pair for pair in watched if pair[1].steps < MAX_WATCHED_STEPS]
    for (_, movement), checksum in zip(due, _checksums(state, due), strict=True):
        movement.moved = checksum != movement.checksum
    for weight, movement in watched:
        weight.moved = movement.moved


def _checksums(state: TraceState, watched: Watched) -> list[int | None]:
    """A weight whose values cannot be read has None."""
    parts = {}
    for weight, movement in watched:
        if state.engine.storage(weight.tensor) is not None:
            whole = state.extras.local(weight.tensor)
            sample = whole if movement.is_whole else whole.detach().reshape(-1)[:SAMPLED_ELEMENTS]
            parts[weight] = sample
    found = dict(zip(parts, checksums(state, list(parts.values())), strict=True))
    return [found.get(weight) for weight, _ in watched]
