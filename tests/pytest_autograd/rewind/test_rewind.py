"""The first bad step is held and run again, whatever the shape of the loop."""

import gc
import itertools
import random
import weakref

import numpy as np
import pytest

import pytest_autograd
from tests.pytest_autograd.rewind.training import (
    finding_of,
    loss_of,
    make_data,
    make_loader,
    make_model,
    names_the_cause,
    notes,
    state_of,
    train,
)

ROW = "row 5 of the batch (index 101 of the data set)"


def adam(torch, model):
    return torch.optim.Adam(model.parameters())


def test_the_step_is_named_and_nothing_of_it_stays(torch):
    def job():
        torch.manual_seed(1)
        model = make_model(torch)
        return model, adam(torch, model), make_loader(torch)

    expected, optimizer, loader = job()
    train(expected, optimizer, itertools.islice(loader, 12))
    model, optimizer, loader = job()
    finding = finding_of(lambda: train(model, optimizer, loader))
    assert names_the_cause(finding) and finding.step == 13 and ROW in notes(finding)
    assert state_of(model) == state_of(expected)
    assert len(optimizer.param_groups[0]["params"]) == 6


def test_a_healthy_run_is_the_same_bit_for_bit(torch, capsys):
    def run():
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(3)
        model = make_model(torch)
        optimizer, loader = adam(torch, model), make_loader(torch, bad=None, shuffle=True)
        train(model, optimizer, ((x + np.random.randn(), y) for x, y in loader))
        train(model, optimizer, ((x * 10, y + random.random()) for x, y in loader))
        return state_of(model), torch.rand(2).tolist(), random.random(), np.random.randn()

    with pytest_autograd.watch(rewind=True) as block:
        watched = run()
    assert watched == run() and not block.findings
    assert "in 40 backward passes, of which 1" in capsys.readouterr().err


@pytest.mark.parametrize("bad, step", [(3, 1), (43, 6), (83, 11), (155, 20)])
def test_a_bad_first_or_last_batch(torch, bad, step):
    model = make_model(torch)
    finding = finding_of(lambda: train(model, adam(torch, model), make_loader(torch, bad=bad)))
    assert names_the_cause(finding) and finding.step == step
    assert f"row 3 of the batch (index {bad} " in notes(finding)


@pytest.mark.parametrize("stream", ["engine", "random", "numpy", "own", "own numpy"])
def test_batches_that_are_drawn_at_random(torch, stream):
    model, (x, y) = make_model(torch), make_data(torch, size=600)
    own, own_numpy = torch.Generator().manual_seed(1), np.random.default_rng(0)
    random.seed(2)
    np.random.seed(0)
    draw = {
        "engine": lambda: torch.randint(600, (8,)),
        "random": lambda: random.sample(range(600), 8),
        "numpy": lambda: np.random.randint(600, size=8).tolist(),
        "own": lambda: torch.randint(600, (8,), generator=own),
        "own numpy": lambda: own_numpy.integers(600, size=8).tolist(),
    }[stream]
    drawn = (draw() for _ in range(3000))
    finding = finding_of(lambda: train(model, adam(torch, model), ((x[i], y[i]) for i in drawn)))
    assert names_the_cause(finding) and finding.step > 10 and "of the batch" in notes(finding)


@pytest.mark.parametrize("ahead", [0, 1, 2])
def test_accumulation_in_a_loop_that_fetches_ahead(torch, ahead):
    model = make_model(torch)
    optimizer, loader = adam(torch, model), make_loader(torch, size=400, bad=197)

    def run():
        waiting = []
        for number, batch in enumerate(loader, 1 - ahead):
            waiting.append(batch)
            if number > 0:
                (loss_of(model, *waiting.pop(0)) / 2).backward()
            if number > 0 and number % 2 == 0:
                optimizer.step()
                optimizer.zero_grad()

    finding = finding_of(run)
    assert names_the_cause(finding) and finding.step == 13 and "index 197 " in notes(finding)


def test_a_loop_that_changes_its_batch_and_evaluates(torch):
    model = make_model(torch)
    optimizer, validation = adam(torch, model), make_loader(torch, size=16, bad=None)

    def run():
        for batch in make_loader(torch):
            y, x = batch.pop(), batch.pop()
            y += 1
            train(model, optimizer, [(x, y - 1)])
            for x, _ in validation:
                with torch.no_grad():
                    model(x)

    assert ROW in notes(finding_of(run))


@pytest.mark.parametrize("kind", ["Adam", "LBFGS"])
def test_a_closure_runs_again_even_in_the_last_step(torch, kind):
    model, (x, y) = make_model(torch), make_data(torch, size=104)
    options = {"max_iter": 2, "lr": 0.01} if kind == "LBFGS" else {}
    optimizer = getattr(torch.optim, kind)(model.parameters(), **options)

    def run():
        for start in range(0, 104, 8):

            def closure(rows=slice(start, start + 8)):
                optimizer.zero_grad()
                loss = loss_of(model, x[rows], y[rows])
                loss.backward()
                return loss

            optimizer.step(closure)

    finding = finding_of(run)
    assert names_the_cause(finding) and finding.step == 13


def scaled_training(torch, model, scaler, loader, loss_of=loss_of):
    optimizer = adam(torch, model)
    for x, y in loader:
        optimizer.zero_grad()
        scaler.scale(loss_of(model, x, y)).backward()
        scaler.step(optimizer)
        scaler.update()


