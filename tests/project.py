"""A user's folder, in which tests run real pytest and real scripts."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests.case_files import on_engine

ENGINES = ["bundled", "torch"]
CONFLICT = """
    import torch

    def test_conflict():
        y = torch.ones(3, requires_grad=True).exp()
        y += 1
        y.sum().backward()
"""


@dataclass
class Run:
    status: int
    out: str  # stdout, then stderr
    findings: list | None  # None where no report was written
    outcomes: dict  # "file::test" without ".py" -> "pass", "failure", "error" or "skipped"
    details: dict  # the same keys -> the text in JUnit XML

    @property
    def causes(self):
        return [(each["kind"], span(each, "cause")["line"]) for each in self.findings]


def span(finding, role):
    (found,) = [each for each in finding["spans"] if each["role"] == role]
    return found


class Project:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, source, engine="bundled"):
        """Line 1 is the first line of `source` that is not empty."""
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        source = textwrap.dedent(source).removeprefix("\n")
        file.write_text(on_engine(source, engine), encoding="utf-8")
        return file

    def environment(self, **more):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTEST_", "GITHUB_", "FORCE_COLOR", "PY_COLORS"))
        }
        # Other installed plugins would double each run's time; a test names those that it needs.
        ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_autograd.plugin"}
        environment = {**inherited, **ours, "COLUMNS": "200", **more}
        return {name: value for name, value in environment.items() if value != ""}

    def python(self, *arguments, **keywords):
        return self.run(sys.executable, *arguments, **keywords)

    def run(self, *command, stdin=None, timeout=840, **environment):
        for stale in ("report.json", "junit.xml"):
            (self.folder / stale).unlink(missing_ok=True)
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment(**environment),
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
        report, junit = self.folder / "report.json", self.folder / "junit.xml"
        findings = json.loads(report.read_text())["findings"] if report.exists() else None
        outcomes, details = {}, {}
        for test in ElementTree.parse(junit).iter("testcase") if junit.exists() else ():
            key = f"{test.get('classname')}::{test.get('name')}"
            ends = [each for each in test if each.tag in ("failure", "error", "skipped")]
            if ends or key not in outcomes:
                outcomes[key] = ends[0].tag if ends else "pass"
                warnings = [each.get("value") for each in test.iter("property")]
                details[key] = "".join([*(each.text or "" for each in ends), *warnings])
        return Run(done.returncode, done.stdout + done.stderr, findings, outcomes, details)

    def pytest(self, *arguments, **keywords):
        return self.python("-m", "pytest", "--junitxml=junit.xml", *arguments, **keywords)

    def detect(self, *arguments, **keywords):
        return self.pytest("--autograd-report=report.json", *arguments, **keywords)

    def script(self, *arguments, **keywords):
        return self.python("-m", "pytest_autograd", "--report=report.json", *arguments, **keywords)

    def cached(self):
        """owner -> the kinds of its findings"""
        files = (self.folder / ".autograd_cache" / "findings").glob("*.json")
        entries = [json.loads(file.read_text()) for file in files]
        return {entry["owner"]: [each["kind"] for each in entry["findings"]] for entry in entries}
