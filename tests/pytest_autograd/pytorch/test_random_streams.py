"""Two CPU generators stand in for those of two GPUs."""

import pytest
import torch

from autograd_diagnosis.trace.random_state import RandomStreams
from pytest_autograd.engines.pytorch.engine import TorchExtras


def start_gpus(monkeypatch):
    gpus = torch.Generator().manual_seed(1), torch.Generator().manual_seed(2)
    monkeypatch.setattr(torch.cuda, "default_generators", gpus)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    return gpus


def draw(generators):
    return [torch.rand(2, generator=each).tolist() for each in generators]


@pytest.fixture
def streams():
    return RandomStreams(TorchExtras())


def test_every_device_is_put_back(streams, monkeypatch):
    generators = [torch.default_generator, *start_gpus(monkeypatch)]
    draw(generators)
    state = streams.read()
    expected = draw(generators)
    streams.restore(state)
    assert draw(generators) == expected


def test_a_device_that_started_later_goes_back_to_its_seed(streams, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    state = streams.read()
    assert "cuda:0" not in state["engine"]
    gpus = start_gpus(monkeypatch)
    expected = draw(gpus)
    streams.restore(state)
    assert draw(gpus) == expected


@pytest.mark.parametrize("current", [0, 1])
def test_a_snapshot_that_has_only_the_current_gpu(streams, monkeypatch, current):
    gpu = start_gpus(monkeypatch)[current]
    draw([gpu])
    stored = streams.read() | {"engine": {"cpu": torch.get_rng_state(), "cuda": gpu.get_state()}}
    expected = draw([gpu])
    streams.restore(stored)
    assert draw([gpu]) == expected
