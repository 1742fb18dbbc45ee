"""clean: the fixed twin of test_agent_league.py."""

import torch
from torch import nn


def update(policies, opt, batch):
    opt.zero_grad()
    total = 0
    for name, (obs, action, advantage) in batch.items():
        logp = policies[name](obs).log_softmax(1).gather(1, action[:, None]).squeeze(1)
        total = total - (logp * advantage).mean()
    if total.requires_grad:
        total.backward()
        opt.step()
    return total.item()


def rollout(names):
    return {n: (torch.randn(16, 5), torch.randint(0, 3, (16,)), torch.randn(16)) for n in names}


def test_agent_league():
    torch.manual_seed(0)
    policies = nn.ModuleDict({n: nn.Linear(5, 3) for n in ("main", "veteran")})
    policies["veteran"].requires_grad_(False)
    opt = torch.optim.Adam(policies["main"].parameters(), lr=1e-2)
    matches = [("main", "veteran"), ("main",), ("main", "veteran"), ("veteran",)] * 3
    losses = [update(policies, opt, rollout(names)) for names in matches]
    assert len(losses) == 12
