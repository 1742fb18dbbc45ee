"""Finds where a run began to diverge."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from autograd_diagnosis.history.timeline import Sample

WINDOW = 5  # The usual level is the median of this many samples.
RANGE = 3.0  # A norm is in its range up to this many times its usual level.
GROWTH = 100.0  # A run diverges only if the norm reaches this many times its usual level,
RECORD = 10.0  # and this many times all that it was before.
_STEADY = 1.02  # A norm that grows by less than this factor in ten samples is steady.


@dataclass(frozen=True)
class Onset:
    """The start of the growth that led to a run's largest gradient."""

    step: int  # From here to the peak, the norm stayed out of its range.
    parameter: str  # The one whose gradient left its own range first.
    usual: float
    peak: float


def find_onset(samples: Sequence[Sample]) -> Onset | None:
    """Return None for a run whose gradient norm never grew far beyond its usual level."""
    measured = [
        (each, each.norm.high) for each in samples if each.norm and 0 < each.norm.high < math.inf
    ]
    if len(measured) < 2:
        return None
    peak = max(range(len(measured)), key=lambda index: measured[index][1])
    rise = [each for each, _ in measured[: peak + 1]]
    norms = [norm for _, norm in measured[: peak + 1]]
    if peak == 0:
        return None
    # The calmest stretch gives the usual level, since slow growth would drag an average along.
    width = min(WINDOW, (peak + 1) // 2)
    windows = [slice(start, start + width) for start in range(peak - width + 1)]
    levels = [statistics.median(norms[window]) for window in windows]
    usual = min(levels)
    calm = windows[levels.index(usual)]
    if norms[-1] < max(GROWTH * usual, RECORD * max(norms[: calm.stop])):
        return None
    start = _departure(norms, usual)
    return Onset(rise[start].first, _first_to_leave(rise, calm), usual, norms[-1])


def since_last_calm(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Drop what came before the last calm stretch, as a rise or a spike that did no harm.

    In a calm stretch the norm does not grow and is far below the latest, and the loss is no more
    than a few times what it was at the start.
    """
    measured = [each for each in samples if each.norm and 0 < each.norm.high < math.inf]
    norms = [each.norm.high for each in measured if each.norm]
    losses = [max(-x.loss.low, x.loss.high) if x.loss else 0.0 for x in measured]
    half = 2 * WINDOW
    for start in reversed(range(len(measured) - 2 * half)):
        middle, end = start + half, start + 2 * half
        level = statistics.median(norms[middle:end])
        is_calm = (
            level <= min(_STEADY * statistics.median(norms[start:middle]), norms[-1] / GROWTH)
            and max(norms[start:end]) <= RECORD * level
            and statistics.median(losses[middle:end]) <= RANGE * statistics.median(losses[:WINDOW])
        )
        if is_calm:
            return [each for each in samples if each.first >= measured[start].first]
    return samples


def _departure(norms: Sequence[float], usual: float) -> int:
    """Return the position after the last norm that is in its range."""
    inside = (index for index in reversed(range(len(norms))) if norms[index] <= RANGE * usual)
    return next(inside, -1) + 1


def _first_to_leave(rise: Sequence[Sample], calm: slice) -> str:
    """Of the parameters that leave their ranges in the same step, take the one that jumps most."""
    departures = []
    for name in rise[-1].norms:
        norms = [each.norms.get(name, 0.0) for each in rise]
        usual = statistics.median(norms[calm])
        if usual > 0 and (start := _departure(norms, usual)) < len(norms):
            departures.append((start, -norms[start] / usual, name))
    return min(departures)[2] if departures else ""
