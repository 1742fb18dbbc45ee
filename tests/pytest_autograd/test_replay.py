"""`--autograd-replay`. Its diagnoses are checked with the others, in `test_diagnoses.py`."""

import pytest

from tests.project import ENGINES

COUNTED = """
    import random, time, unittest
    import numpy as np
    import pytest
    import torch

    def note(*words):
        with open("notes.txt", "a") as notes:
            print(*words, file=notes)

    def conflict():
        y = torch.ones(3, requires_grad=True).exp()
        y += 1
        y.sum().backward()

    @pytest.fixture(scope="module")
    def shared():
        note("module up", torch.rand(1).item() > 2)
        yield {"first": True}
        note("module down")

    @pytest.fixture
    def fresh(tmp_path):
        note("up")
        yield []
        note("down")
"""


def replay(project, tests, *options, engine="torch"):
    project.write("test_a.py", COUNTED + tests, engine)
    run = project.detect("--autograd-replay", "--autograd-anomaly", *options)
    notes = project.folder / "notes.txt"
    return run, notes.read_text().splitlines() if notes.exists() else []


@pytest.mark.parametrize("engine", ENGINES)
def test_only_a_failing_test_runs_again_and_as_it_ran_first(project, engine):
    run, notes = replay(
        project,
        """
    def test_fails(shared, fresh):
        assert not fresh
        fresh.append(1)
        print("printed", "once")
        note(random.random(), np.random.rand(), torch.rand(1).item())
        conflict()

    def test_passes(shared):
        note("passes")
        torch.ones(1, requires_grad=True).sum().backward()
    """,
        engine=engine,
    )
    once = ["up", notes[2], "down"]
    assert notes == ["module up False", *once, *once, "passes", "module down"]
    assert run.causes == [("inplace-conflict", 12)]
    assert "1 failed, 1 passed" in run.out and "warning" not in run.out
    assert run.out.count("printed once") == 1


def test_what_does_not_come_back_stands(project):
    run, _ = replay(
        project,
        """
    def test_error(shared):
        if shared.pop("first", False):
            conflict()

    todo = [0.0]

    def test_nan():
        torch.tensor(todo.pop() if todo else 1.0, requires_grad=True).sqrt().backward()

    class TestOld(unittest.TestCase):
        def test_unittest(self):
            conflict()

    def test_own_anomaly_mode_reads_as_set():
        assert not torch.is_anomaly_enabled()
        with torch.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match="nan"):
            with pytest.warns(UserWarning, match="Error detected in"):
                (torch.zeros(1, requires_grad=True).sqrt() * 0).backward()
    """,
    )
    assert "3 failed, 1 passed" in run.out
    details = run.details["test_a::test_error"]
    assert "did not come back" in details
    assert "test_a.py:11 in conflict\n    y = torch.ones(3, requires_grad=True).exp()" in details
    assert [(each["kind"], each["uncertain"]) for each in run.findings] == [
        ("inplace-conflict", False),
        ("nan-gradient", True),
    ]
    assert "did not come back" in run.details["test_a::test_nan"]


@pytest.mark.slow
def test_compiled_code_stays_compiled(project):
    run, notes = replay(
        project,
        """
    def backend(graph, inputs):
        note("compiled")
        return graph.forward

    def test_compiled():
        def block(x):
            return x.sin().mul_(2) + x.data + torch.from_numpy(np.ones(2, dtype="float32"))

        x = torch.ones(2, requires_grad=True)
        torch.compile(block, backend=backend, fullgraph=True)(x).sum().backward()
    """,
    )
    assert (run.status, notes) == (0, ["compiled"])
    assert "eagerly" not in run.out


def test_beside_xdist_cov_timeout_and_rerunfailures(project):
    plugins = ["xdist", "pytest_cov", "timeout", "rerunfailures"]
    run, notes = replay(
        project,
        """
    @pytest.mark.timeout(1)
    def test_hangs():
        note("hangs")
        time.sleep(30)

    @pytest.mark.flaky(reruns=1)
    def test_always(shared, fresh):
        conflict()

    faults = [conflict, conflict]

    @pytest.mark.flaky(reruns=1)
    def test_flaky(shared):
        if faults:
            faults.pop()()
    """,
        *(f"-p{name}" for name in plugins),
        *("-n1", "--cov=.", "--timeout=100"),
        engine="bundled",
    )
    assert "2 failed, 1 passed, 2 rerun" in run.out
    assert [each["test"] for each in run.findings] == ["test_a.py::test_always"]
    assert project.cached() == {"test_a.py::test_always": ["inplace-conflict"]}
    counts = [notes.count(each) for each in ("hangs", "up", "down", "module down")]
    assert counts == [1, 4, 4, 1]
    assert "TOTAL" in run.out


