"""The first bad step is run again from its notes, whatever the shape of the loop."""

import collections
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


def test_a_run_ends_when_spoilt_weights_are_about_to_be_stepped_again(torch, capsys):
    model, printed = make_model(torch), []

    def run():
        for batch in make_loader(torch):
            train(model, optimizer, [batch])
            printed.append(capsys.readouterr().err)

    optimizer = adam(torch, model)
    finding = finding_of(run)
    assert names_the_cause(finding) and finding.step == 13 and ROW in notes(finding)
    assert len(printed) == 13 and "error[nan-forward]: log made -inf" in printed[-1]


def test_a_loop_that_updates_by_hand_ends_too(torch):
    model, seen = torch.nn.Linear(4, 1), []

    def run():
        for x, y in make_loader(torch, size=400):
            seen.append(x)
            model.zero_grad()
            loss_of(model, x, y).backward()
            with torch.no_grad():
                for weight in model.parameters():
                    weight -= 0.01 * weight.grad

    assert names_the_cause(finding_of(run)) and len(seen) <= 16


def test_keep_going_never_ends_a_run_and_stays_light(torch, capsys):
    model, reached = make_model(torch), []

    def run():
        train(model, adam(torch, model), make_loader(torch, size=400))
        reached.append("the end")

    assert names_the_cause(finding_of(run, rewind=True, keep_going=True)) and reached
    assert "1 error in 50 backward passes, of which 10 were" in capsys.readouterr().err


def test_a_block_inside_a_full_trace(torch):
    model = make_model(torch)
    with pytest_autograd.watch() as outer:
        finding = finding_of(lambda: train(model, adam(torch, model), make_loader(torch)))
    assert names_the_cause(finding) and finding.step == 13 and not outer.findings


def test_allowed_kinds_and_ignored_lines_end_nothing(torch):
    def ignored(model, x, y):
        return model(x).mean() * y.log().mean()  # autograd: ignore[nan-forward]

    for loss, allow in (loss_of, ["nan-forward"]), (ignored, []):
        model = make_model(torch)
        with pytest_autograd.watch(rewind=True, allow=allow) as block:
            train(model, adam(torch, model), make_loader(torch), loss)
        assert not block.findings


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


@pytest.mark.parametrize("draw", [random.random, np.random.rand], ids=["random", "numpy"])
def test_a_module_draws_the_same_number_again(torch, draw):
    class Noisy(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) / (draw() > 0.02)  # the cause

    random.seed(0)
    np.random.seed(0)
    model, batches = Noisy(4, 1), itertools.repeat((torch.ones(2, 4), None), 300)
    optimizer = adam(torch, model)
    finding = finding_of(lambda: train(model, optimizer, batches, lambda m, x, _: m(x).mean()))
    assert names_the_cause(finding) and finding.step > 10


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


def scaled_training(torch, model, scaler, loader, loss_of):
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


def test_two_optimizers_for_one_pass(torch):
    model, extra = make_model(torch), torch.nn.Parameter(torch.ones(1))
    first, second = adam(torch, model), torch.optim.SGD([extra], 0.01)

    def run():
        for x, y in make_loader(torch):
            first.zero_grad()
            second.zero_grad()
            penalty = (extra * y).sqrt().mean()  # the cause
            (model(x).pow(2).mean() + penalty).backward()
            first.step()
            second.step()

    finding = finding_of(run)
    assert names_the_cause(finding) and finding.kind == "nan-gradient" and ROW in notes(finding)


def test_two_optimizers_that_take_turns(torch):
    models = make_model(torch), make_model(torch)
    optimizers = [adam(torch, model) for model in models]

    def run():
        for x, y in make_loader(torch):
            train(models[0], optimizers[0], [(x, y + 2)])
            train(models[1], optimizers[1], [(x, y)])

    finding = finding_of(run)
    assert names_the_cause(finding) and finding.step == 26 and ROW in notes(finding)


def test_a_fault_that_does_not_come_back_is_still_an_error(torch):
    calls = itertools.count(1)

    class Flaky(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) / (next(calls) - 13)

    model = Flaky(4, 1)
    finding = finding_of(lambda: train(model, adam(torch, model), make_loader(torch, bad=None)))
    assert finding.uncertain and finding.step == 13 and "--from-step 13" in finding.help
    assert "run again, the step gave finite values" in notes(finding)


def test_weights_that_the_last_step_has_spoilt_are_an_error(torch):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def run():
        for step, batch in enumerate(make_loader(torch, bad=None), 1):
            optimizer.param_groups[0]["lr"] = float("nan") if step == 20 else 0.01
            train(model, optimizer, [batch])

    assert "a NaN or inf reached `" in finding_of(run).message


