"""padding-in-loss: attention masks the padding, but the loss counts it."""

import autograd_core as torch
import autograd_core.nn.functional as F
from autograd_core import nn


def train(filler):
    torch.manual_seed(0)
    embed, head = nn.Embedding(20, 8), nn.Linear(8, 4)
    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    optimizer = torch.optim.Adam(nn.ModuleList([embed, block, head]).parameters())
    padded = torch.arange(10) >= torch.tensor([[10], [4], [7], [3]])
    for _ in range(20):
        words = torch.randint(1, 20, (4, 10)).masked_fill(padded, 0)
        tags = (words % 4).masked_fill(padded, filler)
        logits = head(block(embed(words), src_key_padding_mask=padded))
        optimizer.zero_grad()
        F.cross_entropy(logits.flatten(0, 1), tags.flatten()).backward()
        optimizer.step()


def test_fault():
    train(filler=0)


def test_fix():
    train(filler=-100)
