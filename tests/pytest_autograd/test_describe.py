"""The description gives each term its true weight, however the program spells the loss."""

import importlib
import json
import re

import pytest

from pytest_autograd import watch

TRAINING = """
    import torch
    from torch import nn

    def test_training():
        model = nn.Linear(3, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(40):
            optimizer.zero_grad()
            (0.5 * model(torch.randn(4, 3)).square().mean()).backward()
            optimizer.step()

    if __name__ == "__main__":
        test_training()
"""


@pytest.fixture(params=["autograd_core", "torch"])
def torch(request):
    api = importlib.import_module(request.param)
    api.manual_seed(0)
    return api


@pytest.fixture
def described(tmp_path, monkeypatch, capsys):
    """Run a function, and return its terms by their source, and the printed text."""
    monkeypatch.chdir(tmp_path)

    def run(train, **options):
        with watch(describe=True, report="report.json", **options):
            train()
        (summary,) = json.loads((tmp_path / "report.json").read_text())["runs"]
        text = capsys.readouterr().err
        assert "fault of its own" not in text
        assert all(line.strip() in text for line in summary["description"])
        return {each["source"]: each for each in summary["terms"]}, " ".join(text.split())

    return run


def fit(torch, model, loss_of, scaler=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    for _ in range(3):
        optimizer.zero_grad()
        scaler.scale(loss_of(model(torch.randn(4, 3)))).backward()
        scaler.step(optimizer)
        scaler.update()


def in_place(torch, a, b):
    total = torch.zeros(1)
    total += a
    b /= 4
    total -= b
    return total


def by_index(torch, a, b):
    terms = torch.zeros(2)
    terms[0], terms[1] = a, -b / 4
    return terms.sum()


SPELLINGS = {
    "operators": lambda torch, a, b: a - 0.25 * b,
    "alpha": lambda torch, a, b: torch.sub(a, b, alpha=0.25),
    "builtin sum": lambda torch, a, b: sum([2 * a, b / -2]) / 2,
    "stack": lambda torch, a, b: (torch.stack([a, b]) * torch.tensor([2, -0.5])).mean(),
    "in place": in_place,
    "by index": by_index,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_weights_do_not_depend_on_the_spelling(torch, described, spelling):
    def loss_of(out):
        scaled = out / out.norm()
        return SPELLINGS[spelling](torch, scaled.mean(), out[0].sum())

    scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
    terms, _ = described(lambda: fit(torch, torch.nn.Linear(3, 2), loss_of, scaler))
    assert {source: (each["weight"], each["count"]) for source, each in terms.items()} == {
        "scaled.mean()": ([1, 1], [8, 8]),
        "out[0].sum()": ([-0.25, -0.25], [2, 2]),
    }


def test_ignored_targets_constants_trained_targets_and_dropped_terms(torch, described):
    F, labels = torch.nn.functional, torch.tensor([0, -100, 1, 1])

    def loss_of(out):
        print(out.max().item())
        rows = sum(row.var() for row in out)
        return 0.1 + F.cross_entropy(out, labels) + F.mse_loss(out[0], out[1]) + rows

    terms, text = described(lambda: fit(torch, torch.nn.Linear(3, 2), loss_of))
    assert terms["F.cross_entropy(out, labels)"]["count"] == [3, 3]
    assert terms["out.max()"]["weight"] is None
    assert "out.max() never reaches backward" in text
    assert "row.var() (4 times) 1 2" in text
    assert "0.1 is added to it" in text
    assert text.count("its target has a graph too") == 1


def test_the_calls_of_one_helper_each_show_their_weight(torch, described):
    def size(values):
        return values.square().mean()

    def loss_of(out):
        return size(out[0]) + 10 * size(out[1])

    _, text = described(lambda: fit(torch, torch.nn.Linear(3, 2), loss_of))
    assert "values.square().mean() (2 times) 1 to 10" in text
    assert re.findall(r"its weight is (\d+) in \S+ (\S+)", text) == [
        ("1", "size(out[0])"),
        ("10", "size(out[1])"),
    ]


def test_a_deep_model_fits_one_screen(torch, described):
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.base, self.adapter = nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 3)

        def forward(self, x):
            return (self.base(x) + self.adapter(x)).tanh()

    model = nn.Sequential(*(Block() for _ in range(10)))
    model.spare = nn.Parameter(torch.ones(5))
    _, text = described(lambda: fit(torch, model, lambda out: out.mean()))
    assert "120 trained (*.adapter), 120 frozen (*.base), 5 without a gradient (spare)" in text


def test_weights_that_are_frozen_later_or_get_only_zeros(torch, described):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Linear(2, 1))

    def train():
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(6):
            model[0].weight.requires_grad_(step < 5)
            first, second = model(torch.randn(2, 3))
            optimizer.zero_grad()
            (first - second).sum().backward()  # The biases cancel.
            optimizer.step()

    _, text = described(train)
    assert "2 trained (1.weight), 6 trained and then frozen (0.weight)" in text
    assert "3 with gradients of zero (0.bias, 1.bias), none without a gradient" in text


