"""What runs without detection, and renamed scripts, do to the stored findings."""

from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.output.cache import Cache
from pytest_autograd.run.store import Store
from tests.lsp_server.editor import finding
from tests.project import Project

TESTS = """
    import sys

    def test_passes(): ...
    def test_fails(): assert False
    def test_nan(): ...
    def test_edited_nan(): ...
    def test_light(): assert not {"numpy", "torch"} & set(sys.modules)
"""


def test_a_plain_pass_drops_what_it_disproves(tmp_path):
    project, cache = Project(tmp_path), Cache(tmp_path)
    project.write("test_a.py", TESTS)
    same, edited = project.write("same.py", "x = 1"), project.write("edited.py", "x = 1")
    warning = finding(edited, "x", kind=Kind.STALE_GRADIENT, severity=Severity.WARNING)
    cache.store("test_a.py::test_passes", [finding(same, "x"), warning])
    cache.store("test_a.py::test_fails", [finding(same, "x")])
    cache.store("test_a.py::test_nan", [finding(same, "x", kind=Kind.NAN_GRADIENT)])
    cache.store("test_a.py::test_edited_nan", [finding(edited, "x", kind=Kind.NAN_GRADIENT)])
    cache.store("test_a.py::test_light", [finding(same, "x")])
    project.write("edited.py", "x = 2")
    project.pytest()
    assert project.cached() == {
        "test_a.py::test_passes": ["stale-gradient"],
        "test_a.py::test_fails": ["inplace-conflict"],
        "test_a.py::test_nan": ["nan-gradient"],
    }


def test_the_entries_of_a_script_that_is_gone_are_dropped(tmp_path):
    project = Project(tmp_path)
    found = finding(project.write("fit.py", "x = 1"), "x")
    kept = ["fit.py", "fit.py (rank 1)", "-m jobs.py"]
    for owner in [*kept, "train.py", "train.py (rank 1)", "train.py (watch in main)"]:
        Cache(tmp_path).store(owner, [found])
    Store(tmp_path).tidy()
    assert project.cached().keys() == set(kept)
