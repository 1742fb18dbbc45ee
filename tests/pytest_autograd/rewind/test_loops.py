"""However a loop meets a bad step, rewind finds what the full trace finds, and changes nothing."""

import contextlib
import copy
import importlib
import random

import pytest

import pytest_autograd
from tests.pytest_autograd.rewind.training import loss_of, make_data, make_loader, make_model

LOOPS = {}


def loop(severity):
    """The loop meets a bad batch in step 13. `severity` is that of its one finding, if any."""

    def add(function):
        LOOPS[function.__name__] = function, severity
        return function

    return add


def each_batch(torch, optimizer):
    for batch in make_loader(torch):
        optimizer.zero_grad()
        yield batch


def train_on(torch, optimizer, loss):
    for x, y in each_batch(torch, optimizer):
        loss(x, y).backward()
        optimizer.step()


def update_by_hand(torch, model):
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.01 * weight.grad


@loop("error")
def logs_a_gradient_after_the_step(torch, model, optimizer):
    for x, y in each_batch(torch, optimizer):
        loss = loss_of(model, x, y)
        loss.item()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        model[0].weight.grad.norm()


@loop(None)
def cleans_the_gradients(torch, model, optimizer):
    for x, y in each_batch(torch, optimizer):
        loss_of(model, x, y).backward()
        for weight in model.parameters():
            weight.grad.nan_to_num_(0, 0, 0)
        optimizer.step()


@loop("warning")
def cleans_them_in_a_hook_of_the_optimizer(torch, model, optimizer):
    def clean(*_):
        for weight in model.parameters():
            weight.grad.nan_to_num_(0, 0, 0)

    if not hasattr(optimizer, "register_step_pre_hook"):
        pytest.skip("this engine's optimizers have no hooks")
    optimizer.register_step_pre_hook(clean)
    train_on(torch, optimizer, lambda x, y: loss_of(model, x, y))


@loop("error")
def has_an_optimizer_that_reads_all_gradients(torch, model, _):
    class Normalized(torch.optim.SGD):
        @torch.no_grad()
        def step(self):
            weights = self.param_groups[0]["params"]
            norm = torch.stack([each.grad.norm() for each in weights]).norm()
            for each in weights:
                each -= 0.01 * each.grad / norm

    train_on(torch, Normalized(model.parameters()), lambda x, y: loss_of(model, x, y))


@loop("warning")
def has_a_guarded_optimizer(torch, model, _):
    class Guarded(torch.optim.Adam):
        def step(self):
            if all(each.grad.isfinite().all() for each in model.parameters()):
                super().step()

    train_on(torch, Guarded(model.parameters()), lambda x, y: loss_of(model, x, y))


@loop("warning")
def has_a_scaler(torch, model, optimizer):
    scaler = torch.amp.GradScaler("cpu")
    for x, y in each_batch(torch, optimizer):
        scaler.scale(loss_of(model, x, y)).backward()
        scaler.step(optimizer)
        scaler.update()


@loop("warning")
def skips_before_backward(torch, model, optimizer):
    for x, y in each_batch(torch, optimizer):
        loss = loss_of(model, x, y)
        if loss.isfinite():
            loss.backward()
            optimizer.step()


@loop("warning")
def skips_after_backward(torch, model, optimizer):
    for x, y in each_batch(torch, optimizer):
        loss_of(model, x, y).backward()
        if torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            optimizer.step()


@loop("warning")
def spoils_the_running_statistics(torch, model, optimizer):
    for x, y in each_batch(torch, optimizer):
        loss = model(x * y.log()[:, None]).square().mean()
        if loss.isfinite():
            loss.backward()
            optimizer.step()


@loop("error")
def rolls_back(torch, model, optimizer):
    for x, y in each_batch(torch, optimizer):
        kept = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
        loss_of(model, x, y).backward()
        optimizer.step()
        if not model[0].weight.isfinite().all():
            model.load_state_dict(kept[0])
            optimizer.load_state_dict(kept[1])


@loop("error")
def updates_by_hand(torch, model, _):
    for x, y in each_batch(torch, model):
        loss_of(model, x, y).backward()
        update_by_hand(torch, model)


@loop("error")
def goes_over_to_updates_by_hand(torch, model, optimizer):
    for step, (x, y) in enumerate(each_batch(torch, model), 1):
        loss_of(model, x, y).backward()
        optimizer.step() if step < 13 else update_by_hand(torch, model)


