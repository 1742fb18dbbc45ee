"""ineffective-clip: the scaled gradients are clipped, and the scaler then shrinks them again."""

# PyTorch only
import torch
import torch.nn.functional as F
from torch import nn


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 6, 3, padding=1)
        self.low = nn.Conv2d(6, 6, 3, padding=1)
        self.head = nn.Conv2d(12, 2, 1)

    def forward(self, image):
        skip = F.relu(self.stem(image))
        low = F.interpolate(F.relu(self.low(F.max_pool2d(skip, 2))), scale_factor=2)
        return self.head(torch.cat([skip, low], dim=1))


def test_car_segmenter():
    torch.manual_seed(3)
    images = torch.randn(48, 3, 8, 8)
    masks = (images.sum(1) > 0.5).long()
    model = Segmenter()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu", init_scale=4096.0)
    for image, mask in zip(images.split(4), masks.split(4)):
        with torch.autocast("cpu", dtype=torch.float16):
            loss = F.cross_entropy(model(image), mask)
        optimizer.zero_grad(set_to_none=True)
        scaler.scale(loss).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # <- cause
        scaler.step(optimizer)
        scaler.update()
    assert torch.isfinite(loss)
