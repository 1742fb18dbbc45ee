"""Steps that change nothing. Each fault stands beside the correct programs that look like it."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


def network(width=8):
    torch.manual_seed(width)
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1))


def error_of(model):
    return F.mse_loss(model(torch.randn(8, 4)).float(), torch.randn(8, 1))


def fit(optimizer, loss_of, steps=8):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()


def test_optimizer_holds_the_frozen_teacher():
    """warning no-gradient: holds only frozen weights"""
    student, teacher, x = network(), network(6).requires_grad_(False), torch.randn(8, 4)
    optimizer = torch.optim.Adam(teacher.parameters())  # <- cause
    fit(optimizer, lambda: F.mse_loss(student(x), teacher(x)))


def test_all_is_frozen_and_the_loss_is_made_a_leaf():
    """warning no-gradient: they are frozen here"""
    model = network()
    model.requires_grad_(False)  # <- cause
    fit(torch.optim.Adam(model.parameters()), lambda: error_of(model).requires_grad_())


def test_frozen_body_has_an_optimizer_of_its_own():
    """clean"""
    model = network()
    body, head = (torch.optim.Adam(model[i].parameters()) for i in (0, 2))
    model[0].requires_grad_(False)
    for order in [(body, head)] * 6 + [(head, body)] * 6:
        model.zero_grad()
        error_of(model).backward()
        for optimizer in order:
            optimizer.step()


def test_frozen_phase_comes_first():
    """clean"""
    model = network()
    optimizer = torch.optim.Adam(model[2].parameters())
    model[2].requires_grad_(False)
    fit(optimizer, lambda: error_of(model), steps=5)
    model[2].requires_grad_(True)
    fit(optimizer, lambda: error_of(model), steps=5)


def test_critic_is_frozen_at_the_end():
    """clean"""
    generator, critic = network(), nn.Linear(1, 1)
    generating, judging = (torch.optim.Adam(each.parameters()) for each in (generator, critic))
    for step in range(12):
        critic.requires_grad_(step < 5)
        fit(judging, lambda: critic(generator(torch.randn(8, 4))).mean(), steps=1)
        fit(generating, lambda: -critic(generator(torch.randn(8, 4))).mean(), steps=1)


def test_optimizer_averages_a_teacher():
    """clean"""
    student, teacher = network(), network().requires_grad_(False)

    class Average(torch.optim.Optimizer):
        def step(self):
            for p, q in zip(teacher.parameters(), student.parameters(), strict=True):
                p.data.lerp_(q.data, 0.1)

    average, optimizer = Average(teacher.parameters(), {}), torch.optim.Adam(student.parameters())
    for _ in range(8):
        optimizer.zero_grad()
        error_of(student).backward()
        average.step()
        optimizer.step()


def test_reptile():
    """clean"""
    model = network()
    outer = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(6):
        fast = copy.deepcopy(model)
        fit(torch.optim.SGD(fast.parameters(), 0.1), lambda fast=fast: error_of(fast), steps=3)
        for p, q in zip(model.parameters(), fast.parameters(), strict=True):
            p.grad = p.data - q.data
        outer.step()


def test_frozen_weights_are_given_gradients():
    """clean"""
    model, masters = network(), network().requires_grad_(False)
    optimizer = torch.optim.Adam(masters.parameters())
    for _ in range(8):
        model.zero_grad()
        error_of(model).backward()
        for master, weight in zip(masters.parameters(), model.parameters(), strict=True):
            master.grad = weight.grad.clone()
        optimizer.step()
        model.load_state_dict(masters.state_dict())


def test_loss_calls_a_model_of_other_shapes():
    """warning no-gradient: none of the optimizer's weights gets a gradient"""
    model, other = nn.Linear(4, 2), network()
    optimizer = torch.optim.Adam(model.parameters())  # <- cause
    fit(optimizer, lambda: error_of(other))


def test_second_loss_calls_the_first_critic():
    """warning no-gradient: no step applies this pass"""
    first, second = network(), network()
    optimizers = [
        torch.optim.Adam(first.parameters()),
        torch.optim.Adam(second.parameters()),  # <- cause
    ]
    for _ in range(8):
        for optimizer in optimizers:
            fit(optimizer, lambda: error_of(first), steps=1)


def test_second_model_joins_later():
    """clean"""
    first, second = network(), network()
    optimizers = [torch.optim.Adam(each.parameters()) for each in (second, first)]
    for _ in range(8):
        for optimizer in optimizers:
            optimizer.zero_grad()
        error_of(first).backward()
        for optimizer in optimizers:
            optimizer.step()


