"""Prints how cost grows with detection, and with size; see `docs/benchmark.md`."""

import gc
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import autograd_core
from benchmarks import growing, workloads
from benchmarks.test_speed import WORKLOADS, detection

ENGINES = {"PyTorch": torch, "bundled engine": autograd_core}
ROOT = Path(__file__).parent.parent
ROUNDS = 3
STEPS = """
import {engine} as torch
from benchmarks import workloads

def test_steps():
    step = workloads.{workload}(torch)
    for _ in range(50):
        step()
    print(open("/proc/self/status").read())  # `getrusage` would count the parent's peak too
"""
ALIASED_WEIGHT = """
import torch

def test_steps():
    cell, state = torch.nn.Linear(512, 512), torch.zeros(4, 512)
    logged = cell.weight.detach().numpy()
    for _ in range(2000):
        state = cell(state).tanh()
    state.sum().backward()
    print(logged.std(), open("/proc/self/status").read())
"""
MANY_FAULTS = """
import time
import autograd_core as torch

x, start = torch.zeros(2, requires_grad=True), time.perf_counter()
{faults}
print(time.perf_counter() - start)
"""
SCRIPT_FAULT = "x.log().sum().backward(); x.grad = None\n"
FAULT = """
def test_{number}():
    y = torch.ones(3, requires_grad=True).exp()
    y += 1
    y.sum().backward()
"""


def run_pytest(folder, source, *options):
    """The output, and the seconds that pytest reports, which leave out its start."""
    (folder / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-qs", "--tb=line", "-o", f"pythonpath={ROOT}"]
    out = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True).stdout
    assert "AutogradWarning" not in out and ("inplace-conflict" in out) == ("y += 1" in source), out
    return out, float(re.findall(r"(?:passed|failed).* in ([\d.]+)s", out)[-1])


def peak_memory(out):
    return int(re.findall(r"VmHWM:\s*(\d+)", out)[0])


def growth(run, size):
    """The time of `run(10 * size)` divided by that of `run(size)`."""
    times = {size: [], 10 * size: []}
    for _ in range(ROUNDS):
        for each, seconds in times.items():
            # Only the larger run would pay for a collection of all that PyTorch has imported.
            gc.collect()
            gc.freeze()
            with detection():
                start = time.perf_counter()
                run(each)
                seconds.append(time.perf_counter() - start)
            gc.unfreeze()
    return min(times[10 * size]) / min(times[size])


@pytest.mark.parametrize("name", ENGINES)
def test_peak_memory(name, tmp_path):
    def peak(workload, *options):
        source = STEPS.format(engine=ENGINES[name].__name__, workload=workload)
        return peak_memory(run_pytest(tmp_path, source, *options)[0])

    ratios = [f"{each} {peak(each, '--autograd-anomaly') / peak(each):.2f}" for each in WORKLOADS]
    print(f"\n{name}, peak memory with detection / without:", *ratios)


@pytest.mark.parametrize("name", ENGINES)
def test_ten_times_the_work(name):
    engine = ENGINES[name]
    torch.set_num_threads(1)
    step = workloads.mlp(engine)
    graph = growth(lambda length: growing.chain(engine, length), 1000)
    steps = growth(lambda count: [step() for _ in range(count)], 20)
    print(f"\n{name}, ten times the graph: {graph:.1f}, the steps: {steps:.1f}")


def test_ten_times_the_size():
    torch.set_num_threads(1)
    print("\n\n| program | size | time for ten times the size |\n|---|---|---|")
    for program, size in growing.SIZES.items():
        print(f"| {program.__name__} | {size:,} | {growth(program, size):.1f} |")


def test_memory_with_a_numpy_alias(tmp_path):
    def peak(*options):
        return peak_memory(run_pytest(tmp_path, ALIASED_WEIGHT, *options)[0])

    print(f"\npeak memory after a .numpy() of a weight: {peak('--autograd-anomaly') / peak():.2f}")


def test_ten_times_the_findings_of_a_script(tmp_path):
    def seconds(count):
        (tmp_path / "script.py").write_text(MANY_FAULTS.format(faults=SCRIPT_FAULT * count))
        command = [sys.executable, "-m", "pytest_autograd", "--keep-going", "script.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.stderr.count("[nan-forward]") == count
        return float(done.stdout)

    print(f"\nten times the findings under --keep-going: {seconds(1000) / seconds(100):.1f}")


def test_ten_times_the_findings(tmp_path):
    def seconds(count):
        tests = "".join(FAULT.format(number=number) for number in range(count))
        source = f"import autograd_core as torch\n{tests}"
        # Without tracebacks, for each of which pytest itself would parse the whole file.
        return run_pytest(tmp_path, source, "--autograd-anomaly", "--tb=no")[1]

    print(f"\nten times the findings: {seconds(1000) / seconds(100):.1f}")


@pytest.mark.parametrize("name", ENGINES)
def test_tests_without_tensors(name, tmp_path):
    tests = "".join(f"def test_{number}(): pass\n" for number in range(2000))
    source = f"import {ENGINES[name].__name__}\n{tests}"
    plain, traced = [], []
    for _ in range(3):
        plain.append(run_pytest(tmp_path, source)[1])
        traced.append(run_pytest(tmp_path, source, "--autograd-anomaly")[1])
    print(f"\n{name} imported, ms more for each empty test: {(min(traced) - min(plain)) / 2:.2f}")
