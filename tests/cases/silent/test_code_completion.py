"""clean: each pass's token mean is weighted by its share of the window's tokens, as in one large batch."""

import torch
import torch.nn.functional as F
from torch import nn

VOCAB, LENGTH = 20, 14


class Completer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 16)
        self.core = nn.LSTM(16, 24, batch_first=True)
        self.head = nn.Linear(24, VOCAB)

    def forward(self, tokens, labels):
        logits = self.head(self.core(self.embed(tokens))[0])
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def snippets():
    tokens = (torch.randint(VOCAB, (2, 1)) + torch.randint(1, 4, (2, LENGTH)).cumsum(1)) % VOCAB
    context = torch.arange(LENGTH) < torch.randint(1, LENGTH - 1, (2, 1))
    return tokens, tokens.masked_fill(context, -100)


def test_code_completion():
    torch.manual_seed(0)
    model = Completer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2)
    history = []
    for _ in range(12):
        window = [snippets() for _ in range(3)]
        counts = [(labels[:, 1:] != -100).sum().item() for _, labels in window]
        optimizer.zero_grad()
        window_loss = 0.0
        for (tokens, labels), count in zip(window, counts):
            loss = model(tokens, labels) * (count / sum(counts))
            loss.backward()
            window_loss += loss.item()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        history.append(window_loss)
    assert history[-1] < history[0]
