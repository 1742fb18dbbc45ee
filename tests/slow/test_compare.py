"""Comparisons of real architectures, of compiled code, and of ranks with one process."""

import pytest
import torch

from pytest_autograd import assert_same_gradients, watch
from tests.compare.pairs import PAIRS
from tests.compare.runs import first_difference, shown
from tests.slow.architectures import ARCHITECTURES

BY_TYPE = {each.model_type: each for each in ARCHITECTURES}
TRANSFORMER = PAIRS[0].old
RANKS = """
    import sys
    import torch
    from torch.nn import functional as F

    def train(rank, size, store, flaw):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
        data, labels = torch.randn(4, 8, 4), torch.randint(3, (4, 8))
        if size > 1:
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=size)
            model = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.Adam(model.parameters())
        for x, y in zip(data, labels):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x[rank::size]), y[rank::size])
            if flaw:
                loss = loss / size
            loss.backward()
            optimizer.step()
        if size > 1:
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()

    if __name__ == "__main__":
        if len(sys.argv) == 1:
            train(0, 1, None, False)
        else:
            torch.multiprocessing.spawn(train, (2, sys.argv[1], len(sys.argv) > 2), nprocs=2)
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loss_of(architecture, attention="sdpa", in_bfloat16=False, **changes):
    model, batch = architecture.model(attention, **changes).eval(), architecture.batch()

    def loss():
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bfloat16):
            return model(**batch).loss

    return loss


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=str)
def test_eager_against_fused_attention(architecture):
    assert_same_gradients(loss_of(architecture, "eager"), loss_of(architecture, "sdpa"))
    assert_same_gradients(loss_of(architecture, "sdpa"), loss_of(architecture, "eager"))


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=str)
def test_three_steps_with_fused_attention_and_in_bfloat16(architecture, capfd):
    def train(attention, in_bfloat16=False):
        model = architecture.model(attention).eval()
        optimizer = torch.optim.AdamW(model.parameters())
        for seed in range(3):
            with torch.autocast("cpu", torch.bfloat16, enabled=in_bfloat16):
                loss = model(**architecture.batch(seed)).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    with watch(record="eager.json"):
        train("eager")
    for in_bfloat16 in False, True:
        with watch(compare="eager.json"):
            train("sdpa", in_bfloat16)
    assert capfd.readouterr().err.count("the same as the recording in the first 3 steps") == 2


@pytest.mark.parametrize(
    ("model_type", "change", "in_bfloat16", "text"),
    [
        ("llama", {"rms_norm_eps": 1e-5}, False, "variance_epsilon"),
        ("llama", {"hidden_act": "gelu"}, False, "self.act("),
        ("gpt2", {"scale_attn_weights": False}, False, "scal"),
        ("gpt2", {"scale_attn_weights": False}, True, "scal"),
    ],
)
def test_a_changed_configuration_gets_the_line_of_the_library(
    model_type, change, in_bfloat16, text
):
    architecture = BY_TYPE[model_type]
    changed = loss_of(architecture, "eager", in_bfloat16, **change)
    with pytest.raises(AssertionError) as raised:
        assert_same_gradients(loss_of(architecture, "eager"), changed)
    own = [each for each in raised.value.finding.spans if not each.in_other_run]
    assert text in "".join(own[1].source), raised.value


def test_eager_against_inductor(tmp_path):
    compiled = TRANSFORMER.replace(
        "optimizer = ", "model.blocks[1].attention.compile()\noptimizer = "
    )
    finding = first_difference(tmp_path, TRANSFORMER, compiled, "torch")
    assert finding is None, shown(finding, tmp_path)

    x = torch.randn(8, 8, requires_grad=True)

    def loss():
        return (x.softmax(1) @ x).tanh().sum()

    assert_same_gradients(loss, torch.compile(loss, backend="aot_eager"))

    def wrong_backend(graph, inputs):
        return lambda *arguments: [2 * each for each in graph(*arguments)]

    with pytest.raises(AssertionError, match="compiled"):
        assert_same_gradients(loss, torch.compile(loss, backend=wrong_backend))


def test_other_numbers_of_threads():
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 4, 3))
    images, threads = torch.randn(16, 3, 48, 48), torch.get_num_threads()

    def loss(count):
        torch.set_num_threads(count)
        return model(images).pow(2).sum()

    try:
        assert_same_gradients(lambda: loss(1), lambda: loss(4))
    finally:
        torch.set_num_threads(threads)


def test_ranks_against_one_process(project):
    project.write("train.py", RANKS, "torch")
    assert project.script("--record=one.json", "train.py").status == 0
    ranks = ["--compare=one.json", "train.py"]
    run = project.script(*ranks, f"file://{project.folder}/first", GLOO_SOCKET_IFNAME="lo")
    assert (run.status, "the same as the recording" in run.out) == (0, True), run.out
    run = project.script(*ranks, f"file://{project.folder}/next", "flaw", GLOO_SOCKET_IFNAME="lo")
    assert run.causes == [("gradient-mismatch", 17)], run.out
    assert "weighs 0.0625, and 0.125 in the other run" in run.out
