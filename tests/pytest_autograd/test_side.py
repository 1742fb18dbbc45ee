"""What runs on the side is traced, and leaves no mark on the program."""

import importlib
import random
import threading
import warnings

import numpy as np
import pytest

from autograd_diagnosis.checks import built_in_checks
from pytest_autograd import watch
from pytest_autograd.rerun.side import on_the_side
from pytest_autograd.run.runner import running

CALLS = 0


@pytest.fixture(params=["autograd_core", "torch"])
def torch(request):
    return importlib.import_module(request.param)


@pytest.fixture
def side(torch):
    """Runs a block on the side of a watched run, which has to stay free of findings and faults."""
    with watch():
        runner = running[-1]
        adapter = next(x for x in runner.adapters if x.state.engine.name == torch.__name__)
        yield lambda *roots: on_the_side(adapter, runner.collector, built_in_checks(), roots)
        assert runner.collector.warnings == []


@pytest.fixture
def model(torch, side):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            nn = torch.nn
            self.layers = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())
            self.register_buffer("total", torch.zeros(3))
            self.register_buffer("latest", torch.zeros(3))
            self.sizes, self.count = [], 0

        def forward(self, x):
            global CALLS
            CALLS += 1
            self.count += 1
            self.sizes.append(len(x))
            y = self.layers(x + random.random() + np.random.rand())
            self.total += y.detach().sum(0)
            self.latest = y.detach()[0]
            return y

    return Model()


def picture(torch, model):
    tensors = [*model.parameters(), *model.buffers()]
    collector = running[-1].collector
    return (
        [(id(x), x.tolist(), x._version, x.requires_grad) for x in tensors],
        [None if x.grad is None else (id(x.grad), x.grad.tolist()) for x in tensors],
        [(each.training, sorted(vars(each))) for each in model.modules()],
        (CALLS, model.count, list(model.sizes), collector.backward_count, collector.step_count),
        (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]),
    )


@pytest.mark.parametrize("has_gradients", [False, True])
def test_everything_is_put_back(torch, side, model, has_gradients):
    x = torch.randn(4, 3)
    if has_gradients:
        model(x).square().sum().backward()
    before = picture(torch, model)
    with side(model):
        assert all(each.grad is None for each in model.parameters())
        model(x).square().sum().backward()
        model.eval().requires_grad_(False)
        model.added = 1
        with torch.no_grad():
            model.layers[0].weight[0].zero_()
        model.layers[0].bias.data = torch.ones(3)
    assert picture(torch, model) == before


def test_a_waiting_graph_can_still_run(torch, side):
    weight, scale = torch.ones(2, requires_grad=True), torch.full((2,), 3.0)
    loss, total = (weight * scale).sum(), torch.zeros(2)
    with side():
        total.add_(weight * scale.mul_(2)).sum().backward()
    loss.backward()
    assert (weight.grad.tolist(), total.requires_grad) == ([3.0, 3.0], False)


def test_findings_go_to_the_side_alone(torch, side):
    weight = torch.zeros(2, requires_grad=True)
    with side() as found:
        weight.sqrt().sum().backward()
    assert [each.kind for each in found.findings] == ["nan-gradient"]
    assert "sqrt" in found.findings[0].cause.source[0]
    assert weight.grad is None


def test_an_error_leaves_the_block_with_its_cause(torch, side, model):
    x = torch.randn(4, 3)
    before = picture(torch, model)
    with pytest.raises(RuntimeError) as caught, side(model) as found:
        model(x).exp().mul_(2).sum().backward()
    assert found.explanations(caught.value)[0].finding.kind == "inplace-conflict"
    assert picture(torch, model) == before


def test_it_ends_at_a_step(torch, side, model):
    optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(4, 3)
    before = picture(torch, model)
    with side(model):
        model(x).square().sum().backward()
        optimizer.step()
    assert picture(torch, model) == before
    assert not optimizer.state
    model(x).square().sum().backward()
    optimizer.step()
    assert running[-1].collector.step_count == 1


def test_hooks_and_warnings_leave_no_trace(torch, side, model):
    outputs, stepped = [], []
    model.register_forward_hook(lambda module, args, output: outputs.append(output))
    model.layers[0].weight.register_post_accumulate_grad_hook(stepped.append)
    with warnings.catch_warnings(record=True) as shown, side(model):
        model(torch.randn(4, 3)).square().sum().backward()
        warnings.warn("said already", stacklevel=1)
    assert (outputs, stepped, shown) == ([], [], [])
    model(torch.randn(4, 3)).square().sum().backward()
    assert (len(outputs), len(stepped)) == (1, 1)


def test_what_another_thread_writes_meanwhile_stays(torch, side):
    shared = torch.zeros(1)
    with side():
        thread = threading.Thread(target=lambda: shared.add_(1))
        thread.start()
        thread.join()
    assert shared.item() == 1


def test_generators_arrays_slots_and_class_attributes_are_put_back(torch, side):
    class Tally:
        __slots__ = ("count", "unset")

    class Noise(torch.nn.Module):
        calls = 0

        def __init__(self):
            super().__init__()
            self.generators = random.Random(0), np.random.default_rng(0), torch.Generator()
            self.generators[2].manual_seed(0)
            self.total, self.tally = np.zeros(1), Tally()
            self.tally.count = 0

        def forward(self):
            Noise.calls += 1
            self.total += 1
            self.tally.count += 1
            python, numpy, engine = self.generators
            draws = python.random(), numpy.random(), torch.rand(1, generator=engine).item()
            return Noise.calls, self.total[0], self.tally.count, draws

    noise = Noise()
    with side(noise):
        on_the_side = noise()
    assert noise() == on_the_side
