"""no-gradient: the proposal layer reaches the loss only through a detach; a later detach of the refined boxes is not the cut."""

import torch
from torch import nn


def test_two_stages():
    torch.manual_seed(0)
    propose, refine, head = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 4)
    optimizer = torch.optim.Adam(nn.ModuleList([propose, refine, head]).parameters())
    for _ in range(20):
        boxes = propose(torch.randn(8, 3)).detach()  # <- cause
        outputs = []
        for _layer in range(2):
            hidden = refine(boxes)
            moved = (head(hidden) + boxes).sigmoid()
            boxes = moved.detach()
            outputs.append(head(hidden) + boxes)
        optimizer.zero_grad()
        torch.stack(outputs).square().mean().backward()
        optimizer.step()
    assert propose.weight.grad is None
