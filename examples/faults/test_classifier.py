"""loss-input: cross_entropy applies a softmax of its own."""

import autograd_core as torch
import autograd_core.nn.functional as F
from autograd_core import nn


def on_probabilities(logits, labels):
    return F.cross_entropy(logits.softmax(1), labels)


def train(objective):
    model = nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        objective(model(torch.randn(8, 4)), torch.randint(3, (8,))).backward()
        optimizer.step()


def test_fault():
    train(on_probabilities)


def test_fix():
    train(F.cross_entropy)
