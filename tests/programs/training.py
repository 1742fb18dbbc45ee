"""Training loops at the edge of a warning: each fault stands beside a correct look-alike."""

import torch
import torch.nn.functional as F
from torch import nn


def network(outputs=1):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, outputs))


def error_of(model):
    return F.mse_loss(model(torch.randn(8, 4)), torch.randn(8, 1))


def fit(parameters, loss_of):
    optimizer = torch.optim.Adam(parameters)
    for _ in range(8):
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()


def test_loss_is_wrapped_anew():
    """warning no-gradient: item() turned a tensor into plain numbers"""
    model = network()

    def loss_of():
        return torch.tensor(error_of(model).item(), requires_grad=True)  # <- cause

    fit(model.parameters(), loss_of)


def test_loss_is_detached_and_made_a_leaf():
    """warning no-gradient: detach() cut the graph"""
    model = network()

    def loss_of():
        return error_of(model).detach().requires_grad_()  # <- cause

    fit(model.parameters(), loss_of)


def test_argmax_is_made_a_leaf():
    """warning no-gradient: argmax is not differentiable"""
    model = network(3)

    def loss_of():
        prediction = model(torch.randn(8, 4)).argmax(1).float()  # <- cause
        prediction.requires_grad = True
        return F.mse_loss(prediction, torch.ones(8))

    fit(model.parameters(), loss_of)


def test_backward_is_never_called():
    """warning no-gradient: backward never runs"""
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(8):
        optimizer.zero_grad()
        assert error_of(model) > 0
        optimizer.step()  # <- cause


def test_one_class():
    """warning no-gradient: binary_cross_entropy_with_logits"""
    model = network()

    def loss_of():
        return F.cross_entropy(model(torch.randn(8, 4)), torch.rand(8, 1))  # <- cause

    fit(model.parameters(), loss_of)


def test_baseline_is_taken_off_the_loss():
    """clean"""
    model = network()

    def loss_of():
        with torch.no_grad():
            baseline = error_of(model)
        return error_of(model) - baseline

    fit(model.parameters(), loss_of)


def test_detached_fakes_do_not_accuse_the_critic():
    """warning no-gradient: detach() cut the graph"""
    generator, critic = network(), nn.Linear(1, 1)
    generating = torch.optim.Adam(generator.parameters())
    judging = torch.optim.Adam(critic.parameters())
    for _ in range(8):
        fake = generator(torch.randn(8, 4)).detach()  # <- cause
        judging.zero_grad()
        (critic(fake).mean() - critic(torch.randn(8, 1)).mean()).backward()
        judging.step()
        generating.zero_grad()
        (-critic(fake).mean()).backward()
        generating.step()


def test_accumulation_is_cleared_after_clipping():
    """warning lost-gradient: were zeroed before 6 steps of Adam"""
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    for batch in range(24):
        optimizer.zero_grad()  # <- cause
        error_of(model).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if batch % 4 == 3:
            optimizer.step()


def test_clipping_measures_a_probe():
    """clean"""
    model, norms = network(), []
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(8):
        optimizer.zero_grad()
        error_of(model).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1e9))
        optimizer.zero_grad()
        error_of(model).backward()
        optimizer.step()


def test_actor_waits_for_its_critic():
    """clean"""
    actor, critic = network(), network()
    acting, judging = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())
    for step in range(8):
        acting.zero_grad()
        error_of(actor).backward()
        if step >= 100:
            acting.step()
        judging.zero_grad()
        error_of(critic).backward()
        judging.step()


def test_optimizer_accumulates_and_is_given_the_model():
    """clean"""

    class EveryEighth(torch.optim.Optimizer):
        calls = 0

        @torch.no_grad()
        def step(self, model):
            assert isinstance(model, nn.Module)
            self.calls += 1
            for weight in model.parameters() if self.calls % 8 == 0 else ():
                weight -= 0.01 * weight.grad
                weight.grad = None

    model = network()
    optimizer = EveryEighth(model.parameters(), {"lr": 0.01})
    for _ in range(22):
        error_of(model).backward()
        optimizer.step(model)


def test_temperature_rests_on_its_bound():
    """clean"""
    model, temperature = network(), nn.Parameter(torch.tensor(4.5))
    optimizer = torch.optim.Adam([*model.parameters(), temperature])
    for _ in range(8):
        optimizer.zero_grad()
        (error_of(model) - temperature).backward()
        optimizer.step()
        temperature.data.clamp_(0, 4.5)


def test_schedule_holds_the_backbone_back():
    """clean"""
    model = network()
    backbone, head = (torch.optim.Adam(model[i].parameters()) for i in (0, 2))
    schedule = torch.optim.lr_scheduler.LambdaLR(backbone, lambda step: float(step > 1000))
    for _ in range(8):
        model.zero_grad()
        error_of(model).backward()
        backbone.step()
        head.step()
        schedule.step()


def test_optional_term_is_left_out():
    """clean"""
    model = network()

    def loss_of():
        prediction, target = model(torch.randn(8, 4)), torch.randn(8, 1)
        loss, term = F.mse_loss(prediction, target), prediction[target > 100].mean()
        if not torch.isnan(term):
            loss = loss + term
        return loss

    fit(model.parameters(), loss_of)


def test_gathered_values_meet_flat_targets():
    """warning loss-broadcast: (8, 1) and (8,)"""
    model = network(3)

    def loss_of():
        values = model(torch.randn(8, 4)).gather(1, torch.zeros(8, dtype=torch.long).unsqueeze(1))
        return ((values - torch.randn(8)) ** 2).mean()  # <- cause

    fit(model.parameters(), loss_of)


def test_freeze_through_a_state_dict():
    """warning failed-freeze: take them from `named_parameters()`"""
    model = network()
    for weight in model.state_dict().values():
        weight.requires_grad = False  # <- cause
    fit(model.parameters(), lambda: error_of(model))


def test_lstm_state_is_carried():
    """freed-graph: write `state = tuple(each.detach() for each in state)`"""
    lstm, state = nn.LSTM(4, 3), None
    optimizer = torch.optim.Adam(lstm.parameters())
    for _ in range(3):
        output, state = lstm(torch.randn(5, 4), state)  # <- cause
        optimizer.zero_grad()
        output.sum().backward()
        optimizer.step()


def test_gradcheck_leaves_outer_weights_alone():
    """clean"""
    model, twin = network(), network()

    class Recompute(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return model(x)

        @staticmethod
        def backward(ctx, gradient):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                model(x).backward(gradient)
            return x.grad

    Recompute.apply(torch.ones(8, 4, requires_grad=True)).sum().backward()
    twin(torch.ones(8, 4)).sum().backward()
    assert torch.allclose(model[0].weight.grad, twin[0].weight.grad)


def test_gradcheck_leaves_a_generator_alone():
    """clean"""
    generator, twin = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)

    class Noise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.factor = torch.rand(x.shape, generator=generator)
            return x * ctx.factor

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.factor

    Noise.apply(torch.ones(3, requires_grad=True)).sum().backward()
    torch.rand(3, generator=twin)
    assert torch.equal(torch.rand(3, generator=generator), torch.rand(3, generator=twin))


def test_quantiser_learns_its_scale():
    """clean"""

    class Quantise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.save_for_backward(x / scale)
            return (x / scale).round() * scale

        @staticmethod
        def backward(ctx, gradient):
            (steps,) = ctx.saved_tensors
            return gradient, (gradient * (steps.round() - steps)).sum().view(1)

    scale = torch.tensor([0.1], requires_grad=True)
    Quantise.apply(torch.linspace(-1, 1, 8), scale).sum().backward()
