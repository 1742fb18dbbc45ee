"""Detection for one run of one test."""

from dataclasses import replace

import pytest

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Settings
from autograd_diagnosis.trace.random_state import RandomStreams
from pytest_autograd.plugin.first_run import FirstRun
from pytest_autograd.plugin.stops import Stops
from pytest_autograd.plugin.write_log import WriteLog
from pytest_autograd.rerun.compiled import COMPILED_CODE_CHECKS
from pytest_autograd.rerun.probe import probe_checks
from pytest_autograd.run.policies import Checks, RunPolicy
from pytest_autograd.run.runner import Runner
from pytest_autograd.standalone.child import run_child

__tracebackhide__ = True


class ItemRunner(Runner):
    """Under replay, a suspect test gets a second one of these."""

    subject = "test"

    def __init__(
        self, item: pytest.Item, spans: Spans, settings: Settings, stops: Stops, is_first_run: bool
    ) -> None:
        super().__init__(item.ihook, spans, settings, run_child)
        self.is_first_run = is_first_run  # Of a replay.
        self.item = item
        self.first_steps.test = item.nodeid
        self.write_log: WriteLog | None = None
        self.streams = RandomStreams()
        self.random_state = self.streams.read() if is_first_run else None  # For the replay.
        self.is_calling = False  # A report that is made now is a subtest's.
        self.is_excused = False  # The test is skipped, or is expected to fail.
        self.reported: list[Diagnosis] = []  # These are on a report already.
        self.failure: Diagnosis | None = None  # The first that fails the newest report.
        self.teardown_error: BaseException | None = None  # It is from before a replay.
        self._stops = stops

    def checks(self) -> Checks:
        logs = [self.write_log.check()] if self.write_log else []
        probes = probe_checks(self.collector.settings)
        return [*super().checks(), *COMPILED_CODE_CHECKS, *probes, *logs]

    def policy_for(self, adapter: Adapter) -> RunPolicy:
        if self.is_first_run:
            return FirstRun(adapter, self.collector, self.checks())
        return super().policy_for(adapter)

    def attached(self, adapter: Adapter) -> None:
        if self.random_state is not None:
            self.streams.add_engine(adapter.state.extras)
            self.random_state = self.streams.read() | self.random_state

    def revise(self, finding: Finding) -> Finding:
        return super().revise(replace(finding, test=self.item.nodeid))

    def found(self, diagnosis: Diagnosis) -> None:
        if not self.is_first_run and self.collector.settings.fails(diagnosis.finding):
            self._stops.stop(self.item, self, diagnosis)
