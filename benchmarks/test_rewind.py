"""Prints what `--rewind` costs in time and in memory; see `docs/long-runs.md`."""

import contextlib
import gc
import io
import statistics
import time
import tracemalloc

import torch

import pytest_autograd
from autograd_diagnosis.history.timeline import MAX_RECENT
from benchmarks import workloads
from pytest_autograd.rerun.rewind.rewinder import TRACED_STEPS

# Each workload has its goal, the steps before a round's measurement, and the steps measured.
# On `mlp`, the thinning of old steps shows, so that has begun by then.
GOALS = {
    "mlp": (1.15, MAX_RECENT, 64),
    "policy": (1.3, 2 * TRACED_STEPS, 8),
    "transformer": (1.05, TRACED_STEPS, 5),
    "causal": (1.05, TRACED_STEPS, 4),
    "adapter": (1.05, TRACED_STEPS, 5),
}
ROUNDS = 25
LONG_RUN = 100_000


def step_time(step, count):
    step()  # Starting or ending a block has just emptied the processor's caches.
    start = time.process_time()
    for _ in range(count):
        step()
    return (time.process_time() - start) / count


def one_round(step, earlier, count):
    """The two times are taken within moments, as a shared machine's speed drifts."""
    with pytest_autograd.watch(rewind=True) as block:
        for _ in range(earlier + 1):
            step()
        watched = step_time(step, count)
    assert not block.findings
    return step_time(step, count), watched


def test_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    print("\n\n| workload | plain PyTorch, ms | --rewind, divided by that |\n|---|---|---|")
    for name, (goal, earlier, count) in GOALS.items():
        step = getattr(workloads, name)(torch)
        with contextlib.redirect_stderr(io.StringIO()):
            rounds = [one_round(step, earlier, count) for _ in range(ROUNDS)]
        ratio = statistics.median(watched / plain for plain, watched in rounds)
        verdict = f"{'≤' if ratio <= goal else 'misses'} {goal}"
        print(f"| {name} | {min(rounds)[0] * 1000:.2f} | {ratio:.2f} ({verdict}) |")


def test_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    x, y = torch.randn(16, 8), torch.randn(16, 1)
    kept = {}
    with pytest_autograd.watch(rewind=True):
        for step in range(1, LONG_RUN + 1):
            optimizer.zero_grad()
            (model(x) - y).pow(2).mean().backward()
            optimizer.step()
            if step == 2 * TRACED_STEPS:
                tracemalloc.start()
            elif step in (LONG_RUN // 100, LONG_RUN // 10, LONG_RUN):
                gc.collect()
                kept[step] = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    print("\n| after step | Python memory that --rewind keeps, kB |\n|---|---|")
    for step, size in kept.items():
        print(f"| {step:,} | {size / 1000:.0f} |")
    assert kept[LONG_RUN] < 2 * kept[LONG_RUN // 100]
