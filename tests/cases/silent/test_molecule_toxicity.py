"""clean: 12 assay labels per molecule come from the first token; padded positions get no gradient."""

import torch
import torch.nn.functional as F
from torch import nn

PAD, SUMMARY, VOCAB, LENGTH, ASSAYS = 0, 1, 18, 12, 12


class ToxicityModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 16, padding_idx=PAD)
        self.position = nn.Parameter(0.02 * torch.randn(LENGTH, 16))
        self.block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.head = nn.Linear(16, ASSAYS)

    def forward(self, atoms):
        hidden = self.block(self.embed(atoms) + self.position, src_key_padding_mask=atoms == PAD)
        return self.head(hidden[:, 0])


def molecules(count):
    atoms = torch.randint(2, VOCAB, (count, LENGTH))
    atoms[:, 0] = SUMMARY
    atoms = atoms * (torch.arange(LENGTH) < torch.randint(4, LENGTH + 1, (count, 1)))
    return atoms, F.one_hot(atoms, VOCAB).amax(1)[:, 2 : 2 + ASSAYS].float()


def test_molecule_toxicity():
    torch.manual_seed(0)
    model = ToxicityModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(16):
        atoms, outcomes = molecules(16)
        loss = F.binary_cross_entropy_with_logits(model(atoms), outcomes)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
