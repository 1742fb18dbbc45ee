"""clean: waveform and spectral terms take turns in backward, and the SNR is only read for the log."""

import torch
import torch.nn.functional as F
from torch import nn


def measures(estimate, speech):
    spectra = torch.fft.rfft(torch.stack([estimate, speech]), norm="ortho").abs()
    return {
        "waveform": F.l1_loss(estimate, speech),
        "spectral": F.mse_loss(spectra[0], spectra[1].detach()),
        "snr": 10 * torch.log10(speech.square().mean() / F.mse_loss(estimate, speech)),
    }


def test_speech_denoiser():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(1, 8, 7, padding=3), nn.PReLU(), nn.Conv1d(8, 1, 7, padding=3))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    time = torch.linspace(0, 1, 64)
    log = []
    for step in range(20):
        speech = torch.sin((15 + 20 * torch.rand(8, 1, 1)) * time + 6 * torch.rand(8, 1, 1))
        noisy = speech + 0.5 * torch.randn_like(speech)
        values = measures(noisy + model(noisy), speech)
        optimizer.zero_grad()
        values["spectral" if step % 2 else "waveform"].backward()
        optimizer.step()
        log.append({name: value.item() for name, value in values.items()})
    assert log[-1]["snr"] > log[0]["snr"]
