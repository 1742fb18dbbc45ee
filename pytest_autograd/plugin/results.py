"""What a run leaves behind: the closing summary, the report file and the cache.

All of it is built from the tests' reports, so a run under xdist gives the same.
"""

import sys
from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import Any

import msgspec
import pytest

from autograd_diagnosis.history.history import History, decode_history
from autograd_diagnosis.model.finding import Finding, by_cause
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output import description, text
from autograd_diagnosis.output.github import annotations
from autograd_diagnosis.output.report import Report, decode_finding
from autograd_diagnosis.output.summary import cause_line, closing_line, replay_words, unwatched_in
from pytest_autograd.plugin.failures import SECTION
from pytest_autograd.plugin.options import Options
from pytest_autograd.plugin.recordings import SuiteRecordings
from pytest_autograd.run.output_files import OutputFiles
from pytest_autograd.run.ranks import rank_and_world_size
from pytest_autograd.run.store import Store


class Results:
    """The plugin that gathers the reports of a run."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config = config
        self._options = options
        self._root = config.rootpath
        self._store = Store(self._root)
        self._rank, _ = rank_and_world_size()
        self._findings: dict[str, list[Finding]] = {}
        self._failures: list[tuple[pytest.TestReport, list[Finding]]] = []
        self._disproving: set[str] = set()  # These tests have run far enough to clear their entry.
        self._runs: dict[str, RunSummary] = {}
        self._replayed: set[str] = set()
        self._writes: dict[str, list[list[Any]]] = {}
        self._remarks: dict[str, None] = {}
        self._histories: dict[str, list[History]] = {}
        self._recordings = SuiteRecordings(options.record, options.compare)
        self._files = OutputFiles(self._root, options.report, options.sarif, options.html)
        self._files.discard_page()

    @property
    def findings(self) -> list[Finding]:
        return [finding for test in sorted(self._findings) for finding in self._findings[test]]

    @property
    def runs(self) -> list[RunSummary]:
        runs = [self._runs[test] for test in sorted(self._runs) if self._runs[test].passes]
        return runs if self._options.describe else [run.undescribed() for run in runs]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = getattr(report, "autograd", None)
        if data is None:
            return
        test = report.nodeid
        if report.when == "setup":  # a test that is run again starts afresh
            self._findings.pop(test, None)
            self._disproving.discard(test)
        self._runs[test] = replace(msgspec.convert(data["run"], RunSummary), rank=self._rank)
        if data["is_replayed"]:
            self._replayed.add(test)
        has_run = report.passed or hasattr(report, "wasxfail") or self._runs[test].passes > 0
        if report.when == "call" and has_run:
            self._disproving.add(test)
        if findings := [decode_finding(each, self._root) for each in data["findings"]]:
            self._findings.setdefault(test, []).extend(findings)
            if report.failed:
                self._failures.append((report, findings))
        if report.when == "teardown":
            if test in self._disproving or test in self._findings:
                self._store.replace(test, self._findings.get(test, []))
                self._store.replace_description(test, self._runs[test])
            if histories := data.get("histories"):
                self._histories[test] = [replace(decode_history(h), test=test) for h in histories]
            if first_steps := data.get("first_steps"):
                self._recordings.add(test, first_steps)
            if data.get("writes"):
                self._writes[test] = data["writes"]
            self._remarks.update(dict.fromkeys(data.get("remarks", ())))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._store.tidy()
        histories = [each for test in sorted(self._histories) for each in self._histories[test]]
        self._files.write_all(Report(self.findings, self.runs), histories, is_last=True)
        self._files.write(self._options.record, self._recordings.write)
        self._remarks.update(dict.fromkeys(self._files.errors.values()))
        if self._files.errors:
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        self._fit_sections_to_terminal(colour=terminalreporter.hasmarkup)
        return (yield)

    @pytest.hookimpl(specname="pytest_terminal_summary")
    def pytest_terminal_summary_of_findings(self, terminalreporter: Any) -> None:
        terminal = terminalreporter
        if self._options.log_inplace:
            terminal.section("autograd: in-place writes")
            for line in list(self._write_log()) or ["none"]:
                terminal.write_line(line)
        if described := [run for run in self.runs if run.description]:
            terminal.section("autograd: what was optimised")
            pages = "\n\n".join(map(description.render, described))
            terminal.write_line(text.for_stream(pages, sys.stdout))
        if self._findings:
            terminal.section("autograd findings")
            for finding in self._not_in_a_failure():
                page = text.render(finding, self._root, terminal.hasmarkup)
                terminal.write_line(text.for_stream(page, sys.stdout) + "\n")
            for group in by_cause(self.findings):
                colour = "red" if group[0].severity is Severity.ERROR else "yellow"
                terminal.write_line(cause_line(group, self._root), **{colour: True})
            for line in annotations(self.findings, self._root):
                terminal.write_line(line)
        if self._files.page is not None:
            terminal.write_line(f"autograd: the page is {self._files.page}")
        for line in self._recordings.summary():
            terminal.write_line(f"autograd: {text.printable(line)}")
        for remark in [*self._remarks, *unwatched_in(self._runs.values()), *self._store.problems]:
            terminal.write_line(f"autograd: {text.printable(remark)}", yellow=True)
        if self._runs:
            line = closing_line(self.findings, self.runs)
            if self._options.replay:
                line += f"; {replay_words(len(self._runs), len(self._replayed))}"
            terminal.write_line(f"autograd: {line}")

    def _not_in_a_failure(self) -> list[Finding]:
        """Return a finding for each cause that no failure report has shown."""
        shown = {each.identity for _, findings in self._failures for each in findings}
        if self._config.getoption("tbstyle") == "line" and pytest.version_tuple < (9,):
            shown = set()  # It has shown no sections.
        return [first for first, *_ in by_cause(self.findings) if first.identity not in shown]

    def _fit_sections_to_terminal(self, colour: bool) -> None:
        """Colour the findings only at the end, so that no escape code gets into JUnit XML."""
        for report, findings in self._failures:
            sections = getattr(report.longrepr, "sections", [])
            for position, (title, _, separator) in enumerate(sections):
                if title == SECTION:
                    pages = [text.render(each, self._root, colour) for each in findings]
                    content = text.for_stream("\n\n".join(pages), sys.stdout)
                    sections[position] = (title, content, separator)

    def _write_log(self) -> Iterable[str]:
        for test in sorted(self._writes):
            yield text.printable(test)
            for path, line, op, source, count in self._writes[test]:
                yield text.printable(f"  {path}:{line}: {count} x {op}: {source}")
