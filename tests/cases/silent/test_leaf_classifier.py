"""clean: the rate rises again because the scheduler is one with warm restarts, fed fractional epochs."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def test_leaf_classifier():
    torch.manual_seed(12)
    species = torch.randint(3, (40,))
    photos = torch.randn(3, 3, 6, 6)[species] + torch.randn(40, 3, 6, 6)
    loader = DataLoader(TensorDataset(photos, species), batch_size=8, shuffle=True)
    model = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(96, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=2, eta_min=1e-4)
    losses = []
    for epoch in range(6):
        for index, (photo, label) in enumerate(loader, start=1):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(photo), label)
            loss.backward()
            optimizer.step()
            scheduler.step(epoch + index / len(loader))
            losses.append(loss.item())
    assert losses[-1] < losses[0]
