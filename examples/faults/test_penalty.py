"""unused-loss: the second term replaces the first."""

import autograd_core as torch
import autograd_core.nn.functional as F
from autograd_core import nn


def replaced(output, target):
    total = 0.0
    total += F.mse_loss(output, target)
    total = 0.1 * output.abs().mean()
    return total / 2


def added(output, target):
    total = 0.0
    total += F.mse_loss(output, target)
    total += 0.1 * output.abs().mean()
    return total / 2


def train(objective):
    model = nn.Linear(3, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        objective(model(torch.randn(8, 3)), torch.randn(8, 2)).backward()
        optimizer.step()


def test_fault():
    train(replaced)


def test_fix():
    train(added)
