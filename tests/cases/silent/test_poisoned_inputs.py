"""stale-gradient: the gradient of the training inputs is used without being zeroed, so it sums over all steps."""

import torch
import torch.nn.functional as F
from torch import nn


def make_data():
    x = torch.randn(40, 4)
    y = (x[:, 0] - x[:, 1] > 0).float()
    return x, y


def test_poisoned_inputs():
    torch.manual_seed(0)
    x_train, y_train = make_data()
    x_train.requires_grad_(True)
    model = nn.Linear(4, 1)
    opt = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(12):
        opt.zero_grad()  # <- cause
        logits = model(x_train).squeeze(1)
        loss = F.binary_cross_entropy_with_logits(logits, y_train)
        loss.backward()  # <- cause
        opt.step()
        with torch.no_grad():
            x_train += 0.5 * x_train.grad
    assert torch.isfinite(loss)
