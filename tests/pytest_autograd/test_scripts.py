"""`autograd-run` and `watch()`."""

import signal

import pytest

import autograd_core as torch
from pytest_autograd import AutogradError, watch
from tests.project import ENGINES

CLOSING = "autograd: no findings; no backward pass ran, so no gradient was checked\n"
TRAINING = """
    import sys
    import torch

    w = torch.nn.Parameter(torch.tensor([3.0]))
    optimizer = torch.optim.SGD([w], lr=1.0)
    for step in range(1, 7):
        optimizer.zero_grad()
        loss = (w * w).sqrt().sum()
        try:
            loss.backward()
            optimizer.step()
        except Exception:
            pass
        print("finished step", step)
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_a_script_ends_at_the_first_harm(project, engine):
    project.write("train.py", TRAINING, engine)
    run = project.script("train.py")
    assert (run.status, run.causes) == (1, [("nan-gradient", 8)])
    assert "finished step 3" in run.out and "finished step 4" not in run.out
    assert "it arose at backward 4" in run.out and "Traceback" not in run.out
    assert run.findings[0]["test"] is None
    assert project.cached() == {"train.py": ["nan-gradient"]}


def test_keep_going_and_a_clean_run_after_it(project):
    project.write("train.py", TRAINING)
    run = project.script("--keep-going", "train.py")
    assert (run.status, run.causes) == (1, [("nan-gradient", 8)])
    assert "finished step 6" in run.out and run.out.count("error[") == 1
    project.write("train.py", TRAINING.replace("lr=1.0", "lr=0.1"))
    run = project.script("train.py")
    assert (run.status, run.findings, project.cached()) == (0, [], {})


@pytest.mark.parametrize("engine", ENGINES)
def test_from_step_traces_the_forward_pass_of_that_step(project, engine):
    early = "\n    if step == 2:\n        (torch.zeros(1, requires_grad=True) / 0).sum().backward()"
    project.write("train.py", TRAINING + early.replace("\n", "\n    "), engine)
    run = project.script("--from-step", "5", "train.py")
    assert run.causes == [("nan-gradient", 8)]
    assert (run.findings[0]["backward_number"], run.findings[0]["step"]) == (5, 0)


def test_from_step_too_late_says_so(project):
    project.write("train.py", TRAINING)
    (finding,) = project.script("--from-step", "6", "train.py").findings
    assert finding["uncertain"] and "before tracing began" in finding["help"]


def test_from_step_past_the_end_says_so(project):
    project.write("train.py", TRAINING)
    run = project.script("--from-step", "50", "train.py")
    assert run.status == 0 and "of which none was traced op by op" in run.out


def test_a_pending_gradient_counts_at_the_end(project):
    project.write(
        "a.py",
        """
        import sys
        import torch
        torch.zeros(1, requires_grad=True).sqrt().backward()
        print("went on")
        sys.exit(0)
        """,
    )
    run = project.script("a.py")
    assert (run.status, run.causes) == (1, [("nan-gradient", 3)])
    assert "went on" in run.out


def test_an_error_shows_its_traceback_and_its_finding(project):
    project.write(
        "a.py",
        """
        import torch
        y = torch.ones(1, requires_grad=True).exp()
        y += 1
        y.backward()
        """,
    )
    run = project.script("a.py")
    assert (run.status, run.causes) == (1, [("inplace-conflict", 3)])
    assert run.out.index("RuntimeError: one of the") < run.out.index("error[inplace-conflict]")
    assert "script.py" not in run.out


@pytest.mark.parametrize(
    "command",
    [
        ["tool/__main__.py", "--debug", "-m", "x"],
        ["-m", "tool", "--report", "--", "y"],
        ["tool"],
        ["tool/__main__.py", "exit", "7"],
        ["tool/__main__.py", "exit", "with words"],
        ["tool/__main__.py", "raise"],
    ],
)
def test_a_program_runs_as_under_python(project, command):
    project.write(
        "tool/__main__.py",
        """
        import atexit, os, pickle, sys, threading, time

        class Thing: pass

        print(sys.argv[1:], os.path.abspath(sys.argv[0]), os.path.abspath(sys.path[0]), __name__)
        print(os.path.abspath(__file__), len(pickle.dumps(Thing())))
        threading.Thread(target=lambda: (time.sleep(0.05), print("late"))).start()
        atexit.register(print, "last")
        if "exit" in sys.argv:
            sys.exit(int(sys.argv[2]) if sys.argv[2].isdigit() else sys.argv[2])
        if "raise" in sys.argv:
            raise KeyError("plain")
        """,
    )
    ours, pythons = project.script(*command), project.python(*command)
    assert (ours.status, ours.out.replace(CLOSING, "")) == (pythons.status, pythons.out)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([], "give a script"),
        (["missing.py"], "cannot open missing.py"),
        (["sh", "a.py"], "sh is a command, not a script"),
        (["torchrun", "missing.py"], "give torchrun a script that exists"),
        (["-m", "no_such_module"], "No module named no_such_module"),
        (["--from-step", "0", "a.py"], "steps count from 1"),
        (["--listen", "http", "a.py"], "is not a port"),
    ],
)
def test_a_wrong_command_gets_a_message(project, command, message):
    run = project.script(*command)
    assert run.status != 0 and message in run.out


@pytest.fixture
def elsewhere(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def test_watch_raises_at_harm(elsewhere, project):
    went_on = False
    with pytest.raises(AutogradError) as caught, watch():
        w = torch.zeros(1, requires_grad=True)
        w.log().backward()
        torch.optim.SGD([w], lr=0.1).step()
        went_on = True
    assert not went_on
    assert caught.value.finding.kind == "nan-forward"
    (note,) = caught.value.__notes__
    assert "log(0.0) = -inf" in note
    assert list(project.cached().values()) == [["nan-forward"]]


def test_watch_puts_the_finding_on_the_blocks_own_error(elsewhere):
    with pytest.raises(RuntimeError, match="`y` was overwritten") as caught, watch() as watched:
        y = torch.ones(1, requires_grad=True).exp()
        y += 1
        y.backward()
    assert type(caught.value) is RuntimeError
    assert [caught.value.finding] == watched.findings


def test_watch_raises_what_is_pending_at_its_end_and_nests(elsewhere):
    with watch() as outer:
        with pytest.raises(AutogradError, match="nan-gradient"), watch():
            torch.zeros(1, requires_grad=True).sqrt().backward()
        with watch(allow=["nan-gradient"]):
            torch.zeros(1, requires_grad=True).sqrt().backward()
    assert outer.findings == []
    assert torch.observer.current is None


def test_watch_shows_the_cells_lines_in_ipython(project):
    project.write(
        "cells.py",
        """
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance(colors="nocolor")
        shell.run_cell("import autograd_core as torch, pytest_autograd", store_history=True)
        shell.run_cell("def spread(x):\\n    return x.sqrt()", store_history=True)
        shell.run_cell(
            "with pytest_autograd.watch():\\n"
            "    spread(torch.zeros(1, requires_grad=True)).backward()",
            store_history=True,
        )
        """,
    )
    out = project.python("cells.py", IPYTHONDIR=str(project.folder)).out
    assert "error[nan-gradient]" in out
    assert "2 |     return x.sqrt()\n  |            ^^^^^^^^ SqrtBackward0" in out


def test_ctrl_c_ends_a_script_as_under_python(project):
    project.write("train.py", "raise KeyboardInterrupt")
    plain, traced = project.python("train.py"), project.script("train.py")
    assert (traced.status, traced.out) == (plain.status, plain.out + CLOSING)


def test_many_findings_are_all_stored(project):
    faults = "x.log().sum().backward(); x.grad = None\n" * 60
    project.write("a.py", f"import torch\nx = torch.zeros(2, requires_grad=True)\n{faults}")
    run = project.script("--keep-going", "a.py")
    assert len(run.findings) == len(project.cached()["a.py"]) == 60


def test_many_findings_are_all_stored_on_sigterm(project):
    faults = "y = x.exp(); y.data.mul_(2); y.sum().backward()\n" * 60
    start = "import signal, torch\nx = torch.zeros(2, requires_grad=True)\n"
    project.write("a.py", f"{start}{faults}signal.raise_signal(signal.SIGTERM)")
    run = project.script("--keep-going", "a.py")
    assert run.status == -signal.SIGTERM
    assert len(run.findings) == len(project.cached()["a.py"]) == 60
