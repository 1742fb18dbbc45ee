"""Every labelled program gets its labelled diagnosis, on each engine."""

import pytest

from tests.labels import FILES, LABELS, check_label, is_missed_by_replay, write_programs
from tests.project import Project

MODES = {
    "bundled": ("bundled", "--autograd-gradcheck"),
    "torch": ("torch", "--autograd-gradcheck"),
    "replay": ("torch", "--autograd-replay"),
    "reversed": ("torch", "--autograd-gradcheck"),
}
MARKS = {"bundled": (), "torch": (), "replay": pytest.mark.slow, "reversed": pytest.mark.slow}
# No check may depend on its place among the others.
REVERSED_CHECKS = """
    from pytest_autograd.run import runner

    checks = runner.built_in_checks()[::-1]
    runner.built_in_checks = lambda: checks
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    done = {}

    def run(mode):
        if mode not in done:
            engine, option = MODES[mode]
            project = Project(tmp_path_factory.mktemp(mode))
            write_programs(project, FILES, engine)
            if mode == "reversed":
                project.write("conftest.py", REVERSED_CHECKS)
            done[mode] = project.detect(option, "--tb=short")
        return done[mode]

    return run


@pytest.mark.parametrize(
    ("mode", "label"),
    [
        pytest.param(mode, label, id=f"{mode}-{label}", marks=MARKS[mode])
        for mode in MODES
        for label in LABELS
        if not (mode == "bundled" and label.file.torch_only)
        and not (mode == "replay" and is_missed_by_replay(label))
    ],
)
def test_diagnosis(runs, mode, label):
    check_label(label, runs(mode), MODES[mode][0])


@pytest.mark.parametrize("mode", [pytest.param(mode, marks=MARKS[mode]) for mode in MODES])
def test_the_trace_never_faults(runs, mode):
    assert "AutogradWarning" not in runs(mode).out
