"""Train an agent to walk to the middle of a line with PPO, and log to TensorBoard in `runs/`.

Run it with `python examples/training/ppo.py`, after `pip install tensorboard`. It runs on PyTorch
too: change the import.
"""

import autograd_core as torch
from autograd_core import nn
from autograd_core.distributions.categorical import Categorical
from autograd_core.utils.tensorboard import SummaryWriter

WALKERS, HORIZON, DISCOUNT, SMOOTHING, CLIP = 16, 8, 0.9, 0.95, 0.2


def network(outputs, gain):
    first, last = nn.Linear(1, 32), nn.Linear(32, outputs)
    nn.init.orthogonal_(first.weight, 2**0.5)
    nn.init.orthogonal_(last.weight, gain)
    return nn.Sequential(first, nn.Tanh(), last)


@torch.no_grad()
def roll_out(actor, critic):
    """Each walker's places, actions, log-probabilities, advantages and returns, and the reward."""
    place, records = 2 * torch.rand(WALKERS, 1) - 1, []
    for _ in range(HORIZON):
        policy = Categorical(logits=actor(place))
        action = policy.sample()
        following = place + 0.2 * (action[:, None] - 1)
        reward = -following[:, 0].abs()
        records.append((place, action, policy.log_prob(action), critic(place)[:, 0], reward))
        place = following
    places, actions, log_probs, values, rewards = map(torch.stack, zip(*records, strict=True))

    advantages, running, next_value = torch.zeros_like(rewards), 0, critic(place)[:, 0]
    for time in reversed(range(HORIZON)):
        surprise = rewards[time] + DISCOUNT * next_value - values[time]
        advantages[time] = running = surprise + DISCOUNT * SMOOTHING * running
        next_value = values[time]
    batch = places, actions, log_probs, advantages, advantages + values
    return [each.flatten(0, 1) for each in batch], rewards.mean()


def train(steps):
    """Return the last loss and the walkers' mean distance from the middle, for each rollout."""
    torch.manual_seed(0)
    actor, critic = network(3, 0.01), network(1, 1.0)
    weights = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(weights, lr=1e-2, eps=1e-5)
    results = []
    with SummaryWriter("runs/ppo") as writer:
        writer.add_text("settings", f"clip {CLIP}, discount {DISCOUNT}")
        for step in range(steps):
            batch, reward = roll_out(actor, critic)
            for rows in torch.randperm(WALKERS * HORIZON).chunk(2):
                places, actions, old_log_probs, advantages, returns = (x[rows] for x in batch)
                advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
                policy = Categorical(logits=actor(places))
                ratio = (policy.log_prob(actions) - old_log_probs).exp()
                gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
                value_loss = (critic(places)[:, 0] - returns).square().mean()
                loss = 0.5 * value_loss - gain.mean() - 0.01 * policy.entropy().mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(weights, 0.5)
                optimizer.step()
            writer.add_scalar("loss", loss.item(), step)
            writer.add_scalar("reward", reward, step)
            writer.add_histogram("advantages", advantages, step)
            results.append((loss.item(), -reward.item()))
    return results


if __name__ == "__main__":
    for step, (loss, distance) in list(enumerate(train(51)))[::5]:
        print(f"rollout {step:2}  loss {loss:.4f}  distance {distance:.4f}")
