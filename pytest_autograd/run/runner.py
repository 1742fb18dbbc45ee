"""Runs one test, script, block or child process under detection."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from autograd_diagnosis.checks import built_in_checks
from autograd_diagnosis.compare.recording import Recorded
from autograd_diagnosis.debugger.frames import raised_in_forward_stack
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.fault_graph.check import FaultGraphs
from autograd_diagnosis.history.history import History
from autograd_diagnosis.model.errors import wrapped_errors
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output.description import describe, in_words, term_summaries
from autograd_diagnosis.recorders.description import Description
from autograd_diagnosis.recorders.parameter_table import ParameterTable
from autograd_diagnosis.recorders.shared_warnings import SharedWarnings
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Collector, Listener, Settings
from autograd_diagnosis.trace.evidence import MIN_STEPS
from pytest_autograd.run import debuggers
from pytest_autograd.run.children import Children, RunChild
from pytest_autograd.run.hooks import EngineSpec
from pytest_autograd.run.patches import Patches
from pytest_autograd.run.policies import Checks, FromStep, RunPolicy
from pytest_autograd.run.recordings import RecordAndCompare

__tracebackhide__ = True

# The runners of this process that have started and not yet stopped, the innermost last.
running: list["Runner"] = []
_serials = itertools.count(1)
_adapters: dict[Callable[[], Adapter], Adapter] = {}


def adapter_of(engine: EngineSpec) -> Adapter:
    """Return the process's one adapter for an engine."""
    return _adapters.get(engine.load) or _adapters.setdefault(engine.load, engine.load())


def _stand_aside_after_fork() -> None:
    """A forked child is not traced, unless it starts a runner of its own."""
    for adapter in _adapters.values():
        adapter.is_active = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stand_aside_after_fork)


class Runner(Listener):
    """Builds the checks, attaches the engines, settles the findings and stops the debugger."""

    def __init__(self, hooks: Any, spans: Spans, settings: Settings, run_child: RunChild) -> None:
        """`hooks` calls the hooks of `hooks.py`."""
        self.hooks = hooks
        self.spans = spans
        self.collector = Collector(spans, settings, self)
        self.collector.serial = next(_serials)
        self.children = Children(self.collector, run_child)
        self.first_steps = RecordAndCompare(self.collector)
        self.adapters: list[Adapter] = []
        self.policies: list[RunPolicy] = []  # One for each adapter.
        self._patches = Patches()

    @property
    def histories(self) -> list[History]:
        collector = self.collector
        # A loop that updates its weights by hand has a description, but no timeline.
        has_trained = collector.history.timelines or any(
            row.value.length >= MIN_STEPS
            for x in collector.sections.values()
            for row in x.terms.values()
        )
        if not (collector.settings.record_history and has_trained):
            return self.children.histories
        history = replace(
            collector.history,
            descriptions=[in_words(each) for each in collector.sections.values()],
            passes_before=collector.settings.from_backward - 1,
        )
        return [history, *self.children.histories]

    def summary(self, owner: str | None, rank: int | None) -> RunSummary:
        collector, children = self.collector, self.children.summaries
        sections = list(collector.sections.values())
        # Processes that train together have the same objective, so one of them stands for all.
        child = min(children, key=lambda x: (not x.description, x.rank or 0), default=RunSummary())
        return RunSummary(
            owner,
            collector.backward_count + sum(each.passes for each in children),
            collector.step_count + sum(each.steps for each in children),
            collector.traced_passes + sum(each.traced_passes for each in children),
            collector.traced_steps + sum(each.traced_steps for each in children),
            tuple(collector.unwatched),
            rank,
            term_summaries(sections) or child.terms,
            (describe(sections) if collector.settings.describes else ()) or child.description,
        )

    def checks(self) -> Checks:
        added = [check for each in self.hooks.pytest_autograd_checks() for check in each]
        tables = [ParameterTable] if self.collector.settings.record_history else []
        recorders: Checks = [*tables, *self.first_steps.recorders()]
        return [FaultGraphs, SharedWarnings, *recorders, Description, *built_in_checks(), *added]

    def start(self) -> None:
        running.append(self)
        self._patches.callback(running.remove, self)
        with self.guarded():
            for engine in (spec for each in self.hooks.pytest_autograd_engines() for spec in each):
                self._patches.when_imported(engine.module, functools.partial(self._attach, engine))
            self.children.follow(self._patches)

    def policy_for(self, adapter: Adapter) -> RunPolicy:
        policy = FromStep if self.collector.settings.from_backward > 1 else RunPolicy
        return policy(adapter, self.collector, self.checks())

    def attached(self, adapter: Adapter) -> None:
        """The program has imported an engine, which is traced from now on."""

    def watch_threads(self) -> Patches:
        """Explain the errors that end threads, until the result is closed."""
        previous = threading.excepthook

        def hook(uncaught: threading.ExceptHookArgs) -> None:
            if uncaught.exc_value is not None:
                with self.guarded():
                    self._blame(uncaught.exc_value)
            previous(uncaught)

        patches = Patches()
        patches.set(threading, "excepthook", hook)
        return patches

    def conclude(self, error: BaseException | None, is_cut_short: bool = False) -> None:
        """The program has ended, perhaps with `error`. Report the findings that were deferred."""
        with self.guarded(), self.paused():
            self.first_steps.is_cut_short = is_cut_short or error is not None
            self.children.collect(error)
            if error is not None:
                self._blame(error)
            for policy in self.policies:
                policy.program_ended(error)
                policy.adapter.conclude()
            if self.children.recorded is not None:
                self.recorded(self.children.recorded)

    def stop(self) -> None:
        with self.guarded():
            self._patches.close()
        self.collector.close()

    def recorded(self, recorded: Recorded) -> None:
        self.first_steps.take(recorded)

    def revise(self, finding: Finding) -> Finding:
        try:
            help = self.hooks.pytest_autograd_help(finding=finding)
        except Exception as error:
            self.collector.warnings.append(f"a pytest_autograd_help hook raised {error!r}")
            return finding
        return finding if help is None else replace(finding, help=str(help), fix="")

    def stop_in_debugger(
        self, diagnosis: Diagnosis, in_terminal: Callable[[BaseException], None]
    ) -> None:
        """Stop in the attached debugpy client, or else call `in_terminal` with the frames."""
        if not diagnosis.stack.site.stack:  # It was found in another process.
            return
        error = None
        with self.guarded():
            error = raised_in_forward_stack(diagnosis, self.spans)
        if error is not None:
            with self.paused():
                if not debuggers.stop_in_client(error):
                    in_terminal(error)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What a person evaluates in a debugger is no part of the program."""
        were_active = [(adapter, adapter.is_active) for adapter in self.adapters]
        try:
            for adapter in self.adapters:
                adapter.is_active = False
            yield
        finally:
            for adapter, was_active in were_active:
                adapter.is_active = was_active

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.collector.fault(error)

    def _blame(self, error: BaseException) -> None:
        collector = self.collector
        explained = collector.explanations(error)
        if not explained and isinstance(error, SystemExit) and collector.last_explained:
            # A program may catch an error, log it, and only later exit with a status.
            explained = [collector.last_explained]
        for diagnosis in explained:
            collector.report(diagnosis)
        for each in () if explained else wrapped_errors(error):
            for adapter in self.adapters:
                adapter.program_failed(each)

    def _attach(self, engine: EngineSpec) -> None:
        with self.guarded():
            adapter = adapter_of(engine)
            policy = self.policy_for(adapter)
            self._patches.callback(policy.stop)
            policy.start()
            self.policies.append(policy)
            self.adapters.append(adapter)
            self.attached(adapter)
