"""repeated-batch: the model gets a batch that is left over from before the loop."""

import autograd_core as torch
from autograd_core import nn
from autograd_core.utils.data import DataLoader


def train(uses_batch):
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(torch.randn(160, 3), batch_size=8)
    sample = next(iter(loader))
    for batch in loader:
        optimizer.zero_grad()
        model(batch if uses_batch else sample).square().mean().backward()
        optimizer.step()


def test_fault():
    train(uses_batch=False)


def test_fix():
    train(uses_batch=True)
