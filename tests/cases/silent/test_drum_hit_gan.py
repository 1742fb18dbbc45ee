"""clean: the generator runs in training mode under no_grad only to make the discriminator's training data."""

import torch
import torch.nn.functional as F
from torch import nn


def drum_hits(count):
    time = torch.linspace(0, 1, 24)
    return torch.exp(-4 * time) * torch.sin((12 + 8 * torch.rand(count, 1)) * time)


def test_drum_hit_gan():
    torch.manual_seed(0)
    generator = nn.Sequential(
        nn.Linear(6, 32, bias=False), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 24), nn.Tanh()
    )
    judge = nn.Sequential(nn.Linear(24, 32), nn.LeakyReLU(0.2), nn.Dropout(0.2), nn.Linear(32, 1))
    generator_opt = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
    judge_opt = torch.optim.Adam(judge.parameters(), lr=2e-3, betas=(0.5, 0.999))
    ones, zeros = torch.ones(16, 1), torch.zeros(16, 1)
    for _ in range(12):
        with torch.no_grad():
            fakes = generator(torch.randn(16, 6))
        judge_opt.zero_grad()
        F.binary_cross_entropy_with_logits(judge(drum_hits(16)), ones).backward()
        F.binary_cross_entropy_with_logits(judge(fakes), zeros).backward()
        judge_opt.step()

        judge.requires_grad_(False)
        generator_opt.zero_grad()
        F.binary_cross_entropy_with_logits(judge(generator(torch.randn(16, 6))), ones).backward()
        generator_opt.step()
        judge.requires_grad_(True)
    generator.eval()
    with torch.no_grad():
        assert generator(torch.randn(4, 6)).isfinite().all()
