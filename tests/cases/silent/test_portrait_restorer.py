"""unused-loss: the feature term is assigned to the total, not added, which throws the pixel term away."""

import torch
import torch.nn.functional as F
from torch import nn


class Objective:
    def __init__(self, pixel_weight, feature_weight):
        self.pixel_weight, self.feature_weight = pixel_weight, feature_weight
        self.features = (
            nn.Sequential(nn.Conv2d(3, 6, 3, stride=2), nn.Tanh()).requires_grad_(False).eval()
        )

    def __call__(self, restored, sharp):
        total, parts = 0.0, {}
        if self.pixel_weight > 0:
            pixel = F.l1_loss(restored, sharp)  # <- cause
            parts["pixel"] = pixel.item()
            total += self.pixel_weight * pixel  # <- cause
        if self.feature_weight > 0:
            feature = F.mse_loss(self.features(restored), self.features(sharp))
            parts["feature"] = feature.item()
            total = self.feature_weight * feature  # <- cause
        return total, parts


def test_portrait_restorer():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.ReLU(), nn.Conv2d(12, 3, 3, padding=1))
    objective = Objective(pixel_weight=1.0, feature_weight=0.8)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    log = []
    for _ in range(16):
        sharp = F.interpolate(torch.rand(6, 3, 3, 3), size=12, mode="bilinear")
        loss, parts = objective(model(sharp + 0.1 * torch.randn_like(sharp)), sharp)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log.append(parts)
    assert log[-1]["feature"] < log[0]["feature"]
