"""A step's record tells of the modes, the schedulers and the clips."""

import pytest
import torch

import autograd_core
import pytest_autograd
from autograd_diagnosis.history.record import ModeRecord
from autograd_diagnosis.trace.step_recorder import StepRecorder


@pytest.mark.parametrize("engine", [torch, autograd_core], ids=["torch", "bundled"])
def test_record_of_the_loop(engine, monkeypatch):
    records, nn = [], engine.nn
    monkeypatch.setattr(StepRecorder, "after_step", lambda _, step: records.append(step.record))
    with pytest_autograd.watch():
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.1), nn.Dropout(0))
        model[1].eval()
        optimizer = engine.optim.SGD(model.parameters(), lr=0.1)
        scheduler = engine.optim.lr_scheduler.StepLR(optimizer, 5)
        for limit in (1e-3, 1e3):
            optimizer.zero_grad()
            model(engine.randn(8, 3)).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), limit)
            optimizer.step()
            scheduler.step()
            scheduler.step()
    assert [each.scheduler_steps for each in records] == [{}, {"StepLR": 2}]
    clips = [(clip.limit, clip.was_active) for each in records for clip in each.clips]
    assert clips == [(1e-3, True), (1e3, False)]
    assert records[1].modes == ModeRecord(2, 1, 1, 0, 1, 1)
