"""What all assertions share: they trace code, with or without detection, and fail with a line."""

import functools
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.errors import AutogradError, wrapped_errors
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.output import text
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.user_code import UserCode
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Collector, Settings
from autograd_diagnosis.trace.handler import Context
from pytest_autograd.rerun.side import on_the_side
from pytest_autograd.run.hooks import EngineSpec
from pytest_autograd.run.patches import Patches
from pytest_autograd.run.policies import Checks
from pytest_autograd.run.project_settings import project_settings
from pytest_autograd.run.runner import adapter_of, running
from pytest_autograd.standalone.plugins import hooks_for

__tracebackhide__ = True


class Assertion:
    """One call of an assertion.

    assertion = Assertion()
    adapter = assertion.adapter_for(model)
    with assertion.on_the_side(adapter, [SomeCheck], [model]) as side:
        model(batch)
    if side.diagnoses:
        assertion.fail(side.diagnoses[0])
    """

    def __init__(self) -> None:
        self.is_under_detection = bool(running)
        if running:
            self.hooks, self.collector = running[-1].hooks, running[-1].collector
        else:
            self.hooks = hooks_for(Path.cwd())
            user_code = UserCode(project_settings(Path.cwd()).user_code)
            self.collector = Collector(Spans(Path.cwd(), user_code))
        self.spans = self.collector.spans

    @property
    def adapters(self) -> list[Adapter]:
        """Those of the engines that the program has imported."""
        return [adapter_of(each) for each in self._engines() if each.module in sys.modules]

    def adapter_for(self, *values: object) -> Adapter | None:
        """Return the adapter of the first module or tensor among `values`."""
        adapters = self.adapters
        for value in values:
            for adapter in adapters:
                state = adapter.state
                if isinstance(value, state.engine.tensor_type) or state.extras.is_module(value):
                    return adapter
        return None

    def context(self, adapter: Adapter) -> Context:
        """Return what a `Check` needs, so that one can word a finding after the trace has ended."""
        return Context(adapter.state, self.collector, adapter)

    @contextmanager
    def traced(self, checks: Checks) -> Iterator[Collector]:
        """Trace the block on every engine. What it changes stays changed.

        Only `checks` hear of the block, and their findings go to the collector that is yielded.
        """
        settings = Settings(keep_locals=self.collector.settings.keep_locals)
        inner = Collector(self.spans, settings)
        adapters: list[Adapter] = []

        def attach(engine: EngineSpec) -> None:
            adapter = adapter_of(engine)
            adapters.append(adapter)
            patches.callback(adapter.stop, inner)
            adapter.start(inner, checks)

        with self._passing_on(inner), Patches() as patches:
            for engine in self._engines():
                patches.when_imported(engine.module, functools.partial(attach, engine))
            yield inner
            for adapter in adapters:
                adapter.conclude()
        self.collector.warnings += inner.warnings
        self.show_faults()

    @contextmanager
    def on_the_side(
        self,
        adapter: Adapter,
        checks: Checks,
        roots: Iterable[object] = (),
        runs_eagerly: bool = True,
    ) -> Iterator[Collector]:
        """Trace the block on one engine, and then undo it. See `rerun/side.py`."""
        block = on_the_side(adapter, self.collector, checks, roots, runs_eagerly=runs_eagerly)
        with block as side, self._passing_on(side):
            yield side
        self.show_faults()

    def fail(self, diagnosis: Diagnosis) -> NoReturn:
        """Raise an `AssertionError` with the finding.

        Under detection, the finding is reported if that error ends the test or the program.
        """
        finding = replace(diagnosis.finding, severity=Severity.ERROR)
        if self.is_under_detection:  # The report shows the rest.
            place = text.place(finding.cause, self.spans.root)
            message = text.printable(f"{AutogradError(finding)} ({place})")
        else:
            message = text.render(finding, self.spans.root)
        error = AssertionError(message)
        error.finding = finding  # type: ignore[attr-defined]
        self.collector.explain(error, replace(diagnosis, finding=finding, is_asserted=True))
        raise error

    def _engines(self) -> list[EngineSpec]:
        return [spec for each in self.hooks.pytest_autograd_engines() for spec in each]

    @contextmanager
    def _passing_on(self, inner: Collector) -> Iterator[None]:
        """An error that leaves the block keeps the cause that the block's checks have found."""
        try:
            yield
        except Exception as error:
            for each in wrapped_errors(error):
                self.collector.explain(each, inner.explanation(each))
            raise

    def show_faults(self) -> None:
        """Without detection, there is no runner to tell of a fault of our own."""
        while self.collector.warnings and not self.is_under_detection:
            warnings.warn(self.collector.warnings.pop(0), RuntimeWarning, stacklevel=1)
