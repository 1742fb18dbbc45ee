"""clean: GRPO repeats one prompt over the rows and samples a different answer for each."""

import torch
from torch import nn


class Reasoner(nn.Module):
    def __init__(self, vocab=6):
        super().__init__()
        self.embed = nn.Embedding(vocab, 16)
        self.rnn = nn.GRU(16, 16, batch_first=True)
        self.head = nn.Linear(16, vocab)

    def forward(self, tokens):
        return self.head(self.rnn(self.embed(tokens))[0][:, -1])


def test_arithmetic_reasoner():
    torch.manual_seed(23)
    questions = torch.randint(6, (16, 3))
    model = Reasoner()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for question in questions:
        group = question.repeat(12, 1)
        policy = torch.distributions.Categorical(logits=model(group))
        answers = policy.sample()
        reward = -(answers - question.max()).abs().float()
        advantage = (reward - reward.mean()) / (reward.std() + 1e-4)
        loss = -(advantage * policy.log_prob(answers)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert torch.isfinite(loss)
