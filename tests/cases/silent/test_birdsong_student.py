"""clean: log_softmax output suits kl_div, and cross_entropy's second log_softmax leaves it unchanged."""

import torch
import torch.nn.functional as F
from torch import nn


def listener(width):
    return nn.Sequential(
        nn.Conv1d(8, width, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(width, 6),
        nn.LogSoftmax(1),
    )


def test_birdsong_student():
    torch.manual_seed(0)
    calls = torch.randn(6, 8, 1)
    teacher, student = listener(24), listener(10)
    teacher.requires_grad_(False).eval()
    optimizer = torch.optim.Adam(student.parameters(), lr=2e-2)
    losses = []
    student.train()
    for _ in range(18):
        species = torch.randint(6, (24,))
        mels = calls[species] + torch.randn(24, 8, 14)
        with torch.no_grad():
            soft_targets = teacher(mels)
        log_probs = student(mels)
        hard = F.cross_entropy(log_probs, species, label_smoothing=0.05)
        soft = F.kl_div(log_probs, soft_targets, reduction="batchmean", log_target=True)
        optimizer.zero_grad()
        (hard + 0.2 * soft).backward()
        optimizer.step()
        losses.append(hard.item())
    assert losses[-1] < losses[0]
