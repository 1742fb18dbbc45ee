"""Recordings of scripts, blocks and suites, and their files."""

import gc
import json
import os
import weakref

import pytest
import torch as real_torch

import autograd_core
from autograd_diagnosis.compare import file as recording_file
from pytest_autograd import watch
from tests.project import span

SCRIPT = """
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(4, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(6):
        optimizer.zero_grad()
        hidden = model(torch.randn(8, 4)) / 2
        hidden.pow(2).mean().backward()
        optimizer.step()
    print("finished")
"""
SUITE = """
    import pytest
    import torch

    @pytest.mark.parametrize("size", [2, 3])
    def test_layer(size):
        torch.manual_seed(0)
        output = torch.nn.Linear(4, size)(torch.randn(8, 4))
        (output / max(size, 2)).pow(2).sum().backward()

    def test_without_gradients():
        pass
"""
OWN_COMPARISONS = """
    import copy
    import numpy as np
    import torch

    def gradient(layer, x, normalize):
        layer.zero_grad()
        normalize(layer(x)).sum().backward()
        return layer.weight.grad.clone()

    def kept(h):
        return h / h.norm()

    def cut(h):
        return h / h.norm().detach()

    def test_cut_on_one_side():
        layer, x = torch.nn.Linear(4, 4), torch.randn(3, 4)
        old, new = gradient(layer, x, kept), gradient(layer, x, cut)
        np.testing.assert_allclose(old.numpy(), new.numpy())

    def test_cut_on_both_sides():
        layer, x = torch.nn.Linear(4, 4), torch.randn(3, 4)
        old, new = gradient(layer, x, cut), gradient(layer, x + 1, cut)
        assert torch.allclose(old, new)

    def test_fails_on_something_else():
        layer, x = torch.nn.Linear(4, 4), torch.randn(3, 4)
        assert not torch.allclose(gradient(layer, x, kept), gradient(layer, x, cut))
        assert len(x) == 4

    def test_a_weight_does_not_move():
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
        start, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.1)
        model[1](model[0](torch.randn(3, 4)).detach()).sum().backward()
        optimizer.step()
        for now, then in zip(model.parameters(), start.parameters()):
            assert not torch.equal(now, then)
"""
BOTH_ENGINES = ["bundled", pytest.param("torch", marks=pytest.mark.slow)]


def train(torch=autograd_core, steps=4, each_step=lambda _: None):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        hidden = model(torch.randn(8, 4)).tanh()
        hidden.sum().backward()
        each_step(hidden)
        optimizer.step()
    return model


@pytest.fixture
def recording(tmp_path):
    with watch(record=tmp_path / "good.json"):
        train()
    return tmp_path / "good.json"


@pytest.mark.parametrize("engine", BOTH_ENGINES)
def test_a_script_is_compared_with_its_own_earlier_text(project, engine):
    project.write("train.py", SCRIPT, engine)
    run = project.script("--record=good.json", "train.py")
    assert (run.status, "recorded the first 3 steps" in run.out) == (0, True), run.out
    project.write("train.py", SCRIPT.replace("/ 2", "/ 3"), engine)
    run = project.script("--compare=good.json", "--html=page.html", "train.py")
    assert (run.status, run.causes) == (1, [("value-mismatch", 8)]), run.out
    assert "finished" not in run.out
    assert "train.py:8:14 in <module>, in the other run" in run.out
    other = span(run.findings[0], "step")
    assert (other["in_other_run"], other["source"][0][-3:]) == (True, "/ 2")
    assert run.findings[0]["graph"]["edges"]
    assert project.cached() == {"train.py": ["value-mismatch"]}
    assert other["label"] in (project.folder / "page.html").read_text()


@pytest.mark.slow
def test_the_debugger_stops_with_the_locals_of_the_line_that_differs(project):
    project.write("train.py", SCRIPT)
    project.script("--record=good.json", "train.py")
    project.write("train.py", SCRIPT.replace("/ 2", "/ 3"))
    run = project.script("--compare=good.json", "--debug", "train.py", stdin="p ('at', step)\nc\n")
    assert "train.py(8)<module>()" in run.out
    assert "('at', 0)" in run.out, run.out


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["-p", "xdist", "-n", "2"]], ids=["plain", "xdist"])
def test_each_test_of_a_suite_is_compared_with_itself(project, options):
    project.write("test_layers.py", SUITE)
    run = project.pytest("--autograd-record=good.json", *options)
    assert (run.status, "recorded 2 tests" in run.out) == (0, True), run.out
    assert project.pytest("--autograd-record=good.json", "-k", "2").status == 0
    project.write("test_layers.py", SUITE.replace("size, 2)", "size, 3)").replace("3]", "3, 4]"))
    run = project.detect("--autograd-compare=good.json", "--autograd-replay", *options)
    assert run.causes == [("value-mismatch", 8)], run.out
    assert [name for name, end in run.outcomes.items() if end != "pass"] == [
        "test_layers::test_layer[2]"
    ]
    assert "1 test gave the same as in the recording" in run.out
    assert "the recording lacks 1 test: test_layers.py::test_layer[4]" in run.out
    with pytest.raises(ValueError, match="is a recording of tests"):
        watch(compare=project.folder / "good.json")


