"""Seeded loops with bad steps, guards, scalers and patches do the same, plain or under a rewind."""

import contextlib
import random
from unittest import mock

import numpy as np
import pytest

import pytest_autograd
from tests.pytest_autograd.rewind.training import make_model

STEPS = 16
CHOICES = {
    "fault": [None, "loss", "loss", "gradient", "gradient"],
    "bad_steps": [(4,), (11,), (13,), (12, 13), (11, 15), (STEPS,)],
    "guard": [None, "loss", "norm", "repair", "scaler"],
    "passes": [1, 2],
    "update": ["SGD", "Adam"],
    "clears": ["to None", "to zero"],
    "noise": [None, "random", "numpy", "engine"],
    "evaluates": [False, True],
    "patched": ["from_numpy", "dropout", "backward", "zero_grad"],
    "patched_at": [1, 6, 12],
}


def train(torch, seen, plan, stack):
    """Add all that the program can notice to `seen`."""

    class Noisy(torch.nn.Module):
        def forward(self, x):
            draw = {"random": random.random, "numpy": np.random.rand, "engine": uniform}
            return x + draw.get(plan["noise"], float)()

    def uniform():
        return torch.rand(())

    def patch(owner, name):
        def wrapper(*args, **kwargs):
            if name == "dropout":  # Modules call it, and a bad step's modules do run again.
                return original(*args, **kwargs) / 2
            seen.append(name)
            return original(*args, **kwargs)

        original = getattr(owner, name)
        stack.enter_context(mock.patch.object(owner, name, wrapper))

    def loss_of(is_bad):
        x = torch.from_numpy(np.random.randn(8, 4).astype("float32"))
        output = model(torch.nn.functional.dropout(x, 0.1))
        divisor = 0.0 if is_bad and plan["fault"] == "loss" else 2.0
        factor = 0.0 if is_bad and plan["fault"] == "gradient" else 1.0
        lengths = ((output.square() + 1) * factor).sqrt()
        return lengths.mean() / divisor

    model = torch.nn.Sequential(Noisy(), make_model(torch))
    optimizer = getattr(torch.optim, plan["update"])(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler("cpu", enabled=plan["guard"] == "scaler")
    owners = {"from_numpy": torch, "dropout": torch.nn.functional, "backward": torch.Tensor}
    for step in range(1, STEPS + 1):
        if step == plan["patched_at"]:
            patch(owners.get(plan["patched"], torch.optim.Optimizer), plan["patched"])
        optimizer.zero_grad(set_to_none=plan["clears"] == "to None")
        is_finite = True
        for number in range(plan["passes"]):
            loss = loss_of(step in plan["bad_steps"] and not number)
            is_finite &= plan["guard"] != "loss" or bool(loss.isfinite())
            if is_finite:
                scaler.scale(loss).backward()
        if plan["guard"] == "norm":
            is_finite = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite()
        for weight in model.parameters() if plan["guard"] == "repair" else ():
            weight.grad.nan_to_num_(0, 0, 0)
        if is_finite:
            scaler.step(optimizer)
            scaler.update()
        if plan["evaluates"]:
            with torch.no_grad():
                seen.append(model.eval()(torch.ones(2, 4)).tolist())
            model.train()
        seen.append([x.grad if x.grad is None else x.grad.tolist() for x in model.parameters()])
    moments = [x for each in optimizer.state.values() for x in each.values() if x is not None]
    seen.append([each.tolist() for each in (*model.state_dict().values(), *moments)])
    seen.append([scaler.get_scale(), random.random(), np.random.rand(), uniform().item()])


def run(torch, plan, block):
    for seed in torch.manual_seed, random.seed, np.random.seed:
        seed(0)
    seen = []
    with contextlib.suppress(pytest_autograd.AutogradError), block, contextlib.ExitStack() as stack:
        train(torch, seen, plan, stack)
    return repr(seen)


def first_cause(block):
    return [(each.kind, each.severity, each.cause.line) for each in block.findings[:1]]


@pytest.mark.parametrize("seed", range(16))
def test_a_random_loop(torch, seed):
    choose = random.Random(seed).choice
    plan = {name: choose(options) for name, options in CHOICES.items()}
    plain = run(torch, plan, contextlib.nullcontext())
    full = pytest_autograd.watch(keep_going=True)
    rewind = pytest_autograd.watch(keep_going=True, rewind=True)
    assert run(torch, plan, full) == plain, plan
    assert run(torch, plan, rewind) == plain, plan
    assert first_cause(rewind) == first_cause(full), plan
