"""wrong-schedule: a cosine that is sized in epochs is stepped for each batch."""

import autograd_core as torch
from autograd_core import nn


def train(counts_steps):
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20 if counts_steps else 10)
    for _ in range(10):
        for batch in torch.randn(2, 8, 3):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            scheduler.step()


def test_fault():
    train(counts_steps=False)


def test_fix():
    train(counts_steps=True)
