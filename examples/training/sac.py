"""Train a soft actor-critic to push a point to the origin.

Run it with `python examples/training/sac.py`. It runs on PyTorch too: change the import.
"""

import copy

import autograd_core as torch
from autograd_core import nn
from autograd_core.distributions import Independent, Normal, TransformedDistribution, Uniform
from autograd_core.distributions.transforms import AffineTransform, TanhTransform
from autograd_core.nn import functional as F

DIMS, LARGEST_PUSH, DISCOUNT = 2, 0.8, 0.5


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))


def act(actor, places):
    """A push for each place, and its log-probability."""
    mean, log_std = actor(places).chunk(2, dim=-1)
    normal = Independent(Normal(mean, log_std.clamp(-5, 2).exp()), 1)
    squash = [TanhTransform(cache_size=1), AffineTransform(0.0, LARGEST_PUSH, cache_size=1)]
    policy = TransformedDistribution(normal, squash)
    pushes = policy.rsample()
    return pushes, policy.log_prob(pushes)


def values(critics, places, pushes):
    return torch.stack([critic(torch.cat([places, pushes], -1))[:, 0] for critic in critics])


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def train(steps):
    """Return the three losses and the mean distance after a push, for each step."""
    torch.manual_seed(0)
    actor = network(DIMS, 2 * DIMS)
    critics = nn.ModuleList(network(2 * DIMS, 1) for _ in range(2))
    targets = copy.deepcopy(critics).requires_grad_(False)
    log_temperature = torch.tensor(-3.0, requires_grad=True)
    of_actor, of_critics, of_temperature = (
        torch.optim.Adam(weights, lr=2e-2)
        for weights in (actor.parameters(), critics.parameters(), [log_temperature])
    )
    memory, results = torch.empty(0, 2 * DIMS), []
    for _ in range(steps):
        with torch.no_grad():
            starts = Uniform(-1.0, 1.0).sample((32, DIMS))
            tried, _ = act(actor, starts)
            memory = torch.cat([memory, torch.cat([starts, tried], -1)])
            places, pushes = memory[torch.randint(len(memory), (64,))].split(DIMS, -1)
            following, temperature = places + pushes, log_temperature.exp()
            next_pushes, next_log_probs = act(actor, following)
            future = values(targets, following, next_pushes).amin(0) - temperature * next_log_probs
            wanted = DISCOUNT * future - following.norm(dim=-1)

        critic_loss = descend(
            of_critics, F.mse_loss(values(critics, places, pushes), wanted.expand(2, -1))
        )
        chosen, log_probs = act(actor, places)
        worth = values(critics, places, chosen).amin(0)
        actor_loss = descend(of_actor, (temperature * log_probs - worth).mean())
        spare_entropy = DIMS - log_probs.detach().mean()
        temperature_loss = descend(of_temperature, log_temperature * spare_entropy)
        with torch.no_grad():
            for target, weight in zip(targets.parameters(), critics.parameters(), strict=True):
                target.lerp_(weight, 0.05)
        distance = (starts + tried).norm(dim=-1).mean().item()
        results.append((critic_loss, actor_loss, temperature_loss, distance))
    return results


if __name__ == "__main__":
    for step, (critic, actor, _, distance) in list(enumerate(train(101)))[::10]:
        print(f"step {step:3}  critics {critic:.4f}  actor {actor:.4f}  distance {distance:.4f}")
