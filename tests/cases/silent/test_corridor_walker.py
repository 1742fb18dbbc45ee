"""loss-input: the policy ends in Softmax and its probabilities are passed as Categorical's logits."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical

CELLS, WALKERS, HORIZON = 7, 24, 5


def rollout(policy):
    cell = torch.randint(CELLS, (WALKERS,))
    log_probs, rewards = [], []
    for _ in range(HORIZON):
        scores = policy(F.one_hot(cell, CELLS).float())  # <- cause
        moves = Categorical(logits=scores)  # <- cause
        action = moves.sample()
        cell = (cell + action - 1).clamp(0, CELLS - 1)
        log_probs.append(moves.log_prob(action))
        rewards.append(cell / (CELLS - 1))
    return torch.stack(log_probs), torch.stack(rewards)


def test_corridor_walker():
    torch.manual_seed(0)
    policy = nn.Sequential(
        nn.Linear(CELLS, 16), nn.Tanh(), nn.Linear(16, 3), nn.Softmax(-1)
    )  # <- cause
    optimizer = torch.optim.Adam(policy.parameters(), lr=3e-2)
    history = []
    for _ in range(16):
        log_probs, rewards = rollout(policy)
        to_go = rewards.flip(0).cumsum(0).flip(0)
        advantage = to_go - to_go.mean(1, keepdim=True)
        optimizer.zero_grad()
        (-log_probs * advantage).mean().backward()
        optimizer.step()
        history.append(rewards.mean().item())
    assert sum(history[-4:]) > sum(history[:4])
