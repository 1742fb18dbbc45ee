"""The timeline, its onset, and the recorder that fills it."""

import json
import math
import random
import weakref

import pytest

import autograd_core
from autograd_diagnosis.history.history import History, decode_history, encode_history
from autograd_diagnosis.history.onset import find_onset
from autograd_diagnosis.history.timeline import MAX_OLDER, MAX_RECENT, Timeline
from autograd_diagnosis.history.verdicts import judge
from autograd_diagnosis.trace.collector import Settings
from pytest_autograd.standalone.child import run_child
from pytest_autograd.standalone.plugins import hooks_for
from pytest_autograd.standalone.runner import StandaloneRunner


def timeline_of(steps, **norms):
    """Each keyword is a parameter, with a function from the step to its norm. Noise is added."""
    noise, timeline = random.Random(0), Timeline("SGD")
    for step in range(1, steps + 1):
        values = {name: norm(step) * noise.uniform(0.8, 1.2) for name, norm in norms.items()}
        timeline.add(step, 1.0, 0.1, values)
    return timeline


def test_a_long_run_is_thinned_and_keeps_its_extremes():
    timeline = timeline_of(5000, w=lambda step: {777: 1e6, 1500: 0, 2000: math.nan}.get(step, 1))
    samples = timeline.samples
    assert len(samples) <= MAX_OLDER + MAX_RECENT
    assert [each.first for each in samples[1:]] == [each.last + 1 for each in samples[:-1]]
    assert [each.first for each in timeline.recent] == list(range(5001 - MAX_RECENT, 5001))
    assert len({each.count for each in timeline.older[:-1]}) == 1

    def at(step):
        return next(each for each in samples if each.first <= step <= each.last)

    assert at(777).norms["w"] > 1e5 and at(1500).norm.low == 0 and not at(2000).is_finite
    history = History("test", "rank 1", [timeline])
    assert decode_history(json.loads(json.dumps(encode_history(history)))) == history


def test_the_onset_is_where_growth_began_and_in_which_parameter():
    timeline = timeline_of(
        90,
        stem=lambda step: 2.0 ** max(step - 60, 0),
        head=lambda step: 2.0 ** max(step - 50, 0),
    )
    onset = find_onset(timeline.samples)
    assert 51 <= onset.step <= 53 and onset.parameter == "head"


def test_slow_growth_over_most_of_a_run_has_an_early_onset():
    assert find_onset(timeline_of(300, w=lambda step: 1.1**step).samples).step < 20


@pytest.mark.parametrize(
    "norm",
    [
        lambda step: 1,
        lambda step: 0,
        lambda step: 0.8**step,
        lambda step: min(step, 30),
        lambda step: 0.7**step if step < 70 else 0.01,
        lambda step: 1 if step < 100 else math.nan,
    ],
    ids=["steady", "dead", "converging", "warming up", "a new task", "a sudden NaN"],
)
def test_a_run_without_growth_has_no_onset(norm):
    assert find_onset(timeline_of(100, w=norm).samples) is None


def verdicts_of(timeline, unused_at_the_end=()):
    judgements = judge(timeline.samples, find_onset(timeline.samples), unused_at_the_end)
    return {name: each.verdict for name, each in judgements.items()}


def test_dead_exploding_and_vanishing_layers_are_named():
    norms = {"a": lambda s: 1, "b": lambda s: 0, "c": lambda s: 2.0**s, "d": lambda s: 1e-9}
    assert verdicts_of(timeline_of(30, **norms)) == {
        "b": "dead",
        "c": "exploding",
        "d": "vanishing",
    }


@pytest.mark.parametrize("steps", [60, 5000])
def test_a_layer_that_dies_halfway_is_dead_unless_it_is_no_longer_used(steps):
    timeline = timeline_of(steps, live=lambda step: 1, late=lambda step: step < steps / 2)
    assert verdicts_of(timeline) == {"late": "dead"}
    assert verdicts_of(timeline, unused_at_the_end={"late"}) == {}


@pytest.mark.parametrize("steps", [5, 30, 1000])
def test_layers_that_are_dropped_at_random_have_no_verdict(steps):
    coin = random.Random(0)
    layers = {f"layer{n}": lambda step: coin.random() < 0.5 for n in range(24)}
    assert verdicts_of(timeline_of(steps, head=lambda step: 1, **layers)) == {}


