"""Learn a filter's complex frequency response, under a loss on spectrograms of several sizes.

Run it with `python examples/training/spectral_loss.py`. It runs on PyTorch too: change the import.
"""

import autograd_core as torch
from autograd_core import nn
from autograd_core.nn import functional as F

LENGTH, FRAME = 256, 32


class Equalizer(nn.Module):
    """Multiplies each frequency of each frame by a complex gain."""

    def __init__(self):
        super().__init__()
        gains = torch.complex(torch.ones(FRAME // 2 + 1, 1), 0.1 * torch.randn(FRAME // 2 + 1, 1))
        self.gains = nn.Parameter(gains)
        self.register_buffer("window", torch.hann_window(FRAME))

    def forward(self, sound):
        spectra = torch.stft(sound, FRAME, window=self.window, return_complex=True)
        return torch.istft(spectra * self.gains, FRAME, window=self.window, length=LENGTH)


def muffle(sound):
    response = 1 / (1 + 8j * torch.fft.rfftfreq(LENGTH))
    return torch.fft.irfft(torch.fft.rfft(sound) * response, LENGTH)


def spectral_loss(sound, target):
    terms = []
    for size in (16, 32, 64):
        found, wanted = (
            torch.stft(each, size, window=torch.hann_window(size), return_complex=True).abs()
            for each in (sound, target)
        )
        convergence = torch.linalg.norm(wanted - found) / torch.linalg.norm(wanted)
        terms.append(convergence + F.l1_loss(torch.log(found + 0.1), torch.log(wanted + 0.1)))
    return torch.stack(terms).mean()


def train(steps):
    """Return the loss of each step."""
    torch.manual_seed(0)
    model = Equalizer()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-2)
    losses = []
    for _ in range(steps):
        noise = torch.randn(4, LENGTH)
        loss = spectral_loss(model(noise), muffle(noise))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    for step, loss in list(enumerate(train(101)))[::10]:
        print(f"step {step:3}  loss {loss:.4f}")
