"""padding-in-loss: the loss is already a scalar mean when the mask multiplies it, so padded steps count."""

import torch
import torch.nn.functional as F
from torch import nn

HORIZON = 10


class TrajectoryPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(5, 16)
        self.qkv = nn.Linear(16, 48, bias=False)
        self.head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 2))
        self.register_buffer("past", torch.ones(HORIZON, HORIZON, dtype=torch.bool).tril())

    def forward(self, states, valid):
        hidden = self.encode(states)
        query, key, value = self.qkv(hidden).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        visible = self.past & valid[:, None, None, :]
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
        return self.head(hidden + mixed.transpose(1, 2).flatten(2))


def demonstrations(gains, count):
    valid = torch.arange(HORIZON) < torch.randint(3, HORIZON + 1, (count, 1))
    states = torch.randn(count, HORIZON, 5) * valid.unsqueeze(2)
    return states, torch.tanh(states @ gains + 0.5) * valid.unsqueeze(2), valid


def test_gripper_imitation():
    torch.manual_seed(0)
    gains = 0.5 * torch.randn(5, 2)
    policy = TrajectoryPolicy()
    optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-2)
    losses = []
    for _ in range(16):
        states, actions, valid = demonstrations(gains, 12)
        error = F.mse_loss(policy(states, valid), actions)  # <- cause
        loss = (error * valid).sum() / valid.sum()  # <- cause
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