def test_a_scalers_overflows_are_no_bad_step(torch):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**13, growth_interval=2)

    def in_half_precision(model, x, y):
        return loss_of(model, x, y).half().float()

    with pytest_autograd.watch(rewind=True) as block:
        loader = make_loader(torch, size=320, bad=None)
        scaled_training(torch, make_model(torch), scaler, loader, in_half_precision)
    assert not block.findings and scaler.get_scale() <= 2.0**16


def test_a_bad_loss_under_a_scaler(torch):
    model, scaler = make_model(torch), torch.amp.GradScaler("cpu")
    finding = finding_of(lambda: scaled_training(torch, model, scaler, make_loader(torch)))
    assert names_the_cause(finding) and ROW in notes(finding)


def test_of_two_optimizers_for_one_pass_neither_steps(torch):
    model, extra = make_model(torch), torch.nn.Parameter(torch.ones(1))
    first, second = adam(torch, model), torch.optim.SGD([extra], 0.01)
    before = []

    def run():
        for x, y in make_loader(torch):
            before.append(model[0].weight.tolist())
            first.zero_grad()
            second.zero_grad()
            penalty = (extra * y).sqrt().mean()  # the cause
            (model(x).pow(2).mean() + penalty).backward()
            first.step()
            second.step()

    finding = finding_of(run)
    assert names_the_cause(finding) and finding.kind == "nan-gradient" and ROW in notes(finding)
    assert model[0].weight.tolist() == before[12]


def test_two_optimizers_that_take_turns(torch):
    models = make_model(torch), make_model(torch)
    optimizers = [adam(torch, model) for model in models]

    def run():
        for x, y in make_loader(torch):
            train(models[0], optimizers[0], [(x, y + 2)])
            train(models[1], optimizers[1], [(x, y)])

    finding = finding_of(run)
    assert names_the_cause(finding) and finding.step == 26 and ROW in notes(finding)


@pytest.mark.parametrize("size, reason", [(160, "did not come back"), (104, "program ended first")])
def test_a_step_that_cannot_be_had_again(torch, size, reason):
    model, (x, y) = make_model(torch), make_data(torch, size)
    batches = zip(x.split(8), y.split(8), strict=True)
    finding = finding_of(lambda: train(model, adam(torch, model), batches))
    assert finding.uncertain and finding.step == 13 and reason in notes(finding)
    assert "in step 12, the loss was" in notes(finding) and "--from-step 13" in finding.help
    assert all(each.isfinite().all() for each in model.state_dict().values())


def test_a_zero_among_the_weights_blames_no_row(torch):
    model, gains = make_model(torch), torch.nn.Parameter(torch.ones(8))
    optimizer = torch.optim.SGD([*model.parameters(), gains], 0.01)

    def run():
        for step, (x, y) in enumerate(make_loader(torch, bad=None)):
            if step == 12:
                gains.data[2] = 0
            train(model, optimizer, [(x, y)], lambda *a: loss_of(*a) + gains.log().sum())

    finding = finding_of(run)
    assert "log made -inf" in finding.message and "row" not in notes(finding)


def test_the_first_steps_show_a_silent_fault(torch):
    model = make_model(torch)
    with pytest_autograd.watch(rewind=True) as block:
        loader = make_loader(torch, bad=None)
        train(model, adam(torch, model), loader, lambda m, x, y: (m(x) - y).pow(2).mean())
    assert [each.kind for each in block.findings] == ["loss-broadcast"]


def test_a_suspicion_is_followed_until_it_is_disproved(torch):
    model, gate = make_model(torch), torch.nn.Parameter(torch.zeros(()))
    optimizer = torch.optim.SGD([*model.parameters(), gate], 0.01)
    with pytest_autograd.watch(rewind=True) as block:
        for step, batch in enumerate(make_loader(torch, bad=None)):
            pull = 1 if step < 15 else -1
            train(model, optimizer, [batch], lambda *a, pull=pull: loss_of(*a) + pull * gate)
            with torch.no_grad():
                gate.clamp_(min=0)
    assert not block.findings


def test_a_weight_that_an_update_has_spoilt_is_named(torch):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def run():
        for step, (x, y) in enumerate(make_loader(torch, bad=None), 1):
            optimizer.param_groups[0]["lr"] = 1e38 if step == 15 else 0.01
            train(model, optimizer, [(x, y * 100)])

    finding = finding_of(run)
    assert finding.step == 16 and "`weight` was not finite before this step" in notes(finding)


def test_a_loop_without_an_optimizer_is_told_so(torch, capsys):
    weight = torch.ones(2, requires_grad=True)
    with pytest_autograd.watch(rewind=True):
        weight.sum().backward()
    assert "no optimizer took a step" in capsys.readouterr().err


def test_old_batches_and_models_are_let_go(torch):
    seen = []
    with pytest_autograd.watch(rewind=True):
        model = make_model(torch)
        batches = ((seen.append(weakref.ref(x)) or x, y) for x, y in make_loader(torch, bad=None))
        train(model, adam(torch, model), batches)
        weight = weakref.ref(model[0].weight)
        del model
        gc.collect()
        assert weight() is None
        assert sum(each() is not None for each in seen) <= 4
