"""clean: the rate is set by hand only in the warm-up epoch; two chained schedulers then take over."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def make_scenes(count):
    corner = torch.randint(6, (count, 2))
    images = 0.1 * torch.randn(count, 1, 8, 8)
    for image, (row, column) in zip(images, corner.tolist()):
        image[0, row : row + 3, column : column + 3] += 1
    return TensorDataset(images, corner / 5)


def test_box_regressor():
    torch.manual_seed(15)
    loader = DataLoader(make_scenes(48), batch_size=8, shuffle=True)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
    base_lr = 0.03
    optimizer = torch.optim.SGD(model.parameters(), lr=base_lr, momentum=0.9)
    decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.9)
    drops = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones=[3], gamma=0.3)
    losses = []
    for epoch in range(5):
        for index, (image, box) in enumerate(loader, start=1):
            if epoch == 0:
                for group in optimizer.param_groups:
                    group["lr"] = base_lr * index / len(loader)
            optimizer.zero_grad()
            loss = F.smooth_l1_loss(model(image), box)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        decay.step()
        drops.step()
    assert losses[-1] < losses[0]
