"""Freed graphs, cut graphs and errors in backward, on both engines.

The labels are those of `case_files.py`.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def leaf(size=3):
    return torch.ones(size, requires_grad=True)


def test_backward_twice():
    """freed-graph:"""
    loss = leaf().exp().sum()  # <- forward
    loss.backward()  # <- cause
    loss.backward()


def test_penalty_without_create_graph():
    """freed-graph: create_graph=True"""
    x = leaf()
    y = x.tanh().sum()  # <- forward
    torch.autograd.grad(y, x)  # <- cause
    y.backward()


def test_retained_then_freed():
    """freed-graph:"""
    loss = leaf().exp().sum()
    loss.backward(retain_graph=True)
    loss.backward()  # <- cause
    loss.backward()


def test_computed_once_outside_the_loop():
    """freed-graph: carried into the next step"""
    scale = leaf().exp()  # <- cause
    for _ in range(2):
        (scale * 2).sum().backward()


def test_custom_function_freed():
    """freed-graph:"""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad

    y = Square.apply(leaf(1))  # <- forward
    y.backward()  # <- cause
    y.backward()


def test_argmax():
    """broken-graph: not differentiable"""
    guess = nn.Linear(3, 2)(torch.ones(4, 3)).argmax(dim=1)  # <- cause
    F.mse_loss(guess.float(), torch.ones(4)).backward()


def test_threshold():
    """broken-graph:"""
    hard = leaf().sigmoid() > 0.5  # <- cause
    hard.float().mean().backward()


def test_no_grad_block():
    """broken-graph: gradients are off from here"""
    layer = nn.Linear(3, 1)
    with torch.no_grad():
        y = layer(torch.ones(3))  # <- cause
        y = y.relu()
    y.sum().backward()


def test_through_numpy():
    """broken-graph:"""
    values = (leaf() * 2).detach().numpy()  # <- cause
    torch.from_numpy(values**2).sum().backward()


def test_data_attribute():
    """broken-graph:"""
    first, second = nn.Linear(3, 3), nn.Linear(3, 1)
    hidden = first(torch.ones(3)).data  # <- cause
    second(hidden).sum().backward()
    assert first.weight.grad.abs().sum() > 0


def test_the_cut_of_the_leaf_in_question():
    """broken-graph:"""
    a, b, c = leaf(), leaf(), leaf()
    from_a = (a * 2).detach()  # <- cause
    from_b = (b * 2).detach()
    (from_a * from_b * c).sum().backward()
    assert a.grad is not None


def test_a_cut_for_logging_is_innocent():
    """broken-graph:"""
    a, c = leaf(), leaf()
    hidden = a * 2
    used = hidden.detach()  # <- cause
    logged = hidden.detach().mean().item()
    (used * c).sum().backward()
    assert a.grad is not None, logged


def test_last_of_two_cuts():
    """broken-graph:"""
    a, b, c = leaf(), leaf(), leaf()
    first = (a * 2).detach()
    second = (first * b).detach()  # <- cause
    (second * c).sum().backward()
    assert a.grad is not None


def test_rewrapped_as_a_parameter():
    """broken-graph:"""
    w = leaf()
    masked = nn.Parameter(w * 2)  # <- cause
    masked.sum().backward()
    assert w.grad is not None


def test_frozen():
    """broken-graph: frozen"""
    layer = nn.Linear(3, 1)
    for parameter in layer.parameters():
        parameter.requires_grad = False  # <- cause
    layer(torch.ones(3)).sum().backward()


def test_detached_in_place():
    """broken-graph:"""
    y = leaf() * 2
    y.detach_()  # <- cause
    y.sum().backward()


def test_every_parameter_has_a_gradient():
    """broken-graph:"""
    model = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 1)])
    hidden = model[0](torch.ones(3)).detach()  # <- cause
    model[1](hidden).sum().backward()
    assert all(p.grad is not None for p in model.parameters())


def test_gradient_read_a_line_earlier():
    """broken-graph:"""
    a, b = leaf(), leaf()
    (a.detach() * b).sum().backward()  # <- cause
    gradient = a.grad
    assert gradient.sum() == 3


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_grad_of_a_non_leaf():
    """broken-graph: not a leaf"""
    x = leaf().double()  # <- cause
    x.sum().backward()
    assert x.grad is not None


def test_input_of_grad_is_behind_a_cut():
    """broken-graph:"""
    x, w = leaf(), leaf()
    y = x.detach() * w  # <- cause
    torch.autograd.grad(y.sum(), x)


def test_requires_grad_set_too_late():
    """broken-graph:"""
    x = torch.ones(3)
    y = nn.Linear(3, 1)(x)
    x.requires_grad_()  # <- cause
    torch.autograd.grad(y.sum(), x)


def test_input_of_grad_needs_no_gradient():
    """broken-graph: requires_grad=True"""
    x = torch.rand(3)  # <- cause
    torch.autograd.grad(nn.Linear(3, 1)(x).sum(), x)


def test_frozen_teacher_is_meant():
    """unrelated:"""
    teacher, student = leaf(), leaf()
    (teacher.detach() * student).sum().backward()
    assert teacher.grad is None and student.grad.sum() == 99


def test_backward_was_forgotten():
    """unrelated:"""
    w = leaf()
    print((w * 2).sum().item())
    assert w.grad is not None


def test_gradient_was_cleared():
    """unrelated:"""
    w = leaf()
    (w * w.detach()).sum().backward()
    torch.optim.SGD([w], lr=0.1).zero_grad()
    assert w.grad is not None


def test_never_had_a_graph():
    """unrelated:"""
    torch.ones(3).sum().backward()


def test_root_is_not_a_scalar():
    """backward-error: needs a scalar, but is given float32[3]"""
    losses = F.mse_loss(leaf(), torch.zeros(3), reduction="none")  # <- cause
    losses.backward()


def test_scaled_root_is_not_a_scalar():
    """backward-error: `.mean()`"""
    losses = leaf().square()  # <- cause
    torch.amp.GradScaler("cpu").scale(losses).backward()


def test_output_of_grad_is_not_a_scalar():
    """backward-error: needs a scalar"""
    x = leaf()
    y = x.sin()  # <- cause
    torch.autograd.grad(y, x)


def test_given_gradient_has_another_shape():
    """backward-error: the result's own shape, (3,)"""
    y = leaf() * 2  # <- forward
    y.backward(torch.ones(2))  # <- cause


