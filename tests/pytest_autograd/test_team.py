"""`[tool.autograd]`, the options that a team's CI needs, and `watch(on_step=)`."""

import importlib
import json
import re
from pathlib import Path

import pytest

from autograd_diagnosis.model.kinds import Kind
from pytest_autograd import watch
from pytest_autograd.run.project_settings import ProjectSettings, project_settings
from pytest_autograd.standalone import script
from tests.case_files import on_engine

# It has a `stale-gradient` warning, on a line of an installed package.
LIBRARY = """
    import torch

    def train():
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.1)
        for _ in range(4):
            weight.square().sum().backward()
            optimizer.step()
"""
PROGRAM = """
    import sys
    sys.path.insert(0, "site-packages")
    from library import train

    def test_train():
        train()

    if __name__ == "__main__":
        train()
"""
TABLE = '[tool.autograd]\nstrict = true\nallow = ["no-gradient"]\nuser_code = ["site-packages"]\n'


@pytest.fixture
def team(project, monkeypatch):
    project.write("site-packages/library.py", LIBRARY)
    project.write("src/test_train.py", PROGRAM)
    project.write("src/pyproject.toml", "[project]\nname = 'inner'\n")
    project.write("pyproject.toml", TABLE)
    monkeypatch.chdir(project.folder)
    return project


def test_the_table_serves_pytest(team):
    run = team.detect("src")
    assert run.status == 1 and "site-packages/library.py:8: warning[stale-gradient]" in run.out


@pytest.mark.slow
def test_pytests_own_settings_go_beyond_the_table(team):
    assert team.detect("src", "-o", "autograd_strict=false").status == 0
    run = team.pytest("src", "--autograd-allow=nan-forward,stale-gradient")
    assert run.status == 0 and "no findings in 4 backward passes" in run.out


def test_the_table_serves_a_script_which_writes_sarif(team):
    assert team.script("--sarif=found.sarif", "src/test_train.py").status == 1
    (result,) = json.loads((team.folder / "found.sarif").read_text())["runs"][0]["results"]
    assert result["ruleId"] == "stale-gradient" and "library.py" in str(result["locations"])
    run = team.script("--sarif=found.sarif", "--allow", "stale-gradient", "src/test_train.py")
    assert (run.status, run.findings) == (0, [])
    assert json.loads((team.folder / "found.sarif").read_text())["runs"][0]["results"] == []


def test_the_table_serves_a_block(team, monkeypatch):
    monkeypatch.syspath_prepend(team.folder / "site-packages")
    train = importlib.reload(importlib.import_module("library")).train
    with pytest.raises(Exception, match="stale-gradient"), watch():
        train()
    with watch(strict=False) as block:
        train()
    assert block.findings[0].cause.path.endswith("library.py")
    team.write("pyproject.toml", TABLE.replace("no-gradient", "stale-gradient"))
    with watch(allow="nan-forward") as block:
        train()
    assert not block.findings


@pytest.mark.slow
def test_a_wrong_table_stops_only_a_run_that_would_use_it(team):
    team.write("pyproject.toml", TABLE.replace("strict", "stirct"))
    for run, status in (team.detect("src"), 4), (team.script("src/test_train.py"), 2):
        assert run.status == status and "unknown key 'stirct'" in run.out, run.out
        assert "Traceback" not in run.out
    assert team.pytest("src").status == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_file_as_editors_save_it(tmp_path, encoding, newline):
    (tmp_path / "pyproject.toml").write_text(f"{TABLE}# café", encoding, newline=newline)
    expected = ProjectSettings(True, {Kind.NO_GRADIENT}, (tmp_path / "site-packages",))
    assert project_settings(tmp_path) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TABLE.replace("no-gradient", "no-grad"), "unknown kind of finding 'no-grad'"),
        (TABLE.replace("true", '"yes"'), "strict must be true or false"),
        (TABLE.replace("true", "True"), "not valid TOML.*line 2"),
        (TABLE.replace('"site-packages"', "1"), "user_code must be a list of strings"),
        (TABLE.replace("autograd", "pytest-autograd"), "give the table this name"),
        ("[tool]\nautograd = true", "must be a table"),
        (TABLE + "deep = " + "[" * 5000, "not valid TOML"),
        (TABLE.encode("utf-16"), "in UTF-8"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named_with_its_file(tmp_path, content, words):
    file = tmp_path / "pyproject.toml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=f"{re.escape(str(file))}: .*{words}"):
        project_settings(tmp_path)


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "pyproject.toml").write_text(TABLE)
    (tmp_path / "repository" / ".git").mkdir(parents=True)
    (tmp_path / "repository" / "pyproject.toml").write_text("[broken")
    assert project_settings(tmp_path / "repository") == ProjectSettings()


