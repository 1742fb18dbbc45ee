"""Runs each test under detection, and puts what was found on its reports."""

import contextlib
import warnings
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import msgspec
import pytest
from _pytest.fixtures import FixtureDef  # pytest exports it only from 8.1

from autograd_diagnosis.debugger.frames import raised_in_forward_stack
from autograd_diagnosis.history.history import encode_history
from autograd_diagnosis.model.errors import wrapped_errors
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output import text
from autograd_diagnosis.source.sites import RUNNER_FILES
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.user_code import UserCode
from autograd_diagnosis.trace.collector import Collector, Settings
from pytest_autograd.plugin import failures, replay
from pytest_autograd.plugin.item_runner import ItemRunner
from pytest_autograd.plugin.marker import Marking, read_marker
from pytest_autograd.plugin.options import Options
from pytest_autograd.plugin.recordings import encode_first_steps
from pytest_autograd.plugin.stops import Stops
from pytest_autograd.plugin.write_log import WriteLog
from pytest_autograd.run.project_settings import ProjectSettings, project_settings
from pytest_autograd.run.recordings import recording_settings
from pytest_autograd.run.store import Store

__tracebackhide__ = True

DID_NOT_COME_BACK = "This did not come back when the test ran again under the full trace."


class AutogradWarning(pytest.PytestWarning):
    """Something went wrong with the detection itself."""

    __module__ = "pytest_autograd"


def end_stacks_at_pytest() -> None:
    runners = pytest.Function.runtest, FixtureDef.execute, pytest.CallInfo.from_call
    RUNNER_FILES.update(runner.__code__.co_filename for runner in runners)


def _with_options(config: pytest.Config, options: Options) -> ProjectSettings:
    """Return `[tool.autograd]`, with what the command line and the ini keys add to it."""
    project = project_settings(config.rootpath)
    return ProjectSettings(
        project.strict if options.strict is None else options.strict,
        project.allowed.union(*map(Kind.parse_all, options.allow)),
        (*project.user_code, *options.user_code),
    )


