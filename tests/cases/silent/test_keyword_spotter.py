"""wrong-mode: the shared phase runner calls train() for validation too, so dropout is on while scoring."""

# PyTorch only
import torch
import torch.nn.functional as F
from torch import nn


def make_clips(count):
    words = torch.randint(4, (count,))
    bands = F.one_hot(words, 4).repeat_interleave(3, 1).float()
    return list(
        zip((torch.randn(count, 12, 20) + 0.5 * bands.unsqueeze(2)).split(16), words.split(16))
    )


def run_phase(model, batches, optimizer=None):
    learning = optimizer is not None
    model.train()  # <- cause
    total = 0.0
    with torch.set_grad_enabled(learning):
        for mels, words in batches:
            loss = F.cross_entropy(model(mels), words)
            if learning:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            total += loss.item()
    return total / len(batches)


def test_keyword_spotter():
    torch.manual_seed(0)
    train_clips, dev_clips = make_clips(64), make_clips(32)
    model = nn.Sequential(
        nn.Conv1d(12, 16, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(16, 4),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    dev_losses = []
    for _ in range(6):
        run_phase(model, train_clips, optimizer)
        dev_losses.append(run_phase(model, dev_clips))
        plateau.step(dev_losses[-1])
    assert dev_losses[-1] < dev_losses[0]
