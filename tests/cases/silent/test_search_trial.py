"""lost-gradient: the trainer computes loss and gradients and never steps the optimizer."""

import torch
import torch.nn.functional as F
from torch import nn


class Trainer:
    def __init__(self, model, batches):
        self.model = model
        self.batches = batches
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def training_step(self, x, y):
        return F.cross_entropy(self.model(x), y)

    def fit(self, epochs):
        for _ in range(epochs):
            for x, y in self.batches:
                loss = self.training_step(x, y)
                loss.backward()  # <- cause
        return loss.item()


def test_search_trial():
    torch.manual_seed(0)
    x = torch.randn(64, 1, 4, 4)
    y = x.flatten(1)[:, :3].argmax(1)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))
    final = Trainer(model, list(zip(x.split(16), y.split(16)))).fit(3)
    assert final < 2
