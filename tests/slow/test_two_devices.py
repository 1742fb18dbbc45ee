"""Findings on a stand-in device, of which there are two, each with a thread of its own."""

import pytest

from tests.case_files import CaseFile
from tests.labels import PROGRAMS, check_label, function_labels
from tests.project import Project
from tests.slow import devices

FILE = CaseFile("test_devices", (devices.FOLDER / "programs.py").read_text())
OPTIONS = ["--autograd-anomaly", "--autograd-replay"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return devices.build("fakegpu", tmp_path_factory.mktemp("library"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory, library):
    project = Project(tmp_path_factory.mktemp("devices"))
    devices.copy_into(project, "fgpu.py")
    project.write(f"{FILE.name}.py", FILE.source(), "torch")
    return {option: project.detect(option, FGPU_LIBRARY=str(library)) for option in OPTIONS}


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("label", list(function_labels(FILE)), ids=str)
def test_diagnosis(runs, option, label):
    check_label(label, runs[option], "torch")
    assert "AutogradWarning" not in runs[option].out


@pytest.mark.parametrize(("option", "most"), [("--autograd-anomaly", 60), ("--autograd-replay", 3)])
def test_a_step_waits_for_the_device_seldom(project, library, option, most):
    counts = devices.count_syncs(project, library, option)
    assert len(counts) == 3
    assert all(0 < each <= most for steps in counts.values() for each in steps), counts


def test_the_checks_of_the_objective_add_no_wait(project, library):
    devices.copy_into(project, "fgpu.py", "count_objective_syncs.py")
    run = project.python("count_objective_syncs.py", FGPU_LIBRARY=str(library))
    assert run.status == 0 and "AutogradWarning" not in run.out, run.out
    with_them, without_them = run.out.splitlines()[:2]
    assert with_them == without_them


def test_a_chain_on_a_device_reads_as_it_does_on_the_host(project, library):
    (nans,) = [each for each in PROGRAMS if each.name == "test_nans"]
    project.write("test_nans.py", nans.source(), "torch")
    devices.copy_into(project, "fgpu.py")
    project.write("on_device.py", "import fgpu, torch\ntorch.set_default_device('fgpu')", "torch")
    plugin = ["-p", "on_device"]

    def words(*options):
        run = project.detect(*options, FGPU_LIBRARY=str(library))
        assert "AutogradWarning" not in run.out
        return {
            each["test"]: [each["message"], *(span["label"] for span in each["spans"])]
            for each in run.findings
            if "NotImplementedError" not in run.details[each["test"].replace(".py::", "::")]
        }

    on_host, on_device = words(), words(*plugin)
    shared = on_host.keys() & on_device.keys()  # Some programs need NumPy, or ops that it lacks.
    assert len(shared) >= 0.8 * len(on_host)
    assert {test: on_device[test] for test in shared} == {test: on_host[test] for test in shared}
