"""A program gives the same step events and records at the levels of steps and of ops."""

import contextlib
import copy
import importlib
import inspect
import linecache
from pathlib import Path

import pytest

from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.user_code import UserCode
from autograd_diagnosis.trace.collector import Collector, Settings
from autograd_diagnosis.trace.handler import Recorder
from autograd_diagnosis.trace.levels import Level
from pytest_autograd.engines import pytest_autograd_engines
from pytest_autograd.run.runner import adapter_of

STEP_EVENTS = """
    backward_started backward_finished attribute_set module_called module_returned
    batch_fetched gradients_clipped scheduler_stepped gradients_cleared parameters_held before_step
    after_step step_skipped after_scaled_step
"""


@pytest.fixture(params=["torch", "autograd_core"])
def torch(request):
    return importlib.import_module(request.param)


def numbers_of(record):
    weights = [
        (each.name, each.gradient_norm, each.unclipped_norm, each.got_gradient, each.moved)
        for each in record.weights
    ]
    passes = [[each.loss for each in some] for some in (record.passes, record.discarded_passes)]
    return record.number, record.optimizer, record.loss, record.rates, weights, passes


@contextlib.contextmanager
def events_at(torch, level):
    """Yield a list that fills with each event's name, its line, and any step record."""
    events = []

    def handler_of(name):
        def handle(self, event):
            location = self.spans.locate(event.site)
            line = linecache.getline(location.path, location.start[0]).strip()
            has_record = name in ("after_step", "step_skipped")
            events.append((name, line, event.record if has_record else None))

        return handle

    handlers = {name: handler_of(name) for name in STEP_EVENTS.split()}
    log = type("Log", (Recorder,), {"level": Level.STEPS, **handlers})
    (engine,) = [each for each in pytest_autograd_engines() if each.module == torch.__name__]
    adapter, collector = adapter_of(engine), Collector(Spans(Path.cwd(), UserCode()), Settings())
    torch.manual_seed(0)
    adapter.start(collector, [log], level)
    try:
        yield events
    finally:
        adapter.stop(collector)
    assert not collector.warnings


def make_model(torch):
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))


def error_of(torch, model):
    return model(torch.randn(5, 3)).pow(2).mean()


def epochs_with_accumulation(torch):
    model = make_model(torch)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    loader = torch.utils.data.DataLoader(torch.randn(8, 3), 2, shuffle=True)
    for _ in range(2):
        model.train()
        for number, batch in enumerate(loader):
            model(batch).pow(2).mean().backward()
            if number % 2:
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
                optimizer.step()
                optimizer.zero_grad()
        schedule.step()
        model.eval()


def closure_that_runs_several_times(torch):
    model = make_model(torch)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = error_of(torch, model)
        loss.backward()
        return loss

    optimizer.step(closure)
    optimizer.step(closure=closure)


def scaler_that_skips_a_step(torch):
    model = make_model(torch)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")
    for factor in (1.0, float("inf"), 1.0):
        model.zero_grad()
        scaler.scale(error_of(torch, model) * factor).backward()
        scaler.step(optimizer)
        scaler.update()


def subclass_that_is_given_the_model(torch):
    class Subclass(torch.optim.SGD):
        def step(self, model):
            assert isinstance(model, torch.nn.Module)
            super().step()

    model = make_model(torch)
    optimizer = Subclass(model.parameters(), 0.1)
    for _ in range(2):
        error_of(torch, model).backward()
        optimizer.step(model)


def two_optimizers_and_a_checkpoint(torch):
    checkpoint = importlib.import_module(f"{torch.__name__}.utils.checkpoint").checkpoint
    body, head = make_model(torch), torch.nn.Linear(1, 1)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (body, head)]
    for _ in range(2):
        x = torch.randn(5, 3, requires_grad=True)
        head(checkpoint(body, x, use_reentrant=True)).sum().backward()
        torch.nn.utils.clip_grad_value_(head.parameters(), 0.5)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)


def discarded_pass(torch):
    model = make_model(torch)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        error_of(torch, model).backward()
    optimizer.step()


