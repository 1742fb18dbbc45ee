"""The assertions and the probe, on ten architectures of transformers."""

import inspect

import pytest
import torch

from pytest_autograd import assert_causal, assert_independent, assert_trains, watch
from tests.slow.architectures import ARCHITECTURES

BY_NAME = {str(each): each for each in ARCHITECTURES}
each_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES, ids=str)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def step_of(model, batch):
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()

    return step


def plant(model, fault):
    """Apply `fault` to the output of the last linear layer before the head."""
    layers = [x for x in model.modules() if type(x).__name__ in ("Linear", "Conv1D")]
    layers[-2].register_forward_hook(lambda module, args, output: fault(output))


def assert_names(fault, assertion, *arguments):
    with pytest.raises(AssertionError) as raised:
        assertion(*arguments)
    cause = raised.value.finding.cause
    assert (cause.path, cause.line) == (__file__, inspect.getsourcelines(fault)[1] + 1)


def mix(hidden):
    return hidden + hidden.roll(1, 0)


def look_ahead(hidden):
    return hidden + hidden.roll(-1, -2)


def cut(hidden):
    return hidden.detach()


@each_architecture
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_correct_model_passes(architecture, attention):
    model, batch = architecture.model(attention), architecture.batch()
    assert_independent(model, batch)
    if architecture.is_causal or architecture.task == "Seq2SeqLM":
        assert_causal(model, **batch)
    assert_trains(model, step_of(model, batch))


@each_architecture
def test_a_probe_is_silent(architecture, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    step = step_of(architecture.model(), architecture.batch())
    with watch(probe=True):
        step()
    assert capsys.readouterr().err.startswith("autograd: no findings")


@each_architecture
@pytest.mark.parametrize("fault", [mix, look_ahead, cut])
def test_a_planted_fault_is_named(architecture, fault):
    model, batch = architecture.model(), architecture.batch()
    plant(model, fault)
    if fault is mix:
        assert_names(fault, assert_independent, model, batch)
    elif fault is cut:
        assert_names(fault, assert_trains, model, step_of(model, batch))
    elif architecture.task == "ImageClassification":
        assert_independent(model, batch)
    elif architecture.task == "Seq2SeqLM":
        ids = batch["input_ids"]
        assert_names(fault, assert_causal, model, {"input_ids": ids, "decoder_input_ids": ids + 0})
    elif architecture.is_causal:
        assert_names(fault, assert_causal, model, batch)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_an_encoder_is_not_causal(attention):
    with pytest.raises(AssertionError, match="transformers runs it here"):
        assert_causal(BY_NAME["bert"].model(attention), BY_NAME["bert"].batch()["input_ids"])


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_half_precision_and_padding_on_the_left(attention):
    model = BY_NAME["mixtral"].model(attention).bfloat16()
    batch = {name: tensor.flip(1) for name, tensor in BY_NAME["mixtral"].batch().items()}
    assert_independent(model, batch)
    assert_causal(model, batch)
    assert {each.dtype for each in model.parameters()} == {torch.bfloat16}


def test_a_probe_sees_the_shift_inside_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = BY_NAME["llama"].model()
    plant(model, look_ahead)
    with watch(probe=True) as block:
        step_of(model, BY_NAME["llama"].batch())()
    assert [(x.kind, x.cause.function) for x in block.findings] == [("future-leak", "look_ahead")]


RANKS = """
    import sys
    import torch

    def train(rank, store):
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Softmax(0))
        model = torch.nn.parallel.DistributedDataParallel(layers)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            optimizer.zero_grad()
            model(torch.randn(1 + 3 * rank, 3)).square().mean().backward()
            optimizer.step()
        torch.distributed.destroy_process_group()

    if __name__ == "__main__":
        torch.multiprocessing.spawn(train, (sys.argv[1],), nprocs=2)
"""


def test_one_rank_can_probe_without_the_other(project):
    project.write("train.py", RANKS, "torch")
    store = str(project.folder / "store")
    run = project.script("--probe", "train.py", store, GLOO_SOCKET_IFNAME="lo")
    assert run.status == 0 and ("mixed-samples", 11) in run.causes, run.out
