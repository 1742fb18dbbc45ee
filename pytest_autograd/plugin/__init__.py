"""The pytest plugin's entry point. Until detection is asked for, it imports next to nothing."""

import os

import pytest

from pytest_autograd import engines
from pytest_autograd.plugin.options import MARKER, Options, add_options
from pytest_autograd.run import hooks


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(enabled=True, allow=[]): turn autograd anomaly detection on or off for a "
        "test, and tolerate the kinds of finding in `allow`.",
    )
    config.pluginmanager.register(engines, "autograd-engines")
    switch = _Switch(config)
    if switch.options.is_on:
        switch.turn_on()
    else:
        config.pluginmanager.register(switch, "autograd-switch")
    if not hasattr(config, "workerinput") and _has_stored_findings(config):
        config.pluginmanager.register(_UnwatchedPasses(config), "autograd-unwatched-passes")


def _has_stored_findings(config: pytest.Config) -> bool:
    """The folder's name is spelled out, since importing the cache would slow every run."""
    try:
        return bool(os.listdir(config.rootpath / ".autograd_cache" / "findings"))
    except OSError:
        return False


class _UnwatchedPasses:
    """Takes the editor's markers away from tests that pass while detection is off."""

    def __init__(self, config: pytest.Config) -> None:
        from pytest_autograd.run.store import Store

        self._store = Store(config.rootpath)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed and not hasattr(report, "autograd"):
            self._store.drop_disproved(report.nodeid)


class _Switch:
    """Turns the plugin on when a marked test turns up, here or on an xdist worker."""

    def __init__(self, config: pytest.Config) -> None:
        self.options = Options.read(config)
        self._config = config
        self._is_on = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if not self._is_on and any(item.get_closest_marker(MARKER) for item in items):
            self.turn_on()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_on and hasattr(report, "autograd"):
            self.turn_on()
            self._config.pluginmanager.getplugin("autograd-results").pytest_runtest_logreport(
                report
            )

    def turn_on(self) -> None:
        from pytest_autograd.plugin.results import Results
        from pytest_autograd.plugin.runtest import RunTests

        self._is_on = True
        plugins = self._config.pluginmanager
        plugins.register(RunTests(self._config, self.options), "autograd-runtest")
        if not hasattr(self._config, "workerinput"):
            plugins.register(Results(self._config, self.options), "autograd-results")