def test_each_optimizer_has_a_section(torch, described):
    def train():
        first, second = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
        sgd, adam = torch.optim.SGD(first.parameters(), 0.1), torch.optim.Adam(second.parameters())
        for _ in range(3):
            first(torch.randn(4, 3)).mean().backward()
            sgd.step()
            sgd.zero_grad()
            for _ in range(2):
                second(torch.randn(4, 3)).sum().backward()
            adam.step()
            adam.zero_grad()

    terms, text = described(train)
    assert [each["optimizer"] for each in terms.values()] == ["SGD", "Adam"]
    assert "3 steps of SGD, 1 backward pass a step" in text
    assert "3 steps of Adam, 2 backward passes a step" in text


@pytest.mark.parametrize("rewind", [False, True])
def test_optimizers_that_were_built_before_the_block(torch, described, rewind):
    maker, critic = torch.nn.Linear(3, 2), torch.nn.Linear(2, 1)
    sgd, adam = torch.optim.SGD(critic.parameters(), 0.1), torch.optim.Adam(maker.parameters())
    scaler = torch.amp.GradScaler("cpu", init_scale=256.0)

    def train():
        for _ in range(3):
            critic(torch.ones(2)).sum().backward()  # These gradients are cleared.
            critic.zero_grad()
            for _ in range(2):
                scaler.scale(critic(torch.randn(4, 2)).mean() / 2).backward()
            scaler.step(sgd)
            scaler.scale(-critic(maker(torch.randn(4, 3))).mean()).backward()
            scaler.step(adam)
            scaler.update()
            adam.zero_grad()

    terms, text = described(train, rewind=rewind, allow=["lost-gradient"])
    assert [(each["optimizer"], each["weight"]) for each in terms.values()] == [
        ("SGD", [0.5, 0.5]),
        ("Adam", [-1, -1]),
    ]
    assert "3 steps of SGD, 2 backward passes a step" in text
    assert "3 steps of Adam, 1 backward pass a step" in text
    assert "without an optimizer" not in text


def test_each_call_of_a_closure_counts_as_a_pass(described):
    torch = importlib.import_module("torch")
    x = torch.tensor([1.0, 3.0], requires_grad=True)
    calls = []

    def train():
        optimizer = torch.optim.LBFGS([x], max_iter=3, max_eval=9)

        def closure():
            optimizer.zero_grad()
            loss = x.pow(4).sum()
            loss.backward()
            calls.append(loss.item())
            return loss

        optimizer.step(closure)

    _, text = described(train)
    assert len(calls) == 3
    assert "1 step of LBFGS, 3 backward passes a step" in text


@pytest.mark.parametrize(("batches", "words"), [(1, "once a step"), (4, "stepped 3 times")])
def test_a_schedulers_last_step_is_counted(torch, described, batches, words):
    def train():
        model = torch.nn.Linear(3, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
        for _ in range(3):
            for _ in range(batches):
                optimizer.zero_grad()
                model(torch.randn(4, 3)).square().mean().backward()
                optimizer.step()
            scheduler.step()

    assert f"rate 0.1 -> 0.025, by StepLR, {words}" in described(train)[1]


def test_passes_without_an_optimizer(torch, described):
    x = torch.ones(3, requires_grad=True)
    terms, text = described(lambda: (3 * x.sum()).backward())
    assert terms["x.sum()"]["weight"] == [3, 3]
    assert "backward passes without an optimizer" in text


def test_under_xdist(project):
    project.write("test_it.py", TRAINING)
    run = project.detect("--autograd-describe", "-p", "xdist.plugin", "-n1")
    assert "test_it.py::test_training: 40 steps of SGD, 1 backward pass a step" in run.out
    (term,) = json.loads((project.folder / "report.json").read_text())["runs"][0]["terms"]
    assert (term["path"], term["line"], term["weight"]) == ("test_it.py", 9, [0.5, 0.5])


def test_under_rewind(project):
    project.write("train.py", TRAINING)
    text = " ".join(project.script("--describe", "--rewind", "train.py").out.split())
    assert "train.py: 40 steps of SGD, 1 backward pass a step; terms are from the" in text
    assert ".square().mean() 0.5 8" in text
