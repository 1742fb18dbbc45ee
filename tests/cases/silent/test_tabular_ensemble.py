"""ineffective-clip: the clip runs before backward, when there are no gradients yet."""

# PyTorch only
import torch
import torch.nn.functional as F
from torch import nn


class Ensemble(nn.Module):
    def __init__(self, features=8, members=4, width=32):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(members, features).sign())
        self.body = nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, rows):
        return self.body(rows[:, None] * self.scale).squeeze(-1)


def test_tabular_ensemble():
    torch.manual_seed(0)
    rows = torch.randn(128, 8)
    price = 3 * rows[:, 0] - 2 * rows[:, 1].abs() + 2
    model = Ensemble()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(3):
        for index in torch.randperm(len(rows)).split(16):
            optimizer.zero_grad()
            members = model(rows[index])
            loss = F.mse_loss(members, price[index, None].expand_as(members))
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # <- cause
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert sum(losses[-8:]) < sum(losses[:8])
