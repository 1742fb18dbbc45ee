import autograd_core as torch


def test_conflict():
    y = torch.ones(3, requires_grad=True).exp()
    y += 1
    y.sum().backward()


def test_nan():
    torch.zeros(1, requires_grad=True).sqrt().sum().backward()
