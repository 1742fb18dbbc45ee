"""wrong-schedule: the scheduler comes from a second factory call and drives an optimizer nobody steps."""

# PyTorch only
import torch
import torch.nn.functional as F
from torch import nn


class ArmPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(10, 32), nn.Mish(), nn.Linear(32, 3))

    def forward(self, observation):
        return self.net(observation)

    def configure(self, steps):
        optimizer = torch.optim.AdamW(self.parameters(), lr=1e-2)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)  # <- cause
        return {"optimizer": optimizer, "scheduler": scheduler}


def test_arm_policy():
    torch.manual_seed(8)
    observations = torch.randn(320, 10)
    actions = (observations @ torch.randn(10, 3) / 3).tanh()
    policy = ArmPolicy()
    optimizer = policy.configure(20)["optimizer"]
    scheduler = policy.configure(20)["scheduler"]  # <- cause
    losses = []
    for observation, action in zip(observations.split(16), actions.split(16)):
        loss = F.smooth_l1_loss(policy(observation), action)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()  # <- cause
        losses.append(loss.item())
    assert losses[-1] < losses[0]