def test_refused_root_is_expected():
    """clean:"""
    with pytest.raises(RuntimeError, match="scalar"):
        (leaf() * 2).backward()


def test_one_of_two_returns_is_short():
    """backward-error: one gradient for each argument"""

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            if ctx.factor != 1:
                return grad * ctx.factor, None
            return grad  # <- cause

    Scale.apply(leaf(), 1).sum().backward()  # <- forward


def test_first_of_two_cuts_in_the_loss():
    """broken-graph:"""
    a, b, c = leaf(), leaf(), leaf()
    first = (a * 2).detach()  # <- cause
    second = (first * b).detach()
    (first * b + second * c).sum().backward()
    assert a.grad is not None


class Cached(nn.Linear):
    table = None

    def __init__(self):
        super().__init__(3, 3)
        self.tables = {}
        self.register_buffer("mean", torch.zeros(3))


def test_cache_between_two_lines():
    """freed-graph: `table` is carried into the next step"""

    class Net(Cached):
        def forward(self, x):
            if self.table is None:
                table = self.weight.exp()
                self.table = table  # <- cause
            return x @ self.table

    net = Net()
    net(torch.ones(3)).sum().backward()
    net(torch.zeros(3)).sum().backward()


def test_cache_in_a_dict():
    """freed-graph: `tables` is carried into the next step"""

    class Net(Cached):
        def forward(self, x):
            if len(x) not in self.tables:
                table = self.weight.exp()
                self.tables[len(x)] = table  # <- cause
            return x @ self.tables[len(x)]

    net = Net()
    net(torch.ones(3)).sum().backward()
    net(torch.zeros(3)).sum().backward()


def test_state_in_a_buffer():
    """freed-graph: write `self.mean = mean.detach()`"""

    class Net(Cached):
        def forward(self, x):
            mean = torch.tanh(self.mean + self.bias)
            self.mean = mean  # <- cause
            return x - mean

    net = Net()
    net(torch.ones(3)).sum().backward()
    net(torch.zeros(3)).sum().backward()


def test_buffer_that_is_written():
    """freed-graph: `mean` is carried into the next step"""

    class Net(Cached):
        def forward(self, x):
            self.mean.add_(self.bias.exp())  # <- cause
            return x - self.mean

    net = Net()
    for _ in range(2):
        net(torch.ones(3)).sum().backward()


def test_stored_term_gets_a_second_pass():
    """freed-graph: add the losses"""

    class Net(Cached):
        def forward(self, x):
            self.table = self.weight.exp()
            return x @ self.table

    net = Net()
    net(torch.ones(3)).sum().backward()  # <- cause
    net.table.mean().backward()


def test_hook_raises():
    """backward-error: the hook `check`"""

    def check(grad):
        raise KeyError("no such layer")  # <- cause

    y = leaf() * 2  # <- forward
    y.register_hook(check)
    y.sum().backward()


