"""What a run has optimised, summed up over its steps. Its size does not grow with the run."""

import math
from collections import Counter
from dataclasses import dataclass, field

from autograd_diagnosis.history.record import ModeRecord, TermOrigin


@dataclass
class Course:
    """How one number went over a run."""

    first: float = math.nan
    last: float = math.nan
    low: float = math.inf
    high: float = -math.inf
    length: int = 0

    def add(self, value: float) -> None:
        self.first = self.first if self.length else value
        self.last, self.low, self.high = value, min(self.low, value), max(self.high, value)
        self.length += 1


@dataclass
class TermCall:
    """One way in which the program gets to a term's expression."""

    stack: tuple[str, ...]  # The user's calls as text, innermost first.
    weight: Course = field(default_factory=Course)


@dataclass
class TermRow:
    """The terms that one expression makes."""

    path: str
    line: int
    place: str  # The file and line as they are shown, or a library's module.
    source: str
    is_in_library: bool
    origins: dict[TermOrigin, TermCall] = field(default_factory=dict)
    weight: Course = field(default_factory=Course)
    count: Course = field(default_factory=Course)
    value: Course = field(default_factory=Course)  # The mean over each step.
    most_in_a_pass: int = 0
    lines: tuple[str, ...] = ()  # The whole lines of the user's expression, as they ran.
    end_column: int = 0
    curve: str = ""  # The name under which a timeline has its values.

    @property
    def is_shown(self) -> bool:
        """Left out are reductions inside the model or for `grad()`, and a library's metrics."""
        is_metric = self.is_in_library and all(each.was_read for each in self.origins)
        is_unused = not (is_metric or any(each.was_reached for each in self.origins))
        return bool(self.weight.length) or is_unused


@dataclass
class Section:
    """The steps of one optimizer."""

    optimizer: str  # It is "" for passes that no optimizer follows.
    steps: int = 0
    traced_steps: int = 0
    skipped_steps: int = 0
    passes: Course = field(default_factory=Course)
    loss: Course = field(default_factory=Course)
    terms: dict[tuple[str, str], TermRow] = field(default_factory=dict)
    weights: dict[str, tuple[int, str]] = field(default_factory=dict)  # Name: size and state.
    frozen_weights: int = 0  # How many of the optimizer's own were frozen when those were listed.
    rates: list[Course] = field(default_factory=list)  # One for each group.
    schedulers: Counter[str] = field(default_factory=Counter)  # The steps that each has taken.
    later_schedulers: Counter[str] = field(default_factory=Counter)  # Since the latest step.
    clips: dict[tuple[float, bool], None] = field(default_factory=dict)  # Limit, and is it a norm.
    clipped_steps: int = 0  # Those in which a clip by norm changed the gradients.
    modes: Counter[ModeRecord] = field(default_factory=Counter)  # The steps that ran in each.
