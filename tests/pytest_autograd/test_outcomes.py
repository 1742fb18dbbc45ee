"""Which tests detection covers, and what it does to their outcomes."""

import pytest

from tests.project import CONFLICT, span

FAULTS = """
    import pytest
    import torch

    def nan_gradient():
        torch.zeros(1, requires_grad=True).sqrt().sum().backward()

    def conflict():
        y = torch.ones(3, requires_grad=True).exp()
        y += 1
        y.sum().backward()
"""
NAN, WRITE = ("nan-gradient", 5), ("inplace-conflict", 9)


def outcomes(run):
    return {key.rpartition("::test_")[2]: outcome for key, outcome in run.outcomes.items()}


def causes(run):
    names = [each["test"].rpartition("::test_")[2] for each in run.findings]
    return dict(zip(names, run.causes, strict=True))


def test_every_phase_and_style_of_test(project):
    project.write(
        "test_a.py",
        FAULTS
        + """
    import asyncio, unittest
    from concurrent.futures import ThreadPoolExecutor

    @pytest.fixture
    def broken():
        conflict()

    @pytest.fixture
    def poisoned():
        nan_gradient()

    @pytest.fixture
    def broken_later():
        yield
        nan_gradient()

    def test_setup(broken): pass
    def test_setup_goes_on(poisoned): print("ran to", "its end")
    def test_teardown(broken_later): pass
    def test_innocent(): torch.ones(1, requires_grad=True).sum().backward()

    def test_pool():
        with ThreadPoolExecutor() as pool:
            pool.submit(conflict).result()

    @pytest.mark.asyncio
    async def test_async():
        await asyncio.sleep(0)
        conflict()

    class TestOld(unittest.TestCase):
        def test_raises(self): conflict()
        def test_passes(self): nan_gradient()
        def test_expected(self): self.assertRaises(RuntimeError, conflict)
        def test_asserts(self):
            y = torch.zeros(1) / 0
            self.assertTrue(torch.allclose(y, y))
    """,
    )
    run = project.detect("-p", "pytest_asyncio.plugin")
    failed = ["setup_goes_on", "pool", "async", "raises", "passes", "asserts"]
    assert outcomes(run) == {
        **dict.fromkeys(failed, "failure"),
        **dict.fromkeys(["setup", "teardown"], "error"),
        **dict.fromkeys(["innocent", "expected"], "pass"),
    }
    assert causes(run) == {
        **dict.fromkeys(["setup", "pool", "async", "raises"], WRITE),
        **dict.fromkeys(["setup_goes_on", "teardown", "passes"], NAN),
        "asserts": ("nan-forward", 47),
    }
    assert "ran to its end" in run.out


def test_a_fixtures_graph_outlives_the_test_that_made_it(project):
    project.write(
        "test_a.py",
        """
        import pytest, sys
        import torch

        @pytest.fixture(scope="module")
        def shared():
            return torch.ones(1, requires_grad=True).exp()

        def test_first(shared):
            shared.backward()

        def test_second(shared):
            shared.backward()
        """,
    )
    run = project.detect()
    assert causes(run) == {"second": ("freed-graph", 9)}
    assert span(run.findings[0], "forward")["line"] == 6


def test_xfail_skip_and_raises_work_as_without_detection(project):
    project.write(
        "test_a.py",
        FAULTS
        + """
    @pytest.mark.xfail(raises=RuntimeError, strict=True)
    def test_fails(): conflict()

    @pytest.mark.xfail
    def test_passes(): nan_gradient()

    @pytest.mark.xfail(strict=True)
    def test_strict(): nan_gradient()

    def test_skips():
        nan_gradient()
        pytest.skip()

    def test_raises():
        with pytest.raises(RuntimeError, match=r"expected version 0") as caught:
            conflict()
        assert not hasattr(caught.value, "__notes__")
    """,
    )
    run = project.detect()
    assert run.outcomes == project.pytest().outcomes
    assert (run.findings, project.cached()) == ([], {})


