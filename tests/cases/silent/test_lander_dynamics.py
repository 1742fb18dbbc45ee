"""repeated-batch: the replay memory holds one reused list many times, so all rows are the last episode."""

# PyTorch only
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Collector:
    def __init__(self, rng):
        self.rng, self.episode, self.memory = rng, [], []

    def play(self):
        self.episode.clear()  # <- cause
        height, speed = self.rng.uniform(0.5, 1.5), self.rng.normal(0, 0.3)
        for _ in range(6):
            thrust = self.rng.uniform(0, 1)
            change = 0.8 * thrust - 0.4 - 0.2 * speed
            self.episode.append([height, speed, thrust, change])
            height, speed = height + 0.1 * speed, speed + change
        self.memory.append(self.episode)  # <- cause

    def sample(self, count):
        chosen = self.rng.choice(len(self.memory), count, replace=False)
        return torch.tensor([self.memory[i] for i in chosen], dtype=torch.float32)  # <- cause


def test_lander_dynamics():
    torch.manual_seed(16)
    collector = Collector(np.random.default_rng(16))
    model = nn.Sequential(nn.Linear(3, 24), nn.Tanh(), nn.Linear(24, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(12):
        collector.play()
    for _ in range(16):
        collector.play()
        episodes = collector.sample(8)
        loss = F.mse_loss(model(episodes[..., :3]), episodes[..., 3:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert torch.isfinite(loss)
