"""uneven-accumulation: short and long replies get the same weight in a step."""

import autograd_core as torch
import autograd_core.nn.functional as F
from autograd_core import nn


def train(weights_by_length):
    torch.manual_seed(0)
    model = nn.Linear(8, 5)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(20):
        lengths = [2 + step % 3, 24, 9, 14]
        for length in lengths:
            loss = F.cross_entropy(model(torch.randn(length, 8)), torch.randint(5, (length,)))
            weight = length / sum(lengths) if weights_by_length else 1 / 4
            (weight * loss).backward()
        optimizer.step()
        optimizer.zero_grad()


def test_fault():
    train(weights_by_length=False)


def test_fix():
    train(weights_by_length=True)