def test_a_teardown_error_of_the_first_run_stands(project):
    run, _ = replay(
        project,
        """
    @pytest.fixture
    def fragile(shared):
        yield
        assert not shared.pop("first", False), "cleaning up failed"

    def test_fails(fragile):
        conflict()
    """,
    )
    assert "1 failed, 1 error" in run.out and "cleaning up failed" in run.out


@pytest.mark.parametrize("engine", ENGINES)
def test_a_spoilt_shared_fixture_does_not_mislead(project, engine):
    tests = """
    @pytest.fixture(scope="module")
    def weight():
        return torch.zeros(1, requires_grad=True)

    def test_spoils(weight):
        (weight * weight).sqrt().sum().backward()
        torch.optim.SGD([weight], lr=0.1).step()
    """
    run, _ = replay(project, tests, engine=engine)
    assert [each["kind"] for each in run.findings] == ["nan-gradient"]


def test_a_rank_is_traced_at_once_and_never_runs_again_alone(project):
    tests = """
    def test_fails():
        note("ran")
        conflict()
    """
    project.write("test_a.py", COUNTED + tests, "torch")
    run = project.detect("--autograd-replay", RANK="0", WORLD_SIZE="2")
    assert run.causes == [("inplace-conflict", 12)]
    assert (project.folder / "notes.txt").read_text() == "ran\n"


def test_an_alias_that_is_only_read_is_no_reason_to_run_again(project):
    run, notes = replay(
        project,
        """
    def test_gradcheck():
        note("gradcheck")
        x = torch.rand(3, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(torch.sin, x) and torch.autograd.gradgradcheck(torch.sin, x)

    def test_reads():
        note("reads")
        y = torch.ones(3, requires_grad=True).exp()
        assert y.data.sum() > 0 and y.detach().numpy().sum() > 0
        (y * torch.from_numpy(np.ones(3))).sum().backward()

    def test_updates_between_passes():
        note("updates")
        w = torch.ones(3, requires_grad=True)
        for _ in range(3):
            loss = w.exp().sum()
            assert loss.data > 0
            loss.backward()
            w.data -= 0.1 * w.grad.data
            w.grad.data.zero_()

    def test_write_in_a_hook():
        y = torch.ones(3, requires_grad=True).exp()
        assert y.data.sum() > 0
        y.register_hook(lambda grad: y.data.zero_() + grad)
        y.sum().backward()
    """,
    )
    assert notes == ["gradcheck", "reads", "updates"]
    assert [(each["kind"], each["test"]) for each in run.findings] == [
        ("silent-write", "test_a.py::test_write_in_a_hook")
    ]


@pytest.mark.parametrize("option", ["--autograd-replay", "--autograd-anomaly"])
def test_a_warning_keeps_its_line(project, option):
    source = """
    import warnings
    import numpy as np
    import torch

    def test_lines():
        layer = torch.nn.Linear(1, 1)
        layer.register_full_backward_hook(lambda *_: None)
        with warnings.catch_warnings(record=True, action="always") as seen:
            torch.from_numpy(np.frombuffer(bytes(8)))
            layer(torch.ones(1)).backward()
        lines = [9] if torch.__version__ < "2.8" else [9, 10]  # 2.7 does not warn of the hook.
        assert [(each.filename, each.lineno) for each in seen] == [(__file__, x) for x in lines]
    """
    project.write("test_a.py", source, "torch")
    run = project.pytest(option)
    assert run.outcomes == {"test_a::test_lines": "pass"}, run.out


@pytest.mark.slow
def test_warnings_are_found_around_a_compiled_model(project):
    run, _ = replay(
        project,
        """
    def test_broadcast():
        model = torch.compile(torch.nn.Linear(2, 1), backend="aot_eager")
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(8):
            (model(torch.randn(4, 2)) - torch.randn(4)).square().mean().backward()
            optimizer.step()
            model.zero_grad()

    def test_never_cleared():
        model = torch.compile(torch.nn.Linear(2, 1), backend="aot_eager")
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(8):
            model(torch.randn(4, 2)).square().mean().backward()
            optimizer.step()
    """,
    )
    assert [each["kind"] for each in run.findings] == ["loss-broadcast", "stale-gradient"]
    assert "the gradients of `weight` and `bias` piled up" in run.out
