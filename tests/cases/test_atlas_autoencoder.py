"""backward-error: a custom Function with two inputs returns one gradient."""

import torch
import torch.nn.functional as F
from torch import nn


class ApplyAtlas(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, allowed):
        ctx.save_for_backward(allowed)
        return logits.masked_fill(~allowed, -20.0)

    @staticmethod
    def backward(ctx, grad):
        (allowed,) = ctx.saved_tensors
        return grad * allowed  # <- cause


def test_atlas_autoencoder():
    torch.manual_seed(0)
    encoder, decoder = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 1, 3, padding=1)
    allowed = torch.rand(1, 4, 8, 8) > 0.2
    opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2)
    for _ in range(8):
        scan = torch.rand(2, 1, 8, 8)
        labels = ApplyAtlas.apply(encoder(scan), allowed).softmax(1)
        loss = F.mse_loss(decoder(labels), scan)
        opt.zero_grad()
        loss.backward()
        opt.step()
    assert torch.isfinite(loss)
