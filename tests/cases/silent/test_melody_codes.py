"""clean: an autoencoder; the targets equal the input, but it all passes through one 6-number code."""

import torch
import torch.nn.functional as F
from torch import nn

NOTES, BEATS = 12, 12


class MelodyCoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(NOTES, 10)
        self.reader = nn.GRU(10, 20, batch_first=True)
        self.to_code = nn.Linear(20, 6)
        self.beat = nn.Parameter(0.5 * torch.randn(BEATS, 6))
        self.writer = nn.GRU(6, 20, batch_first=True)
        self.head = nn.Linear(20, NOTES)

    def forward(self, melody):
        _, summary = self.reader(self.embed(melody))
        code = self.to_code(summary[0])
        return self.head(self.writer(code.unsqueeze(1) + self.beat)[0])


def test_melody_codes():
    torch.manual_seed(0)
    tunes = torch.randint(NOTES, (6, BEATS))
    model = MelodyCoder()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    losses = []
    for _ in range(16):
        melody = tunes[torch.randint(6, (10,))]
        loss = F.cross_entropy(model(melody).transpose(1, 2), melody)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
