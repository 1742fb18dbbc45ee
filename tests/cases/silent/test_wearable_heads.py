"""clean: the three passes of a step are separate tasks, each with its own head, batch size and weight."""

import torch
import torch.nn.functional as F
from torch import nn

TASKS = {"activity": (5, 24, 1.0), "posture": (3, 10, 0.5), "stumble": (2, 6, 0.25)}


class SensorNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Conv1d(6, 16, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()
        )
        self.heads = nn.ModuleDict({name: nn.Linear(16, spec[0]) for name, spec in TASKS.items()})

    def forward(self, signal, task):
        return self.heads[task](self.trunk(signal))


def test_wearable_heads():
    torch.manual_seed(0)
    patterns = {name: torch.randn(spec[0], 6, 1) for name, spec in TASKS.items()}
    model = SensorNet()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    history = {name: [] for name in TASKS}
    for _ in range(14):
        optimizer.zero_grad()
        for name, (classes, batch_size, weight) in TASKS.items():
            labels = torch.randint(classes, (batch_size,))
            signal = patterns[name][labels] + torch.randn(batch_size, 6, 16)
            loss = F.cross_entropy(model(signal, name), labels)
            (weight * loss).backward()
            history[name].append(loss.item())
        optimizer.step()
    assert history["activity"][-1] < history["activity"][0]