@pytest.mark.parametrize("norm", [lambda step: 0.7**step, lambda step: step < 20])
def test_a_run_that_converges_has_no_verdict(norm):
    assert verdicts_of(timeline_of(100, a=norm, b=lambda step: norm(step) / 100)) == {}


@pytest.fixture(params=["bundled", "torch"])
def torch(request):
    return autograd_core if request.param == "bundled" else pytest.importorskip("torch")


@pytest.fixture
def record(tmp_path):
    def record(program, record_history=True):
        settings = Settings(record_history=record_history)
        runner = StandaloneRunner(hooks_for(tmp_path), settings, run_child, root=tmp_path)
        runner.start()
        try:
            program()
            runner.settle(None)
        finally:
            runner.stop()
        assert not runner.collector.warnings
        return runner.histories

    return record


def test_the_recorded_numbers_are_those_of_the_run(torch, record):
    expected, references = [], []

    def program():
        model = torch.nn.Sequential(*(torch.nn.Linear(3, 3, bias=False) for _ in range(3)))
        frozen, _, held = model.parameters()
        frozen.requires_grad_(False)
        start = held.detach().clone()
        optimizer = torch.optim.SGD([held], 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            losses = [model(torch.randn(4, 3)).pow(2).mean() for _ in range(2)]
            for loss in losses:
                loss.backward()
            rate = optimizer.param_groups[0]["lr"] = optimizer.param_groups[0]["lr"] / 2
            expected.extend([sum(losses).item(), held.grad.norm().item(), rate])
            optimizer.step()
        expected.append((held - start).pow(2).mean().sqrt().item())
        references.append(weakref.ref(held.grad))
        optimizer.zero_grad()

    (history,) = record(program)
    (timeline,) = history.timelines
    frozen, left_out, held = history.parameters
    values = [v for s in timeline.samples for v in (s.loss.high, s.norms["2.weight"], s.rate.high)]
    assert [*values, held.change] == pytest.approx(expected, rel=1e-4)
    assert (frozen.is_frozen, frozen.gradient, frozen.optimizers) == (True, None, [])
    assert left_out.gradient > 0 and left_out.optimizers == []
    assert (held.name, held.shape, held.optimizers) == ("2.weight", "[3, 3]", ["SGD"])
    assert references[0]() is None
    assert record(program, record_history=False) == []


def test_each_optimizer_has_its_own_timeline(torch, record):
    def program():
        models = [torch.nn.Linear(2, 1, bias=False) for _ in range(2)]
        optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in models]
        for model, optimizer in list(zip(models, optimizers, strict=True)) * 2:
            optimizer.zero_grad()
            model(torch.ones(2)).sum().backward()
            optimizer.step()

    (history,) = record(program)
    steps = {t.optimizer: [each.first for each in t.samples] for t in history.timelines}
    assert steps == {"SGD": [1, 3], "SGD (2)": [2, 4]}
    assert [row.name for row in history.parameters] == ["weight", "weight (2)"]


def test_the_norm_is_that_from_before_clipping(torch, record):
    def program():
        weight = torch.nn.Parameter(torch.ones(2))
        optimizer = torch.optim.SGD([{"params": [weight], "lr": 0.5}], 0.1)
        (weight * torch.tensor([30.0, 40.0])).sum().backward()
        torch.nn.utils.clip_grad_norm_([weight], 1.0)
        optimizer.step()

    (history,) = record(program)
    (sample,) = history.timelines[0].samples
    assert sample.norm.high == pytest.approx(50, rel=1e-4) and sample.rate.high == 0.5


def test_a_scaled_loss_and_a_sparse_gradient_are_recorded_as_they_are_meant(record):
    torch = pytest.importorskip("torch")

    def program():
        table = torch.nn.Embedding.from_pretrained(torch.ones(4, 1), freeze=False, sparse=True)
        optimizer, scaler = torch.optim.SGD(table.parameters(), 0.1), torch.GradScaler("cpu")
        scaler.scale(table(torch.tensor([1, 1, 1])).sum()).backward()
        scaler.step(optimizer)

    (history,) = record(program)
    (sample,) = history.timelines[0].samples
    assert (sample.loss.high, sample.norm.high) == (3, 3)


def test_recording_changes_no_value_and_no_random_stream(torch, record):
    results = []

    def program():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Dropout(0.2))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.randn(4, 3)).sum().backward()
            optimizer.step()
        weight = model[0].weight
        results.append([weight.tolist(), weight.grad.tolist(), torch.rand(2).tolist()])

    program()
    assert record(program) and results[0] == results[1]
