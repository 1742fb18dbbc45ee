"""padding-in-loss: attention masks the padded tokens, but they carry tag 0 and the loss counts them."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

VOCAB, TAGS = 40, 5


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 16)
        self.position = nn.Parameter(0.02 * torch.randn(14, 16))
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.head = nn.Linear(16, TAGS)

    def forward(self, tokens, attention_mask, tags):
        hidden = self.embed(tokens) + self.position[: tokens.shape[1]]
        logits = self.head(self.block(hidden, src_key_padding_mask=attention_mask == 0))
        return F.cross_entropy(logits.view(-1, TAGS), tags.view(-1))  # <- cause


def collate(lines):
    tokens = pad_sequence(lines, batch_first=True)
    tags = pad_sequence([line % TAGS for line in lines], batch_first=True)
    return tokens, (tokens != 0).long(), tags


def test_invoice_entities():
    torch.manual_seed(0)
    lines = [torch.randint(1, VOCAB, (length,)) for length in torch.randint(3, 15, (48,)).tolist()]
    loader = torch.utils.data.DataLoader(lines, batch_size=8, shuffle=True, collate_fn=collate)
    model = Tagger()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            loss = model(*batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert losses[-1] < losses[0]
