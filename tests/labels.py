"""The labels of all model-written programs, and the test that a run agrees with one.

`cases/` has one program a file. `programs/` has one a test function, whose docstring may also give
words that the report must contain. There, "warning" before the kind means that the test passes.
"""

import ast
import importlib.metadata
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from tests.case_files import CASES, SILENT_CASES, CaseFile
from tests.project import span

PROGRAMS = [
    CaseFile(f"test_{path.stem}", path.read_text(encoding="utf-8"))
    for path in sorted((Path(__file__).parent / "programs").glob("*.py"))
]
FILES = CASES + SILENT_CASES + PROGRAMS
# As the manual says, replay's first run does not suspect these.
MISSED_BY_REPLAY = {
    *("test_running_statistics", "test_written_to_a_parameter", "test_bad_batch_is_skipped"),
    *("test_write_inside_a_checkpoint", "test_weight_changes_before_the_recomputation"),
    *("test_tensor_kept_on_the_context", "test_apply_counts_no_version"),
}
# From these versions of PyTorch, the programs are correct: `clamp` passes no gradient at its
# bounds, and `cdist` has a second derivative.
CORRECT_FROM = {"test_gaze_angles": "2.14", "test_inducing_point_forces": "2.14"}


class Label(NamedTuple):
    file: CaseFile
    test: str
    kind: str
    is_warning: bool
    words: str
    lines: range

    def __str__(self):
        return f"{self.file.name[5:]}-{self.test[5:]}"


def function_labels(file):
    """Yield the labels of a file that has one program a test function."""
    for function in _tests(file):
        head, _, words = ast.get_docstring(function).partition(":")
        kind = head.removeprefix("warning ")
        lines = range(function.lineno, function.end_lineno + 1)
        yield Label(file, function.name, kind, kind != head, words.strip(), lines)


def _case_labels(file):
    is_warning = file in SILENT_CASES and file.kind != "clean"
    for function in _tests(file):
        yield Label(file, function.name, file.kind, is_warning, "", range(10_000))


def _tests(file):
    body = ast.parse(file.labelled).body
    return [each for each in body if getattr(each, "name", "").startswith("test_")]


LABELS = [label for file in CASES + SILENT_CASES for label in _case_labels(file)]
LABELS += [label for file in PROGRAMS for label in function_labels(file)]


def is_missed_by_replay(label):
    """Replay runs no gradcheck."""
    return label.test in MISSED_BY_REPLAY or label.kind == "wrong-gradient"


def write_programs(project, files, engine):
    for file in files:
        if engine == "torch" or not file.torch_only:
            project.write(f"{file.name}.py", file.source(), engine)


def _has_torch(oldest):
    return Version(importlib.metadata.version("torch")) >= Version(oldest)


def check_label(label, run, engine):
    name = label.file.name
    if engine == "torch" and name in CORRECT_FROM and _has_torch(CORRECT_FROM[name]):
        label = label._replace(kind="clean")
    keys = [key for key in run.outcomes if key.partition("[")[0] == f"{name}::{label.test}"]
    assert keys, run.out[-3000:]
    for key in keys:
        details = run.details[key]
        findings = [each for each in run.findings if each["test"] == key.replace("::", ".py::")]
        if label.file in CASES:  # These are labelled for errors alone.
            findings = [each for each in findings if each["severity"] == "error"]
        passes = label.is_warning or label.kind == "clean"
        assert run.outcomes[key] == ("pass" if passes else "failure"), details
        if label.kind in ("clean", "unrelated"):
            assert not findings, details
            continue
        # The bundled engine has no fused optimizer, so it notices that write.
        is_fused = engine == "bundled" and "fused=True" in label.file.labelled
        kind = "inplace-conflict" if is_fused else label.kind
        severity = "warning" if label.is_warning else "error"
        assert [(each["kind"], each["severity"]) for each in findings] == [(kind, severity)], (
            details
        )
        assert label.words in details
        assert findings[0]["help"]
        for role in ("cause", "forward"):
            if lines := label.file.lines(role).intersection(label.lines):
                found = span(findings[0], role)
                assert found["path"] == f"{name}.py" and found["line"] in lines, details
        steps = {each["line"] for each in findings[0]["spans"] if each["role"] == "step"}
        assert label.file.lines("step").intersection(label.lines) <= steps, details
