"""A finding is shown however the program ends, and in whichever process it arises."""

import signal

import pytest

pytestmark = pytest.mark.slow

CONFLICT = """
    import sys
    import torch

    def main():
        y = torch.ones(3, requires_grad=True).exp()
        y += 1
        y.sum().backward()
"""
GUARD = """
    import math, sys
    import torch

    layer = torch.nn.Linear(2, 1)
    for sign in (1, -1, 1):
        loss = (layer(torch.ones(2)).abs() * sign).log().sum()
        value = loss.item()
        if not math.isfinite(value):
            print("the loss is", value)
            {}
        loss.backward()
"""
PENDING = """
    import os, signal, time
    import torch

    torch.zeros(1, requires_grad=True).sqrt().backward()
"""
WORKER = """
    import concurrent.futures, multiprocessing
    import torch

    def train(x):
        w = torch.nn.Parameter(torch.tensor([x]))
        w.sqrt().sum().backward()
        torch.optim.SGD([w], lr=0.1).step()

    def conflict(x):
        y = torch.ones(1, requires_grad=True).exp()
        y += x
        y.backward()

    if __name__ == "__main__":
        context = multiprocessing.get_context("{method}")
        {start}
"""


def with_lines(program, *lines):
    return program + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("ending", "status", "causes"),
    [
        (["    sys.exit(3)"], 3, [("inplace-conflict", 6)]),
        (["    pass", "sys.exit(3)"], 3, [("inplace-conflict", 6)]),
        (["    sys.exit(0)"], 0, []),
        (["    torch.ones(1, requires_grad=True).backward()", "sys.exit(3)"], 3, []),
    ],
)
def test_an_error_that_is_caught(project, ending, status, causes):
    project.write("a.py", with_lines(CONFLICT, "try:", "    main()", "except Exception:", *ending))
    run = project.script("a.py")
    assert (run.status, run.causes) == (status, causes)


@pytest.mark.parametrize(
    ("action", "status", "severity"),
    [("sys.exit(1)", 1, "error"), ("raise ValueError", 1, "error"), ("continue", 0, "warning")],
)
def test_a_guard_on_the_loss(project, action, status, severity):
    project.write("a.py", GUARD.format(action))
    run = project.script("a.py")
    assert (run.status, run.causes) == (status, [("nan-forward", 6)])
    assert f"{severity}[nan-forward]" in run.out and "the test" not in run.out


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_shows_what_is_pending(project, name):
    project.write(
        "a.py", with_lines(PENDING, f"os.kill(os.getpid(), signal.{name})", "time.sleep(60)")
    )
    run = project.script("a.py")
    assert (run.status, run.causes) == (-getattr(signal, name), [("nan-gradient", 4)])
    assert "error[nan-gradient]" in run.out


def test_the_programs_own_handler_decides_about_sigterm(project):
    lines = [
        "earlier = signal.getsignal(signal.SIGTERM)",
        "signal.signal(signal.SIGTERM, lambda *given: callable(earlier) and earlier(*given))",
        "os.kill(os.getpid(), signal.SIGTERM)",
        "print('went on')",
    ]
    project.write("a.py", with_lines(PENDING, *lines))
    assert "went on" in project.script("a.py").out


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    "start",
    [
        "context.Process(target=train, args=(0.0,)).start()",
        "with context.Pool(1) as pool: pool.map(train, [1.0, 0.0])",
        "concurrent.futures.ProcessPoolExecutor(1, context).submit(train, 0.0).result()",
    ],
)
def test_a_child_reports_to_its_parent(project, method, start):
    project.write("a.py", WORKER.format(method=method, start=start))
    run = project.script("a.py")
    assert (run.status, run.causes) == (1, [("nan-gradient", 6)])
    assert run.out.count("error[") == 1 and run.out.endswith(", 2 processes\n")
    assert project.cached() == {"a.py": ["nan-gradient"]}


def test_an_error_that_a_pool_hands_up_gets_its_cause(project):
    start = "with context.Pool(1) as pool: pool.map(conflict, [1.0])"
    project.write("a.py", WORKER.format(method="fork", start=start))
    run = project.script("a.py")
    assert (run.status, run.causes) == (1, [("inplace-conflict", 11)])


def test_a_child_of_a_test_fails_it(project):
    start = "p = context.Process(target=train, args=(0.0,)); p.start(); p.join()"
    source = WORKER.format(method="fork", start=start)
    project.write("test_a.py", source.replace('if __name__ == "__main__"', "def test_it()"))
    run = project.detect()
    assert (run.status, run.causes) == (1, [("nan-gradient", 6)])


def test_the_closing_line_says_what_was_watched(project):
    start = "with context.Pool(1) as pool: pool.map(train, [1.0] * 7)"
    project.write("a.py", WORKER.format(method="fork", start=start))
    assert project.script("a.py").out == "autograd: no findings in 7 backward passes, 2 processes\n"
    project.write("a.py", "import torch")
    assert "no backward pass ran" in project.script("a.py").out


def test_what_came_before_the_block_is_said(project):
    project.write(
        "a.py",
        """
        import pytest_autograd
        import torch

        frozen = torch.nn.Linear(2, 1).requires_grad_(False)
        early = torch.ones(1, requires_grad=True).exp()
        with pytest_autograd.watch():
            early.sum().backward()
            frozen(torch.ones(2)).sum().backward()
        """,
    )
    out = project.python("a.py").out
    assert "made before the trace began" in out and "frozen before detection began" in out


def test_a_file_that_is_edited_during_the_run_is_not_quoted(project):
    project.write("model.py", "def f(x):\n    y = x.exp()\n    y.add_(1)\n    return y\n")
    project.write(
        "a.py",
        """
        import pathlib, model
        import torch

        file = pathlib.Path("model.py")
        file.write_text(file.read_text().replace("    y.add_", "    print(y0)\\n    y.add_"))
        model.f(torch.ones(2, requires_grad=True)).sum().backward()
        """,
    )
    run = project.script("a.py")
    assert run.causes == [("inplace-conflict", 3)]
    assert "print(y0)" not in run.out.partition("error[")[2] and "model.py was edited" in run.out


def test_the_librarys_own_line_and_the_full_path(project):
    library = """
        class Entropy:
            def __call__(self, p):
                return -(p * p.log()).sum()
    """
    project.write("site-packages/losses.py", library)
    project.write(
        "a.py",
        """
        import losses
        import torch
        from torch import nn

        class Head(nn.Module):
            def forward(self, x):
                return losses.Entropy()(x * 0)

        model = nn.Module()
        model.encoder = nn.Sequential(nn.Linear(2, 2), Head())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model.encoder(torch.ones(2)).backward()
        optimizer.step()
        """,
    )
    run = project.script("a.py", PYTHONPATH=str(project.folder / "site-packages"))
    assert run.causes == [("nan-forward", 7)]
    assert "losses.py:3:22 in __call__" in run.out and "losses runs it here" in run.out
    assert "(in encoder.1: Head)" in run.out and "`encoder.0.weight`" in run.out
    assert run.findings[0]["step"] == 1