def test_temperature_is_loaded_after_its_optimizer():
    """warning no-gradient: `scale` is bound to a new tensor"""
    scale = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.Adam([scale])
    scale = torch.tensor([0.5], requires_grad=True)  # <- cause
    fit(optimizer, lambda: (scale - 1).square().sum())


def test_agent_loads_a_saved_temperature():
    """warning no-gradient: log_alpha"""
    saved = {"log_alpha": torch.ones(1, requires_grad=True)}

    class Agent:
        def __init__(self):
            self.log_alpha = torch.zeros(1, requires_grad=True)
            self.optimizer = torch.optim.Adam([self.log_alpha])

        def load(self, value):
            self.log_alpha = value["log_alpha"]  # <- cause

    agent = Agent()
    agent.load(saved)
    fit(agent.optimizer, lambda: (agent.log_alpha * torch.randn(8)).mean())


def test_image_is_made_anew_after_each_step():
    """warning no-gradient: `image.copy_(...)`"""
    model, image = network(), torch.rand(8, 4, requires_grad=True)
    trained = [image, *model.parameters()]
    optimizer = torch.optim.Adam(trained)
    for _ in range(8):
        optimizer.zero_grad()
        model(image).mean().backward()
        optimizer.step()
        image = image.detach().clamp(0, 1).requires_grad_()  # <- cause


def test_scale_is_clamped_out_of_place():
    """warning no-gradient: `scale` is bound to a new tensor"""
    model, scale = network(), torch.ones(1, requires_grad=True)
    optimizer = torch.optim.Adam([scale, *model.parameters()])
    for _ in range(8):
        optimizer.zero_grad()
        (scale * error_of(model)).backward()
        optimizer.step()
        with torch.no_grad():
            scale = scale.clamp(0.1, 10)  # <- cause


def test_codes_take_turns_beside_an_input_with_a_gradient():
    """clean"""
    model, codes = network(), [torch.zeros(8, 4, requires_grad=True) for _ in range(16)]
    optimizer = torch.optim.Adam([*codes, *model.parameters()])
    for code in codes[:8]:
        x, previous = torch.randn(8, 4, requires_grad=True), code.detach()
        optimizer.zero_grad()
        model(x + code + previous).square().mean().backward()
        optimizer.step()


def test_code_is_frozen_by_a_detach():
    """clean"""
    model, code = network(), torch.zeros(4, requires_grad=True)
    optimizer = torch.optim.Adam([code, *model.parameters()])
    fit(optimizer, lambda: model(code + torch.randn(8, 4)).square().sum(), steps=4)
    code = code.detach()
    fit(optimizer, lambda: model(code + torch.randn(8, 4)).square().sum(), steps=6)


def test_grown_tensor_is_given_to_the_optimizer():
    """clean"""
    points = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.SGD([points], lr=0.1)
    for _ in range(8):
        points.square().sum().backward()
        optimizer.step()
        points = points.detach().clamp(0, 1).requires_grad_()
        optimizer.param_groups[0]["params"] = [points]


def test_model_is_cleared_and_never_stepped():
    """warning lost-gradient: Adam never took a step"""
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    for batch in range(8):
        model.zero_grad()  # <- cause
        error_of(model).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if batch % 4 == 4:
            optimizer.step()


def test_generator_is_never_stepped():
    """warning lost-gradient: SGD never took a step"""
    generator, critic = network(), nn.Linear(1, 1)
    judging = torch.optim.Adam(critic.parameters())
    _generating = torch.optim.SGD(generator.parameters(), lr=0.1)
    for _ in range(8):
        critic.zero_grad()  # <- cause
        fake = generator(torch.randn(8, 4))
        critic(fake.detach()).mean().backward()
        judging.step()
        generator.zero_grad()  # <- cause
        critic(fake).mean().neg().backward()


def test_critic_only_passes_gradients_on():
    """clean"""
    generator, critic = network(), nn.Linear(1, 1)
    _judging = torch.optim.Adam(critic.parameters())
    optimizer = torch.optim.Adam(generator.parameters())
    fit(optimizer, lambda: critic(generator(torch.randn(8, 4))).mean(), steps=12)


def test_target_network_has_an_unused_optimizer():
    """clean"""
    online = network()
    target = copy.deepcopy(online)
    optimizer, _unused = (
        torch.optim.Adam(online.parameters()),
        torch.optim.Adam(target.parameters()),
    )
    for x in torch.randn(12, 8, 4):
        fit(optimizer, lambda x=x: F.mse_loss(online(x), 1 + 0.9 * target(x + 1)), steps=1)


