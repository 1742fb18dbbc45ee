"""An output option replaces only what it wrote itself, and a file that is not written fails."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import autograd_core as torch
from autograd_diagnosis.output.files import Format, output_file
from autograd_diagnosis.output.report import Report, write_report
from autograd_diagnosis.output.sarif import write_sarif
from pytest_autograd import watch
from pytest_autograd.run.page_file import write_page
from tests.project import CONFLICT

RELEASED = Path(__file__).parents[1] / "released"
FOREIGN = {
    "train.py": b"print('train')\n",
    "results.json": b'{"version": 1, "findings": [{"title": "of another tool"}]}',
    "lint.sarif": b'{"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "ruff"}}}]}',
    "index.html": b"<!doctype html><title>Notes on pytest-autograd</title>",
    "model.pt": (RELEASED / "71f7d76" / "state.pt").read_bytes(),
    "blank.txt": b"\n",
}
TRAIN = """
    import multiprocessing, sys
    import torch

    def train(bad_step):
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        targets = torch.ones(8, 1)
        targets[bad_step - 1] = float(sys.argv[1])
        data = torch.utils.data.TensorDataset(torch.ones(8, 2), targets)
        for x, y in torch.utils.data.DataLoader(data):
            optimizer.zero_grad()
            (model(x) - y.log()).square().mean().backward()
            optimizer.step()

"""


@pytest.fixture
def folder(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return project.folder


def test_a_file_is_replaced_only_if_it_is_empty_or_of_the_options_own_format(folder):
    write_report(folder / "report", Report([]), folder)
    write_sarif(folder / "sarif", [], folder)
    write_page(folder / "page", Report([]), folder, [])
    own = {
        Format.REPORT: [folder / "report", *RELEASED.glob("*/report.json")],
        Format.SARIF: [folder / "sarif"],
        Format.PAGE: [folder / "page"],
        Format.SNAPSHOT: list(RELEASED.glob("*/snapshot-*.pt")),
    }
    files = {}
    for format, originals in own.items():
        for original in originals:
            files[shutil.copy(original, f"copy-{len(files)}")] = {format}
    for name, content in {**FOREIGN, "empty": b""}.items():
        Path(name).write_bytes(content)
        files[name] = set() if content else set(Format)
    for name, formats in files.items():
        for format in formats:
            assert output_file(name, format) == folder / name
        for format in set(Format) - formats:
            with pytest.raises(ValueError, match=f"{name}: it exists, and is not {format.noun}"):
                output_file(name, format)


@pytest.mark.parametrize("option", ["report", "html", "snapshot"])
def test_watch_refuses_a_file_before_the_block(folder, option):
    reasons = {"pytest.ini": "it exists", ".": "is a folder", "pytest.ini/x": "Not a directory"}
    for name, reason in {**reasons, "x" * 300: "too long"}.items():
        with pytest.raises(ValueError, match=f"cannot write .*{reason}"):
            watch(**{option: name})
    watch(**{option: "new/folder/file"})
    assert [file.name for file in folder.iterdir()] == ["pytest.ini"]


@pytest.mark.parametrize("option", ["--report", "--html", "--snapshot"])
def test_a_script_that_is_taken_for_an_output_file_survives(project, option):
    script = project.write("train.py", "print('has run')")
    run = project.python("-m", "pytest_autograd", option, "train.py", "pytest.ini")
    assert run.status == 2 and "train.py: it exists, and is not a" in run.out
    assert script.read_text() == "print('has run')"


@pytest.mark.parametrize("option", ["report", "sarif", "html"])
def test_a_test_file_that_is_taken_for_an_output_file_survives(project, option):
    file = project.write("test_a.py", CONFLICT)
    before = file.read_text()
    run = project.pytest(f"--autograd-{option}", "test_a.py")
    assert run.status == 4 and f"--autograd-{option}: cannot write" in run.out
    assert (file.read_text(), run.outcomes) == (before, {})


@pytest.mark.parametrize("option", ["report", "html"])
def test_a_block_fails_where_it_has_written_something_else_to_the_file(folder, option):
    with pytest.raises(OSError, match=r"cannot write .*out: it exists"), watch(**{option: "out"}):
        torch.ones(1, requires_grad=True).backward()
        Path("out").write_text("the program's")
    assert Path("out").read_text() == "the program's"


def test_a_report_that_cannot_be_written_at_the_end_fails_the_run(project):
    source = "import os, shutil\nshutil.rmtree('out', True)\nopen('out', 'w').close()\n"
    project.write("test_a.py", source + "def test_nothing(): pass")
    run = project.python("-m", "pytest_autograd", "--report=out/r.json", "test_a.py")
    assert run.status == 2 and "cannot write" in run.out
    (project.folder / "out").unlink()
    run = project.pytest("--autograd-report=out/r.json")
    assert (run.status, run.outcomes) == (4, {"test_a::test_nothing": "pass"})
    assert "cannot write" in run.out


@pytest.mark.parametrize("redirection", [">>", "| cat >>"])
def test_a_report_on_standard_output_follows_the_programs_own_once(project, redirection):
    project.write("a.py", CONFLICT + "\n    print('hello')\n    test_conflict()\n")
    log = project.write("log.txt", "earlier\n")
    command = f'"$0" -m pytest_autograd --report /dev/stdout a.py {redirection} log.txt'
    project.run("sh", "-c", command, sys.executable)
    earlier, hello, report = log.read_text().split("\n", 2)
    assert (earlier, hello) == ("earlier", "hello")
    assert [each["kind"] for each in json.loads(report)["findings"]] == ["inplace-conflict"]


def test_a_checkpoint_that_the_program_saves_is_not_replaced_by_the_snapshot(project):
    project.write("train.py", TRAIN + "    torch.save({'epoch': 1}, 'model.pt')\n    train(3)\n")
    run = project.script("--snapshot=model.pt", "train.py", "0")
    assert run.status == 1 and "model.pt: it exists, and is not a snapshot" in run.out
    assert torch.load(project.folder / "model.pt") == {"epoch": 1}


def test_each_child_saves_and_resumes_a_snapshot_of_its_own(project):
    main = """
    for bad_step in 3, 6:
        child = multiprocessing.get_context("fork").Process(target=train, args=(bad_step,))
        child.start()
        child.join()
    """
    project.write("train.py", TRAIN + main)
    project.script("--snapshot=bad.pt", "train.py", "0")
    steps = {file.name: torch.load(file)["step"] for file in project.folder.glob("bad.pt*")}
    assert steps == {"bad.pt.child1": 3, "bad.pt.child2": 6}
    run = project.script("--resume=bad.pt", "train.py", "1")
    assert run.status == 1 and "in step 3" in run.out and "in step 6" in run.out, run.out
