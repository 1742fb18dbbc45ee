"""wrong-mode: accuracy() leaves the model in eval mode, so every epoch after the first has no dropout."""

# PyTorch only
import torch
import torch.nn.functional as F
from torch import nn


class ReviewModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(40, 16)
        self.position = nn.Parameter(0.02 * torch.randn(10, 16))
        self.block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
        self.head = nn.Linear(16, 2)

    def forward(self, tokens):
        return self.head(self.block(self.embed(tokens) + self.position).mean(1))


def fit_epoch(model, optimizer, tokens, labels):
    for rows in torch.randperm(len(tokens)).split(16):
        optimizer.zero_grad()
        F.cross_entropy(model(tokens[rows]), labels[rows]).backward()
        optimizer.step()


def accuracy(model, tokens, labels):
    model.eval()  # <- cause
    with torch.no_grad():
        return (model(tokens).argmax(1) == labels).float().mean().item()


def test_review_sentiment():
    torch.manual_seed(0)
    tokens = torch.randint(40, (112, 10))
    labels = ((tokens < 20).sum(1) > 5).long()
    model = ReviewModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    scores = []
    for _ in range(4):
        fit_epoch(model, optimizer, tokens[:80], labels[:80])
        scores.append(accuracy(model, tokens[80:], labels[80:]))
    assert max(scores) > 0.3
