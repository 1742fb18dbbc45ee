"""Steps that train their model or do not. Each function returns a model and a step."""

import copy

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, between=torch.tanh):
        super().__init__()
        self.body, self.head, self.between = nn.Linear(3, 4), nn.Linear(4, 1), between

    def forward(self, x):
        return self.head(self.between(self.body(x)))


def loss_of(model):
    return (model(torch.randn(8, 3)) - 1).square().mean()


def with_step(model, optimizer=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()

    return model, step


def test_frozen_body():
    """clean"""
    model = Net()
    model.body.requires_grad_(False)
    return with_step(model)


def test_head_starts_from_zeros():
    """clean"""
    model = Net()
    nn.init.zeros_(model.head.weight)
    return with_step(model, torch.optim.SGD(model.parameters(), 0.1))


def test_update_by_hand():
    """clean"""
    model = Net()

    def step():
        weights = list(model.parameters())
        for weight, gradient in zip(
            weights, torch.autograd.grad(loss_of(model), weights), strict=True
        ):
            weight.data -= 0.1 * gradient

    return model, step


def test_closure():
    """clean"""
    model = Net()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)

    def closure():
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        return loss

    return model, lambda: optimizer.step(closure)


def test_detach():
    """no-gradient: detach() cut the graph, so 2 weights do not train"""
    return with_step(Net(lambda h: h.detach()))  # <- cause


def test_through_numpy():
    """no-gradient"""
    return with_step(Net(lambda h: torch.from_numpy(h.detach().numpy() * 2)))  # <- cause


def test_no_grad():
    """no-gradient: gradients switched off"""

    def between(h):
        with torch.no_grad():  # <- step
            return h.tanh()  # <- cause

    return with_step(Net(between))


def test_the_loss_has_no_graph():
    """broken-graph"""
    model = Net()
    return model, lambda: loss_of(model).detach().backward()  # <- cause


def test_flat_op_and_weight_decay():
    """no-gradient: round has a slope of zero"""
    return with_step(Net(lambda h: (9 * h).round()))  # <- cause


def test_factor_of_zero():
    """no-gradient: mul passes on only gradients of zero"""
    model = Net(lambda h: h * 0 + 1)  # <- cause
    return with_step(model, torch.optim.Adam(model.parameters()))


def test_freeze_inside_the_step():
    """no-gradient: the step freezes"""
    model, step = with_step(Net())

    def freezing_step():
        for weight in model.body.parameters():
            weight.requires_grad = False  # <- cause
        step()

    return model, freezing_step


def test_layer_is_never_called():
    """no-gradient: `extra` is never called"""

    class Larger(Net):
        def __init__(self):
            super().__init__()
            self.extra = nn.Sequential(nn.Linear(4, 4))  # <- cause

    return with_step(Larger())


def test_result_is_dropped():
    """no-gradient: never reaches backward"""

    class Normed(Net):
        def __init__(self):
            super().__init__()
            self.norm = nn.LayerNorm(3)

        def forward(self, x):
            self.norm(x)  # <- cause
            return super().forward(x)

    return with_step(Normed())


def test_optimizer_lacks_the_body():
    """untrained-parameter: SGD lacks some of the parameters"""
    model = Net()
    optimizer = torch.optim.SGD(model.head.parameters(), 0.1)  # <- cause

    def step():
        loss_of(model).backward()
        optimizer.step()

    return model, step


def test_optimizer_of_a_trainer():
    """untrained-parameter"""

    class Trainer:
        def __init__(self, model):
            self.model = model
            self.optimizer = torch.optim.Adam(copy.deepcopy(model).parameters())  # <- cause

        def step(self):
            loss_of(self.model).backward()
            self.optimizer.step()

    trainer = Trainer(Net())
    return trainer.model, trainer.step


def test_layers_in_a_plain_list():
    """untrained-parameter: `blocks` is not among `parameters()`"""

    class Deep(Net):
        def __init__(self):
            super().__init__(lambda h: self.blocks[1](self.blocks[0](h)))
            self.blocks = [nn.Linear(4, 4), nn.Linear(4, 4)]  # <- cause

    return with_step(Deep())


def test_no_backward():
    """no-gradient: backward never runs"""
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        loss_of(model)
        optimizer.step()  # <- cause

    return model, step


def test_no_step():
    """lost-update: no step follows"""
    model = Net()
    return model, lambda: loss_of(model).backward()  # <- cause


def test_cleared_before_the_step():
    """lost-gradient"""
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        loss_of(model).backward()
        optimizer.zero_grad()  # <- cause
        optimizer.step()

    return model, step


def test_rate_of_zero():
    """lost-update: the learning rate is 0"""
    model = Net()
    return with_step(model, torch.optim.Adagrad(model.parameters(), lr=0))  # <- cause


def test_weights_become_nan():
    """nan-forward"""
    return with_step(Net(lambda h: h.sqrt()))  # <- cause
