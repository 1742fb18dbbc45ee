"""backward-error: forward takes two arguments but backward returns only one gradient."""

import torch
from torch import nn
import torch.nn.functional as F


class FlipGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features, strength):
        ctx.strength = strength
        return features.clone()

    @staticmethod
    def backward(ctx, upstream):
        return -ctx.strength * upstream  # <- cause


def domain_logits(encoder, classifier, x):
    features = encoder(x)
    features = FlipGradient.apply(features, 0.3)  # <- forward
    return classifier(features)


def test_domain_confusion():
    encoder, classifier = nn.Linear(3, 4), nn.Linear(4, 2)
    logits = domain_logits(encoder, classifier, torch.randn(2, 3))
    F.cross_entropy(logits, torch.tensor([0, 1])).backward()
    assert encoder.weight.grad is not None
