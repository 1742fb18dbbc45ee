"""wrong-mode: the model stays in eval mode after the first validation."""

import autograd_core as torch
from autograd_core import nn


def train(switches_back):
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.2), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        for batch in torch.randn(10, 8, 3):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            assert model(torch.randn(8, 3)).isfinite().all()
        if switches_back:
            model.train()


def test_fault():
    train(switches_back=False)


def test_fix():
    train(switches_back=True)
