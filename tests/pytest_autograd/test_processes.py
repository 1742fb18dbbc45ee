"""Programs with children end as under Python, and a rank is known under every launcher."""

import sys
from pathlib import Path

import pytest

from pytest_autograd.run.ranks import rank_and_world_size
from pytest_autograd.standalone.launchers import launcher_command

SERVED = """
    import atexit, multiprocessing, multiprocessing.util, os, signal, weakref
    import torch

    def serve(queue):
        while queue.get() is not None:
            pass
        torch.zeros(1, requires_grad=True).sqrt().backward()

    def start_worker():
        queue = multiprocessing.SimpleQueue()
        multiprocessing.Process(target=serve, args=(queue,)).start()
        return queue

    if __name__ == "__main__":
        {}
"""
RANKED = """
    import os
    import torch

    def test_log():
        weight = torch.ones(2, requires_grad=True)
        (weight - int(os.environ["{}"])).log().sum().backward()

    if __name__ == "__main__":
        test_log()
"""
SLURM = {"SLURM_PROCID": "3", "SLURM_NTASKS": "4"}


def test_a_script_with_a_manager_ends(project):
    project.write("a.py", SERVED.format("shared = multiprocessing.Manager().dict(a=1)"))
    run = project.script("a.py")
    assert (run.status, run.causes) == (0, [])


@pytest.mark.parametrize(
    "stop",
    [
        "atexit.register(start_worker().put, None)",
        "weakref.finalize(serve, start_worker().put, None)",
        "multiprocessing.util.Finalize(None, start_worker().put, (None,), exitpriority=1)",
    ],
)
def test_a_worker_that_is_stopped_at_exit_is_watched_to_its_end(project, stop):
    project.write("a.py", SERVED.format(f"{stop}; atexit.register(print, 'at exit')"))
    run = project.script("a.py")
    assert (run.status, run.causes) == (1, [("nan-gradient", 7)])
    assert run.out.count("at exit") == 1


def test_a_finding_is_kept_where_an_exit_handler_ends_the_process(project):
    lines = "atexit.register(os._exit, 0); queue = multiprocessing.SimpleQueue(); queue.put(None)"
    project.write("a.py", SERVED.format(f"{lines}; serve(queue)"))
    assert project.script("a.py").causes == [("nan-gradient", 7)]


def test_a_killed_child_and_a_bare_fork_are_named(project):
    lines = [
        "start_worker(); multiprocessing.active_children()[0].kill()",
        "with multiprocessing.Pool(1): pass",
        "os.fork() or os._exit(0)",
    ]
    project.write("a.py", SERVED.format("\n        ".join(lines)))
    run = project.script("a.py")
    assert run.status == 0 and run.out.count("killed") == run.out.count("forked") == 1
    assert "the process Process-1 was killed by signal 9" in run.out
    assert "a.py:17 forked a process, and nothing in it was checked" in run.out


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (None, 1)),
        ({"RANK": "1", "WORLD_SIZE": "2"}, (1, 2)),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, (1, 2)),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, (0, 2)),
        (SLURM, (3, 4)),
        ({**SLURM, "RANK": "7", "WORLD_SIZE": "8"}, (7, 8)),  # srun torchrun
        ({**SLURM, "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, (None, 1)),  # srun -n1
        ({**SLURM, "SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"}, (None, 1)),  # sbatch alone
        ({**SLURM, "ENVIRONMENT": "BATCH", "SLURM_STEP_ID": "0"}, (3, 4)),
    ],
)
def test_the_rank_is_that_of_the_innermost_launcher(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert rank_and_world_size() == expected


def test_a_healthy_task_of_srun_keeps_the_findings_of_a_failing_one(project):
    project.write("train.py", RANKED.format("SLURM_PROCID"))
    for rank in "10":
        command = "-m", "pytest_autograd", "--report=out/r.json", "train.py"
        project.python(*command, SLURM_PROCID=rank, SLURM_NTASKS="2")
    assert '"rank": 1' in (project.folder / "out/r.json").read_text()
    assert project.cached() == {"train.py (rank 1)": ["nan-forward"]}


def test_ranks_of_pytest_share_the_report_and_the_sarif_file(project):
    project.write("test_a.py", RANKED.format("PMI_RANK"))
    for rank in "10":
        project.pytest(
            "--autograd-report=r.json", "--autograd-sarif=s.json", PMI_RANK=rank, PMI_SIZE="2"
        )
    assert '"rank": 1' in (project.folder / "r.json").read_text()
    assert '"ruleId": "nan-forward"' in (project.folder / "s.json").read_text()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--nnodes 1 train.py -m other.py", "--nnodes 1 OURS train.py -m other.py"),
        ("--standalone -m package.train 3", "--standalone OURS -m package.train 3"),
        ("--module package.train", "OURS -m package.train"),
    ],
)
def test_we_come_between_a_launcher_and_its_program(project, monkeypatch, given, expected):
    monkeypatch.chdir(project.folder)
    project.write("train.py", "")
    launcher, *rest = launcher_command(["torchrun", *given.split()], ["--strict"])
    assert Path(launcher).parent == Path(sys.executable).parent
    assert " ".join(rest) == expected.replace("OURS", "-m pytest_autograd --strict")


@pytest.mark.parametrize(
    ("given", "reason"),
    [("--no_python -m a", "cannot watch"), ("-m --standalone a", "straight after -m")],
)
def test_a_launch_that_cannot_be_watched_is_refused(given, reason):
    with pytest.raises(ValueError, match=reason):
        launcher_command(["torchrun", *given.split()], [])
