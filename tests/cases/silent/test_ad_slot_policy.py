"""unused-loss: the entropy weight 0.02 takes the actions' integer dtype and becomes exactly 0."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical


class ActorCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 24), nn.Tanh())
        self.policy = nn.Linear(24, 4)
        self.value = nn.Linear(24, 1)

    def forward(self, visitors):
        hidden = self.body(visitors)
        return Categorical(logits=self.policy(hidden)), self.value(hidden).squeeze(1)


def a2c_loss(choice, values, actions, rewards, entropy_weight=0.02):
    bonus_weight = actions.new_tensor(entropy_weight)  # <- cause
    policy_loss = -(choice.log_prob(actions) * (rewards - values.detach())).mean()
    value_loss = F.mse_loss(values, rewards)
    entropy = choice.entropy().mean()  # <- cause
    return policy_loss + 0.5 * value_loss - bonus_weight * entropy  # <- cause


def test_ad_slot_policy():
    torch.manual_seed(0)
    model = ActorCritic()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    returns = []
    for _ in range(20):
        visitors = torch.randn(64, 6)
        choice, values = model(visitors)
        actions = choice.sample()
        rewards = (actions == visitors[:, :4].argmax(1)).float()
        optimizer.zero_grad()
        a2c_loss(choice, values, actions, rewards).backward()
        optimizer.step()
        returns.append(rewards.mean().item())
    assert sum(returns[-5:]) > sum(returns[:5])
