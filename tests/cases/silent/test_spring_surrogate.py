"""clean: the call after the step has a huge limit and only reads the norm, which the stop rule uses."""

import torch
import torch.nn.functional as F
from torch import nn


def simulate(count):
    state = torch.rand(count, 3) * 2 - 1
    position, speed, stiffness = state.unbind(1)
    force = -(2 + stiffness) * position - 0.3 * speed
    return state, torch.stack([speed, force], dim=1)


def test_spring_surrogate():
    torch.manual_seed(4)
    model = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    norms = []
    for step in range(40):
        state, derivative = simulate(64)
        optimizer.zero_grad()
        loss = F.mse_loss(model(state), derivative)
        loss.backward()
        optimizer.step()
        norms.append(float(nn.utils.clip_grad_norm_(model.parameters(), 1e9)))
        if step >= 10 and max(norms[-3:]) < 0.15 * norms[0]:
            break
    assert norms[-1] < norms[0]
