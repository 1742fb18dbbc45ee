"""ineffective-clip: the clip comes before backward."""

import autograd_core as torch
from autograd_core import nn


def train(clips_late):
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in torch.randn(20, 8, 3):
        optimizer.zero_grad()
        if not clips_late:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        (model(batch) - 5).square().mean().backward()
        if clips_late:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


def test_fault():
    train(clips_late=False)


def test_fix():
    train(clips_late=True)
