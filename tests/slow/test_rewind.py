"""`--rewind` on PyTorch: with workers, the compiler, Lightning, the Trainer and gloo ranks."""

import os
import re
import shutil
from pathlib import Path

import pytest
import torch as pytorch

import pytest_autograd
from tests.case_files import CaseFile

# The quick tests run here once more, on PyTorch.
from tests.pytest_autograd.rewind.test_divergence import *  # noqa: F403
from tests.pytest_autograd.rewind.test_loops import *  # noqa: F403
from tests.pytest_autograd.rewind.test_onset import *  # noqa: F403
from tests.pytest_autograd.rewind.test_random_loops import *  # noqa: F403
from tests.pytest_autograd.rewind.test_rewind import *  # noqa: F403
from tests.pytest_autograd.rewind.test_snapshots import *  # noqa: F403
from tests.pytest_autograd.rewind.training import (
    finding_of,
    loss_of,
    make_loader,
    make_model,
    names_the_cause,
    raise_internal_faults,  # noqa: F401
    train,
)
from tests.slow import devices

FOLDER = Path(__file__).with_name("long_runs")
(LINE,) = CaseFile("common", (FOLDER / "common.py").read_text()).lines("cause")
CAUSE = [("nan-forward", LINE)]


@pytest.fixture
def torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pytorch.manual_seed(0)
    return pytorch


@pytest.fixture
def runs(project):
    shutil.copytree(FOLDER, project.folder, dirs_exist_ok=True)
    return project


def same(first, second):
    fields = ("kind", "message", "notes", "help", "step")
    return [[each[field] for field in fields] for each in first.findings] == [
        [each[field] for field in fields] for each in second.findings
    ]


@pytest.mark.parametrize(
    "program", ["dataloader", "random_batches", "lightning", "lightning 3", "trainer"]
)
def test_a_long_run_is_rewound_and_resumed(runs, program):
    name, *arguments = program.split()
    first = runs.script("--rewind", "--snapshot=bad.pt", f"with_{name}.py", *arguments)
    assert (first.status, first.causes) == (1, CAUSE), first.out
    assert "one row is to blame" in first.out
    assert ("index 2345 of the data set" in first.out) == (name != "random_batches")
    again = runs.script("--resume=bad.pt", f"with_{name}.py", *arguments)
    assert again.status == 1 and same(first, again), again.out


@pytest.mark.parametrize("options", [[], ["--rewind"]], ids=["full trace", "rewind"])
def test_divergence(runs, options):
    outlier = runs.script(*options, "divergence.py", "outlier")
    assert "the batch of step 31 has an outlier: row 5 of `x`" in outlier.out
    penalty = runs.script(*options, "divergence.py")
    assert "one term of the loss, `3 * model[4].weight.pow(2).sum()`" in penalty.out
    for run in (outlier, penalty):
        assert run.status == 1 and "learning rate" not in run.out


