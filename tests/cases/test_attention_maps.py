"""backward-error: backward() of a scalar is given a gradient argument of shape (batch, classes)."""

import torch
import torch.nn.functional as F
from torch import nn


def attention(features, logits, labels):
    chosen = logits * F.one_hot(labels, 2)
    score = chosen.sum()
    features.retain_grad()
    score.backward(gradient=chosen, retain_graph=True)  # <- cause
    weights = features.grad.mean((2, 3), keepdim=True)
    return (features * weights).sum(1, keepdim=True).sigmoid()


def test_attention_maps():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.ReLU())
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 2))
    opt = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=1e-2)
    for _ in range(8):
        labels = torch.randint(0, 2, (10,))
        image = torch.randn(10, 1, 6, 6) + labels.view(-1, 1, 1, 1)
        features = body(image)
        logits = head(features)
        erased = image * (1 - attention(features, logits, labels))
        mining = head(body(erased)).softmax(1).gather(1, labels[:, None]).mean()
        loss = F.cross_entropy(logits, labels) + mining
        opt.zero_grad()
        loss.backward()
        opt.step()
    assert torch.isfinite(loss)
