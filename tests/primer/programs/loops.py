"""The training loop that the programs share, where a library brings none."""

import torch
from torch import nn

STEPS = 20


def fit(model, loss_of, rate=1e-3):
    """Train as most scripts do: with a warm-up, a clip, and an evaluation now and then."""
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=5)
    model.train()
    for step in range(STEPS):
        loss_of().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 6 == 5:
            model.eval()
            with torch.no_grad():
                loss_of()
            model.train()
