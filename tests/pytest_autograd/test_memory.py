"""The trace keeps no tensor alive, and does not grow with the steps."""

import cProfile
import gc
import importlib
import itertools
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

from benchmarks import workloads
from pytest_autograd import watch

pytestmark = pytest.mark.slow


@pytest.fixture(params=["autograd_core", "torch"])
def torch(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return importlib.import_module(request.param)


def training_step(torch):
    """With writes, cuts, a mask, a NumPy alias, a fresh leaf and carried state."""
    w = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.SGD([w], lr=1e-4)
    hidden, carried = torch.tensor([True, False, False]), [torch.zeros(3)]
    fills = itertools.cycle([-np.inf, *[-9.0] * 4])  # following an inf takes its time

    def step():
        x = torch.from_numpy(np.ones(3, dtype=np.float32)).requires_grad_()
        state = (w * x + carried[0]).masked_fill(hidden, next(fills)).softmax(0)
        loss = state[1]
        w.grad = None
        loss.backward()
        optimizer.step()
        carried[0] = state.detach()
        return loss.item()

    return step


def growth(step, steps):
    """In blocks of Python's allocator, after a warm-up that fills the bounded history."""
    counts = []
    for count in (2000, steps):
        for _ in range(count):
            step()
        gc.collect()
        sys._clear_type_cache()  # It holds up to 4,096 attribute names, which come and go.
        counts.append(sys.getallocatedblocks())
    return counts[1] - counts[0]


def test_memory_is_flat_over_ten_thousand_steps(torch):
    with watch():
        assert growth(training_step(torch), 10_000) < 1500  # A leak is 2,000 or more.


def test_kept_locals_do_not_pile_up_in_debug_mode(torch):
    w, references = torch.ones(3, requires_grad=True), []
    with watch(debug=True):
        for _ in range(100):
            hidden = (w * 2).add_(1)
            loss = hidden.sum()
            loss.backward()
            references.append(weakref.ref(hidden))
        assert sum(each() is not None for each in references) < 25


def test_no_tensor_lives_longer(torch):
    def lifetimes():
        w = torch.ones(3, requires_grad=True)
        saved = w * 2
        bad, cut, written = saved / 0, saved.detach(), (w * 3).add_(1)
        loss = saved.sin().sum()
        references = [weakref.ref(each) for each in (saved, bad, cut, written, loss, w)]
        del saved, bad, cut, written
        states = [[each() is None for each in references]]
        loss.backward()
        states.append([each() is None for each in references])
        del loss, w
        return [*states, [each() is None for each in references]]

    gc.disable()
    try:
        plain = lifetimes()
        with watch():
            assert lifetimes() == plain
    finally:
        gc.enable()
    assert all(plain[-1])


def test_a_step_keeps_no_local_of_its_caller_alive(torch):
    def train():
        w, batch = torch.ones(3, requires_grad=True), torch.ones(3)
        (w * batch).sum().backward()
        torch.optim.SGD([w], lr=0.1).step()
        return weakref.ref(batch)

    train()  # PyTorch's first optimizer imports modules, which keeps frames.
    gc.disable()
    try:
        with watch():
            assert train()() is None
    finally:
        gc.enable()


def test_peak_memory_is_that_of_the_tensors(tmp_path, monkeypatch):
    """On the bundled engine, whose arrays `tracemalloc` sees."""
    monkeypatch.chdir(tmp_path)
    step = workloads.transformer(importlib.import_module("autograd_core"))

    def peak():
        step()
        tracemalloc.start()
        try:
            step()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    plain = peak()
    with watch():
        assert peak() < 1.2 * plain


@pytest.mark.parametrize("passes", ["one", "many"])
def test_ten_times_the_work_takes_ten_times_the_calls(torch, passes):
    def calls(length):
        weight, log = torch.ones(2, requires_grad=True), torch.zeros(length)
        state = weight
        with watch(), cProfile.Profile() as profile:
            for position in range(length):
                state = (state * weight).add_(state.detach()).tanh()
                log[position] = state.sum().item()
                if passes == "many":
                    state.sum().backward()
                    state = state.detach()
            (state * weight).sum().backward()
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(500) < 11 * calls(50)