@pytest.mark.parametrize("rest", ['"version": 2, "runs": []}', '"version": 1, "runs": [{"te'])
def test_a_suite_keeps_a_recording_whose_other_tests_it_cannot_read(project, rest):
    content = '{"format": "pytest-autograd recording", ' + rest
    (project.folder / "good.json").write_text(content)
    project.write("test_layers.py", SUITE)
    run = project.pytest("--autograd-record=good.json")
    assert run.status == pytest.ExitCode.USAGE_ERROR and "Delete it" in run.out, run.out
    assert (project.folder / "good.json").read_text() == content


@pytest.mark.parametrize("engine", BOTH_ENGINES)
def test_a_failed_comparison_in_a_test_gets_the_cut_of_one_side(project, engine):
    project.write("test_own.py", OWN_COMPARISONS, engine)
    run = project.detect()
    found = {each["test"].partition("::")[2]: each["severity"] for each in run.findings}
    assert found == {"test_a_weight_does_not_move": "warning", "test_cut_on_one_side": "warning"}
    assert run.causes == [("no-gradient", 34), ("gradient-mismatch", 14)]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "it is cut short"),
        (lambda text: "", "it is cut short"),
        (lambda text: '{"version": 1, "findings": []}', "it is not a recording"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade pytest-autograd"),
        (lambda text: text.replace('"operands":[', '"operands":[9999,'), "it is damaged"),
        (lambda text: text.replace('"shape":[8', '"shape":["x"'), "it is damaged"),
    ],
)
def test_a_bad_file_is_refused_before_the_run(recording, damage, words):
    recording.write_text(damage(recording.read_text()))
    with pytest.raises(ValueError, match=f"cannot read .*good.json: .*{words}"):
        watch(compare=recording)


def test_a_file_that_is_missing_or_too_large_is_refused(recording, tmp_path):
    with pytest.raises(ValueError, match="No such file"):
        watch(compare=tmp_path / "other.json")
    with pytest.raises(ValueError, match="it is not a file"):
        watch(compare=tmp_path)
    os.truncate(recording, recording_file.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="larger than 200 MB"):
        watch(compare=recording)


def test_a_file_as_an_editor_saves_it_is_read_and_replaced(recording, capfd):
    text = json.dumps(json.loads(recording.read_text()), indent=2)
    recording.write_text(text, encoding="utf-8-sig", newline="\r\n")
    with watch(compare=recording, record=recording):
        train()
    assert "the same as the recording in the first 3 steps" in capfd.readouterr().err
    assert recording.read_text().startswith('{"format"')


def test_a_file_of_another_kind_is_never_overwritten(tmp_path):
    file = tmp_path / "train.py"
    block = watch(record=file)
    file.write_text("mine")
    with pytest.raises(OSError, match="is not a recording"), block:
        train()
    with pytest.raises(ValueError, match="is not a recording"):
        watch(record=file)
    assert file.read_text() == "mine"


def test_a_run_that_differs_does_not_replace_the_recording_that_it_is_compared_with(recording):
    before = recording.read_text()
    with pytest.raises(Exception, match="mismatch"), watch(compare=recording, record=recording):
        train(each_step=lambda _: autograd_core.rand(1))
    assert recording.read_text() == before


def test_what_was_not_compared_is_said(recording, capfd):
    before = recording.read_text()
    with watch(compare=recording):
        train(steps=1)
    assert "step 2 of the recording was not compared" in capfd.readouterr().err
    with pytest.raises(ZeroDivisionError), watch(compare=recording, record=recording) as block:
        train(each_step=lambda _: 1 / 0)
    said = capfd.readouterr().err
    assert "step 1 of the recording was not compared: this run ended before its update" in said
    assert "nothing was recorded" in said
    assert (block.findings, recording.read_text()) == ([], before)


@pytest.mark.parametrize("torch", [autograd_core, real_torch], ids=["bundled", "torch"])
def test_recording_changes_nothing_and_keeps_no_tensor_alive(torch, tmp_path):
    references = []

    def note(hidden):
        assert all(each() is None for each in references)
        references.append(weakref.ref(hidden))

    gc.disable()
    try:
        with watch(record=tmp_path / "good.json"):
            model = train(torch, each_step=note)
            weights, state = model.weight.tolist(), torch.get_rng_state()
            references.append(weakref.ref(model.weight))
            del model
            gc.collect()
            assert all(each() is None for each in references)
    finally:
        gc.enable()
    assert train(torch).weight.tolist() == weights
    assert torch.equal(torch.get_rng_state(), state)
