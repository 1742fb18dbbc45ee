"""A model that trains, but badly. Run it with `autograd-run --describe describe.py`."""

import autograd_core as torch
import autograd_core.nn.functional as F
from autograd_core import nn

torch.manual_seed(0)
model = nn.ModuleDict(
    {"body": nn.Linear(16, 64), "drop": nn.Dropout(0.1), "head": nn.Linear(64, 4)}
)
model.body.requires_grad_(False)
optimizer = torch.optim.AdamW(model.head.parameters(), lr=0.03)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 60, eta_min=1e-4)

for _ in range(60):
    for x in torch.randn(4, 8, 16):
        y = x[:, :4].argmax(1)
        out = model.head(model.drop(model.body(x)))
        task = F.cross_entropy(out, y)
        size = out.square().mean()
        balance = out.softmax(1).mean(0).var()
        loss = task + (0.01 + size)  # It was meant to be `0.01 * size`, and to have `balance`.
        (loss / 4).backward()
        logged = {"task": task.item(), "size": size.item(), "balance": balance.item()}
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
