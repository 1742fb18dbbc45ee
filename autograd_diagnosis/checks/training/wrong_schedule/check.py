"""Compares what schedulers set with the rates that steps use."""

import ast
import functools
from typing import Any

from autograd_diagnosis.checks.training.wrong_schedule.schedule import VANISHED, Schedule
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.flow import count_mentions, never_calls_method
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import locate
from autograd_diagnosis.trace.events import Fetch, OptimizerEvent, SchedulerEvent
from autograd_diagnosis.trace.evidence import LONG_RUN, MAX_SCOPES, MIN_STEPS, EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.step_recorder import share_rates
from autograd_diagnosis.trace.steps import parameters_of
from autograd_diagnosis.trace.tables import WeakTable

_MATCH_THE_UNIT = (
    "size the schedule for the number of these calls in the whole run, or step the scheduler in "
    "the unit that it was sized in"
)


class WrongSchedule(EvidenceCheck):
    """What a later epoch could disprove is judged only when the program ends."""

    kinds = (Kind.WRONG_SCHEDULE,)
    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._by_optimizer: WeakTable[Schedule] = WeakTable()
        self._schedules: list[Schedule] = []  # They outlive their optimizers.
        self._rates: WeakTable[float | None] = WeakTable()  # At each optimizer's last step.

    def scheduler_stepped(self, event: SchedulerEvent) -> None:
        if (optimizer := getattr(event.scheduler, "optimizer", None)) is None:
            return
        if (schedule := self._by_optimizer.find(optimizer)) is None:
            schedule = self._by_optimizer.put(optimizer, Schedule())
            self._schedules = [*self._schedules[-MAX_SCOPES:], schedule]
        schedule.name = type(event.scheduler).__name__
        if event.is_initial:
            schedule.add_scheduler(event)
        else:
            schedule.add_scheduler_step(event, optimizer)
            schedule.end = self._passed_end(event.scheduler) or schedule.end

    def batch_fetched(self, fetch: Fetch) -> None:
        if self._by_optimizer and self.engine.is_grad_enabled():
            for _, schedule in self._by_optimizer.pairs():
                schedule.add_fetch(fetch)

    def before_step(self, step: OptimizerEvent) -> None:
        rate = step.record.rate
        is_steady = self._rates.find(step.optimizer) in (None, rate)
        self._rates.put(step.optimizer, rate)
        if not self._by_optimizer or rate is None or not step.record.passes:
            return
        pairs = self._by_optimizer.pairs()
        own = [schedule for other, schedule in pairs if share_rates(other, step.optimizer)]
        for schedule in own:
            schedule.add_step(rate, step)
            self.refute((schedule, "idle"))
            if schedule.is_rising_again or rate < 0 < schedule.peak:
                self.weigh(schedule, {"end": functools.partial(self._explain_end, step, schedule)})
            elif not schedule.risen_rate:
                self.refute(schedule)
        for other, schedule in pairs:
            if schedule in own or not schedule.proposed:
                continue
            # One of another class may take over on purpose, as L-BFGS does from Adam.
            takes_over = schedule.steps > 0 and type(step.optimizer) is not type(other)
            if takes_over or not _share_weights(step.optimizer, other):
                continue
            proposed, schedule.proposed = schedule.proposed[-1], []
            is_driven = not is_steady or any(each.scheduler_steps for each in own)
            explain = functools.partial(self._explain_idle, step, schedule, proposed)
            self.weigh((schedule, "idle"), {} if is_driven or not rate else {"idle": explain})

    def program_ended(self) -> None:
        super().program_ended()
        for schedule in self._schedules:
            if schedule.rate > 0 and schedule.steps >= max(MIN_STEPS, schedule.judged_steps + 1):
                schedule.judged_steps = schedule.steps
                self.report(
                    self._if_restarted(schedule)
                    or self._if_given_a_metric(schedule)
                    or self._if_not_resumed(schedule)
                    or self._if_overwritten(schedule)
                    or self._if_vanished(schedule)
                    or self._if_never_stepped(schedule)
                )

    def _passed_end(self, scheduler: Any) -> int:
        """Return the length of a plain cosine that has been stepped past it, or else 0."""
        cosine = self.state.extras.api.optim.lr_scheduler.CosineAnnealingLR
        if getattr(type(scheduler), "get_lr", None) is cosine.get_lr:
            return int(scheduler.T_max) if scheduler.last_epoch > scheduler.T_max else 0
        return max(map(self._passed_end, getattr(scheduler, "_schedulers", ())), default=0)

    def _if_restarted(self, schedule: Schedule) -> Diagnosis | None:
        if schedule.made is None or schedule.restarts < MIN_STEPS - 1:
            return None
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            f"{schedule.name} starts again each time, so its schedule never gets far",
            schedule.made,
            f"this made a new scheduler {schedule.restarts + 1} times",
            help="make the scheduler once, before the loop",
            notes=[f"after {schedule.steps} steps, the rate was {schedule.rate:.3g}"],
        )

    def _if_given_a_metric(self, schedule: Schedule) -> Diagnosis | None:
        if schedule.stepped is None or schedule.setbacks < max(schedule.scheduler_steps / 4, 2):
            return None
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            f"{schedule.name} takes the argument of `step()` for the epoch",
            schedule.stepped,
            f"this sets the epoch to {schedule.epoch:.3g}",
            help="call `step()` without an argument: only ReduceLROnPlateau takes a metric",
            notes=[f"the epoch went back in {schedule.setbacks} of {schedule.position} calls"],
        )

    def _if_not_resumed(self, schedule: Schedule) -> Diagnosis | None:
        """A run goes on from an optimizer's saved state, but with its schedule at the start."""
        made = schedule.made
        if made is None or not (schedule.began_with_state and schedule.position):
            return None
        if schedule.was_resumed or schedule.began_at or schedule.is_periodic:
            return None
        earlier = [
            each
            for each in self._schedules[: self._schedules.index(schedule)]
            if each.position and not each.began_with_state
            if each.made is not None and self.spans.is_same_line(each.made, made)
        ]
        if not earlier or earlier[-1].end or not schedule.has_rate_changed:
            return None
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            f"the optimizer goes on from a saved state, but {schedule.name} starts again",
            made,
            "this scheduler starts from its beginning",
            help="save the scheduler's `state_dict()` with the optimizer's, and load both",
            notes=[f"the earlier scheduler from this line had taken {earlier[-1].position} steps"],
        )

    def _if_overwritten(self, schedule: Schedule) -> Diagnosis | None:
        if schedule.stepped is None or schedule.ignored < MIN_STEPS or schedule.has_taken_effect:
            return None
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            "the rate that a scheduler sets is overwritten before a step uses it",
            schedule.stepped,
            "the schedule has no effect",
            help="set the rate in one place: take out the other scheduler, or the line that "
            'assigns `group["lr"]`',
            notes=[f"{schedule.ignored} times in a row, the rate stayed {schedule.rate:.3g}"],
        )

    def _if_vanished(self, schedule: Schedule) -> Diagnosis | None:
        """A scheduler that waits for plateaus is never made with an event, and is left alone."""
        is_most_of_the_run = schedule.vanished >= max(schedule.steps / 3, MIN_STEPS)
        if schedule.made is None or schedule.stepped is None or not is_most_of_the_run:
            return None
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            f"{schedule.name} has brought the rate down to nothing long before the run ends",
            schedule.stepped,
            f"this ran {schedule.scheduler_steps} times in {schedule.steps} optimizer steps",
            help=_MATCH_THE_UNIT,
            notes=[
                f"the rate fell from {schedule.peak:.3g} to {schedule.rate:.3g}, and was below "
                f"{VANISHED * schedule.peak:.3g} in the last {schedule.vanished} steps"
            ],
        )

    def _if_never_stepped(self, schedule: Schedule) -> Diagnosis | None:
        if schedule.made is None or schedule.used_scheduler_steps or schedule.has_rate_changed:
            return None
        epochs, stepped = schedule.epochs, schedule.stepped
        is_long = (schedule.steps >= LONG_RUN and not stepped) if epochs is None else epochs > 2
        if not is_long and (stepped or not self._is_forgotten(schedule, schedule.made)):
            return None
        when = "stepped only after the training" if stepped else "never stepped"
        over = f", over {epochs:.3g} epochs" if epochs else ""
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            f"{schedule.name} is {when}, so the rate stays {schedule.rate:.3g}",
            stepped or schedule.made,
            "no step of the optimizer follows this" if stepped else "nothing calls its `step()`",
            help="call the scheduler's `step()` after each epoch, or after each of the "
            "optimizer's steps if its length is counted in those",
            notes=[f"the optimizer took {schedule.steps} steps at that rate{over}"],
        )

    def _is_forgotten(self, schedule: Schedule, made: Site) -> bool:
        """A short run may have ended within its first epoch. Only the source shows what follows."""
        location, step = self.spans.locate(made), schedule.step_site
        if self.spans.library_spans(made):
            return False
        if never_calls_method(location, "step"):
            return True
        if step is None or schedule.epochs is not None or self.spans.library_spans(step):
            return False
        stack = [locate(*frame) for frame in self.spans.user_frames(step)]
        loops = [x for each in stack for x in each.enclosing() if isinstance(x, ast.For)]
        is_one_file = {each.path for each in stack} == {location.path}
        return is_one_file and len(loops) > 1 and count_mentions(location, "step") == 1

    def _explain_idle(
        self, step: OptimizerEvent, schedule: Schedule, proposed: float, count: int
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

    def _explain_end(
        self, step: OptimizerEvent, schedule: Schedule, count: int
    ) -> Diagnosis | None:
        if schedule.stepped is None:
            return None
        message = (
            f"the cosine ends after {schedule.end} of its steps, and then the rate rises again"
        )
        course = f"went back up to {schedule.risen_rate:.3g}"
        if schedule.rate < 0:
            message = f"{schedule.name} runs past its end, so the rate is negative"
            course = f"went down to {schedule.rate:.3g}"
        return self.diagnose(
            Kind.WRONG_SCHEDULE,
            message,
            schedule.stepped,
            f"this ran {schedule.scheduler_steps} times in {schedule.steps} optimizer steps",
            help=_MATCH_THE_UNIT,
            notes=[f"the rate {course}, in {self.steps_of(step, count)}"],
        )


def _share_weights(optimizer: Any, other: Any) -> bool:
    return not set(map(id, parameters_of(other))).isdisjoint(map(id, parameters_of(optimizer)))
