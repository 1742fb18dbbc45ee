"""How a finding shows in pytest's output."""

import pytest

from tests.project import CONFLICT, span

ATTENTION = """
    import torch

    def attend(scores, padded):
        weights = scores.softmax(dim=-1)
        weights.masked_fill_(padded, 0.0)
        weights *= 0.5
        return weights

    def test_attention():
        scores = torch.ones(3, 3, requires_grad=True)
        attend(scores, torch.tensor([False, False, True])).sum().backward()
"""
FINDING = """\
error[inplace-conflict]: `weights` was overwritten after softmax saved it for backward
 --> test_a.py:5:5 in attend
  |
4 |     weights = scores.softmax(dim=-1)
  |               ---------------------- saved here: float32[3, 3], version 0
5 |     weights.masked_fill_(padded, 0.0)
  |     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ overwritten here
6 |     weights *= 0.5
  |     -------------- and again here
  = note: SoftmaxBackward0 needed it when test_a.py:11 called backward()
  = help: write `weights = weights.masked_fill(padded, 0.0)`

Forward stack of SoftmaxBackward0 (most recent call last):
  test_a.py:11 in test_attention
    attend(scores, torch.tensor([False, False, True])).sum().backward()
  test_a.py:4 in attend
    weights = scores.softmax(dim=-1)
"""


@pytest.mark.parametrize("style", ["auto", "long", "short", "native", "line"])
def test_the_finding_is_in_each_traceback_style_and_in_junit(project, style):
    project.write("test_a.py", ATTENTION)
    run = project.detect(f"--tb={style}", "--show-capture=no")
    assert FINDING in run.out
    assert FINDING.strip() in run.details["test_a::test_attention"]


def test_both_engines_give_the_same_text(project):
    project.write("test_a.py", ATTENTION, "torch")
    assert FINDING in project.detect().out


def test_the_report_file(project):
    project.write("test_a.py", ATTENTION)
    (finding,) = project.detect().findings
    assert finding["test"] == "test_a.py::test_attention"
    assert finding["engine"] == "autograd_core"
    assert [each["role"] for each in finding["spans"]] == ["cause", "forward", "step", "backward"]
    cause = span(finding, "cause")
    place = [cause[key] for key in ("path", "line", "column", "end_line", "end_column")]
    assert place == ["test_a.py", 5, 5, 5, 38]
    assert [frame["function"] for frame in cause["stack"]] == ["test_attention", "attend"]


def test_a_run_without_findings_writes_an_empty_list(project):
    project.write("test_a.py", "def test_nothing(): pass")
    run = project.detect()
    assert (run.status, run.findings) == (0, [])
    assert not (project.folder / ".autograd_cache").exists()


def test_colour_reaches_the_terminal_but_not_junit(project):
    project.write("test_a.py", ATTENTION)
    run = project.detect("--color=yes", "--code-highlight=no")
    assert "\x1b[1;31merror[inplace-conflict]" in run.out
    assert FINDING.strip() in run.details["test_a::test_attention"]


def test_the_summary_has_one_line_a_cause(project):
    project.write("test_a.py", CONFLICT + "\n    test_again = test_once_more = test_conflict\n")
    summary = project.detect("--tb=no").out.partition("autograd findings")[2].splitlines()
    assert summary[1].startswith("test_a.py:5: inplace-conflict: `y` was overwritten")
    assert summary[1].endswith("(3 tests)")
    assert summary[2] == "autograd: 1 error in 3 backward passes"
    assert "short test summary" in summary[3]


def test_the_log_of_writes(project):
    project.write(
        "test_a.py",
        """
        import torch

        def test_writes():
            x = torch.zeros(3)
            for i in range(3):
                x[i] = 1
            x.mul_(2)
            x + 1
        """,
    )
    run = project.pytest("--autograd-log-inplace")
    assert run.status == 0
    assert (
        "test_a.py::test_writes\n"
        "  test_a.py:6: 3 x item assignment: x[i] = 1\n"
        "  test_a.py:7: 1 x mul_: x.mul_(2)\nautograd: no findings"
    ) in run.out


def test_the_path_of_the_module_and_the_library_frame(project):
    project.write(
        "test_a.py",
        """
        import torch
        from torch import nn

        def test_layers():
            trunk = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.ReLU(inplace=True))
            nn.Sequential(trunk)(torch.ones(2)).sum().backward()
        """,
    )
    run = project.detect()
    assert span(run.findings[0], "cause")["module"] == "0.2: ReLU"
    assert span(run.findings[0], "forward")["module"] == "0.1: Tanh"
    assert span(run.findings[0], "cause")["stack"][-1]["library"]
    assert "pass `inplace=False` to the ReLU at `0.2`" in run.out


def test_installed_code_is_the_users_only_by_the_ini_key(project):
    project.write("site-packages/shelf.py", "def bump(y):\n    y += 1\n")
    project.write("test_a.py", CONFLICT.replace("y += 1", "__import__('shelf').bump(y)"))
    assert span(project.detect(PYTHONPATH="site-packages").findings[0], "cause")["line"] == 5
    project.write("pytest.ini", "[pytest]\nautograd_user_code = site-packages/shelf.py")
    cause = span(project.detect(PYTHONPATH="site-packages").findings[0], "cause")
    assert (cause["path"], cause["line"]) == ("site-packages/shelf.py", 2)


def test_the_stack_of_the_cause_starts_where_it_differs(project):
    project.write(
        "test_a.py",
        """
        import torch

        def scale(y):
            y *= 2

        def model():
            y = torch.ones(3, requires_grad=True).exp()
            scale(y)
            return y

        def test_model():
            model().sum().backward()
        """,
    )
    assert (
        "Stack of the cause (most recent call last):\n  ... as in the forward stack, then\n"
        "  test_a.py:8 in model\n    scale(y)\n  test_a.py:4 in scale\n"
    ) in project.detect().out
