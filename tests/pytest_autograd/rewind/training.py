"""A small training job, in which one sample has a target of 0."""

import linecache
import traceback

import pytest

import pytest_autograd
from autograd_diagnosis.trace.collector import Collector

BAD_SAMPLE = 101  # In order and in batches of 8, it is row 5 of batch 13.


def make_model(torch, width=8):
    nn = torch.nn
    return nn.Sequential(
        nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, 1)
    )


def make_data(torch, size=160, bad=BAD_SAMPLE):
    x = torch.randn(size, 4)
    y = x[:, 0].abs() + 2
    if bad is not None:
        y[bad] = 0
    return x, y


def make_loader(torch, size=160, bad=BAD_SAMPLE, **options):
    data = torch.utils.data
    return data.DataLoader(data.TensorDataset(*make_data(torch, size, bad)), 8, **options)


def loss_of(model, x, y):
    scale = y.log()  # the cause
    return ((model(x).squeeze(-1) - y) ** 2 * scale).mean()


def train(model, optimizer, batches, loss_of=loss_of):
    for x, y in batches:
        optimizer.zero_grad()
        loss_of(model, x, y).backward()
        optimizer.step()


def finding_of(run, **options):
    """Run under `watch`, which has to end the block with one finding."""
    block = pytest_autograd.watch(**(options or {"rewind": True}))
    with pytest.raises(pytest_autograd.AutogradError) as raised, block:
        run()
    assert block.findings == [raised.value.finding]
    return raised.value.finding


def names_the_cause(finding):
    return linecache.getline(finding.cause.path, finding.cause.line).endswith("# the cause\n")


def notes(finding):
    return "\n".join(finding.notes)


def state_of(model):
    return {name: value.tolist() for name, value in model.state_dict().items()}


@pytest.fixture(autouse=True)
def raise_internal_faults(monkeypatch):
    """Users get a warning about these, which a test would overlook."""

    def fault(collector, error):
        pytest.fail("".join(traceback.format_exception(error)))

    monkeypatch.setattr(Collector, "fault", fault)
