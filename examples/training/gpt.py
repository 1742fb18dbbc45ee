"""Train a GPT with tied weights, gradient accumulation and a cosine schedule, and sample from it.

Run it with `python examples/training/gpt.py`. It runs on PyTorch too: change the import.
"""

import math
import os

import autograd_core as torch
from autograd_core import nn
from autograd_core.distributed import init_process_group
from autograd_core.nn import functional as F
from autograd_core.nn.parallel import DistributedDataParallel

TEXT = "one step back along the chain, and each weight learns its share of blame. " * 2
LETTERS = sorted(set(TEXT))
CONTEXT, WIDTH, HEADS, MICRO_BATCHES = 16, 32, 4, 2
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        parts = self.qkv(self.norm1(x)).split(WIDTH, dim=2)
        q, k, v = (each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters = nn.Embedding(len(LETTERS), WIDTH)
        self.places = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, len(LETTERS), bias=False)
        self.head.weight = self.letters.weight
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.05)

    def forward(self, letters):
        places = torch.arange(letters.size(1), device=letters.device)
        return self.head(self.blocks(self.letters(letters) + self.places(places)))

    @torch.no_grad()
    def generate(self, letters, count, top_k=3):
        for _ in range(count):
            logits = self(letters[:, -CONTEXT:])[:, -1]
            logits[logits < logits.topk(top_k).values[:, [-1]]] = -math.inf
            letters = torch.cat([letters, torch.multinomial(logits.softmax(-1), 1)], dim=1)
        return letters


def train(steps):
    """Return the loss of each step."""
    torch.manual_seed(0)
    text = torch.tensor([LETTERS.index(letter) for letter in TEXT], device=DEVICE)
    model = gpt = GPT().to(DEVICE)
    if "RANK" in os.environ:
        init_process_group("gloo")
        model = DistributedDataParallel(gpt)
    groups = [
        {"params": [each for each in model.parameters() if each.dim() >= 2], "weight_decay": 0.1},
        {"params": [each for each in model.parameters() if each.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    losses = []
    for step in range(steps):
        warm_up, decay = min((step + 1) / 5, 1), 0.6 + 0.4 * math.cos(math.pi * step / steps)
        for group in optimizer.param_groups:
            group["lr"] = 1e-2 * warm_up * decay
        total = 0.0
        for _ in range(MICRO_BATCHES):
            starts = torch.randint(len(text) - CONTEXT, (8,))
            windows = torch.stack([text[start : start + CONTEXT + 1] for start in starts])
            logits = model(windows[:, :-1])
            loss = F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten()) / MICRO_BATCHES
            loss.backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(total)
    print("".join(LETTERS[each] for each in gpt.generate(text[None, :4], 40)[0].tolist()))
    return losses


if __name__ == "__main__":
    for step, loss in list(enumerate(train(101)))[::10]:
        print(f"step {step:3}  loss {loss:.4f}")
