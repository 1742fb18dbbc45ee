"""clean: the probe loss never meets backward(), but autograd.grad uses it to build the perturbed images."""

import torch
import torch.nn.functional as F
from torch import nn


def perturb(model, images, labels, radius=0.05):
    shift = torch.empty_like(images).uniform_(-radius, radius)
    for _ in range(2):
        shift.requires_grad_(True)
        probe_loss = F.cross_entropy(model(images + shift), labels)
        (direction,) = torch.autograd.grad(probe_loss, shift)
        shift = (shift.detach() + 0.6 * radius * direction.sign()).clamp(-radius, radius)
    return images + shift


def test_traffic_sign_robust():
    torch.manual_seed(0)
    templates = torch.randn(5, 3, 8, 8)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.GroupNorm(2, 8),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(72, 5),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for _ in range(14):
        labels = torch.randint(5, (16,))
        images = templates[labels] + 0.7 * torch.randn(16, 3, 8, 8)
        loss = F.cross_entropy(model(perturb(model, images, labels)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
