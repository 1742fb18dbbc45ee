"""The base of an engine's adapter: it turns the engine's events on and off."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.statements import FailingStatements
from autograd_diagnosis.source.user_code import UserCode
from autograd_diagnosis.trace import errors
from autograd_diagnosis.trace.check import Check, Context, Dispatch
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.engine import Engine, Extras
from autograd_diagnosis.trace.events import Failure
from autograd_diagnosis.trace.passes import Passes
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.steps import Optimizers
from autograd_diagnosis.trace.trace import Trace

__tracebackhide__ = True


class Adapter(ABC):
    """Sends an engine's ops to `trace`, its passes to `passes` and its steps to `optimizers`.

    Runs nest, as a `watch()` block does in a test. The innermost gets the events.
    """

    def __init__(self, engine: Engine, extras: Extras | None = None) -> None:
        self.state = TraceState(engine, extras or Extras())
        self._idle = Dispatch(Context(self.state, Collector(Spans(Path(), UserCode()))), [])
        self.trace = Trace(self.state, self._idle, self.classify)
        self.passes = Passes(self.trace)
        self.optimizers = Optimizers(self.trace)
        self.is_active = False  # While this is false, whatever is installed only passes calls on.
        self._runs: list[Dispatch] = []
        self._is_counting = False

    @abstractmethod
    def install(self) -> None:
        """Report the engine's events from now on."""

    @abstractmethod
    def uninstall(self) -> None:
        """Undo all that `install` did."""

    def install_counter(self) -> None:
        """Install only enough to hand each backward pass to `untraced_backward`."""
        self.install()

    def classify(self, error: BaseException) -> errors.EngineError:
        """Say what one of the engine's errors is about."""
        return errors.classify(error)

    def start(
        self, collector: Collector, checks: Iterable[type[Check]] = (), outermost: bool = False
    ) -> None:
        dispatch = Dispatch(Context(self.state, collector), checks)
        self._runs.insert(0 if outermost else len(self._runs), dispatch)
        self.trace.switch_to(self._runs[-1])
        if len(self._runs) == 1:
            self._is_counting = collector.backward_count + 1 < collector.settings.from_backward
            if self._is_counting:
                self.install_counter()
            else:
                self.install()
            self.state.first_sequence_nr = self.trace.engine.next_sequence_nr()
        self.is_active = not self._is_counting

    def untraced_backward(self, run: Callable[[], Any]) -> Any:
        """Count a pass, and start to trace after the last one that is to be left out."""
        if not self._is_counting:
            return run()
        self._is_counting = False  # The passes that this one runs in turn do not count.
        try:
            return run()
        finally:
            collector = self.trace.collector
            collector.backward_count += 1
            self._is_counting = collector.backward_count + 1 < collector.settings.from_backward
            if not self._is_counting:
                self.uninstall()
                self.install()
                self.is_active = True

    def program_failed(self, error: BaseException) -> None:
        trace = self.trace
        failure = Failure(self.classify(error), FailingStatements(trace.collector.spans, error))
        trace.guarded(trace.emit, "program_failed", failure)

    def conclude(self) -> None:
        """The program has ended, so what is pending is real."""
        self.trace.guarded(self.trace.emit, "program_ended")

    def stop(self, collector: Collector) -> None:
        self._runs = [each for each in self._runs if each.collector is not collector]
        self.trace.switch_to(self._runs[-1] if self._runs else self._idle)
        if not self._runs:
            self.is_active = self._is_counting = False
            self.uninstall()
