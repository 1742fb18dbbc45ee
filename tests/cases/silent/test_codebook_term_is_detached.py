"""no-gradient: the only term that should train the codebook detaches it; the straight-through detach is right."""

import torch
import torch.nn.functional as F
from torch import nn


def test_learnable_codebook():
    torch.manual_seed(0)
    encoder, book, decoder = nn.Linear(4, 3), nn.Embedding(6, 3), nn.Linear(3, 4)
    optimizer = torch.optim.Adam(nn.ModuleList([encoder, book, decoder]).parameters())
    for _ in range(20):
        x = torch.randn(8, 4)
        z = encoder(x)
        nearest = book(torch.cdist(z, book.weight).argmin(1))
        passed = z + (nearest - z).detach()
        pull = F.mse_loss(nearest.detach(), z)  # <- cause
        optimizer.zero_grad()
        (F.mse_loss(decoder(passed), x) + pull).backward()
        optimizer.step()
    assert book.weight.grad is None
