"""wrong-schedule: a cosine sized in updates is stepped for each micro-batch, so it ends and rises again."""

# PyTorch only
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Decoder(nn.Module):
    def __init__(self, vocab=20, width=16):
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.rnn = nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(width, vocab)

    def forward(self, tokens):
        return self.head(self.rnn(self.embed(tokens))[0])


def test_instruction_tuner():
    torch.manual_seed(11)
    text = (torch.randint(20, (144, 1)) + torch.randint(1, 3, (144, 8)).cumsum(1)) % 20
    loader = DataLoader(TensorDataset(text), batch_size=4, shuffle=True)
    accumulate = 3
    updates = len(loader) // accumulate
    model = Decoder()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=updates)  # <- cause
    losses = []
    for index, (tokens,) in enumerate(loader, start=1):
        loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        (loss / accumulate).backward()
        if index % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()  # <- cause
        losses.append(loss.item())
    assert sum(losses[-6:]) < sum(losses[:6])
