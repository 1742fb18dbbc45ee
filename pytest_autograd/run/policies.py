"""The plainest policies: trace all ops, or trace them from some backward pass on."""

from collections.abc import Sequence

from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.handler import EventHandler
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.policy import Policy

Checks = Sequence[type[EventHandler]]


class RunPolicy(Policy):
    """Watches one engine for one runner. Unless a subclass says otherwise, it traces every op."""

    def __init__(self, adapter: Adapter, collector: Collector, checks: Checks) -> None:
        self.adapter = adapter
        self.collector = collector
        self.checks = checks

    def start(self) -> None:
        self.adapter.start(self.collector, self.checks, Level.OPS, self)

    def stop(self) -> None:
        self.adapter.stop(self.collector)


class FromStep(RunPolicy):
    """Only counts the backward passes that come before the first to be traced."""

    _is_counting = True

    def start(self) -> None:
        self.adapter.start(self.collector, self.checks, Level.PASSES, self)
        self.backward_ended()

    def backward_ended(self) -> None:
        count = self.collector.backward_count
        if self._is_counting and count + 1 >= self.collector.settings.from_backward:
            self._is_counting = False
            self.adapter.set_level(self.collector, Level.OPS)

    def program_ended(self, error: BaseException | None) -> None:
        first = self.collector.settings.from_backward
        sentence = f"nothing was checked before backward pass {first}, as --from-step asked"
        self.collector.unwatched[sentence] = None