@pytest.mark.parametrize("place", ["inside", "outside"])
def test_many_small_ops_are_not_noted(torch, capsys, place):
    class Model(torch.nn.Linear):
        def forward(self, x, y):
            return super().forward(x).squeeze(-1) * y.log()  # the cause

    def run():
        for x, y in make_loader(torch, size=200, bad=165):
            loss = model(x, y if place == "inside" else y + 1).square().mean() / y.min()
            for _ in range(300):
                loss = loss * 1
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    model = Model(4, 1)
    optimizer = adam(torch, model)
    finding = finding_of(run)
    assert "only the calls of modules were noted" in capsys.readouterr().err
    assert finding.step == 21 and names_the_cause(finding) == (place == "inside")
    assert ("not the ops between them" in notes(finding)) == (place == "outside")


def test_an_error_of_the_engine_in_a_late_step_gets_its_line(torch):
    def late_write(model, x, y):
        scale = model(x).exp()
        if not y.all():
            scale += 1  # the cause
        return scale.mean()

    model = make_model(torch)
    with pytest.raises(RuntimeError) as raised, pytest_autograd.watch(rewind=True):
        train(model, adam(torch, model), make_loader(torch), late_write)
    finding = raised.value.finding
    assert finding.kind == "inplace-conflict" and names_the_cause(finding) and finding.step == 13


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
        for step, batch in enumerate(make_loader(torch, bad=None), 1):
            optimizer.param_groups[0]["lr"] = float("nan") if step == 15 else 0.01
            train(model, optimizer, [batch])

    finding = finding_of(run)
    assert finding.step == 16 and "` was not finite before this step" in notes(finding)


def test_a_loop_without_an_optimizer_is_watched_lightly(torch, capsys):
    weight = torch.ones(2, requires_grad=True)
    with pytest_autograd.watch(rewind=True):
        for _ in range(50):
            weight.square().sum().backward()
            weight.data -= 0.01 * weight.grad
            weight.grad = None
    assert "no findings in 50 backward passes, of which 11 were" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["rewind", "snapshot"])
@pytest.mark.parametrize("keeps", ["a sum", "the outputs", "no model", "graphs"])
def test_an_evaluation_is_not_kept(torch, keeps, option):
    class Batch:
        def __init__(self, rows):
            self.x = torch.ones(2, 4)
            alive.add(self.x)

    alive, model, total, outputs = weakref.WeakSet(), make_model(torch), 0, []
    with pytest_autograd.watch(**{option: "bad.pt"}):
        train(model, adam(torch, model), make_loader(torch, bad=None))
        for batch in torch.utils.data.DataLoader(range(60), collate_fn=Batch):
            with torch.set_grad_enabled(keeps == "graphs"):
                output = batch.x.sum() if keeps == "no model" else model(batch.x)
            total = total + output.sum().item() if keeps == "graphs" else total + output.sum()
            outputs += [output] if keeps == "the outputs" else []
        assert len(alive) <= (9 if keeps == "graphs" else 2)


def test_what_is_kept_is_bounded_in_bytes(torch, monkeypatch):
    monkeypatch.setattr("pytest_autograd.rerun.rewind.notes.MAX_BYTES", 2**20)
    alive, model, total = weakref.WeakSet(), make_model(torch), 0
    with pytest_autograd.watch(rewind=True):
        train(model, adam(torch, model), make_loader(torch, bad=None))
        for _ in range(100):
            alive.add(x := torch.ones(2**15))
            total = total + x.sum()
            assert len(alive) <= 9


def test_batches_of_the_users_own_kinds_are_not_touched(torch):
    class Attributes(dict):
        __getattr__ = dict.__getitem__

    class Lazy(collections.UserDict):
        def __getitem__(self, key):
            return self.data[key] + torch.randn(())

    class Model(torch.nn.Linear):
        def forward(self, batch):
            return super().forward(batch["x"]).square().mean()

    def run(kind):
        torch.manual_seed(0)
        model = Model(4, 1)
        optimizer = adam(torch, model)
        data = torch.randn(60, 4)
        for batch in torch.utils.data.DataLoader(data, 2, collate_fn=lambda x: kind(x=x[0])):
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()
        return state_of(model)

    for kind in Attributes, Lazy:
        with pytest_autograd.watch(snapshot="bad.pt"):
            watched = run(kind)
        assert watched == run(kind)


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
