"""Debugger stops during a pytest run."""

import contextlib
from collections.abc import Iterator

import pytest
from _pytest.debugging import post_mortem  # it alone knows `--pdbcls` and the output capture

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.output import text
from autograd_diagnosis.source.spans import Spans
from pytest_autograd.plugin.options import Options
from pytest_autograd.run import debuggers
from pytest_autograd.run.runner import Runner
from pytest_autograd.run.store import Store


class Stops:
    """Stops in debugpy, or in pytest's own pdb."""

    def __init__(self, config: pytest.Config, options: Options, spans: Spans) -> None:
        self._config = config
        self._options = options
        self._spans = spans
        self._uses_pdb = bool(config.getoption("usepdb", False))
        self.need_locals = options.debug or self._uses_pdb
        has_workers = config.getoption("numprocesses", None) or config.getoption("tx", None)
        if options.debug and has_workers:
            raise pytest.UsageError(
                "--autograd-debug and --autograd-listen cannot stop in xdist's workers: add -n0"
            )

    def prepare(self) -> None:
        if self._options.listen is not None:
            try:
                debuggers.wait_for_client(self._options.listen, self._say)
            except debuggers.CannotListenError as error:
                raise pytest.UsageError(f"--autograd-listen: {error}") from None

    def stop(self, item: pytest.Item, runner: Runner, diagnosis: Diagnosis) -> None:
        if not self._options.debug or item.get_closest_marker("xfail"):
            return

        def in_terminal(error: BaseException) -> None:
            if self._uses_pdb:  # `--pdb` stops by itself.
                return
            with self._real_terminal():
                if not debuggers.can_read_commands():
                    self._say(debuggers.NO_TERMINAL)
                    return
                self._say("\n" + text.render(diagnosis.finding, self._spans.root))
            with self._real_terminal():
                assert error.__traceback__ is not None
                post_mortem(error.__traceback__)

        # The user may end the run from the debugger, before any report is made.
        Store(self._spans.root).replace(item.nodeid, runner.collector.findings)
        runner.stop_in_debugger(diagnosis, in_terminal)

    def _say(self, message: str) -> None:
        if reporter := self._config.pluginmanager.getplugin("terminalreporter"):
            reporter.write_line(message)
            reporter.flush()

    @contextlib.contextmanager
    def _real_terminal(self) -> Iterator[None]:
        capture = self._config.pluginmanager.getplugin("capturemanager")
        if capture is None:
            yield
            return
        with capture.global_and_fixture_disabled():
            capture.suspend_global_capture(in_=True)
            try:
                yield
            finally:
                capture.resume_global_capture()
                capture.suspend_global_capture()
