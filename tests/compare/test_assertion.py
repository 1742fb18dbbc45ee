"""`assert_same_gradients`, on both engines."""

import copy
import inspect

import pytest
import torch as real_torch

import autograd_core
from pytest_autograd import assert_same_gradients


@pytest.fixture(params=[autograd_core, real_torch], ids=["bundled", "torch"])
def torch(request):
    request.param.manual_seed(0)
    return request.param


@pytest.fixture
def model(torch):
    nn = torch.nn
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


def failure(expected, actual, **options):
    with pytest.raises(AssertionError) as raised:
        assert_same_gradients(expected, actual, **options)
    return raised.value.finding


def is_in(span, function):
    lines, first = inspect.getsourcelines(function)
    return span.path == __file__ and first <= span.line < first + len(lines)


def test_the_weights_may_be_the_same_objects_or_copies(torch, model):
    x, twin = torch.randn(6, 4), copy.deepcopy(model)
    assert_same_gradients(lambda: model(x).pow(2).mean(), lambda: (model(x) ** 2).sum() / 18)
    assert_same_gradients(lambda: model(x).sum(), lambda: twin(x).sum().backward())
    with torch.no_grad():
        twin[2].weight += 1
    finding = failure(lambda: model(x).sum(), lambda: twin(x).sum())
    assert finding.message.startswith("the runs start from other weights")
    assert "2.weight" in finding.message


def test_both_draw_the_same_numbers_and_nothing_stays_changed(torch):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    model[0].bias.grad = earlier = torch.ones(8)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()

    def step():
        model(torch.randn(6, 4)).pow(2).mean().backward()
        optimizer.step()

    assert_same_gradients(step, step)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert model[0].bias.grad is earlier
    assert earlier.tolist() == [1] * 8
    assert model[0].weight.grad is None


def test_a_loss_without_any_graph_gets_its_cut(torch, model):
    x = torch.randn(6, 4)

    def cut():
        return model(x).detach().sum()

    finding = failure(lambda: model(x).sum(), cut)
    assert finding.kind == "gradient-mismatch"
    assert is_in(finding.cause, cut)
    assert finding.message.startswith("detach cuts the graph")


def test_accumulation_against_one_batch(torch, model):
    x, y = torch.randn(8, 4), torch.randint(3, (8,))

    def whole():
        return torch.nn.functional.cross_entropy(model(x), y)

    def in_parts(sizes, weigh):
        for part, labels in zip(x.split(sizes), y.split(sizes), strict=True):
            (torch.nn.functional.cross_entropy(model(part), labels) * weigh(len(part))).backward()

    assert_same_gradients(whole, lambda: in_parts([4, 4], lambda _: 0.5))
    assert_same_gradients(whole, lambda: in_parts([6, 2], lambda rows: rows / 8))
    finding = failure(whole, lambda: in_parts([6, 2], lambda _: 0.5))
    assert finding.kind == "gradient-mismatch"
    assert is_in(finding.cause, in_parts)
    assert "weighs 0.08333 to 0.25, and 0.125 in the other run" in finding.message


def test_rtol_replaces_the_tolerance(torch, model):
    x = torch.randn(6, 4)
    exact, near = (lambda: model(x).pow(2).sum()), (lambda: model(x * 1.001).pow(2).sum())
    assert failure(exact, near).kind == "value-mismatch"
    assert_same_gradients(exact, near, rtol=0.02)
    assert_same_gradients(exact, exact, rtol=0)

    def in_bfloat16():
        with torch.autocast("cpu", torch.bfloat16):
            return model(x).float().pow(2).sum()

    assert_same_gradients(exact, in_bfloat16)
    assert failure(exact, in_bfloat16, rtol=1e-5).kind == "value-mismatch"


def test_only_the_gradients_have_to_agree(torch, model):
    x = torch.randn(6, 4)
    assert_same_gradients(lambda: model(x).sum(), lambda: model(x).sum() + 5)


def test_the_gradient_of_an_input_counts(torch):
    x = torch.randn(5, requires_grad=True)
    assert_same_gradients(lambda: (x * x).sum(), lambda: torch.autograd.grad(x.pow(2).sum(), x))
    assert (
        failure(lambda: (x * x).sum(), lambda: (x * x.detach()).sum()).kind == "gradient-mismatch"
    )


def test_a_gradient_that_is_nan_differs(torch):
    x = torch.tensor([0.0, 1.0, 4.0], requires_grad=True)
    safe = lambda: torch.where(x > 0, x.clamp(min=0.5).sqrt(), 0).sum()  # noqa: E731
    assert failure(safe, lambda: torch.where(x > 0, x.sqrt(), 0).sum()).kind.endswith("mismatch")


def test_wrong_use_gets_a_clear_error(torch, model):
    x = torch.randn(6, 4)

    def loss():
        return model(x).sum()

    with pytest.raises(TypeError, match=r"`actual` must be a function .* not a Tensor"):
        assert_same_gradients(loss, loss())
    with pytest.raises(
        TypeError, match="must call backward or return a loss, but it returned None"
    ):
        assert_same_gradients(loss, lambda: None)
    with pytest.raises(ValueError, match=r"one number, not a tensor of \[6, 3\]"):
        assert_same_gradients(lambda: model(x), loss)
    with pytest.raises(ValueError, match="neither function gives a gradient"):
        assert_same_gradients(x.sum, x.sum)
    with pytest.raises(ValueError, match="rtol must be"):
        assert_same_gradients(loss, loss, rtol=-1)
    with pytest.raises(ZeroDivisionError):
        assert_same_gradients(loss, lambda: 1 / 0)
