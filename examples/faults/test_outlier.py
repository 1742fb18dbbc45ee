"""divergence: one sample is in the wrong unit, and the model never recovers from its batch."""

import autograd_core as torch
from autograd_core import nn
from autograd_core.utils.data import DataLoader


def train(drops_outliers):
    torch.manual_seed(0)
    lengths = torch.rand(240, 3)
    lengths[165] *= 1000
    if drops_outliers:
        lengths = lengths[lengths.amax(1) < 10]
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for batch in DataLoader(lengths, 8):
        optimizer.zero_grad()
        (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()


def test_fault():
    train(drops_outliers=False)


def test_fix():
    train(drops_outliers=True)