def printed_by(capsys, *arguments, status=0):
    with pytest.raises(SystemExit) as ending:
        script.main(arguments)
    assert ending.value.code == status
    return "".join(capsys.readouterr())


@pytest.mark.parametrize("kind", Kind)
def test_explain_gives_each_kinds_example_and_fix(capsys, kind):
    printed = printed_by(capsys, "--explain", kind)
    assert printed.startswith(f"{kind} ({kind.severity}): {kind.summary}")
    assert re.search(rf"\n    (error|warning)\[{kind}\]: ", printed) and "The fix" in printed
    assert "\n## " not in printed and "```" not in printed and ".md" not in printed


def test_version_and_an_unknown_kind(capsys):
    assert re.fullmatch(r"pytest-autograd \d+\.\d+\S*\n", printed_by(capsys, "--version"))
    assert "the kinds are inplace-conflict" in printed_by(capsys, "--explain", "nan", status=2)


@pytest.fixture(params=["autograd_core", pytest.param("torch", marks=pytest.mark.slow)])
def torch(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return importlib.import_module(request.param)


def train(torch, log):
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.25)
    for _ in range(4):
        optimizer.zero_grad()
        error = model(torch.randn(8, 3)).square().mean()
        loss = error + 0.5 * model.weight.abs().sum()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        log.append({"loss": loss.item(), "gradient_norm": norm.item(), "mean": error.item()})
        optimizer.step()


@pytest.mark.parametrize("rewind", [False, True])
def test_on_step_gives_the_programs_own_numbers(torch, rewind):
    log, given = [], {}
    with watch(on_step=given.__setitem__, rewind=rewind):
        train(torch, log)
    assert list(given) == [1, 2, 3, 4]
    for own, figures in zip(log, given.values(), strict=True):
        own |= {"rate": 0.25, "clipped_norm": 0.1}
        for name in ("loss", "gradient_norm", "rate", "clipped_norm"):
            assert figures[name] == pytest.approx(own[name], rel=1e-4)
        assert {"gradient_norm/weight", "gradient_norm/bias"} < figures.keys()
    terms = [value for name, value in given[1].items() if name.startswith("term")]
    assert [*terms[:2], terms[3]] == pytest.approx([log[0]["mean"], 1, 0.5])


def test_an_error_in_on_step_is_raised(torch):
    with pytest.raises(ZeroDivisionError), watch(on_step=lambda step, figures: 1 / 0):
        train(torch, [])


def test_the_manuals_example_writes_to_tensorboard(torch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    manual = (Path(__file__).parents[2] / "docs" / "options.md").read_text(encoding="utf-8")
    example = re.search(r"(?s)```python\n(from torch.utils.tensorboard.*?)```", manual)[1]
    log = []
    source = on_engine(f"import pytest_autograd\n{example}", torch.__name__)
    exec(source, {"train": lambda: train(torch, log)})
    losses = EventAccumulator("runs/first").Reload().Scalars("loss")
    assert [each.step for each in losses] == [1, 2, 3, 4]
    assert [each.value for each in losses] == pytest.approx([each["loss"] for each in log])
