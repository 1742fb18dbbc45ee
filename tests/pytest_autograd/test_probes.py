"""The assertions and the probe, on the models in `programs/probes/` and on each engine."""

import functools
import importlib
import random
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from autograd_diagnosis.trace.containers import tensors_of
from pytest_autograd import Role, assert_causal, assert_independent, assert_trains, watch
from tests.case_files import CaseFile
from tests.labels import function_labels

FILES = {
    path.stem: CaseFile(path.stem, path.read_text(encoding="utf-8"))
    for path in (Path(__file__).parents[1] / "programs" / "probes").glob("*.py")
}
ASSERTIONS = {"samples": assert_independent, "positions": assert_causal, "steps": assert_trains}
LABELS = [label for name in ASSERTIONS for label in function_labels(FILES[name])]


def each_of(labels):
    return pytest.mark.parametrize("label", labels, ids=lambda x: f"{x.file.name}-{x.test[5:]}")


@pytest.fixture(params=["autograd_core", pytest.param("torch", marks=pytest.mark.slow)])
def torch(request):
    engine = importlib.import_module(request.param)
    engine.manual_seed(0)
    return engine


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @functools.cache
    def load(name, engine):
        file = tmp_path_factory.mktemp(engine) / f"{name}.py"
        file.write_text(FILES[name].source(engine), encoding="utf-8")
        return runpy.run_path(str(file))

    return load


def check(label, findings):
    kind = label.kind.removeprefix("asserted ")
    assert [each.kind for each in findings] == [kind] * (kind != "clean")
    for finding in findings:
        assert {finding.cause.line} == label.file.lines("cause").intersection(label.lines)
        beside = {each.line for each in finding.spans if each.role is Role.STEP}
        assert label.file.lines("step").intersection(label.lines) <= beside
        assert label.words in f"{finding.message} {finding.help}"


def failure_of(assertion, *arguments, **keywords):
    try:
        assertion(*arguments, **keywords)
    except AssertionError as error:
        return [error.finding]
    return []


@each_of(LABELS)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_assertion(load, torch, label):
    arguments = load(label.file.name, torch.__name__)[label.test]()
    check(label, failure_of(ASSERTIONS[label.file.name], *arguments))


@each_of([label for label in LABELS if label.file.name != "steps"])
@pytest.mark.slow
def test_probe(load, torch, label, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, *inputs = load(label.file.name, torch.__name__)[label.test]()
    with watch(probe=True) as block:
        output = next(tensors_of(model(*inputs), torch.Tensor))
        if label.file.name == "positions":
            logits = output.view(*inputs[-1].shape, -1)[:, :-1].flatten(0, 1)
            torch.nn.functional.cross_entropy(logits, inputs[-1][:, 1:].flatten()).backward()
        else:
            output.square().mean().backward()
    said = [x for x in capsys.readouterr().err.splitlines() if x.startswith("autograd: ")]
    assert not said[:-1]
    check(label._replace(kind="clean") if "asserted" in label.kind else label, block.findings)


def test_a_probe_allows_for_padding_on_the_left(torch, tmp_path, monkeypatch):
    class Decoder(torch.nn.Embedding):
        def forward(self, tokens):
            h, hidden = (
                super().forward(tokens),
                (torch.ones(8, 8).triu(1) > 0) | (tokens == 0)[:, None],
            )
            return (h @ h.transpose(1, 2)).masked_fill(hidden, -1e9).softmax(-1) @ h

    monkeypatch.chdir(tmp_path)
    tokens = torch.nn.functional.pad(torch.randint(1, 11, (3, 7)), (2, 0))
    with watch(probe=True) as block:
        logits = Decoder(11, 11)(tokens[:, :-1]).transpose(1, 2)
        torch.nn.functional.cross_entropy(logits, tokens[:, 1:], ignore_index=0).backward()
    assert not block.findings


def test_the_model_and_the_random_streams_stay_as_they_were(torch):
    class Restless(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.calls = torch.nn.BatchNorm1d(5), []

        def forward(self, x):
            self.calls.append(random.random() + np.random.rand())
            return torch.nn.functional.dropout(self.norm(x.relu_()))

    def state():
        tensors = [*model.state_dict().values(), model.norm.weight.grad, x, torch.get_rng_state()]
        streams = random.getstate(), np.random.get_state()[2]
        return [each.tolist() for each in tensors], streams, list(model.calls), model.norm.training

    model, x = Restless(), torch.randn(4, 5, 3)
    model(x.clone()).sum().backward()
    before = state()
    assert_independent(model, x)
    assert failure_of(assert_causal, model, x, dim=2)
    assert state() == before


def test_time_may_come_first(torch):
    lstm, x = torch.nn.LSTM(3, 3), torch.randn(3, 3, 3)
    assert_independent(lstm, x, dim=1)
    assert_causal(lstm, x, dim=0)
    assert failure_of(assert_independent, lstm, x)


def test_the_result_may_be_an_object_and_the_layer_is_shown(torch):
    policy = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Softmax(0))
    (finding,) = failure_of(
        assert_independent, lambda x: torch.distributions.Normal(policy(x), 1), torch.randn(4, 3)
    )
    assert "Softmax(0)" in finding.spans[1].source[0]


def test_a_mask_may_be_an_input(torch):
    layer, x = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), torch.randn(4, 4, 4)
    later = torch.nn.Transformer.generate_square_subsequent_mask(4)
    with torch.no_grad():
        assert_causal(layer, x, later)
        assert_independent(layer, x, later)
        assert_causal(layer, {"src": x, "src_mask": later})
        assert failure_of(assert_causal, layer, x, src_mask=later.T)


