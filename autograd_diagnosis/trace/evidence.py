"""The base of the checks that warn. One step proves nothing, so they gather evidence."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.handler import Context

MIN_STEPS = 3
LONG_RUN = 100  # A warning that has held for this many steps is shown at once.
MAX_SCOPES = 256  # A program may make a new optimizer in each step.

Explain = Callable[[int], Diagnosis | None]  # It is given the number of steps that support it.


@dataclass
class Suspicion:
    """The evidence for one cause. Causes are grouped by a scope, which is usually an optimizer."""

    steps: int = 0
    misses: int = 0  # The latest steps in a row that did not support it.
    diagnosis: Diagnosis | None = None
    steps_shown: int = 0  # Those that a notebook's earlier cells have reported.

    @property
    def is_news(self) -> bool:
        """A cell's first step may still suffer from the fault of the cell before it."""
        return not self.steps_shown or self.steps - self.steps_shown > self.misses


class EvidenceCheck(Check):
    """Reports what several steps have supported, if it still holds at the end."""

    patience = 0  # This many steps in a row may fail to support a suspicion before it is dropped.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._suspicions: dict[Hashable, dict[Hashable, Suspicion]] = {}

    def weigh(self, scope: Hashable, supported: Mapping[Any, Explain], unseen: int = 0) -> None:
        """Count one step for the causes in `supported`, and against the others of `scope`.

        A new cause is credited with `unseen` earlier steps, in which its effect was there already.
        """
        if not supported and scope not in self._suspicions:
            return
        # Threads may step at the same time, so the loops go over copies.
        suspicions = self._suspicions.setdefault(scope, {})
        for cause, suspicion in list(suspicions.items()):
            if cause not in supported:
                suspicion.misses += 1
                if suspicion.misses > self.patience:
                    self._drop(suspicions.pop(cause, suspicion))
        for cause, explain in supported.items():
            self._support(suspicions.setdefault(cause, Suspicion(unseen)), explain)
        if not suspicions:
            self._suspicions.pop(scope, None)
        if len(self._suspicions) > MAX_SCOPES:
            self._forget_unproven_scopes()

    def refute(self, scope: Hashable) -> None:
        """Drop all suspicions of `scope`, whatever the patience."""
        for suspicion in self._suspicions.pop(scope, {}).values():
            self._drop(suspicion)

    def supported_steps(self) -> int:
        """Return how many steps support the strongest suspicion that still holds."""
        scopes = list(self._suspicions.values())
        return max((each.steps for scope in scopes for each in list(scope.values())), default=0)

    def refute_all(self) -> None:
        for scope in list(self._suspicions):
            self.refute(scope)

    def program_ended(self) -> None:
        for suspicions in list(self._suspicions.values()):
            for suspicion in list(suspicions.values()):
                if suspicion.is_news:
                    self.report(suspicion.diagnosis)

    def cell_started(self) -> None:
        for suspicions in list(self._suspicions.values()):
            for suspicion in list(suspicions.values()):
                if suspicion.diagnosis is not None:
                    suspicion.steps_shown = suspicion.steps

    def steps_of(self, step: OptimizerEvent, count: int) -> str:
        """Return words such as "20 steps of Adam (train.py:31)"."""
        return f"{count} steps of {type(step.optimizer).__name__} ({self.spans.place(step.site)})"

    def _forget_unproven_scopes(self) -> None:
        for scope, suspicions in list(self._suspicions.items())[: MAX_SCOPES // 2]:
            if not any(each.diagnosis for each in list(suspicions.values())):
                self._suspicions.pop(scope, None)

    def _drop(self, suspicion: Suspicion) -> None:
        if suspicion.diagnosis is not None:
            self.collector.withdraw(suspicion.diagnosis)

    def _support(self, suspicion: Suspicion, explain: Explain) -> None:
        suspicion.steps += 1
        suspicion.misses = 0
        # The finding is worded now, as the model may be gone by the end.
        new_steps = suspicion.steps - suspicion.steps_shown
        is_shown = new_steps > LONG_RUN and suspicion.diagnosis is not None
        if suspicion.steps >= MIN_STEPS and not is_shown:
            suspicion.diagnosis = explain(suspicion.steps)
            if new_steps >= LONG_RUN:
                self.report(suspicion.diagnosis)
            elif suspicion.diagnosis is not None:
                self.collector.listener.pending()
