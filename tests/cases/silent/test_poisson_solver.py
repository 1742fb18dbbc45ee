"""clean: the collocation grid is the whole data set, built once and used whole at every step."""

import math

import torch
from torch import nn


def residual(model, grid):
    x = grid.clone().requires_grad_()
    u = x * (1 - x) * model(x)
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
    return curvature + math.pi * torch.sin(math.pi * x)


def test_poisson_solver():
    torch.manual_seed(20)
    grid = torch.linspace(0, 1, 32)[:, None]
    model = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    losses = []
    for _ in range(25):
        optimizer.zero_grad()
        loss = residual(model, grid).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.5 * losses[0]
