"""`--snapshot` and `--resume`."""

import collections
import errno
import itertools
from pathlib import Path

import numpy as np
import pytest

import pytest_autograd
from pytest_autograd.rerun.rewind.packing import PackingError, pack, unpack
from tests.pytest_autograd.rewind.training import (
    finding_of,
    loss_of,
    make_loader,
    make_model,
    names_the_cause,
    state_of,
    train,
)

SCRIPT = """
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    x, y = torch.randn(400, 4), torch.rand(400) + 1
    y[197] = 0
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for inputs, targets in DataLoader(TensorDataset(x, y), 8):
        optimizer.zero_grad()
        scale = targets.log()
        ((model(inputs).squeeze(-1) - targets) ** 2 * scale).mean().backward()
        optimizer.step()
    torch.save(model.state_dict(), "checkpoint")
"""
Pair = collections.namedtuple("Pair", "left right")


def job(torch, width=8, loss_of=loss_of, **options):
    model = make_model(torch, width)
    optimizer = torch.optim.Adam(model.parameters())
    return model, lambda: train(model, optimizer, make_loader(torch, **options), loss_of)


def test_another_process_gives_the_same_finding(project, torch):
    engine = "torch" if torch.__name__ == "torch" else "bundled"
    project.write("train.py", SCRIPT, engine)
    first = project.script("--rewind", "--snapshot=bad.pt", "train.py")
    assert (first.status, first.causes) == (1, [("nan-forward", 11)])
    assert "before step 25 is in" in first.out and not (project.folder / "checkpoint").exists()
    again = project.script("--resume=bad.pt", "--debug", "train.py")
    assert again.status == 1
    for field in ("message", "spans", "notes", "step"):
        assert again.findings[0][field] == first.findings[0][field]

    project.write("train.py", SCRIPT.replace("8", "6"), engine)
    other = project.script("--resume=bad.pt", "train.py")
    assert other.status == 2 and "belongs to another model" in other.out
    assert "Traceback" not in other.out


def test_the_state_is_that_before_the_step(torch):
    def seeded_job():
        torch.manual_seed(0)
        model = make_model(torch)
        return model, torch.optim.Adam(model.parameters()), make_loader(torch)

    expected, optimizer, loader = seeded_job()
    train(expected, optimizer, itertools.islice(loader, 12))
    first = finding_of(lambda: train(*seeded_job()), snapshot="bad.pt")
    saved = torch.load("bad.pt", weights_only=True)
    assert (saved["version"], saved["step"]) == (1, 13)
    assert float(saved["optimizers"][0]["state"][0]["step"]) == 12
    tensors = {**saved["weights"], **saved["others"]}
    for name, values in state_of(expected).items():
        assert tensors[f"`{name}` of model 1"].tolist() == values

    _, run = job(torch, bad=None)  # Only the snapshot has the bad batch.
    again = finding_of(run, resume="bad.pt")
    assert (again.spans[0].label, again.notes, again.step) == (
        first.spans[0].label,
        first.notes,
        13,
    )


def test_a_fix_is_tried_and_training_goes_on(torch, capsys):
    finding_of(job(torch)[1], snapshot="bad.pt")
    saved = torch.load("bad.pt")["weights"]["`0.weight` of model 1"]
    fixed, run = job(torch, loss_of=lambda model, x, y: loss_of(model, x, y + 1))
    with pytest_autograd.watch(resume="bad.pt") as block:
        run()
    assert not block.findings and "of step 13 are finite now" in capsys.readouterr().err
    assert 0 < (fixed[0].weight - saved).abs().max() < 0.05


def test_a_program_that_fails_on_its_own_is_explained_and_saved(torch, capsys):
    def checked_loss(model, x, y):
        loss = loss_of(model, x, y)
        if not loss.isfinite():
            raise FloatingPointError
        return loss

    with pytest.raises(FloatingPointError) as raised, pytest_autograd.watch(snapshot="bad.pt"):
        job(torch, loss_of=checked_loss)[1]()
    assert names_the_cause(raised.value.finding) and "before step 13" in capsys.readouterr().err
    with pytest.raises(FloatingPointError) as raised, pytest_autograd.watch(resume="bad.pt"):
        job(torch, loss_of=checked_loss, bad=None)[1]()
    assert names_the_cause(raised.value.finding)


def test_bad_files_get_clear_errors(torch):
    finding_of(job(torch)[1], snapshot="bad.pt")
    whole = Path("bad.pt").read_bytes()
    for size in (0, 10, len(whole) // 2, len(whole) - 1):
        Path("cut.pt").write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            pytest_autograd.watch(resume="cut.pt")
    torch.save({**torch.load("bad.pt"), "version": 2}, "newer.pt")
    torch.save({"weight": torch.ones(1)}, "weights.pt")
    for file, words in ("newer.pt", "version 2"), ("weights.pt", "not a snap"), ("no", "No such"):
        with pytest.raises(ValueError, match=words):
            pytest_autograd.watch(resume=file)
    with pytest.raises(ValueError, match="is a folder"):
        pytest_autograd.watch(snapshot=".")
    block = pytest_autograd.watch(resume="bad.pt")
    with pytest.raises(ValueError, match=r"another model: `0.weight` .* \[8, 4\] in it"), block:
        job(torch, width=5)[1]()


def test_a_full_disk_loses_neither_the_finding_nor_the_old_file(torch, monkeypatch, capsys):
    def save(data, stream):
        stream.write(b"the first part")
        raise OSError(errno.ENOSPC, "No space left on device")

    finding_of(job(torch)[1], snapshot="bad.pt")
    older = Path("bad.pt").read_bytes()
    monkeypatch.setattr(torch, "save", save)
    assert names_the_cause(finding_of(job(torch)[1], snapshot="bad.pt"))
    assert "bad.pt: No space left on device" in capsys.readouterr().err
    assert Path("bad.pt").read_bytes() == older and not list(Path().glob(".*.tmp"))


def test_batches_of_many_types_are_saved_as_plain_data(torch):
    record = collections.UserDict(ids=torch.arange(3))
    batch = [Pair(np.arange(6).reshape(2, 3), np.float32(2)), record, ("text", 2**100)]
    torch.save(pack(batch, torch), "batch.pt")
    pair, record, plain = unpack(torch.load("batch.pt", weights_only=True))
    assert (pair.left.tolist(), pair.right, plain) == ([[0, 1, 2], [3, 4, 5]], 2, batch[2])
    assert type(record) is collections.UserDict and record["ids"].tolist() == [0, 1, 2]
    with pytest.raises(PackingError, match="a function cannot be saved"):
        pack([lambda: None], torch)