def test_the_marker(project):
    project.write(
        "test_a.py",
        FAULTS
        + """
    def test_plain(): nan_gradient()

    @pytest.mark.autograd_anomaly
    def test_on(): nan_gradient()

    @pytest.mark.autograd_anomaly(False)
    def test_off(): nan_gradient()

    @pytest.mark.autograd_anomaly(allow=["NaN-Gradient"])
    def test_allowed(): nan_gradient()

    @pytest.mark.autograd_anomaly(allow=["nan-forward"])
    def test_other_allowed(): nan_gradient()

    @pytest.mark.autograd_anomaly(allow=["nan-gradeint"])
    def test_mistyped(tmp_path): pass
    """,
    )
    expected = {"on": "failure", "off": "pass", "allowed": "pass", "other_allowed": "failure"}
    expected["mistyped"] = "error"
    alone = project.pytest("--strict-markers")
    assert outcomes(alone) == {**expected, "plain": "pass"}
    assert "autograd findings" in alone.out
    assert "'nan-gradeint'; the kinds are inplace-conflict, silent-write" in alone.out
    assert outcomes(project.detect()) == {**expected, "plain": "failure"}


@pytest.mark.parametrize(
    ("comment", "outcome"),
    [
        ("# autograd: ignore[nan-gradient]", "pass"),
        ("# noqa  # Autograd: Ignore[silent-write, NAN-GRADIENT] as meant", "pass"),
        ("# autograd: ignore[nan-forward]", "failure"),
        ("; '# autograd: ignore[nan-gradient]'", "failure"),
        ("# autograd: ignore[nan]", "failure"),
    ],
)
def test_the_ignore_comment(project, comment, outcome):
    source = FAULTS.replace(".sqrt().sum().backward()", f".sqrt().sum().backward()  {comment}")
    project.write("test_a.py", source + "\n    def test_it(): nan_gradient()\n")
    run = project.detect()
    assert outcomes(run) == {"it": outcome}
    assert ("unknown kind of finding 'nan'" in run.out) == ("[nan]" in comment)


def test_the_ini_key(project):
    project.write("test_a.py", CONFLICT)
    assert "error[" not in project.pytest().out
    assert "error[inplace-conflict]" in project.pytest("-o", "autograd_anomaly=TRUE").out
    refused = project.pytest("-o", "autograd_anomaly=maybe")
    assert refused.status == pytest.ExitCode.USAGE_ERROR
    assert "autograd_anomaly must be true or false" in refused.out


def test_nothing_heavy_is_imported_unasked(project):
    project.write(
        "test_a.py",
        """
        import sys

        def test_imports():
            print("loaded:", sorted({"numpy", "torch", "debugpy"} & set(sys.modules)))
        """,
    )
    assert "loaded: []" in project.pytest("-s").out
    assert "loaded: ['numpy']" in project.detect("-s").out


def test_torch_imported_inside_a_test(project):
    body = CONFLICT.replace("    import torch\n", "").replace("():", "():\n        import torch")
    project.write("test_a.py", body, "torch")
    run = project.detect()
    assert [(each["kind"], each["engine"]) for each in run.findings] == [
        ("inplace-conflict", "torch")
    ]


def test_hooks_change_the_help_and_add_an_engine(project):
    project.write("toy.py", "")
    project.write(
        "conftest.py",
        """
        from pytest_autograd import Adapter
        from autograd_core.tracing import BundledEngine
        from pytest_autograd import EngineSpec

        class Toy(Adapter):
            def install(self): print("toy on")
            def uninstall(self): print("toy off")

        def load():
            return Toy(BundledEngine())

        def pytest_autograd_engines():
            return [EngineSpec("toy", load)]

        def pytest_autograd_help(finding):
            return f"ask the team about {finding.kind}"
        """,
    )
    project.write("test_a.py", CONFLICT + "\n    def test_toy():\n        import toy\n")
    run = project.detect("-s")
    assert run.findings[0]["help"] == "ask the team about inplace-conflict"
    assert (run.out.count("toy on"), run.out.count("toy off")) == (1, 1)


@pytest.mark.parametrize(
    "victim", ["trace.Trace.finish_call", "passes.Passes._finish", "text.render"]
)
def test_our_own_fault_is_one_warning(project, victim):
    project.write(
        "conftest.py",
        f"""
        from autograd_diagnosis.output import text
        from autograd_diagnosis.trace import passes, trace
        {victim} = lambda *args, **kwargs: 1 / 0
        """,
    )
    clean = "\n    def test_clean(): torch.ones(1, requires_grad=True).sum().backward()\n"
    project.write("test_a.py", CONFLICT + clean + clean.replace("clean", "again"))
    run = project.detect("-W", "error")
    assert outcomes(run) == {"conflict": "failure", "clean": "pass", "again": "pass"}
    assert "modified by an inplace operation" in run.details["test_a::test_conflict"]
    assert run.out.count("hit a fault of its own") == 1
