"""Growth that stays finite is a warning, under the full trace and under a rewind."""

import math

import pytest

import pytest_autograd
from tests.pytest_autograd.rewind.training import notes

MODES = pytest.mark.parametrize("rewind", [False, True], ids=["full trace", "rewind"])


def regress(torch, fault, steps):
    model, data = torch.nn.Linear(4, 1), torch.randn(steps * 8, 4)
    rate = 1.2 if fault == "step" else 0.05
    optimizer = torch.optim.SGD(model.parameters(), rate)
    factor = lambda step: 25 if fault == "scheduler" and step >= 15 else 1  # noqa: E731
    if fault != "by hand":
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)  # scheduler
    if fault in ("loader", "variable"):
        data[15 * 8 + 5] *= 1e3
    batches = torch.utils.data.DataLoader(data, 8) if fault == "loader" else data.split(8)
    for step, x in enumerate(batches, 1):  # loader, variable
        if fault == "by hand" and step == 16:
            optimizer.param_groups[0]["lr"] = 1.3  # by hand
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        if fault == "term":
            loss = loss - 6 * model.weight.square().sum()  # term
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # step
        if fault != "by hand":
            scheduler.step()


def follow(torch, loss, norm, steps, rewind=True):
    """Take steps with this loss and this gradient norm, and return the findings."""
    weight = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))
    optimizer = torch.optim.SGD([weight], 1e-3)
    with pytest_autograd.watch(rewind=rewind) as block:
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            (norm(step) * (weight - weight.detach()) + loss(step)).backward()
            torch.nn.utils.clip_grad_norm_([weight], 1.0)
            optimizer.step()
    return block.findings


@MODES
@pytest.mark.parametrize("fault", ["loader", "variable", "scheduler", "by hand", "term", "step"])
def test_a_divergence_is_marked_where_it_comes_from(torch, fault, rewind):
    with pytest_autograd.watch(rewind=rewind) as block:
        regress(torch, fault, 28)
    (finding,) = block.findings
    assert (finding.kind, finding.severity) == ("divergence", "warning")
    assert fault in finding.cause.source[0].partition("  # ")[2], notes(finding)
    assert ("learning rate" in finding.help) == (fault in ("scheduler", "by hand", "step"))


@MODES
def test_one_that_overflows_is_only_an_error(torch, rewind):
    block = pytest_autograd.watch(rewind=rewind, keep_going=True)
    with pytest.raises(pytest_autograd.AutogradError), block:
        regress(torch, "step", 160)
    assert [each.severity for each in block.findings] == ["error"]


def test_gradients_are_judged_before_the_clip(torch):
    (finding,) = follow(torch, lambda _: 1, lambda step: 2.0 ** max(step - 15, 0), 32)
    assert "the gradients' norm grew from about 1 to 1.31e+05" in finding.message


def test_a_jump_that_does_not_come_back(torch):
    def loss(step):
        return 2.3 * 0.9**step if step < 40 else 90 if step == 40 else 2.3

    (finding,) = follow(torch, loss, lambda step: 500 if step == 40 else 1, 100)
    assert "the loss jumped at step 40, and stays near 2.3" in finding.message
    assert "began to grow at step 40" in notes(finding)


@pytest.mark.parametrize(
    "earlier",
    [lambda step: 0.001 if step < 10 else 1, lambda step: 1e12 if step == 12 else 1],
    ids=["a rise", "a larger spike"],
)
def test_an_earlier_harmless_rise_does_not_take_the_onset(torch, earlier):
    def growth(step):
        return 4.0 ** max(step - 40, 0)

    (finding,) = follow(torch, growth, lambda step: earlier(step) * growth(step), 50)
    assert "began to grow at step 41" in notes(finding)


HEALTHY = {
    "a spike that passes": (lambda s: 1 + 1e9 * 0.3 ** (s - 20) * (s >= 20),) * 2,
    "noise after convergence": (lambda s: 0.5**s if s < 60 else 1e-3,) * 2,
    "sparse rewards": (lambda s: 1e-6 if s < 30 else 1,) * 2,
    "a new task": (lambda s: 0.8**s if s < 25 else 0.2 + 20 * 0.8 ** (s - 25),) * 2,
    "leaving a plateau": (lambda s: 2 - s / 100, lambda s: min(1e-4 * 2.0**s, 50)),
    "a critic's loss": (
        lambda s: 1e-4 + 30 * math.sin((s - 1) / 40) * (-1) ** (s < 9),
        lambda s: s,
    ),
    "a likelihood that sharpens": (lambda s: 1 - s / 10, lambda s: 1.15**s),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_no_warning(torch, name):
    assert not follow(torch, *HEALTHY[name], 90)
