"""future-leak: the mask is off by one, so each position sees the token that it has to predict."""

import autograd_core as torch
import autograd_core.nn.functional as F
from autograd_core import nn


class Decoder(nn.Module):
    def __init__(self, diagonal):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
        self.register_buffer("may_see", torch.ones(6, 6).tril(diagonal).bool())

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + F.scaled_dot_product_attention(x, x, x, self.may_see)
        return self.head(x)


def train(diagonal):
    torch.manual_seed(0)
    model = Decoder(diagonal)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for tokens in torch.randint(20, (3, 4, 7)):
        optimizer.zero_grad()
        logits = model(tokens[:, :-1])
        F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()


def test_fault():
    train(diagonal=1)


def test_fix():
    train(diagonal=0)
