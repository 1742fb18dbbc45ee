"""unused-loss: the relative loss is overwritten by a leftover line before anything reads it, so it never trains."""

import torch
import torch.nn.functional as F
from torch import nn


def test_generator():
    torch.manual_seed(0)
    generator, critic = nn.Linear(2, 4), nn.Linear(4, 1)
    optimizer = torch.optim.Adam(generator.parameters())
    ones = torch.ones(8, 1)
    for _ in range(20):
        real, fake = torch.randn(8, 4), generator(torch.randn(8, 2))
        loss = F.binary_cross_entropy_with_logits(
            critic(fake) - critic(real).detach(), ones
        )  # <- cause
        loss = F.binary_cross_entropy_with_logits(critic(fake), ones)  # <- cause
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss.isfinite()
