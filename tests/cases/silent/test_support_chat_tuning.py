"""uneven-accumulation: token means over replies of very different lengths all get the weight 1/4."""

import torch
import torch.nn.functional as F
from torch import nn

VOCAB, LENGTH, MICRO_BATCHES = 24, 16, 4


class ChatModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 16)
        self.core = nn.GRU(16, 24, batch_first=True)
        self.head = nn.Linear(24, VOCAB)

    def forward(self, tokens):
        return self.head(self.core(self.embed(tokens))[0])


def dialogues():
    tokens = (torch.randint(VOCAB, (2, 1)) + torch.randint(1, 3, (2, LENGTH)).cumsum(1)) % VOCAB
    prompt = torch.arange(LENGTH) < torch.randint(2, LENGTH - 1, (2, 1))
    return tokens[:, :-1], tokens.masked_fill(prompt, -100)[:, 1:]


def test_support_chat_tuning():
    torch.manual_seed(0)
    model = ChatModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(10):
        window = [dialogues() for _ in range(MICRO_BATCHES)]
        optimizer.zero_grad()
        for tokens, labels in window:
            loss = F.cross_entropy(model(tokens).flatten(0, 1), labels.flatten())  # <- cause
            (loss / MICRO_BATCHES).backward()  # <- cause
            losses.append(loss.item())
        optimizer.step()
    assert sum(losses[-4:]) < sum(losses[:4])