def torchrun(runs, *arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    ours = ["-m", "pytest_autograd", "--report=report.json"]
    return runs.python(*launcher, *ours, *arguments, GLOO_SOCKET_IFNAME="lo")


@pytest.mark.parametrize("way, is_skipped", [("scaler", True), ("closure", False)])
def test_two_ranks_agree(runs, way, is_skipped):
    run = torchrun(runs, "--rewind", "with_ranks.py", way)
    assert (run.status == 0, run.causes) == (is_skipped, CAUSE), run.out
    assert run.findings[0]["step"] == 26 and "a fault of its own" not in run.out
    assert run.findings[0]["rank"] == 1 and "row 0 of the batch (index 801 " in run.out
    assert (runs.folder / "checkpoint").exists() == is_skipped


def test_spawned_ranks_rewind_and_resume_together(runs):
    def run(option, meeting):
        file = str(runs.folder / meeting)
        return runs.script(option, "with_ranks.py", "plain", file, GLOO_SOCKET_IFNAME="lo")

    first = run("--snapshot=bad.pt", "first")
    assert (first.status, first.causes) == (1, CAUSE), first.out
    assert (runs.folder / "bad.pt.rank1").exists()
    again = run("--resume=bad.pt", "again")
    assert (again.status, again.causes) == (1, CAUSE), again.out
    assert again.findings[0]["step"] == 26 and "(index 801 " in again.out


def test_compiled_code_stays_compiled(runs):
    run = runs.script("--rewind", "with_compiled_model.py", "400")
    assert (run.status, run.causes) == (1, CAUSE), run.out
    assert "27 compiled runs" in run.out


def test_the_debugger_stops_in_the_step_that_is_run_again(runs):
    commands = "p 'smallest', y.abs().min().item()\nq\n"
    run = runs.script("--rewind", "--debug", "with_dataloader.py", stdin=commands)
    assert run.status == 1 and "('smallest', 0.0)" in run.out, run.out


def test_a_step_waits_for_the_device_at_most_three_times(runs):
    library = devices.build("fakegpu", runs.folder)
    shutil.copy(devices.FOLDER / "fgpu.py", runs.folder)
    run = runs.script("--rewind", "on_a_device.py", FGPU_LIBRARY=str(library))
    assert run.status == 0 and "a fault of its own" not in run.out, run.out
    assert 1 <= int(re.search(r"syncs: (\d+)", run.out)[1]) <= 3


def test_a_fused_optimizer_under_a_scaler(torch):
    model, scaler = make_model(torch), torch.amp.GradScaler("cpu", init_scale=2.0**127)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def run():
        for x, y in make_loader(torch, size=400, bad=301):
            optimizer.zero_grad()
            scaler.scale(loss_of(model, x, y) / 100).backward()
            scaler.step(optimizer)
            scaler.update()

    with pytest_autograd.watch(rewind=True) as block:
        run()
    assert [(each.severity, names_the_cause(each)) for each in block.findings] == [
        ("warning", True)
    ]
    assert all(each.isfinite().all() for each in model.parameters())


def test_lightning_goes_on_after_its_scaler_has_skipped_a_step(runs):
    run = runs.script("--rewind", "with_mixed_precision.py")
    assert (run.status, run.causes) == (0, CAUSE), run.out
    assert "finite: True 40" in run.out


@pytest.mark.parametrize("compiled", ["the method", "a function that calls it"])
def test_a_compiled_optimizer_step(torch, compiled):
    model = make_model(torch)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    function = optimizer.step if compiled == "the method" else lambda: optimizer.step()
    step, seen = torch.compile(function, backend="eager"), []

    def run():
        for x, y in make_loader(torch):
            seen.append(x)
            optimizer.zero_grad()
            loss_of(model, x, y).backward()
            step()

    assert names_the_cause(finding_of(run)) and len(seen) <= 16


def test_nothing_is_read_during_a_capture(torch, monkeypatch, capsys):
    """There is no GPU, so the capture is imitated."""
    model, scaler = make_model(torch), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    with pytest_autograd.watch(rewind=True) as block:
        for step, (x, y) in enumerate(make_loader(torch, bad=None)):
            if step == 15:
                monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
                monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
                scaler.get_scale = lambda: pytest.fail("this waits for the device")
            optimizer.zero_grad()
            scaler.scale(loss_of(model, x, y)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert not block.findings and "captured CUDA graph were not watched" in capsys.readouterr().err


def test_a_module_draws_from_a_second_gpu(torch, monkeypatch):
    """Generators of the CPU stand in for those of two GPUs."""
    generators = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    del generators  # As a variable, they would count as the program's own.

    class Noisy(torch.nn.Linear):
        def forward(self, x):
            noise = torch.rand(4, generator=torch.cuda.default_generators[1])
            return super().forward(x * (noise - 0.002).log())  # the cause

    model = Noisy(4, 1)
    batches = ((torch.randn(2, 4), None) for _ in range(3000))
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    finding = finding_of(lambda: train(model, optimizer, batches, lambda m, x, _: m(x).mean()))
    assert names_the_cause(finding) and finding.step > 10


def test_parameters_can_be_swapped(torch, request):
    request.addfinalizer(lambda: torch.__future__.set_swap_module_params_on_conversion(False))
    torch.__future__.set_swap_module_params_on_conversion(True)
    model = make_model(torch)
    optimizer = torch.optim.Adam(model.parameters())

    def run():
        train(model, optimizer, make_loader(torch, bad=None))
        model.load_state_dict(model.state_dict())
        train(model, optimizer, make_loader(torch))

    assert names_the_cause(finding_of(run))


def test_an_evaluation_with_workers_holds_no_files_open(torch):
    """Each tensor from a worker holds a file descriptor."""
    model, counts = make_model(torch), []
    with pytest_autograd.watch(rewind=True):
        train(model, torch.optim.Adam(model.parameters()), make_loader(torch, bad=None))
        total = 0
        for x, y in make_loader(torch, size=800, bad=None, num_workers=1):
            with torch.no_grad():
                total += (model.eval()(x)[:, 0] - y).square().sum()
            counts.append(len(os.listdir("/dev/fd")))
    assert max(counts) - min(counts) < 20
