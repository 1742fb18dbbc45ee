"""clean: target pads are ignore_index; source pads and the causal mask hide keys that are not targets."""

import torch
import torch.nn.functional as F
from torch import nn

PAD, BEGIN, VOCAB, LENGTH = 0, 1, 24, 10


class Summariser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 16, padding_idx=PAD)
        self.position = nn.Parameter(0.1 * torch.randn(LENGTH, 16))
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.decoder = nn.TransformerDecoderLayer(16, 2, 32, batch_first=True)
        self.head = nn.Linear(16, VOCAB)
        self.register_buffer("future", torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))

    def forward(self, article, prefix):
        memory = self.encoder(
            self.embed(article) + self.position, src_key_padding_mask=article == PAD
        )
        hidden = self.decoder(
            self.embed(prefix) + self.position,
            memory,
            tgt_mask=self.future,
            tgt_key_padding_mask=prefix == PAD,
            memory_key_padding_mask=article == PAD,
        )
        return self.head(hidden)


def stories(count):
    words = torch.randint(2, VOCAB, (count, LENGTH))
    article = words * (torch.arange(LENGTH) < torch.randint(3, LENGTH + 1, (count, 1)))
    reworded = 2 + (5 * words) % (VOCAB - 2)
    headline = reworded * (torch.arange(LENGTH) < torch.randint(3, LENGTH + 1, (count, 1)))
    return article, F.pad(headline, (1, 0), value=BEGIN)


def test_headline_summary():
    torch.manual_seed(0)
    article, headline = stories(32)
    model = Summariser()
    criterion = nn.CrossEntropyLoss(ignore_index=PAD, label_smoothing=0.1)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(3):
        for rows in torch.randperm(32).split(8):
            logits = model(article[rows], headline[rows, :-1])
            loss = criterion(logits.flatten(0, 1), headline[rows, 1:].flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert sum(losses[-4:]) < sum(losses[:4])
