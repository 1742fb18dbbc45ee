"""uneven-accumulation: the test is off by one, so 12 batches make steps of 1, 4, 4 and 3 passes at 1/4."""

import torch
import torch.nn.functional as F
from torch import nn

ACCUMULATE = 4


class SpeakerNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.frames = nn.Sequential(nn.Conv1d(10, 16, 3, dilation=2), nn.Tanh())
        self.head = nn.Linear(32, 5)

    def forward(self, features):
        hidden = self.frames(features)
        return self.head(torch.cat([hidden.mean(2), hidden.amax(2)], 1))


def test_speaker_identity():
    torch.manual_seed(0)
    speakers = torch.randint(5, (72,))
    features = torch.randn(5, 10, 1)[speakers] + torch.randn(72, 10, 18)
    dataset = torch.utils.data.TensorDataset(features, speakers)
    loader = torch.utils.data.DataLoader(dataset, batch_size=6, shuffle=True)
    model = SpeakerNet()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    losses = []
    for _ in range(3):
        for index, (clips, who) in enumerate(loader):
            loss = F.cross_entropy(model(clips), who) / ACCUMULATE
            loss.backward()
            losses.append(loss.item())
            if index % ACCUMULATE == 0 or index == len(loader) - 1:  # <- cause
                optimizer.step()  # <- cause
                optimizer.zero_grad()
    assert sum(losses[-12:]) < sum(losses[:12])
