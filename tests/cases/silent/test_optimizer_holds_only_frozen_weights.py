"""no-gradient: a wrong flag freezes the new head, the optimizer's only weights, so no step changes anything."""

import torch
from torch import nn


def test_fine_tuning():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))
    optimizer = torch.optim.Adam(model[3].parameters())
    model[0].requires_grad_(False)
    for weight in model[3].parameters():
        weight.requires_grad = False  # <- cause
    start = [weight.detach().clone() for weight in model.parameters()]
    for _ in range(20):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.randn(8, 4)), torch.randint(3, (8,))).backward()
        optimizer.step()
    assert all(map(torch.equal, start, model.parameters()))
