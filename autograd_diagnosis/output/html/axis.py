"""The step axis that a timeline's charts and its heat map share.

Each sample gets a column of the same width, so the latest steps stay visible in a long run.
"""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from autograd_diagnosis.history.timeline import Sample

MIN_GAP = 13  # Between two ticks, in percent of the width.
_STRIDES = [factor * 10**power for power in range(10) for factor in (1, 5)]


class Tick(NamedTuple):
    """A label on an axis. Its position is in percent."""

    at: float
    text: str


class Axis:
    """Counts the steps of one optimizer. Samples and findings count those of all together."""

    def __init__(self, samples: Sequence[Sample], first_step: int = 1) -> None:
        self._samples = samples
        counts = (each.count for each in samples)
        starts = itertools.accumulate(counts, initial=first_step)
        self.columns = [range(*pair) for pair in itertools.pairwise(starts)]

    @property
    def ticks(self) -> list[Tick]:
        """Label the first step, and then the roundest ones that there is room for."""
        roundest = [max(_multiple_in(steps, x) for x in _STRIDES) for steps in self.columns]
        ticks = [Tick(self.position(0), f"{self.columns[0][0]:,}")]
        for column in sorted(range(len(roundest)), key=lambda each: -roundest[each][0]):
            if all(abs(self.position(column) - each.at) >= MIN_GAP for each in ticks):
                ticks.append(Tick(self.position(column), f"{roundest[column][1]:,}"))
        return sorted(ticks)

    @property
    def end_of_merged(self) -> Tick | None:
        """Where the columns that hold several steps end, with the last of those steps."""
        merged = sum(len(steps) > 1 for steps in self.columns)
        at = round(100 * merged / len(self.columns), 2)
        return Tick(at, f"{self.columns[merged - 1][-1]:,}") if merged else None

    def position(self, column: float) -> float:
        return round(100 * (column + 0.5) / len(self.columns), 2)

    def own_number(self, step: int) -> int:
        """Return the optimizer's number for a step of the run."""
        column = self._column_of(step)
        if column == len(self.columns):
            return self.columns[-1][-1] + step - self._samples[-1].last
        sample, steps = self._samples[column], self.columns[column]
        share = max(step - sample.first, 0) / max(sample.last - sample.first, 1)
        return steps[round(share * (len(steps) - 1))]

    def mark(self, step: int, word: str) -> Tick:
        """A step after the last that was recorded is marked at the right edge."""
        at = min(self.position(self._column_of(step)), 100)
        return Tick(at, f"{word} {self.own_number(step):,}")

    def _column_of(self, step: int) -> int:
        return bisect.bisect_left(self._samples, step, key=lambda sample: sample.last)


def _multiple_in(steps: range, stride: int) -> tuple[int, int]:
    """Return the stride with a multiple of it, or zeros if `steps` has none."""
    multiple = steps[-1] // stride * stride
    return (stride, multiple) if multiple in steps else (0, 0)
