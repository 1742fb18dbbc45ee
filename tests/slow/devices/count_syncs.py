"""Prints the reads that would wait for a GPU in each training step of a 12-layer encoder.

The first five steps are left out, as replay traces some of them.
"""

import json

import fgpu
import pytest
import torch
from torch import nn

LAYERS = 12


class MaskedAttention(nn.Module):
    """Attention as people write it by hand, so that the mask's infs are in plain sight."""

    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48)

    def forward(self, x):
        query, key, value = self.qkv(self.norm(x)).chunk(3, dim=-1)
        future = torch.ones(8, 8, dtype=torch.bool, device=x.device).triu(1)
        scores = (query @ key.transpose(1, 2)).masked_fill(future, float("-inf"))
        return x + scores.softmax(dim=-1) @ value


def build(name):
    if name == "masked by hand":
        model = nn.Sequential(*(MaskedAttention() for _ in range(LAYERS))).to("fgpu")
        return model, model
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False).to("fgpu")
    mask = torch.full((8, 8), float("-inf"), device="fgpu").triu(1) if name == "mask" else None
    return model, lambda x: model(x, mask=mask, is_causal=False)


@pytest.mark.parametrize("name", ["no mask", "mask", "masked by hand"])
def test_steps(name):
    torch.manual_seed(0)
    model, forward = build(name)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    x, counts = torch.randn(2, 8, 16).to("fgpu"), []
    for _ in range(8):
        before = fgpu.syncs()
        forward(x).pow(2).mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        counts.append(fgpu.syncs() - before)
    print("\nsyncs:", json.dumps([name, counts[5:]]))
