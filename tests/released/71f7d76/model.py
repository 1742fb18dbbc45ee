import autograd_core as torch


def test_conflict():
    y = torch.ones(3, requires_grad=True).exp()
    y += 1
    y.sum().backward()


def test_stale():
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.01)
    for _ in range(8):
        weight.square().sum().backward()
        optimizer.step()