def test_saliency_is_read_at_the_end():
    """clean"""
    model = network()
    _optimizer = torch.optim.Adam(model.parameters())
    inputs = [torch.randn(8, 4, requires_grad=True) for _ in range(12)]
    for x in inputs:
        model.zero_grad()
        model(x).sum().backward()
    assert all(x.grad.abs().sum() > 0 for x in inputs)


def test_gradients_are_checked_for_each_input():
    """clean"""
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(12):
        optimizer.zero_grad()
        error_of(model).backward()
        assert all(p.grad is not None for p in model.parameters())


def test_attack_with_its_own_optimizer():
    """clean"""
    model, delta = network(), torch.zeros(8, 4, requires_grad=True)
    training = torch.optim.Adam(model.parameters())
    attack = torch.optim.Adam([delta])
    for _ in range(12):
        training.zero_grad()
        fit(attack, lambda: model(delta + 1).sum(), steps=1)


def test_first_order_maml():
    """clean"""
    model = network()
    outer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(8):
        fast = copy.deepcopy(model)
        inner = torch.optim.SGD(fast.parameters(), 0.1)
        for _ in range(2):
            inner.zero_grad()
            error_of(fast).backward()
            for p in fast.parameters():
                p.data -= 0.1 * p.grad
        inner.zero_grad()
        error_of(fast).backward()
        for p, q in zip(model.parameters(), fast.parameters(), strict=True):
            p.grad = q.grad
        outer.step()


def test_long_accumulation():
    """clean"""
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(120):
        error_of(model).backward()
    optimizer.step()


def test_accumulated_gradients_are_only_compared():
    """clean"""
    model = network()
    _optimizer = torch.optim.Adam(model.parameters())
    for _ in range(12):
        error_of(model).backward()
    assert model[0].weight.grad.abs().sum() > 0


def test_optimizer_only_clears_for_an_update_by_hand():
    """clean"""
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(12):
        optimizer.zero_grad()
        error_of(model).backward()
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad


def fit_policy(loss_of):
    policy = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    optimizer = torch.optim.AdamW(policy.parameters())
    fit(optimizer, lambda: loss_of(policy(torch.randn(4, 4)).log_softmax(-1)[:, 0]))


def test_old_policy_is_not_detached():
    """warning no-gradient: their gradients cancel"""

    def loss_of(log_p):
        old = log_p
        ratio = (log_p - old).exp()  # <- cause
        return -(ratio * torch.randn(4)).mean()

    fit_policy(loss_of)


def test_all_rewards_are_equal():
    """warning no-gradient: one factor of this product is zero everywhere"""

    def loss_of(log_p):
        reward = torch.zeros(4)
        advantage = (reward - reward.mean()) / (reward.std() + 1e-4)
        ratio = (log_p - log_p.detach()).exp()
        return -(ratio * advantage).mean()  # <- cause

    fit_policy(loss_of)


def test_chosen_is_rejected():
    """warning no-gradient: every gradient is exactly zero"""

    def loss_of(log_p):
        chosen, rejected = log_p[:2], log_p[:2]
        margin = chosen - rejected  # <- cause
        return -F.logsigmoid(margin).mean()

    fit_policy(loss_of)


def test_output_is_its_own_target():
    """warning no-gradient: every gradient is exactly zero"""

    def loss_of(log_p):
        error = F.mse_loss(log_p, log_p.detach())  # <- cause
        return error * 2

    fit_policy(loss_of)


def test_actor_cancels_beside_a_critic():
    """warning no-gradient: cancel"""
    actor, critic = network(), network(6)
    acting, judging = (torch.optim.Adam(each.parameters()) for each in (actor, critic))

    def loss_of():
        log_p = actor(torch.randn(8, 4))
        return ((log_p - log_p).exp() * torch.randn(8, 1)).mean()  # <- cause

    for _ in range(8):
        fit(judging, lambda: error_of(critic), steps=1)
        fit(acting, loss_of, steps=1)


def test_head_of_an_absent_task():
    """clean"""
    body, heads = network(), [nn.Linear(1, 1) for _ in range(2)]
    optimizers = [torch.optim.Adam(each.parameters()) for each in (*heads, body)]
    for _ in range(8):
        y = body(torch.randn(8, 4))
        masks = torch.ones(8, 1), torch.zeros(8, 1)
        terms = [(head(y).square() * mask).mean() for head, mask in zip(heads, masks, strict=True)]
        sum(terms).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def test_first_rewards_come_late():
    """clean"""
    rewards = iter([torch.zeros(4)] * 6 + [torch.arange(4.0)] * 2)
    fit_policy(lambda log_p: -((log_p - log_p.detach()).exp() * next(rewards)).mean())


