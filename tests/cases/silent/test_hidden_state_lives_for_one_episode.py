"""clean: the acting state keeps its graph only until the episode ends, so memory is bounded and does not grow."""

import torch
from torch import nn


def test_recurrent_policy():
    torch.manual_seed(0)
    cell = nn.GRUCell(3, 4)
    optimizer = torch.optim.Adam(cell.parameters())
    for _episode in range(4):
        state = torch.zeros(1, 4)
        for _segment in range(8):
            first, observation = state.detach(), torch.randn(1, 3)
            state = cell(observation, state)
            optimizer.zero_grad()
            cell(observation, first).square().mean().backward()
            optimizer.step()
    assert state.isfinite().all()
