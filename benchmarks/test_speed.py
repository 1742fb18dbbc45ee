"""Prints the time of a training step as ratios within one run; see `docs/benchmark.md`."""

import contextlib
import gc
import itertools
import statistics
import timeit
import warnings
from pathlib import Path

import torch

import autograd_core
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.user_code import UserCode
from autograd_diagnosis.trace.collector import Settings
from benchmarks import workloads
from benchmarks.peers import PEERS
from pytest_autograd.plugin.first_run import TRACED_STEPS, FirstRun
from pytest_autograd.plugin.runtest import end_stacks_at_pytest
from pytest_autograd.run.runner import Runner
from pytest_autograd.standalone.child import run_child
from pytest_autograd.standalone.plugins import hooks_for

ROUNDS = 15
WARM_UP_STEPS = TRACED_STEPS + 2  # Replay traces a few steps after the first.
WORKLOADS = ("rnn", "mlp", "transformer", "causal", "adapter", "policy")
# Each row is one contender's time divided by another's, with the goals by workload.
ROWS = [
    ("PyTorch's anomaly mode", "plain PyTorch", ()),
    ("PyTorch, --autograd-anomaly", "plain PyTorch", (4.5, 1.7, 1.25, 1.35, 1.15, 4.0)),
    ("PyTorch, --autograd-anomaly", "PyTorch's anomaly mode", ()),
    ("PyTorch, --autograd-replay", "plain PyTorch", (1.7, 1.25, 1.12, 1.1, 1.1, 1.7)),
    ("bundled engine", "plain PyTorch", (1.3, 1.2, 1.5)),
    ("bundled engine, --autograd-anomaly", "bundled engine", (2.5, 1.5, 1.25)),
    *((peer, "plain PyTorch", ()) for peer in PEERS),
]


class FirstRunner(Runner):
    def policy_for(self, adapter):
        return FirstRun(adapter, self.collector, self.checks())


@contextlib.contextmanager
def detection(runner_class=Runner):
    """What the plugin puts around a test."""
    end_stacks_at_pytest()
    spans = Spans(Path.cwd(), UserCode())
    runner = runner_class(hooks_for(Path.cwd()), spans, Settings(), run_child)
    runner.start()
    yield
    runner.stop()
    collector = runner.collector
    assert not (collector.findings or collector.warnings or collector.is_suspect)


def anomaly_mode():
    return torch.autograd.set_detect_anomaly(True)


def contenders(name):
    """A step is built under its own setting, so that detection sees its weights being loaded."""
    settings = {
        "plain PyTorch": (torch, contextlib.nullcontext),
        "PyTorch's anomaly mode": (torch, anomaly_mode),
        "PyTorch, --autograd-anomaly": (torch, detection),
        "PyTorch, --autograd-replay": (torch, lambda: detection(FirstRunner)),
        "bundled engine": (autograd_core, contextlib.nullcontext),
        "bundled engine, --autograd-anomaly": (autograd_core, detection),
    }
    found = {}
    for label, (engine, setting) in settings.items():
        with setting():
            found[label] = getattr(workloads, name)(engine), setting
    peers = {peer: steps[name] for peer, steps in PEERS.items() if name in steps}
    return found | {peer: (make(), contextlib.nullcontext) for peer, make in peers.items()}


def times_by_round(steps, rounds=ROUNDS):
    times = {label: [] for label in steps}
    for _ in range(rounds):
        for label, (step, setting) in steps.items():
            with warnings.catch_warnings(), setting():
                # The others have just emptied the processor's caches, and some checks look at
                # each weight until they have seen it change.
                for _ in range(WARM_UP_STEPS):
                    step()
                times[label].append(min(timeit.repeat(step, gc.enable, number=1, repeat=3)))
    return times


def ratio(times, label, base):
    """Times of one round are compared, as a shared machine's speed drifts."""
    return statistics.median(a / b for a, b in zip(times[label], times[base], strict=True))


def with_goal(value, goal):
    verdict = "" if goal is None else f" ({'≤' if value <= goal else 'misses'} {goal})"
    return f"{value:.2f}{verdict}"


def test_speed():
    torch.set_num_threads(1)
    results = [times_by_round(contenders(name)) for name in WORKLOADS]
    print("\n\n| time of | divided by | " + " | ".join(WORKLOADS) + " |\n" + "|---" * 8 + "|")
    for label, base, goals in ROWS:
        cells = [
            with_goal(ratio(times, label, base), goal) if label in times else "-"
            for times, goal in itertools.zip_longest(results, goals)
        ]
        print(f"| {label} | {base} | " + " | ".join(cells) + " |")
    plain = (min(times["plain PyTorch"]) for times in results)
    print("\nplain PyTorch, ms:", *(f"{seconds * 1000:.1f}" for seconds in plain))
