"""Samples of public libraries' own tests give the same outcomes and warnings under detection."""

import hashlib
import json
import subprocess
import sys
import tarfile
from collections import Counter

import pytest

from tests.project import Project

# For each source distribution: its SHA-256, and the arguments that pick the sample.
SUITES = {
    "gpytorch==1.15.2": (
        "380625e93f851b85f772b25c5fb0a6c6d2e3eb2ef667f1e566ab4f95b8775361",
        "test/functions test/distributions test/optim test/examples/test_simple_gp_regression.py",
    ),
    "opacus==1.6.0": (
        "20d77252c1e8528cd5826fbaba345cd39ed5c3edb841707eafb6403fe276140a",
        "opacus/tests/randomness_test.py opacus/tests/validators "
        "opacus/tests/grad_samples/linear_test.py opacus/tests/schedulers",
    ),
    "pytorch_optimizer==4.1.0": (
        "76c994e94c0b2d0802976c14804a9de09d7055cd3b05db56a86d3295eced435f",
        "tests/test_loss_functions.py tests/test_wrapper_optimizers.py tests/test_gradients.py "
        "tests/optimizers/test_lomo.py tests/optimizers/test_hessian.py "
        "tests/test_create_optimizer.py::TestCreateOptimizer::test_create_compiled_optimizer "
        "tests/utils/test_matrix.py::test_matrix_helpers_compile "
        # Of the compiled optimizers, one compiles its whole step, and one only a part of it.
        "-k not(test_create_compiled_optimizer)or([adamw_)or([lion_)",
    ),
}
PLUGIN = """
    import json, random
    import numpy, pytest, torch

    recorded, calls = set(), []

    @pytest.fixture(autouse=True)
    def seeded():
        random.seed(0), numpy.random.seed(0), torch.manual_seed(0)

    def pytest_warning_recorded(warning_message, nodeid):
        each = warning_message
        recorded.add((nodeid, each.category.__name__, each.filename, each.lineno))

    def pytest_runtest_call(item):
        calls.append(item.nodeid)

    def pytest_sessionfinish():
        with open("calls.json", "w") as file:
            json.dump(calls, file)
        with open("warnings.json", "w") as file:
            json.dump(sorted(recorded), file)
"""


def download(requirement, digest, folder):
    """Its metadata is built in this environment, so that no second PyTorch is fetched for that."""
    options = ["--no-deps", "--no-binary", ":all:", "--no-build-isolation", "--dest", folder]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", *options, requirement], check=True
    )
    (archive,) = folder.glob("*.tar.gz")
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == digest
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


@pytest.mark.parametrize("requirement", SUITES)
def test_nothing_changes(requirement, tmp_path):
    digest, sample = SUITES[requirement]
    project = Project(download(requirement, digest, tmp_path))
    project.write("recording.py", PLUGIN, "torch")

    def results(*options):
        run = project.pytest(
            "-p",
            "recording",
            "-p",
            "_hypothesis_pytestplugin",
            "--hypothesis-seed=0",
            *sample.split(),
            *options,
        )
        return run.outcomes, json.loads((project.folder / "warnings.json").read_text())

    plain = results()
    assert list(plain[0].values()).count("pass") >= 20
    assert results("--autograd-report=report.json") == plain
    findings = json.loads((project.folder / "report.json").read_text())["findings"]
    assert all(each["kind"].startswith("nan-") for each in findings)
    assert results("--autograd-replay") == plain
    calls = Counter(json.loads((project.folder / "calls.json").read_text()))
    replayed = [test for test, count in calls.items() if count > 1]
    print(f"{requirement}: {len(replayed)} of {len(calls)} tests ran again under replay")
    assert len(replayed) < 0.05 * len(calls), replayed