# Each program has the number of its steps, with those that a scaler skips.
PROGRAMS = {
    epochs_with_accumulation: 4,
    closure_that_runs_several_times: 2,
    scaler_that_skips_a_step: 3,
    subclass_that_is_given_the_model: 2,
    two_optimizers_and_a_checkpoint: 4,
    discarded_pass: 1,
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda each: each.__name__)
def test_both_levels_give_the_same_events(torch, program):
    seen = {}
    for level in (Level.STEPS, Level.OPS):
        with events_at(torch, level) as events:
            program(torch)
        seen[level] = [(name, line, record and numbers_of(record)) for name, line, record in events]
    assert repr(seen[Level.STEPS]) == repr(seen[Level.OPS])  # A NaN is not equal to itself.
    assert sum(record is not None for _, _, record in seen[Level.STEPS]) == PROGRAMS[program]


def test_the_events_of_a_usual_loop(torch):
    with events_at(torch, Level.STEPS) as events:
        epochs_with_accumulation(torch)
    names = [name for name, _, _ in events]
    counts = {name: names.count(name) for name in set(names) - {"attribute_set"}}
    assert counts == {
        "parameters_held": 1,
        "scheduler_stepped": 3,  # It takes its first step when it is made.
        **dict.fromkeys(["batch_fetched", "module_called", "module_returned"], 8),
        **dict.fromkeys(["backward_started", "backward_finished"], 8),
        **dict.fromkeys(["gradients_clipped", "before_step", "after_step"], 4),
        "gradients_cleared": 4,
    }


def test_the_level_of_passes_sends_no_step_event(torch):
    with events_at(torch, Level.PASSES) as events:
        epochs_with_accumulation(torch)
    assert events == []


@pytest.mark.parametrize("level", [Level.STEPS, Level.OPS])
def test_what_a_record_holds(torch, level):
    with events_at(torch, level) as events:
        trained, idle, outside = (torch.nn.Parameter(torch.ones(2)) for _ in range(3))
        optimizer = torch.optim.SGD([{"params": [trained]}, {"params": [idle], "lr": 0.5}], 0.1)
        scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
        for _ in range(2):
            scaler.scale((trained * torch.tensor([1.5, 2.0]) + outside).sum()).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_([trained], 1.0)
        scaler.step(optimizer)
    (record,) = [record for _, _, record in events if record is not None]
    assert (record.loss, record.loss_scale, record.rates) == (11, 8, [0.1, 0.5])
    assert [each.loss for each in record.passes] == [5.5, 5.5]
    first, second = record.weights
    assert (first.gradient_norm, first.unclipped_norm) == pytest.approx((1, 5), rel=1e-4)
    assert (first.got_gradient, first.has_learned, first.moved) == (True, True, True)
    assert (second.gradient_norm, second.got_gradient, second.has_learned) == (None, False, False)
    assert [each.tensor is outside for each in record.outsiders] == [True]


def test_a_closure_that_outlives_its_step_is_an_ordinary_function(torch):
    class Keeper(torch.optim.SGD):
        def step(self, closure):
            self.closure = closure
            closure.is_kept = True
            super().step(closure)

    def closure(scale=1.0):
        (scale * error_of(torch, model)).backward()

    with events_at(torch, Level.OPS) as events:
        model = make_model(torch)
        optimizer = Keeper(model.parameters(), 0.1)
        optimizer.step(closure)
        events.clear()
        optimizer.closure()
        closure()
    names = [name for name, _, _ in events]
    assert names.count("backward_finished") == 2 and "before_step" not in names
    assert closure.is_kept and copy.copy(optimizer.closure) is closure
    assert inspect.signature(optimizer.closure) == inspect.signature(closure)


def test_a_users_mode_ends_with_its_block_though_the_level_has_risen_in_it():
    torch = importlib.import_module("torch")

    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return 2 * function(*args, **(kwargs or {}))

    (engine,) = [each for each in pytest_autograd_engines() if each.module == "torch"]
    adapter, collector = adapter_of(engine), Collector(Spans(Path.cwd(), UserCode()), Settings())
    adapter.start(collector, [], Level.STEPS)
    try:
        torch.set_default_device("cpu")
        with torch.device("meta"), Doubling():
            adapter.set_level(collector, Level.OPS)
            inside = torch.ones(1, device="cpu")
        assert (inside.item(), torch.ones(1).item()) == (2, 1)
    finally:
        torch.set_default_device(None)
        adapter.stop(collector)
    assert torch.overrides._get_current_function_mode_stack() == []
