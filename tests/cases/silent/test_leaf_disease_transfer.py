"""clean: train() itself keeps the loaded batch norms in eval mode, and their scale and shift are frozen."""

import torch
import torch.nn.functional as F
from torch import nn


class LeafNet(nn.Module):
    def __init__(self, checkpoint):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.backbone.load_state_dict(checkpoint)
        self.backbone[1].requires_grad_(False)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(8, 3))

    def train(self, mode=True):
        super().train(mode)
        for layer in self.backbone.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self

    def forward(self, images):
        return self.head(self.backbone(images).mean((2, 3)))


def test_leaf_disease_transfer():
    torch.manual_seed(0)
    checkpoint = {
        "0.weight": 0.2 * torch.randn(8, 3, 3, 3),
        "1.weight": 0.8 + 0.4 * torch.rand(8),
        "1.bias": 0.1 * torch.randn(8),
        "1.running_mean": 0.2 * torch.randn(8),
        "1.running_var": 0.7 + torch.rand(8),
        "1.num_batches_tracked": torch.tensor(5000),
    }
    labels = torch.randint(3, (64,))
    images = torch.randn(64, 3, 8, 8) + F.one_hot(labels, 3).view(64, 3, 1, 1)
    model = LeafNet(checkpoint)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-2)
    held_losses = []
    for _ in range(3):
        model.train()
        for rows in torch.randperm(48).split(8):
            optimizer.zero_grad()
            F.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            held_losses.append(F.cross_entropy(model(images[48:]), labels[48:]).item())
    assert held_losses[-1] < held_losses[0]
    assert torch.equal(model.backbone[1].running_mean, checkpoint["1.running_mean"])
