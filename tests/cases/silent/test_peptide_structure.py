"""loss-input: (batch, residue, class) scores go in untransposed; with 8 of each, residues act as classes."""

import torch
import torch.nn.functional as F
from torch import nn

RESIDUES, STATES, AMINO_ACIDS = 8, 8, 20


class StructureNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.context = nn.GRU(AMINO_ACIDS, 12, batch_first=True, bidirectional=True)
        self.head = nn.Linear(24, STATES)

    def forward(self, profiles):
        return self.head(self.context(profiles)[0])


def test_peptide_structure():
    torch.manual_seed(0)
    preferred = torch.randint(STATES, (AMINO_ACIDS,))
    peptides = torch.randint(AMINO_ACIDS, (96, RESIDUES))
    profiles = F.one_hot(peptides, AMINO_ACIDS) + 0.1 * torch.randn(96, RESIDUES, AMINO_ACIDS)
    states = preferred[peptides]
    model = StructureNet()
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    losses, hits = [], []
    for _ in range(3):
        for rows in torch.randperm(96).split(16):
            scores = model(profiles[rows])
            loss = criterion(scores, states[rows])  # <- cause
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            hits.append((scores.argmax(-1) == states[rows]).float().mean().item())
    assert losses[-1] < losses[0]
    assert len(hits) == 18
