"""Every output says how much was watched."""

import json

import pytest

TRAINING = """
    import torch

    def train(steps=30, clears_until=30):
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(steps):
            if step < clears_until:
                optimizer.zero_grad()
            model(torch.randn(4, 2)).square().mean().backward()
            optimizer.step()
"""


def runs_of(project):
    return json.loads((project.folder / "report.json").read_text())["runs"]


@pytest.mark.parametrize(
    ("options", "traced", "ending"),
    [
        ([], 30, "no findings in 30 backward passes"),
        (["--from-step=21"], 10, "no findings in 30 backward passes, of which 10 were traced"),
        (["--from-step=99"], 0, "no findings in 30 backward passes, of which none was traced"),
        (["--rewind"], 10, "no findings in 30 backward passes, of which 10 were traced"),
    ],
)
def test_a_script(project, options, traced, ending):
    project.write("train.py", TRAINING + "\n    train()\n")
    run = project.script("--html=page.html", *options, "train.py")
    last = run.out.splitlines()[-1]
    assert last == f"autograd: {ending}{' op by op' * (traced < 30)}"
    (summary,) = runs_of(project)
    counts = [summary[name] for name in ("owner", "passes", "traced_passes")]
    assert counts == ["train.py", 30, traced]
    if "--from-step" not in str(options):  # Steps are seen only once the trace has begun.
        assert (summary["steps"], summary["traced_steps"]) == (30, traced)
    assert len(summary["unwatched"]) == (traced < 30)
    page = (project.folder / "page.html").read_text()
    for sentence in [ending, *summary["unwatched"]]:
        assert sentence in run.out and sentence[1:] in page


def test_the_counts_of_children_join_their_parents(project):
    children = """
    if __name__ == "__main__":
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(train, [2, 3])
            pool.close()
            pool.join()
    """
    project.write("train.py", TRAINING + children)
    project.script("train.py")
    (summary,) = runs_of(project)
    assert [summary[name] for name in ("passes", "steps", "traced_steps")] == [5, 5, 5]


def test_replay_finds_a_warning_that_begins_late_and_says_what_it_traced(project):
    tests = """
    def test_healthy():
        train()

    def test_late():
        train(clears_until=20)

    def test_no_optimizer():
        torch.ones(1, requires_grad=True).exp().backward()

    def test_no_backward():
        pass
    """
    project.write("test_a.py", TRAINING + tests, "torch")
    run = project.detect("--autograd-replay")
    assert [(each["kind"], each["test"]) for each in run.findings] == [
        ("stale-gradient", "test_a.py::test_late")
    ]
    assert (
        "autograd: 1 warning in 61 backward passes, of which 34 were traced op by op; "
        "replay watched 4 tests lightly, and ran 1 again under the full trace\n"
    ) in run.out
    assert [
        (
            each["owner"].partition("::")[2],
            each["steps"],
            each["traced_steps"],
            len(each["unwatched"]),
        )
        for each in runs_of(project)
    ] == [("test_healthy", 30, 4, 1), ("test_late", 30, 30, 0), ("test_no_optimizer", 0, 0, 1)]
