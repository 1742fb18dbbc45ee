"""The loss, the gradients and the learning rate over the steps of one optimizer."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_RECENT = 160  # This many of the latest steps are kept one by one.
MAX_OLDER = 160  # The steps before them are merged into at most this many periods.
JUMP = 10.0  # A gradient norm jumps when it is this many times all of the last few.
_LAST_FEW = 5
MAX_GROUPS = 64  # The rates of this many groups have a curve.
CLIPPED_NORM = "clipped norm"  # The name of a curve.


def rate_of_group(group: int) -> str:
    """Return the name of a curve."""
    return f"rate {group}"


class Extremes(NamedTuple):
    """The least and the greatest of some values. A NaN counts as infinity."""

    low: float
    high: float

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)


def _extremes_of(value: float | None) -> Extremes | None:
    if value is None:
        return None
    return Extremes(math.inf, math.inf) if math.isnan(value) else Extremes(value, value)


def _joined(first: Extremes | None, second: Extremes | None) -> Extremes | None:
    if first is None or second is None:
        return first or second
    return Extremes(min(first.low, second.low), max(first.high, second.high))


@dataclass(slots=True)
class Sample:
    """One step, or several that were merged. A value that was not seen is None."""

    first: int
    last: int
    count: int
    loss: Extremes | None
    rate: Extremes | None  # The highest of the optimizer's groups.
    norm: Extremes | None  # That of all gradients together, before clipping.
    norms: dict[str, float]  # The greatest for each parameter. One without a gradient has 0.
    curves: dict[str, Extremes] = field(default_factory=dict)  # Further values, for a page.

    @property
    def is_finite(self) -> bool:
        return all(each is None or each.is_finite for each in (self.loss, self.norm))

    def joined(self, later: "Sample") -> "Sample":
        norms = dict(self.norms)
        for name, norm in later.norms.items():
            if norm >= norms.get(name, 0.0):
                norms[name] = norm
        curves = {**self.curves, **later.curves}
        for name in self.curves.keys() & later.curves.keys():
            curves[name] = _joined(self.curves[name], later.curves[name]) or curves[name]
        return Sample(
            self.first,
            later.last,
            self.count + later.count,
            _joined(self.loss, later.loss),
            _joined(self.rate, later.rate),
            _joined(self.norm, later.norm),
            norms,
            curves,
        )


@dataclass
class Timeline:
    """The steps of one optimizer. Its size is bounded, however long the run is."""

    optimizer: str
    key: str = ""  # It tells optimizers of one class apart.
    older: list[Sample] = field(default_factory=list)
    recent: list[Sample] = field(default_factory=list)

    @property
    def samples(self) -> list[Sample]:
        return [*self.older, *self.recent]

    def add(
        self, step: int, loss: float | None, rate: float | None, norms: dict[str, float]
    ) -> None:
        norm = math.hypot(*norms.values()) if norms else None
        if norm is not None and not math.isfinite(norm):
            norms = {name: math.inf if math.isnan(each) else each for name, each in norms.items()}
        values = _extremes_of(loss), _extremes_of(rate), _extremes_of(norm)
        self.recent.append(Sample(step, step, 1, *values, norms))
        if len(self.recent) > MAX_RECENT:
            self._keep_as_older(self.recent.pop(0))

    def add_to_latest(self, curve: str, value: float | None) -> None:
        if (extremes := _extremes_of(value)) is not None:
            self.recent[-1].curves[curve] = extremes

    def has_jumped(self) -> bool:
        """Say whether the latest gradient norm is finite, and far above the few before it."""
        norms = [each.norm.high for each in self.recent[-_LAST_FEW - 1 :] if each.norm]
        return len(norms) > 1 and 0 < JUMP * max(norms[:-1]) < norms[-1] < math.inf

    def _keep_as_older(self, sample: Sample) -> None:
        """All periods but the last are as long as the first, and double when there are too many."""
        older = self.older
        if len(older) == MAX_OLDER and older[-1].count == older[0].count:
            older[:] = map(Sample.joined, older[::2], older[1::2])
        if older and older[-1].count < older[0].count:
            older[-1] = older[-1].joined(sample)
        else:
            older.append(sample)