class RunTests:
    """The plugin that wraps each phase of each test."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config = config
        self._options = options
        try:
            self._project = _with_options(config, options)
            self._recording = recording_settings(options.record, options.compare, of_tests=True)
        except ValueError as error:
            raise pytest.UsageError(text.printable(str(error))) from None
        self._spans = Spans(config.rootpath, UserCode(self._project.user_code))
        self._stops = Stops(config, options, self._spans)
        self._store = Store(config.rootpath)
        self._run: ItemRunner | None = None
        self._is_replaying = False
        self._timeout: Any = None
        self._warned: set[str] = set()
        end_stacks_at_pytest()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        self._stops.prepare()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        # With `--lf`, pytest leaves the tests that passed out of the report.
        is_whole = report.passed and not self._config.getoption("lf", False)
        if is_whole and isinstance(collector, pytest.Class | pytest.Module):
            self._store.keep_only(collector.nodeid, [child.nodeid for child in report.result])
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._stop()
            self._timeout = None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if not self._is_replaying:
            self._stop()
            try:
                marking = read_marker(item, self._options.is_on)
            except pytest.fail.Exception:
                yield  # pytest's teardown counts on its setup having run
                raise
            if marking.enabled:
                self._start(item, marking, is_first_run=self._options.replay)
        yield from self._phase()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: FixtureDef[Any]) -> Generator[None, Any, Any]:
        result = yield
        run = self._run
        if run and run.random_state and fixturedef.scope != "function":  # a replay skips it
            run.random_state = run.streams.read()
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        run = self._run
        if run is None:
            return (yield)
        run.is_calling = True
        try:
            yield from self._phase()
        finally:
            run.is_calling = False

    @pytest.hookimpl(specname="pytest_runtest_teardown", wrapper=True, trylast=True)
    def pytest_runtest_teardown_innermost(self) -> Generator[None]:
        yield from self._phase()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        yield
        if self._run is not None and self._run.teardown_error is not None:
            raise self._run.teardown_error

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        run = self._run
        if run is None:
            return (yield)
        with run.paused():
            report = yield
        report.__dict__["autograd"] = {"findings": []}  # plain data, so that it crosses xdist
        run.failure = None
        is_excused = report.skipped or failures.is_xfail(report)
        run.is_excused |= is_excused and not run.is_calling
        if not (is_excused or run.is_excused) and (call.when != "setup" or report.failed):
            run = self._judge(run, item, call, report)
        collector = run.collector
        report.autograd["run"] = msgspec.to_builtins(run.summary(item.nodeid, None))
        report.autograd["is_replayed"] = self._options.replay and not run.is_first_run
        if call.when == "teardown":
            with run.guarded():
                report.autograd["first_steps"] = encode_first_steps(run.first_steps)
                writes = run.write_log.rows(self._spans) if run.write_log else []
                report.autograd.update(remarks=list(collector.remarks), writes=writes)
                report.autograd["histories"] = list(map(encode_history, run.histories))
        self._warn(item, collector)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> Generator[None]:
        """Makes `--pdb` stop in the forward frames."""
        run, original = self._run, call.excinfo
        if run is None:
            return (yield)
        has_frames = run.failure is not None and run.failure.stack.site.stack
        if run.failure is not None and has_frames and self._config.getoption("usepdb", False):
            with run.guarded():
                error = raised_in_forward_stack(run.failure, self._spans)
                call.excinfo = pytest.ExceptionInfo.from_exception(error)
        try:
            with run.paused():
                return (yield)
        finally:
            call.excinfo = original

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        self._timeout = None if settings.func_only else settings

    def _phase(self) -> Generator[None]:
        """Watch threads anew in each phase, as pytest 8 replaces `threading.excepthook` in each."""
        with self._run.watch_threads() if self._run else contextlib.nullcontext():
            yield

    def _start(self, item: pytest.Item, marking: Marking, is_first_run: bool) -> ItemRunner:
        options = self._options
        self._spans.is_user_code.add(str(item.path))
        keep_locals = self._stops.need_locals and not is_first_run
        settings = Settings(
            marking.allowed | self._project.allowed,
            self._project.strict,
            options.gradcheck,
            keep_locals,
            record_history=bool(options.html),
            describe=options.describe,
            probe=options.probe,
            user_code=self._project.user_code,
            **self._recording,
        )
        run = self._run = ItemRunner(item, self._spans, settings, self._stops, is_first_run)
        run.write_log = WriteLog() if options.log_inplace else None
        run.start()
        return run

    def _stop(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.stop()
            # In debug mode, the findings hold the test's locals.
            run.collector.drop_findings()
            run.reported, run.failure = [], None

    def _judge(
        self,
        run: ItemRunner,
        item: pytest.Item,
        call: pytest.CallInfo[None],
        report: pytest.TestReport,
    ) -> ItemRunner:
        error = call.excinfo.value if call.excinfo and report.failed else None
        may_replay = run.is_first_run and call.when != "teardown"
        if may_replay and run.is_calling:
            run.collector.is_suspect |= report.failed
            return run
        run.conclude(error)
        is_suspect = report.failed or run.collector.is_suspect or run.collector.findings
        may_replay &= not any(each.trace.engine.is_distributed() for each in run.adapters)
        if may_replay and is_suspect and replay.can_replay(item, call):
            run = self._replay(run, item, error, report)
        new = [each for each in run.collector.diagnoses if each not in run.reported]
        run.reported += new
        if new:
            fails = run.collector.settings.fails
            run.failure = next((each for each in new if fails(each.finding)), None)
            with run.guarded():
                failing = run.failure.finding if run.failure else None
                failures.attach([each.finding for each in new], failing, item, call, report)
            run.collector.announce()
        return run

    def _replay(
        self,
        first: ItemRunner,
        item: pytest.Item,
        error: BaseException | None,
        report: pytest.TestReport,
    ) -> ItemRunner:
        assert first.random_state is not None
        instance = replay.instance_to_keep(item)
        teardown_error = replay.tear_down_fixtures(item)
        afterwards = first.streams.read()
        first.stop()
        self._warn(item, first.collector)
        if self._timeout is not None:  # Each run gets the whole of its time.
            self._config.hook.pytest_timeout_cancel_timer(item=item)
            self._config.hook.pytest_timeout_set_timer(item=item, settings=self._timeout)

        first.streams.restore(first.random_state)
        marking = Marking(True, frozenset(first.collector.settings.allowed))
        second = self._start(item, marking, is_first_run=False)
        second.teardown_error = teardown_error
        self._is_replaying = True
        try:
            second_error = replay.run_again(item, instance)
        finally:
            self._is_replaying = False
        second.conclude(second_error)
        first.streams.restore(afterwards)

        if replay.first_findings_stand(first.collector, second.collector):
            second.collector.drop_findings()
            for diagnosis in first.collector.diagnoses:
                notes = (*diagnosis.finding.notes, DID_NOT_COME_BACK)
                finding = replace(diagnosis.finding, notes=notes)
                second.collector.report(replace(diagnosis, finding=finding))
        elif not second.collector.findings and error is not None:
            lines = [DID_NOT_COME_BACK] if type(second_error) is not type(error) else []
            for each in wrapped_errors(error):
                if site := first.collector.failed_nodes.get(id(each)):
                    stack = self._spans.stack(site)
                    lines.append(text.render_stack("the failing node", stack, self._spans.root))
            if lines:
                failures.add_section(report, "autograd replay", "\n\n".join(lines))
        return second

    def _warn(self, item: pytest.Item, collector: Collector) -> None:
        while collector.warnings:
            self._warn_once(item, collector.warnings.pop(0))

    def _warn_once(self, item: pytest.Item, message: str) -> None:
        """This avoids `warnings.warn`, which `-W error` would turn into the test's failure."""
        headline = message.partition("\n")[0]
        if headline not in self._warned:
            self._warned.add(headline)
            line = (item.location[1] or 0) + 1
            warning = warnings.WarningMessage(
                AutogradWarning(message), AutogradWarning, str(item.path), line
            )
            arguments = {"when": "runtest", "nodeid": item.nodeid, "location": None}
            item.ihook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": warning, **arguments}
            )