def test_critic_has_a_weight_of_zero_at_first():
    """clean"""
    generator, critic = network(), network(6)
    generating, judging = (torch.optim.Adam(each.parameters()) for each in (generator, critic))
    for _ in range(8):
        fit(judging, lambda: 0.0 * error_of(critic), steps=1)
        fit(generating, lambda: error_of(generator), steps=1)


def test_loop_inside_autocast():
    """warning lost-update: never sees the updates of 4 weights"""
    model = network()
    with torch.autocast("cpu", torch.bfloat16):  # <- cause
        fit(torch.optim.SGD(model.parameters(), 0.1), lambda: error_of(model))


def test_autocast_without_its_cache():
    """clean"""
    model = network()
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        fit(torch.optim.SGD(model.parameters(), 0.1), lambda: error_of(model))


def test_each_step_has_its_own_autocast():
    """clean"""
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(8):
        with torch.autocast("cpu", torch.bfloat16):
            fit(optimizer, lambda: error_of(model), steps=1)


def test_weights_are_joined_before_the_loop():
    """warning lost-update: compute this anew in each step"""
    parts = [torch.ones(2, requires_grad=True) for _ in range(2)]
    whole = torch.cat(parts)  # <- cause
    fit(torch.optim.SGD(parts, 0.1), lambda: whole.square().sum())


def test_window_of_embeddings_is_trained_again():
    """clean"""
    table, window = nn.Embedding(8, 4), []
    optimizer = torch.optim.SGD(table.parameters(), 0.1)
    for i in range(12):
        window = [*window[-1:], table(torch.tensor(i % 8))]
        optimizer.zero_grad()
        torch.stack(window).square().sum().backward(retain_graph=True)
        optimizer.step()


def test_view_is_taken_before_the_loop():
    """clean"""
    weight = torch.ones(4, requires_grad=True)
    matrix = weight.view(2, 2)
    fit(torch.optim.SGD([weight], 0.1), lambda: matrix.square().sum())


def descend(after_update):
    weight = torch.ones(3, requires_grad=True)
    for _ in range(8):
        weight.square().sum().backward()
        with torch.no_grad():
            weight -= 0.01 * weight.grad
        after_update(weight)


def test_descent_by_hand_never_clears():
    """warning stale-gradient: set `weight.grad = None`"""
    weight, velocity = torch.ones(3, requires_grad=True), torch.zeros(3)
    for _ in range(8):
        weight.square().sum().backward()  # <- cause
        velocity.mul_(0.9).add_(weight.grad.data)
        weight.data = weight.data - 0.01 * velocity  # <- step


def test_attack_never_clears_its_perturbation():
    """warning stale-gradient:"""
    model, x = network(), torch.randn(8, 4)
    delta = torch.zeros_like(x, requires_grad=True)
    for _ in range(8):
        model(x + delta).sum().backward()  # <- cause
        delta.data = (delta + 0.01 * delta.grad.detach().sign()).clamp(-0.1, 0.1)


def test_weights_are_perturbed_between_two_passes():
    """clean"""
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    w = model[0].weight
    for i in range(15):
        error_of(model).backward()
        kept = w.data.clone()
        w.data.add_(0.1 * w.grad / w.grad.norm())
        error_of(model).backward()
        w.data = kept
        if i % 5 == 4:
            optimizer.step()
            optimizer.zero_grad()


def test_weight_is_perturbed_and_updated_by_hand():
    """clean"""
    w = torch.ones(3, requires_grad=True)
    for _ in range(8):
        w.square().sum().backward()
        kept = w.data.clone()
        w.data.add_(0.1 * w.grad / w.grad.norm())
        w.square().sum().backward()
        w.data = kept
        w.data -= 0.1 * w.grad
        w.grad = None


def test_descent_by_hand_clears():
    """clean"""
    descend(lambda weight: weight.grad.data.zero_())
    descend(lambda weight: setattr(weight, "grad", None))
    descend(lambda weight: setattr(weight, "grad", torch.zeros(3)))
    descend(lambda weight: weight.grad.mul_(0.9))


def test_averaged_teacher_collects_gradients_that_are_logged():
    """clean"""
    student, teacher, norms = network(), network(), []
    optimizer = torch.optim.Adam(student.parameters())
    for x in torch.randn(8, 8, 4):
        fit(optimizer, lambda x=x: (student(x) - teacher(x + 1)).square().mean(), steps=1)
        with torch.no_grad():
            for average, weight in zip(teacher.parameters(), student.parameters(), strict=True):
                norms.append(average.grad.norm())
                average.lerp_(weight, 0.1)