def test_what_cannot_be_shown_does_not_pass(torch):
    x = torch.randn(4, 5, 3)
    for assertion, function, batch, words in [
        (assert_independent, torch.tanh, x[:1], "two or more samples"),
        (assert_causal, torch.tanh, x[:, :1], "two or more positions"),
        (assert_independent, torch.sum, x, "no output has an entry for each sample"),
        (assert_causal, lambda x: x[:, -1], x, "no output has an entry for each position"),
        (assert_causal, lambda x: x.flip(1) * 0, x, "no output moves"),
        (assert_independent, lambda x: x + random.SystemRandom().random(), x, "different outputs"),
    ]:
        with pytest.raises(ValueError, match=words):
            assertion(function, batch)


def test_a_float_mask_is_found_whatever_the_targets(torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = torch.randn(2, 5, 4, requires_grad=True)
    for convert in (lambda mask: mask != 0, torch.log, torch.clone):
        with watch(probe=True) as block:
            mask = convert(torch.ones(5, 5).tril())
            torch.nn.functional.scaled_dot_product_attention(x, x, x, mask).sum().backward()
        assert len(block.findings) == (convert is torch.clone)
    assert "mask = convert" in block.findings[0].cause.source[0]
    assert "`mask != 0`" in block.findings[0].help


@pytest.mark.parametrize("has_a_hook", [False, True])
def test_the_description_gives_each_terms_share_of_the_gradient(
    torch, has_a_hook, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    weight, calls = torch.nn.Parameter(torch.ones(4)), []
    with watch(probe=True, describe=True):
        for _ in range(3):
            hidden = weight * 1
            if has_a_hook:
                hidden.register_hook(calls.append)
            loss = (hidden + 100).mean()
            loss += 0.75 * hidden.sum()
            loss.backward()
    said = capsys.readouterr().err
    assert re.findall(r"share of the gradient is (.*)", said) == ["25%", "75%"] * (not has_a_hook)
    assert ("were not measured" in said) == has_a_hook and "fault" not in said
    assert weight.grad.tolist() == [3.0] * 4 and len(calls) == 3 * has_a_hook


FAILING_TESTS = """
    import torch
    from pytest_autograd import assert_causal, assert_trains

    class Net(torch.nn.Linear):
        def forward(self, x):
            rows = len(x)
            return super().forward(x).flip(1).detach() + self.bias

    def test_causal():
        assert_causal(Net(3, 3), torch.randn(2, 4, 3))

    def test_trains():
        model = Net(3, 3)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        assert_trains(model, lambda: (model(torch.ones(5, 3)).sum().backward(), optimizer.step()))
"""


@pytest.mark.slow
def test_a_failure_reaches_the_editor_the_page_and_the_debugger(project):
    project.write("test_it.py", FAILING_TESTS)
    commands = "p 'rows', rows\nup\ncontinue\n" * 2
    run = project.detect("--autograd-debug", "--autograd-html=page.html", stdin=commands)
    assert run.causes == [("future-leak", 7), ("no-gradient", 7)], run.out
    assert list(map(len, project.cached().values())) == [1, 1]
    assert "('rows', 2)" in run.out and "('rows', 5)" in run.out
    assert "test_it.py(10)test_causal()" in run.out and "in 3 backward passes" in run.out
    page = (project.folder / "page.html").read_text(encoding="utf-8")
    assert "flip lets a position see later ones" in page and "1 weight does not train" in page
