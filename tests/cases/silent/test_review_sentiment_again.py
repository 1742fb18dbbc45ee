"""repeated-batch: the loop binds `batch`, but the model gets `encoded`, left over from the class count."""

# PyTorch only
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class Classifier(nn.Module):
    def __init__(self, vocab=40):
        super().__init__()
        self.embed = nn.Embedding(vocab, 12)
        self.head = nn.Sequential(nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 2))

    def forward(self, input_ids):
        return self.head(self.embed(input_ids).mean(dim=1))


def test_review_sentiment():
    torch.manual_seed(19)
    labels = torch.randint(2, (64,))
    input_ids = torch.randint(28, (64, 9)) + 12 * labels[:, None]
    records = [{"input_ids": ids, "label": label} for ids, label in zip(input_ids, labels)]
    loader = DataLoader(records, batch_size=8, shuffle=True)
    counts = torch.zeros(2)
    for encoded in loader:
        counts += torch.bincount(encoded["label"], minlength=2)
    weight = counts.sum() / (2 * counts)
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses, seen = [], 0
    for _ in range(2):
        for batch in loader:
            logits = model(encoded["input_ids"])  # <- cause
            loss = F.cross_entropy(logits, encoded["label"], weight=weight)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen += len(batch["label"])
            losses.append(loss.item())
    assert seen == 128 and losses[-1] < losses[0]
