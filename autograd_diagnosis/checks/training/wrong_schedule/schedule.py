"""What the schedulers of one optimizer have done, and which rates its steps have used."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.events import Fetch, OptimizerEvent, SchedulerEvent
from autograd_diagnosis.trace.evidence import MAX_SCOPES

_LENGTHS = ("T_max", "total_steps", "total_iters")
VANISHED = 1e-5  # A rate below this share of its peak changes next to nothing.


@dataclass(eq=False)
class Schedule:
    """The schedulers of one optimizer. `made` and `stepped` are the sites of the latest."""

    name: str = ""
    made: Site | None = None
    stepped: Site | None = None
    scheduler_steps: int = 0
    position: int = 0  # How often the latest scheduler has stepped.
    was_resumed: bool = False  # Its own count is another, as it is after `load_state_dict`.
    is_periodic: bool = False  # It multiplies the rate at fixed intervals, wherever it starts.
    is_past_half: bool = False
    restarts: int = 0  # The schedulers in a row that were replaced before they got that far.
    proposed: list[float] = field(default_factory=list)  # The rates set since the last step.
    end: int = 0  # The length of a cosine that has been stepped past it.
    course: deque[float] = field(default_factory=lambda: deque(maxlen=5))  # The rates it has set.
    epoch: float = 0.0  # The scheduler's own count, which `step(epoch)` sets.
    setbacks: int = 0  # How often that has gone back to a fraction.

    steps: int = 0  # The optimizer's steps with gradients.
    step_site: Site | None = None
    used_scheduler_steps: int = 0  # Those that came before the latest of them.
    judged_steps: int = 0  # A notebook's later cell judges again only if it has taken more.
    rate: float = 0.0  # That of the latest of them.
    peak: float = 0.0
    lowest: float = math.inf  # Since the cosine's end.
    risen_rate: float = 0.0  # The highest since then.
    has_rate_changed: bool = False
    has_taken_effect: bool = False
    ignored: int = 0  # The steps in a row that kept their rate, though another was set.
    vanished: int = 0  # The steps in a row whose rate was next to nothing.
    began_with_state: bool = False  # The optimizer had a state before its first step.
    began_at: int = 0  # The scheduler's position then.

    fetches: Counter[int] = field(default_factory=Counter)  # By the loader's length.

    @property
    def epochs(self) -> float | None:
        """Other loaders than the one that trains can only make this lower."""
        lengths = [length for length, count in self.fetches.items() if 2 * count >= self.steps]
        return min((self.fetches[each] / each if each else 0.0 for each in lengths), default=None)

    def add_scheduler(self, event: SchedulerEvent) -> None:
        is_again = self.made is not None and self.made.key == event.site.key
        if is_again and self.steps and self.position:
            self.restarts = 0 if self.is_past_half else self.restarts + 1
        self.made, self.position, self.end = event.site, 0, 0
        self.course.clear()
        scheduler = event.scheduler
        self.is_periodic = "gamma" in vars(scheduler) and not hasattr(scheduler, "milestones")

    def add_scheduler_step(self, event: SchedulerEvent, optimizer: Any) -> None:
        scheduler, self.stepped = event.scheduler, event.site
        self.scheduler_steps += 1
        self.position += 1
        position = getattr(scheduler, "last_epoch", 0)
        if isinstance(position, float) and not position.is_integer():
            self.setbacks += position < self.epoch
            self.epoch = position
        self.was_resumed = position != self.position
        rates = [group.get("lr") for group in optimizer.param_groups]
        if rates and all(isinstance(each, int | float) for each in rates):
            self.proposed = [*self.proposed[-8:], max(rates)]
            self.course.append(max(rates))
            is_near_zero = min(self.course) < self.peak / 50  # Cycles by hand keep a floor.
            if is_near_zero and not self.end and _is_a_cosines_trough(list(self.course)):
                self.end = self.position - 2
        length = next(filter(None, (getattr(scheduler, name, 0) for name in _LENGTHS)), 0)
        is_far = 2 * position > length if length else not self._looks_unfinished()
        self.is_past_half = self.was_resumed or is_far

    def _looks_unfinished(self) -> bool:
        """Judge a schedule whose length is not known by its rates."""
        if not self.has_rate_changed:
            return True
        is_moving = len(self.course) > 1 and self.course[-1] != self.course[-2]
        return is_moving and not self.is_periodic and self.course[-1] > self.peak / 2

    def add_fetch(self, fetch: Fetch) -> None:
        if not self.scheduler_steps and len(self.fetches) < MAX_SCOPES:
            self.fetches[fetch.batches_per_epoch] += 1

    def add_step(self, rate: float, step: OptimizerEvent) -> None:
        self.step_site = self.step_site or step.site
        self.used_scheduler_steps = self.scheduler_steps
        is_new = self.steps > 0 and rate != self.rate
        if self.proposed:
            self.has_taken_effect |= is_new and rate == self.proposed[0]
            if is_new:
                self.ignored = 0
            elif self.proposed[0] != rate:
                self.ignored += 1
            self.proposed = []
        if not self.steps:
            self.began_at = self.position
            self.began_with_state = any(getattr(step.optimizer, "state", {}).values())
        self.has_rate_changed |= is_new
        self.steps += 1
        self.rate, self.peak = rate, max(rate, self.peak)
        self.vanished = self.vanished + 1 if 0 < rate < VANISHED * self.peak else 0
        self.lowest = min(rate, self.lowest) if self.end else rate
        if self.is_rising_again:
            self.risen_rate = max(rate, self.risen_rate)

    @property
    def is_rising_again(self) -> bool:
        return bool(self.end) and self.rate > self.lowest + 0.1 * (self.peak - self.lowest)


def _is_a_cosines_trough(rates: list[float]) -> bool:
    """A restart is no mirror image of the fall before it, and a triangular cycle is not curved."""
    if len(rates) < 5 or not (math.isclose(rates[0], rates[4]) and rates[1] > rates[2]):
        return False
    rise = rates[3] - rates[2]
    return math.isclose(rates[1], rates[3]) and 2.9 * rise < rates[4] - rates[2] < 4.1 * rise
