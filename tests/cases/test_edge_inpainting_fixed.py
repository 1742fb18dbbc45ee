"""clean: the fixed twin of test_edge_inpainting.py."""

import torch
import torch.nn.functional as F
from torch import nn


def losses(gen, dis, image):
    hole = (torch.rand_like(image) > 0.7).float()
    filled = gen(image * (1 - hole))
    dis_loss = F.softplus(-dis(image)).mean() + F.softplus(dis(filled.detach())).mean()
    gen_loss = F.softplus(-dis(filled)).mean() + F.l1_loss(filled, image)
    return gen_loss, dis_loss


def test_edge_inpainting():
    torch.manual_seed(0)
    gen = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 1, 3, padding=1))
    dis = nn.Sequential(nn.Conv2d(1, 6, 3, stride=2), nn.LeakyReLU(0.2), nn.Conv2d(6, 1, 3))
    gen_opt = torch.optim.Adam(gen.parameters(), lr=1e-3)
    dis_opt = torch.optim.Adam(dis.parameters(), lr=1e-3)
    for _ in range(8):
        gen_loss, dis_loss = losses(gen, dis, torch.rand(4, 1, 8, 8))
        gen_opt.zero_grad()
        dis_opt.zero_grad()
        dis_loss.backward()
        gen_loss.backward(inputs=list(gen.parameters()))
        dis_opt.step()
        gen_opt.step()
    assert torch.isfinite(gen_loss + dis_loss)
