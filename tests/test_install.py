"""The built wheel, or the repository's URL, is all that a user needs."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.project import CONFLICT

ROOT = Path(__file__).parent.parent
PACKAGES = ("autograd_core", "autograd_diagnosis", "pytest_autograd", "lsp_server")


def wheel(project):
    return next(WheelBuilder(str(ROOT)).build(directory=str(project.folder), versions=["standard"]))


def git_url(project):
    """Of a new repository: this checkout may be shallow, or not be one at all."""
    copy = project.folder / "repository"
    for package in (*PACKAGES, "docs"):
        shutil.copytree(ROOT / package, copy / package)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        assert project.run(*git, *command).status == 0
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
@pytest.mark.slow
def test_it_works_outside_the_checkout_and_without_torch(project, source):
    # A new environment that borrows this one's dependencies, all but torch and the project.
    project.python("-m", "venv", "--without-pip", "env")
    scheme = sysconfig.get_paths(vars={"base": project.folder / "env"})
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(
            word in entry.name for word in ("torch", "autograd", "pytest_", "xdist", ".pth")
        ):
            os.symlink(entry, Path(scheme["purelib"], entry.name))
    python = str(project.folder / "env" / "bin" / "python")
    install = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation"]
    installing = project.run(python, *install, source(project))
    assert installing.status == 0, installing.out
    for package in PACKAGES:
        assert Path(scheme["purelib"], package, "py.typed").exists()

    project.write("test_a.py", CONFLICT + "\n    if __name__ == '__main__': test_conflict()\n")
    automatic = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "", "PYTEST_PLUGINS": ""}
    for command in (
        [python, "-m", "pytest", "--autograd-anomaly", "test_a.py"],
        ["env/bin/autograd-run", "test_a.py"],
        ["env/bin/autograd-lsp", "check", "test_a.py"],
    ):
        run = project.run(*command, **automatic)
        assert run.status == 1 and "test_a.py:5:5" in run.out, run.out
    explained = project.run("env/bin/autograd-run", "--explain", "stale-gradient")
    assert "warning[stale-gradient]" in explained.out and "The fix" in explained.out
    where = project.run(
        python, "-c", "import autograd_core; print(autograd_core); import torch"
    ).out
    assert str(project.folder) in where and "No module named 'torch'" in where
