"""mixed-samples: an LSTM without batch_first runs along the batch, and not along the words."""

import autograd_core as torch
import autograd_core.nn.functional as F
from autograd_core import nn


class Reader(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.lstm = nn.LSTM(4, 8, batch_first=batch_first)
        self.head = nn.Linear(8, 2)

    def forward(self, words):
        states, _ = self.lstm(words)
        return self.head(states[:, -1])


def train(batch_first):
    torch.manual_seed(0)
    model = Reader(batch_first)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for words in torch.randn(12, 5, 4).split(3):
        optimizer.zero_grad()
        F.cross_entropy(model(words), (words.sum((1, 2)) > 0).long()).backward()
        optimizer.step()


def test_fault():
    train(batch_first=False)


def test_fix():
    train(batch_first=True)
