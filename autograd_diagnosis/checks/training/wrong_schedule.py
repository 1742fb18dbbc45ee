"""`wrong-schedule`: the learning rate does not follow the schedule that was made for it.

A rate of 0 is left to `lost-update`.
"""

import functools
from collections import Counter
from collections.abc import Sized
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.events import Fetch, OptimizerEvent, SchedulerEvent
from autograd_diagnosis.trace.evidence import LONG_RUN, MAX_SCOPES, MIN_STEPS, EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.step_recorder import share_rates
from autograd_diagnosis.trace.steps import parameters_of
from autograd_diagnosis.trace.tables import WeakTable


@dataclass(eq=False)
class _Schedule:
    """What the schedulers of one optimizer have done, and what its steps have used."""

    name: str
    made: Site | None = None
    stepped: Site | None = None
    scheduler_steps: int = 0
    steps: int = 0  # The optimizer's steps with gradients.
    judged_steps: int = 0  # A notebook's later cell judges again only if it has taken more.
    rate: float = 0.0  # That of the latest of them.
    peak: float = 0.0
    has_rate_changed: bool = False
    fetches: Counter[int] = field(default_factory=Counter)  # By the length of the data.
    rows: Counter[int] = field(default_factory=Counter)
    proposed: list[float] = field(default_factory=list)  # The rates set since the last step.
    ignored: int = 0  # The steps in a row that kept their rate, though another was set.
    has_taken_effect: bool = False
    position: int = 0  # How often the latest scheduler has stepped.
    is_past_half: bool = False
    restarts: int = 0
    end: int = 0  # The length of a cosine that has been stepped past it.
    lowest: float = float("inf")  # Since then.
    risen_rate: float = 0.0

    @property
    def epochs(self) -> float | None:
        """Other loaders than the one that trains can only make this lower."""
        lengths = [length for length, count in self.fetches.items() if 2 * count >= self.steps]
        return min((self.rows[each] / each if each else 0.0 for each in lengths), default=None)


