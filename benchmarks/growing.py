"""Programs of a given size, whose time under detection could easily grow faster than that."""

import math

import torch


def chain(engine, length):
    state = weight = engine.ones(4, requires_grad=True)
    for _ in range(length):
        state = (state * weight).add_(state.detach()).tanh()
    state.sum().backward()


def data_set_with_a_nan(rows):
    """An epoch over a data set that holds one NaN, which each batch replaces."""
    data, model = torch.ones(rows, 128), torch.nn.Linear(128, 1)
    data[5, 0] = math.nan
    for indices in torch.arange(rows).split(32):
        model(data[indices].nan_to_num()).sum().backward()


def table_of_infs(rows):
    """Dynamic programming in log space, as in an HMM or CTC."""
    table = torch.full((rows, 256), -math.inf)
    table[0] = 0
    for row in range(1, rows):
        table[row] = torch.logaddexp(table[row - 1], table[row - 1].roll(1))


def reused_batch_norm(turns):
    norm, state = torch.nn.BatchNorm1d(8), torch.randn(4, 8, requires_grad=True)
    for _ in range(turns):
        state = norm(state).tanh()
    state.sum().backward()


def grad_in_a_loop(turns):
    """Each `grad()` is of the newest step alone, as in an unrolled simulation."""
    state = torch.ones(2, requires_grad=True)
    for _ in range(turns):
        following = state * 1.0001
        torch.autograd.grad(following.sum(), state, retain_graph=True)
        state = following


def rows_with_gradients(rows):
    weight, out = torch.ones(8, requires_grad=True), torch.zeros(rows, 8)
    for row in range(rows):
        out[row] = weight * row
    out.sum().backward()


def _train(model, parameters, steps=4):
    optimizer = torch.optim.SGD(parameters, lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(2, 4)).square().mean().backward()
        optimizer.step()


class _Residual(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        return x + 0.01 * self.layer(x).tanh()


def modules(count):
    model = torch.nn.Sequential(*(_Residual() for _ in range(count)))
    _train(model, model.parameters())


def stack_depth(depth):
    """A recursion with an op at each level, as over a tree."""

    def descend(x, levels):
        return descend((x * weight).tanh(), levels - 1) if levels else x

    weight = torch.ones(4, requires_grad=True)
    for _ in range(5):
        descend(torch.ones(4), depth).sum().backward()


def remade_optimizers(count):
    """Each task of a search fits a model of its own, and all of them are kept."""
    models = [torch.nn.Linear(4, 1) for _ in range(count)]
    for model in models:
        _train(model, model.parameters(), steps=2)


def hidden_layers(count):
    """Layers in a plain list, which no optimizer gets. This draws a warning."""

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(4, 1)
            self.blocks = [_Residual() for _ in range(count)]

        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            return self.head(x)

    model = Model()
    _train(model, model.parameters(), steps=12)


SIZES = {
    data_set_with_a_nan: 2000,
    table_of_infs: 200,
    reused_batch_norm: 100,
    grad_in_a_loop: 100,
    rows_with_gradients: 500,
    modules: 100,
    stack_depth: 80,
    remade_optimizers: 50,
    hidden_layers: 30,
}
