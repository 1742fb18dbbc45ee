"""What may explain why a run diverged, beyond the numbers of its timeline."""

from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from autograd_diagnosis.source.sites import Site

_MAX_JUMPS = 32
_MAX_READINGS = 200


class Change(Enum):
    """What was different when the gradients began to grow."""

    OUTLIER = auto()
    RATE = auto()
    TERM = auto()


class Outlier(NamedTuple):
    """A row that stood out from its batch."""

    words: str
    site: Site | None  # The fetch of the batch, or the place where `variable` held it.
    variable: str = ""


class Jump(NamedTuple):
    """A step whose gradient norm was far above those before it."""

    step: int
    outlier: Outlier | None


class Term(NamedTuple):
    """One summand of a loss."""

    site: Site
    value: float


class Reading(NamedTuple):
    """The terms of one traced loss."""

    step: int
    terms: Mapping[Hashable, Term]


class Account(NamedTuple):
    """What a finding says about the growth that came before an overflow, or that has lasted."""

    notes: tuple[str, ...] = ()
    help: str = ""
    change: Change | None = None
    site: Site | None = None  # That of the outlier or of the term.
    variable: str = ""  # The one that held the outlier's batch at `site`.


@dataclass
class Clues:
    """Its size is bounded, however long the run is."""

    jumps: deque[Jump] = field(default_factory=lambda: deque(maxlen=_MAX_JUMPS))
    first_reading: Reading | None = None
    readings: deque[Reading] = field(default_factory=lambda: deque(maxlen=_MAX_READINGS))
    spoilt_weight: str = ""  # One that was not finite already when the bad step began.
    reason_not_replayable: str = ""  # Why running that step again may not show its origin.
    recalled: Account | None = None  # A resumed run has this in place of the steps before it.

    def add_reading(self, reading: Reading) -> None:
        self.first_reading = self.first_reading or reading
        self.readings.append(reading)
