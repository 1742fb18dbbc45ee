"""Train a convolutional GAN to draw blurred spots.

Run it with `python examples/training/dcgan.py`. It runs on PyTorch too: change the import.
"""

import itertools

import autograd_core as torch
from autograd_core import nn
from autograd_core.backends import cudnn
from autograd_core.nn.modules.batchnorm import _BatchNorm
from autograd_core.nn.modules.conv import _ConvNd
from autograd_core.utils.data import DataLoader, Dataset

NOISE, SIDE = 8, 16


class Spots(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        row, column = 4 + 8 * torch.rand(2)
        places = torch.arange(SIDE)
        distances = (places[:, None] - row) ** 2 + (places - column) ** 2
        return (2 * torch.exp(-distances / 8) - 1).unsqueeze(0)


def initialize(layer):
    if isinstance(layer, _ConvNd):
        nn.init.normal_(layer.weight, 0.0, 0.02)
    elif isinstance(layer, _BatchNorm):
        nn.init.normal_(layer.weight, 1.0, 0.02)


def networks():
    generator = nn.Sequential(
        nn.ConvTranspose2d(NOISE, 16, 4, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(True),
        nn.ConvTranspose2d(16, 8, 4, 2, 1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(True),
        nn.ConvTranspose2d(8, 1, 4, 2, 1, bias=False),
        nn.Tanh(),
    )
    discriminator = nn.Sequential(
        nn.Conv2d(1, 8, 4, 2, 1, bias=False),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Conv2d(8, 16, 4, 2, 1, bias=False),
        nn.BatchNorm2d(16),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Conv2d(16, 1, 4, bias=False),
        nn.Sigmoid(),
        nn.Flatten(0),
    )
    return [nn.DataParallel(each.apply(initialize)) for each in (generator, discriminator)]


def train(steps):
    """Return the discriminator's and the generator's loss of each step."""
    torch.manual_seed(0)
    cudnn.benchmark = True
    generator, discriminator = networks()
    of_generator = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
    of_discriminator = torch.optim.Adam(discriminator.parameters(), lr=2e-3, betas=(0.5, 0.999))
    criterion = nn.BCELoss()
    loader = DataLoader(Spots(), batch_size=16, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    losses = []
    for real in itertools.islice(batches, steps):
        fake = generator(torch.randn(len(real), NOISE, 1, 1))
        ones, zeros = torch.ones(len(real)), torch.zeros(len(real))

        discriminator.zero_grad()
        judging = criterion(discriminator(real), ones) + criterion(
            discriminator(fake.detach()), zeros
        )
        judging.backward()
        of_discriminator.step()

        generator.zero_grad()
        fooling = criterion(discriminator(fake), ones)
        fooling.backward()
        of_generator.step()
        losses.append((judging.item(), fooling.item()))
    return losses


if __name__ == "__main__":
    for step, (judging, fooling) in list(enumerate(train(101)))[::10]:
        print(f"step {step:3}  discriminator {judging:.4f}  generator {fooling:.4f}")