@loop("error")
def updates_with_the_results_of_grad(torch, model, _):
    weights = list(model.parameters())
    for x, y in make_loader(torch):
        gradients = torch.autograd.grad(loss_of(model, x, y), weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data.sub_(gradient, alpha=0.01)


@loop("error")
def counts_its_batches_and_carries_a_state(torch, model, optimizer):
    (x, y), state = make_data(torch), torch.zeros(8, 1)
    for start in range(0, 160, 8):
        state = model(x[start : start + 8] + state.detach()).tanh()
        optimizer.zero_grad()
        (state[:, 0] / y[start : start + 8]).mean().backward()
        optimizer.step()


@loop("error")
def keeps_state_in_the_module(torch, model, optimizer):
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.left = 13
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.left -= 1
            self.calls += 1
            return x / (self.left + (13 - self.calls))

    layer = Counting()
    train_on(torch, optimizer, lambda x, y: layer(model(x)).square().mean())


@loop("error")
def draws_inside_and_outside_a_module(torch, model, optimizer):
    class Noisy(torch.nn.Module):
        def forward(self, x):
            return x * torch.rand(8, 1) * random.random()

    def loss(x, y):
        output = layer(model(x))
        noise = torch.nn.functional.dropout(output, 0.5)
        return (noise[:, 0] + output[:, 0].abs() + 1).div(y).mean()

    layer = Noisy()
    train_on(torch, optimizer, loss)


@loop("error")
def takes_a_term_from_an_attribute(torch, model, optimizer):
    class Variational(torch.nn.Module):
        def forward(self, x, y):
            output = model(x)
            self.penalty = (output.square() * y[:, None]).sqrt().mean()
            return output

    wrapper = Variational()
    train_on(torch, optimizer, lambda x, y: wrapper(x, y).square().mean() + wrapper.penalty)


@loop("error")
def writes_in_place(torch, model, optimizer):
    def loss(x, y):
        y -= 1
        output = model(x).clone()
        output[:, 0].div_(y + 1)
        return output.square().mean()

    train_on(torch, optimizer, loss)


@loop("error")
def makes_its_targets_without_a_graph(torch, model, optimizer):
    def loss(x, y):
        with torch.no_grad():
            target = model(x)[:, 0] / y
        return (model(x)[:, 0] - target).square().mean()

    train_on(torch, optimizer, loss)


@loop("error")
def has_a_custom_function(torch, model, optimizer):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(y)
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            return gradient / ctx.saved_tensors[0], None

    train_on(torch, optimizer, lambda x, y: Scale.apply(model(x)[:, 0], y).square().mean())


@loop("error")
def has_a_reentrant_checkpoint(torch, model, optimizer):
    checkpoint = importlib.import_module(f"{torch.__name__}.utils.checkpoint").checkpoint

    def loss(x, y):
        output = checkpoint(model, x.requires_grad_(), use_reentrant=True)
        return (output[:, 0].square() * y).sqrt().mean()

    train_on(torch, optimizer, loss)


@loop("error")
def has_a_gradient_penalty(torch, model, optimizer):
    def loss(x, y):
        (slope,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
        return ((slope.square().sum(1) + 1) * y).sqrt().mean()

    train_on(torch, optimizer, loss)


@loop("error")
def overflows_under_autocast(torch, model, optimizer):
    def loss(x, y):
        with torch.autocast("cpu", torch.float16):
            large = (x.abs() + 1) @ torch.full((4, 1), 1e4 * float(not y.all()) + 1) * 2
        return (model(x) * large).mean()

    train_on(torch, optimizer, loss)


@loop("error")
def uses_a_graph_after_another_optimizers_step(torch, model, optimizer):
    critic = torch.nn.Linear(1, 1)
    critics = torch.optim.Adam(critic.parameters())
    for x, y in each_batch(torch, optimizer):
        fake = (model(x).square() * y[:, None]).sqrt()
        critics.zero_grad()
        critic(fake.detach()).square().mean().backward()
        critics.step()
        critic(fake).mean().backward()
        optimizer.step()


def run(torch, function, block):
    torch.manual_seed(0)
    random.seed(0)
    model = make_model(torch)
    with contextlib.suppress(pytest_autograd.AutogradError), block:
        function(torch, model, torch.optim.Adam(model.parameters()))
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    tensors = [*model.state_dict().values(), *gradients, torch.rand(2)]
    return repr([each.tolist() for each in tensors]), random.random()


def essentials(finding):
    notes = [each for each in finding.notes if not each.startswith("one row")]
    cause = finding.cause
    return finding.kind, finding.severity, finding.message, cause.line, cause.label, notes


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_with_a_bad_step(torch, name):
    function, severity = LOOPS[name]
    full = pytest_autograd.watch(keep_going=True)
    rewind = pytest_autograd.watch(keep_going=True, rewind=True)
    run(torch, function, full)
    assert run(torch, function, rewind) == run(torch, function, contextlib.nullcontext())
    assert [each.severity for each in rewind.findings] == ([severity] if severity else [])
    assert list(map(essentials, rewind.findings)) == list(map(essentials, full.findings[:1]))


@pytest.mark.parametrize("rewind", [False, True])
def test_spoilt_running_statistics_are_not_called_harmless(torch, rewind):
    run(torch, spoils_the_running_statistics, block := pytest_autograd.watch(rewind=rewind))
    assert "the model is harmed: `1.running_mean` is not finite" in "".join(block.findings[0].notes)


def test_a_loop_that_skips_for_ever(torch, capsys):
    def skip(torch, model, optimizer):
        for step, (x, y) in enumerate(make_loader(torch, size=320, bad=None)):
            optimizer.zero_grad()
            loss = loss_of(model, x, y)
            loss.backward()
            if loss.isfinite():
                optimizer.step()
            if step == 20:
                model[3].weight.data /= 0

    run(torch, skip, block := pytest_autograd.watch(rewind=True))
    (finding,) = block.findings
    assert "the model is harmed: `3.weight` is not finite" in "".join(finding.notes)
    assert "the last 19 backward passes were not finite" in capsys.readouterr().err
