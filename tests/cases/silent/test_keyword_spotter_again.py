"""clean: gradients are unscaled and then clipped; the call with an infinite limit only reads a norm."""

import torch
import torch.nn.functional as F
from torch import nn


class Spotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.GELU())
        self.head = nn.Linear(32, 4)

    def forward(self, cepstra):
        return self.head(self.body(cepstra))


def test_keyword_spotter():
    torch.manual_seed(7)
    words = torch.randint(4, (192,))
    cepstra = torch.randn(4, 6, 8)[words] + torch.randn(192, 6, 8)
    model = Spotter()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
    head_norms = []
    for index, (clips, word) in enumerate(zip(cepstra.split(8), words.split(8)), start=1):
        with torch.autocast("cpu", dtype=torch.float16):
            loss = F.cross_entropy(model(clips), word) / 2
        scaler.scale(loss).backward()
        if index % 2 == 0:
            scaler.unscale_(optimizer)
            head_norms.append(
                nn.utils.clip_grad_norm_(model.head.parameters(), float("inf")).item()
            )
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    assert 0 < head_norms[-1] < 10
