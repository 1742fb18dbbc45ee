"""Prints each step's waits for the device, with the checks of the objective and without them."""

import fgpu
import torch
import torch.nn.functional as F
from torch import nn

from pytest_autograd import watch
from pytest_autograd.run import runner

KINDS = {"wrong-mode", "uneven-accumulation", "unused-loss", "loss-input"}
KINDS |= {"padding-in-loss", "ineffective-clip", "wrong-schedule", "repeated-batch"}


def train():
    torch.manual_seed(0)
    embed, block = nn.Embedding(9, 8, padding_idx=0), nn.TransformerEncoderLayer(8, 2, 8, 0.0)
    model = nn.ModuleList([embed, block, nn.Linear(8, 9)]).to("fgpu")
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    schedule, counts = torch.optim.lr_scheduler.StepLR(optimizer, 2), []
    for _ in range(6):
        tokens = torch.randint(1, 9, (2, 4, 7)) * (torch.arange(7) < torch.randint(2, 8, (2, 4, 1)))
        tokens, before = tokens.to("fgpu"), fgpu.syncs()
        for part in tokens:
            inputs, targets = part[:, :-1], part[:, 1:]
            logits = model[2](block(embed(inputs.T), src_key_padding_mask=inputs == 0))
            loss = F.cross_entropy(
                logits.permute(1, 2, 0), targets, ignore_index=0, reduction="sum"
            )
            (loss / (tokens[..., 1:] != 0).sum()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        counts.append(fgpu.syncs() - before)
    return counts


all_checks = runner.built_in_checks()
for checks in (all_checks, [each for each in all_checks if KINDS.isdisjoint(each.kinds)]):
    runner.built_in_checks = lambda checks=checks: checks
    with watch():
        print(train())