class WrongSchedule(EvidenceCheck):
    """Compares what schedulers set with the rates that steps use."""

    kinds = (Kind.WRONG_SCHEDULE,)
    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._by_optimizer: WeakTable[_Schedule] = WeakTable()
        self._schedules: list[_Schedule] = []  # They outlive their optimizers.
        self._rates: WeakTable[float | None] = WeakTable()  # At each optimizer's last step.

    def scheduler_stepped(self, event: SchedulerEvent) -> None:
        scheduler = event.scheduler
        if (optimizer := getattr(scheduler, "optimizer", None)) is None:
            return
        if (schedule := self._by_optimizer.find(optimizer)) is None:
            schedule = self._by_optimizer.put(optimizer, _Schedule(""))
            self._schedules = [*self._schedules[-MAX_SCOPES:], schedule]
        schedule.name = type(scheduler).__name__
        if event.is_initial:
            is_again = schedule.made is not None and schedule.made.key == event.site.key
            if is_again and schedule.steps and schedule.position:
                schedule.restarts = 0 if schedule.is_past_half else schedule.restarts + 1
            schedule.made, schedule.position, schedule.end = event.site, 0, 0
            return
        schedule.stepped = event.site
        schedule.scheduler_steps += 1
        schedule.position += 1
        position = getattr(scheduler, "last_epoch", 0)
        length = getattr(scheduler, "T_max", None) or getattr(scheduler, "total_steps", None)
        was_resumed = position != schedule.position
        schedule.is_past_half = was_resumed or (
            2 * position > length if length else schedule.has_rate_changed
        )
        schedule.end = self._passed_end(scheduler)
        rates = [group.get("lr") for group in optimizer.param_groups]
        if rates and all(isinstance(each, int | float) for each in rates):
            schedule.proposed = [*schedule.proposed[-8:], max(rates)]

    def batch_fetched(self, fetch: Fetch) -> None:
        if not self._by_optimizer or not self.engine.is_grad_enabled():
            return
        has_length = bool(fetch.indices) and isinstance(fetch.sampler, Sized)
        length = len(fetch.sampler) if has_length else 0
        for _, schedule in self._by_optimizer.pairs():
            if not schedule.scheduler_steps and len(schedule.fetches) < MAX_SCOPES:
                schedule.fetches[length] += 1
                schedule.rows[length] += len(fetch.indices)

    def before_step(self, step: OptimizerEvent) -> None:
        rate = step.record.rate
        is_steady = self._rates.find(step.optimizer) in (None, rate)
        self._rates.put(step.optimizer, rate)
        if not self._by_optimizer or rate is None or not step.record.passes:
            return
        pairs = self._by_optimizer.pairs()
        own = [schedule for other, schedule in pairs if share_rates(other, step.optimizer)]
        for schedule in own:
            self._note_step(step, schedule, rate)
        for other, schedule in pairs:
            if schedule in own or not schedule.proposed or not _replaces(step.optimizer, other):
                continue
            proposed, schedule.proposed = schedule.proposed[-1], []
            is_driven = not is_steady or any(each.scheduler_steps for each in own)
            explain = functools.partial(self._explain_idle, step, schedule, proposed)
            self.weigh(schedule, {} if is_driven or not rate else {"idle": explain})

    def program_ended(self) -> None:
        """A later epoch could have disproved these, so they are judged only now."""
        super().program_ended()
        for schedule in self._schedules:
            if schedule.rate and schedule.steps > schedule.judged_steps:
                schedule.judged_steps = schedule.steps
                self.report(self._judge(schedule))

    def _note_step(self, step: OptimizerEvent, schedule: _Schedule, rate: float) -> None:
        is_new = schedule.steps > 0 and rate != schedule.rate
        if schedule.proposed:
            schedule.has_taken_effect |= is_new and rate == schedule.proposed[0]
            is_ignored = not is_new and schedule.proposed[0] != rate
            schedule.ignored = (
                schedule.ignored + 1 if is_ignored else schedule.ignored * (not is_new)
            )
            schedule.proposed = []
        schedule.has_rate_changed |= is_new
        schedule.steps += 1
        schedule.rate, schedule.peak = rate, max(rate, schedule.peak)
        schedule.lowest = min(rate, schedule.lowest) if schedule.end else rate
        if schedule.end and rate > schedule.lowest + 0.1 * (schedule.peak - schedule.lowest):
            schedule.risen_rate = max(rate, schedule.risen_rate)
            self.weigh(schedule, {"end": functools.partial(self._explain_end, step, schedule)})
        elif not schedule.risen_rate:
            self.refute(schedule)

    def _passed_end(self, scheduler: Any) -> int:
        """Return the length of a plain cosine that has been stepped past it, or else 0."""
        cosine = self.state.extras.api.optim.lr_scheduler.CosineAnnealingLR
        if getattr(type(scheduler), "get_lr", None) is cosine.get_lr:
            return int(scheduler.T_max) if scheduler.last_epoch > scheduler.T_max else 0
        return max(map(self._passed_end, getattr(scheduler, "_schedulers", ())), default=0)

    def _judge(self, schedule: _Schedule) -> Diagnosis | None:
        name, epochs = schedule.name, schedule.epochs
        steps = f"{schedule.steps} steps"
        if schedule.made and schedule.restarts >= MIN_STEPS - 1:
            return self.diagnose(
                Kind.WRONG_SCHEDULE,
                f"{name} starts again each time, so its schedule never gets far",
                schedule.made,
                f"this made a new scheduler {schedule.restarts + 1} times",
                help="make the scheduler once, before the loop",
                notes=[f"after {steps}, the rate was {schedule.rate:.3g}"],
            )
        if schedule.stepped and schedule.ignored >= MIN_STEPS and not schedule.has_taken_effect:
            return self.diagnose(
                Kind.WRONG_SCHEDULE,
                "the rate that a scheduler sets is overwritten before a step uses it",
                schedule.stepped,
                "the schedule has no effect",
                help="set the rate in one place: take out the other scheduler, or the line that "
                'assigns `group["lr"]`',
                notes=[f"{schedule.ignored} times in a row, the rate stayed {schedule.rate:.3g}"],
            )
        is_long = schedule.steps >= LONG_RUN if epochs is None else epochs > 2
        is_unused = not (schedule.scheduler_steps or schedule.has_rate_changed)
        if schedule.made and is_unused and is_long and schedule.steps >= MIN_STEPS:
            over = f", over {epochs:.3g} epochs" if epochs else ""
            return self.diagnose(
                Kind.WRONG_SCHEDULE,
                f"{name} is never stepped, so the rate stays {schedule.rate:.3g}",
                schedule.made,
                "nothing calls its `step()`",
                help="call the scheduler's `step()` after each epoch, or after each of the "
                "optimizer's steps if its length is counted in those",
                notes=[f"the optimizer took {steps} at that rate{over}"],
            )
        return None

    def _explain_idle(
        self, step: OptimizerEvent, schedule: _Schedule, proposed: float, count: int
    ) -> Diagnosis | None:
        if schedule.stepped is None or proposed == step.record.rate:
            return None
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            f"{schedule.name} drives another optimizer than the one that steps",
            schedule.made or schedule.stepped,
            "its optimizer takes no steps",
            help="make the scheduler from the optimizer that steps, and again if you replace that",
            notes=[
                f"the scheduler came to {proposed:.3g}, "
                f"but {self.steps_of(step, count)} used {step.record.rate:.3g}"
            ],
        )

    def _explain_end(self, step: OptimizerEvent, schedule: _Schedule, count: int) -> Diagnosis:
        assert schedule.stepped is not None
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            f"the cosine ends after {schedule.end} of its steps, and then the rate rises again",
            schedule.stepped,
            f"this ran {schedule.scheduler_steps} times in {schedule.steps} optimizer steps",
            help="set `T_max` to the number of these calls in the whole run, or step the scheduler "
            "in the unit that `T_max` counts",
            notes=[
                f"the rate went back up to {schedule.risen_rate:.3g}, "
                f"in {self.steps_of(step, count)}"
            ],
        )


def _replaces(optimizer: Any, other: Any) -> bool:
    """One of another class may take over on purpose, as L-BFGS does from Adam."""
    if type(optimizer) is not type(other):
        return False
    return not set(map(id, parameters_of(other))).isdisjoint(map(id, parameters_of(optimizer)))
