"""Prints what recording and comparing cost. It downloads distilgpt2 from Hugging Face."""

import contextlib
import gc
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from autograd_diagnosis.compare.comparison import compare
from autograd_diagnosis.compare.file import read_recording
from autograd_diagnosis.compare.recording import STEPS
from benchmarks import workloads
from benchmarks.test_speed import WORKLOADS, ratio, with_goal
from pytest_autograd import watch

ROOT = Path(__file__).parent.parent
ROUNDS = 5


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)


def seconds(step, count=STEPS, **options):
    """The time includes the writing of the file."""
    gc.collect()
    began = time.process_time()
    with watch(**options):
        for _ in range(count):
            step()
    return time.process_time() - began


@pytest.mark.parametrize("name", WORKLOADS)
def test_recording(name):
    with watch():
        step = getattr(workloads, name)(torch)
    times = {"traced": [], "recorded": []}
    for _ in range(ROUNDS):
        times["traced"].append(seconds(step))
        times["recorded"].append(seconds(step, record="steps.json"))
    print(f"\n{name}, recorded over traced: {with_goal(ratio(times, 'recorded', 'traced'), 2.0)}")


def test_matching_grows_with_the_ops():
    def chain(length):
        x = torch.linspace(0, 1, 16, requires_grad=True)
        for _ in range(length):
            x = x + x.sin() / length
        x.sum().backward()

    per_op = []
    for length in 500, 4000:
        with watch(record="chain.json"):
            chain(length)
        (run,) = read_recording(Path("chain.json"))
        began = time.process_time()
        assert compare(run, run).difference is None
        per_op.append((time.process_time() - began) / length)
    print(f"\nmatching, time an op at 12,000 ops over that at 1,500: {per_op[1] / per_op[0]:.2f}")


def train_distilgpt2(attention, options):
    """Run in a process of its own, and print the time of the steps and the peak of the memory."""
    import transformers

    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation=attention
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    torch.manual_seed(0)
    began = time.process_time()
    with contextlib.nullcontext() if options is None else watch(**options):
        for tokens in torch.randint(model.config.vocab_size, (STEPS, 2, 64)):
            optimizer.zero_grad()
            model(input_ids=tokens, labels=tokens).loss.backward()
            optimizer.step()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([time.process_time() - began, peak]))


def test_distilgpt2():
    runs = {
        "plain": ("sdpa", None),
        "traced": ("sdpa", {}),
        "recorded": ("eager", {"record": "eager.json"}),
        "compared": ("sdpa", {"compare": "eager.json"}),
    }
    figures = {}
    for label, arguments in runs.items():
        code = f"from benchmarks.test_compare import *; train_distilgpt2(*{arguments!r})"
        command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}); {code}"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        figures[label] = json.loads(done.stdout.splitlines()[-1])
    assert f"the same as the recording in the first {STEPS} steps" in done.stderr
    size = Path("eager.json").stat().st_size
    print(f"\ndistilgpt2, {STEPS} steps of 2 by 64; the file has {size:,} bytes")
    for label, (time_taken, peak) in figures.items():
        print(f"{label}: {time_taken:.1f} s, memory {with_goal(peak / figures['plain'][1], 1.5)}")