def test_hook_on_a_leaf_raises():
    """backward-error:"""
    x = leaf()
    x.register_hook(lambda grad: grad.no_such_method())  # <- cause
    x.sum().backward()


def test_hook_returns_a_number():
    """backward-error: returned the wrong thing"""
    y = leaf() * 2  # <- forward
    y.register_hook(lambda grad: grad)
    y.register_hook(lambda grad: grad.sum().item())  # <- cause
    y.register_hook(lambda grad: grad)
    y.sum().backward()


def test_node_hook_raises():
    """backward-error:"""
    y = leaf() * 2  # <- forward
    y.grad_fn.register_hook(lambda inputs, outputs: outputs[5])  # <- cause
    y.sum().backward()


def test_op_fails_in_a_helper_of_backward():
    """backward-error:"""

    def project(grad):
        return grad @ torch.ones(7, 7)  # <- cause

    class Project(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return project(grad)

    project_op = Project.apply
    y = project_op(leaf())  # <- forward
    y.sum().backward()


def test_gradient_of_the_wrong_shape():
    """backward-error: shape of its input"""

    class Head(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x[:2].clone()

        @staticmethod
        def backward(ctx, grad):
            return grad

    y = Head.apply(leaf())  # <- cause
    y.sum().backward()


def test_once_differentiable_twice():
    """backward-error: once_differentiable"""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * x

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return 2 * grad

    x = leaf()
    y = Square.apply(x)  # <- cause
    (slope,) = torch.autograd.grad(y.pow(2).sum(), x, create_graph=True)
    slope.sum().backward()


def test_error_in_backward_is_caught():
    """clean:"""
    y = leaf() * 2
    y.register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        y.sum().backward()
    assert not hasattr(caught.value, "__notes__")


def test_second_derivative_without_create_graph():
    """broken-graph: create_graph=True"""
    x = leaf()
    (slope,) = torch.autograd.grad(x.sin().sum(), x)  # <- cause
    torch.autograd.grad(slope.sum(), x)


def test_penalty_that_trains_nothing():
    """broken-graph: create_graph=True"""
    critic, head, x = nn.Linear(3, 1), leaf(), leaf()
    (slope,) = torch.autograd.grad(critic(x).sum(), x)  # <- cause
    (slope.norm() + head.sum()).backward()
    assert critic.weight.grad is not None


def test_parameter_through_math():
    """broken-graph: plain numbers"""
    log_scale = leaf(1)
    scale = math.exp(log_scale.item())  # <- cause
    loss = (torch.ones(3) / scale).sum()
    loss.backward()


def test_a_logged_number_is_no_cut():
    """unrelated:"""
    history = []
    latest = leaf().sum().item()
    history.append(latest)
    print(history)
    torch.tensor([1.0, 2.0]).sum().backward()


def test_reentrant_checkpoint_of_the_first_layer():
    """broken-graph: use_reentrant=False"""
    first, head = nn.Linear(3, 3), nn.Linear(3, 1)

    def block(x):
        return first(x).tanh()

    hidden = checkpoint(block, torch.ones(3), use_reentrant=True)  # <- cause
    head(hidden).sum().backward()
    assert first.weight.grad is not None


def test_custom_backward_forgets_an_input():
    """broken-graph: returned None"""

    class Quantise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, step):
            return (x / step).round() * step

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    step = leaf(1)
    rounded = Quantise.apply(leaf(), step.abs())  # <- cause
    rounded.sum().backward()
    assert step.grad is not None


def test_list_of_what_has_no_gradient():
    """broken-graph:"""
    layer = nn.Linear(3, 1)
    F.linear(leaf(), layer.weight, layer.bias.detach()).sum().backward()  # <- cause
    missing = [name for name, each in layer.named_parameters() if each.grad is None]
    assert not missing


def test_loop_over_what_has_no_gradient():
    """broken-graph:"""
    layer, missing = nn.Linear(3, 1), []
    F.linear(leaf(), layer.weight, layer.bias.detach()).sum().backward()  # <- cause
    for name, each in layer.named_parameters():
        if each.grad is None:
            missing.append(name)
    assert missing == []


def test_update_that_rebinds():
    """broken-graph: `w -= ...`"""
    w = leaf()
    for _ in range(2):
        w.pow(2).sum().backward()
        with torch.no_grad():
            w = w - 0.1 * w.grad  # <- cause


def test_rows_of_a_jacobian():
    """freed-graph: several times, pass `retain_graph=True`"""
    x = leaf()
    y = x.sin()  # <- forward
    for row in range(3):
        torch.autograd.grad(y[row], x)  # <- cause
