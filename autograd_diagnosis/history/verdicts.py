"""Judges each parameter's gradient over a whole run: dead, vanishing or exploding."""

import itertools
import math
import statistics
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from autograd_diagnosis.history.onset import GROWTH, Onset
from autograd_diagnosis.history.timeline import Sample

MIN_STEPS = 3
MIN_STEPS_TO_DIE = 20  # A parameter that has learned is dead after this many steps of zeros.
LONG_RUN = 100  # One that has no gradient for this long from the start is dead in any model.
PAUSE_FACTOR = 4  # Otherwise it must be idle this many times as long as any that came back.
VANISHING = 1e-5  # This is a share of the norm of all gradients.


class Verdict(StrEnum):
    """What is wrong with a gradient, the worst first."""

    DEAD = "dead"
    NOT_FINITE = "not finite"
    EXPLODING = "exploding"
    VANISHING = "vanishing"


class Judgement(NamedTuple):
    """A verdict with its evidence, in words."""

    verdict: Verdict
    reason: str


class _Reading(NamedTuple):
    """One parameter in one sample."""

    steps: int
    norm: float
    total: float  # The norm of all gradients.


def judge(
    samples: Sequence[Sample], onset: Onset | None, unused_at_the_end: Collection[str] = ()
) -> dict[str, Judgement]:
    """Return the parameters that have a verdict.

    Those in `unused_at_the_end` had no gradient at all in the last step, rather than one of zeros.
    """
    # Where no parameter has a gradient, the loss is solved, which says nothing about any of them.
    telling = [each for each in samples if each.norm and each.norm.high > 0] or samples
    readings: dict[str, list[_Reading]] = {}
    for sample in telling:
        total = sample.norm.high if sample.norm else 0.0
        for name, norm in sample.norms.items():
            readings.setdefault(name, []).append(_Reading(sample.count, norm, total))
    pause = max(map(_longest_pause, readings.values()), default=0)
    start = statistics.median([x.norm.high for x in telling if x.norm][:MIN_STEPS] or [0.0])
    judgements = {
        name: _dead(own, pause, name in unused_at_the_end)
        or _exploding(own, onset)
        or _vanishing(own, start)
        for name, own in readings.items()
    }
    return {name: each for name, each in judgements.items() if each is not None}


def _steps(readings: Sequence[_Reading]) -> int:
    return sum(each.steps for each in readings)


def _longest_pause(readings: Sequence[_Reading]) -> int:
    """A layer that is dropped at random, or an expert that is seldom chosen, has such pauses."""
    runs = [list(run) for _, run in itertools.groupby(readings, lambda each: each.norm == 0)]
    return max((_steps(run) for run in runs[:-1] if run[0].norm == 0), default=0)


def _dead(readings: Sequence[_Reading], pause: int, is_unused: bool) -> Judgement | None:
    idle = list(itertools.takewhile(lambda each: each.norm == 0, reversed(readings)))
    steps = _steps(idle)
    if len(idle) == len(readings) and steps >= max(MIN_STEPS, min(PAUSE_FACTOR * pause, LONG_RUN)):
        what = "no gradient" if is_unused else "a gradient of zero"
        return Judgement(Verdict.DEAD, f"{what} in every step")
    # A layer that the program has stopped using, as for a task that is over, has not died.
    if not is_unused and steps >= max(MIN_STEPS_TO_DIE, PAUSE_FACTOR * pause):
        return Judgement(Verdict.DEAD, f"a gradient of zero in the last {steps:,} steps")
    return None


def _exploding(readings: Sequence[_Reading], onset: Onset | None) -> Judgement | None:
    last = next((each.norm for each in reversed(readings) if 0 < each.norm < math.inf), 0.0)
    if onset is not None and last > GROWTH * onset.usual:
        return Judgement(Verdict.EXPLODING, f"over {GROWTH:.0f} times the run's usual norm")
    if not math.isfinite(readings[-1].norm):
        return Judgement(Verdict.NOT_FINITE, "a NaN or inf in the last step")
    return None


def _vanishing(readings: Sequence[_Reading], start: float) -> Judgement | None:
    """In a run that converges, all gradients shrink together. In one that diverges, others grow."""
    sizes = list(itertools.accumulate(each.steps for each in readings))
    late = [each for each, size in zip(readings, sizes, strict=True) if 2 * size > sizes[-1]]
    is_tiny = all(each.norm < VANISHING * min(each.total, start) for each in late)
    if is_tiny and sizes[-1] >= MIN_STEPS and any(each.norm for each in late):
        return Judgement(
            Verdict.VANISHING, f"under 1/{1 / VANISHING:,.0f} of the whole norm for half the run"
        )
    return None
