"""Faults in the training loop, each beside the correct programs that look like it."""

import copy
import math
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset


def start(*layers):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), *layers, nn.Linear(6, 3))
    return model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)


def data(rows=8):
    return torch.randn(rows, 4), torch.randint(3, (rows,))


def learn(model, optimizer, batch=None, before_step=lambda: None):
    x, y = batch or data()
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    before_step()
    optimizer.step()


def accuracy(model):
    x, y = data()
    with torch.no_grad():
        return (model(x).argmax(1) == y).float().mean()


def test_model_is_loaded_in_eval_mode():
    """warning wrong-mode: 1 dropout layer in eval mode"""

    def load():
        model, optimizer = start(nn.Dropout())
        return model.eval(), optimizer  # <- cause

    model, optimizer = load()
    for _ in range(8):
        learn(model, optimizer)


def test_each_epoch_begins_with_its_evaluation():
    """warning wrong-mode: 1 norm layer in eval mode"""
    model, optimizer = start(nn.BatchNorm1d(6))
    for _ in range(4):
        model.eval()  # <- cause
        for x, _ in DataLoader(TensorDataset(*data()), 8):
            with torch.no_grad():
                model(x)
        for _ in range(3):
            learn(model, optimizer)


def test_only_the_head_goes_back_to_training_mode():
    """warning wrong-mode: a part of the model"""
    model, optimizer = start(nn.Dropout())
    for _ in range(3):
        for _ in range(3):
            learn(model, optimizer)
        model.eval()  # <- cause
        accuracy(model)
        model[-1].train()


def test_statistics_are_frozen_from_the_start():
    """clean"""

    def evaluate():
        model.eval()
        accuracy(model)

    model, optimizer = start(nn.BatchNorm1d(6))
    model.eval()
    for step in range(9):
        learn(model, optimizer)
        if step % 3 == 2:
            evaluate()


def test_policy_learns_without_dropout_from_its_own_rollouts():
    """clean"""
    model, optimizer = start(nn.Dropout())
    model.eval()
    for _ in range(8):
        states = data()[0]
        with torch.no_grad():
            actions = torch.distributions.Categorical(logits=model(states)).sample()
        learn(model, optimizer, (states, actions))


def test_backbone_is_frozen_after_an_evaluation():
    """clean"""
    model, optimizer = start(nn.Dropout())
    for step in range(9):
        learn(model, optimizer)
        if step == 2:
            model.eval()
            accuracy(model)
            model[0].requires_grad_(False)
            model[-1].train()


def evaluate_in_eval_mode(model, optimizer):
    for _ in range(6):
        learn(model.train(), optimizer)
        accuracy(model.eval())


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_dropout_function_is_not_given_the_mode():
    """warning wrong-mode: drops activations although it is in eval mode"""
    evaluate_in_eval_mode(*start(Layer(lambda x: F.dropout(x, 0.2))))  # <- cause


def test_dropout_layer_is_made_in_the_forward_pass():
    """warning wrong-mode: keep this layer as an attribute"""
    evaluate_in_eval_mode(*start(Layer(lambda x: nn.Dropout(0.2)(x))))  # <- cause


def test_layer_that_follows_its_own_mode_is_outside_the_model():
    """warning wrong-mode: keep this layer as an attribute"""

    class Noise(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.2, training=self.training)  # <- cause

    noise = Noise()
    evaluate_in_eval_mode(*start(Layer(lambda x: noise(x))))


def test_dropout_is_always_on_by_design():
    """clean"""
    evaluate_in_eval_mode(*start(Layer(lambda x: F.dropout(x, 0.2, training=True))))


def test_error_is_measured_by_hand_in_training_mode():
    """warning wrong-mode: is evaluated in training mode"""
    model, optimizer = start(nn.BatchNorm1d(6))
    for _ in range(6):
        learn(model, optimizer)
        with torch.no_grad():
            (model(data()[0]) - torch.randn(8, 3)).abs().mean()  # <- cause


def test_samples_of_dropout_are_averaged():
    """clean"""
    model, optimizer = start(nn.Dropout())
    for _ in range(6):
        learn(model, optimizer)
        x, y = data()
        with torch.no_grad():
            F.cross_entropy(torch.stack([model(x) for _ in range(4)]).mean(0), y)


def test_samples_of_dropout_are_joined_and_averaged():
    """clean"""
    model, optimizer = start(nn.Dropout())
    for x, y in map(data, [8] * 6):
        learn(model, optimizer)
        with torch.no_grad():
            F.cross_entropy(torch.cat([model(x)[None] for _ in range(4)]).mean(0), y)


def test_copy_of_the_model_is_evaluated_in_training_mode():
    """warning wrong-mode: is evaluated in training mode"""
    model, optimizer = start(nn.Dropout())
    for _ in range(6):
        learn(model, optimizer)
        accuracy(copy.deepcopy(model))


def test_errors_of_a_teacher_come_back_through_numpy():
    """clean"""
    (model, optimizer), teacher = start(), start(nn.BatchNorm1d(6))[0]
    for x, y in map(data, [8] * 6):
        with torch.no_grad():
            errors = F.cross_entropy(teacher(x), y, reduction="none").numpy()
        rows = errors.argsort()[:4].tolist()
        learn(model, optimizer, (x[rows], y[rows]))


def test_labels_of_a_noisy_pass_are_trained_on():
    """clean"""
    model, optimizer = start(nn.Dropout())
    for _ in range(6):
        x, y = data()
        with torch.no_grad():
            guesses = model(x).argmax(1)
            print((guesses == y).sum())
        learn(model, optimizer, (x, guesses))


def test_generous_clip_follows_the_step():
    """warning ineffective-clip: this comes after the step"""
    model, optimizer = start()
    for _ in range(6):
        learn(model, optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 100.0)  # <- cause


def test_frozen_target_network_is_clipped():
    """warning ineffective-clip: pass the parameters of the model that is trained"""
    model, optimizer = start()
    target = copy.deepcopy(model).requires_grad_(False)

    def clip():
        nn.utils.clip_grad_norm_(target.parameters(), 1.0)  # <- cause

    for _ in range(6):
        learn(model, optimizer, before_step=clip)


def test_optimizer_clips_inside_its_step():
    """clean"""

    class ClippingSGD(torch.optim.SGD):
        def step(self):
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            super().step()

    model = nn.Linear(4, 1)
    optimizer = ClippingSGD(model.parameters(), lr=0.1)
    for _ in range(8):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()


def test_clip_after_the_step_only_reads_the_norm():
    """clean"""
    model, optimizer = start()
    norms = []
    for _ in range(6):
        learn(model, optimizer)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 100.0))


def test_limit_is_multiplied_by_the_loss_scale():
    """clean"""
    model, optimizer = start()
    scaler = torch.amp.GradScaler("cpu")
    for x, y in map(data, [8] * 6):
        optimizer.zero_grad()
        scaler.scale(F.cross_entropy(model(x), y)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5 * scaler.get_scale())
        scaler.step(optimizer)
        scaler.update()


def follow(schedule_of, steps=12):
    model, optimizer = start()
    schedule = schedule_of(optimizer)
    for _ in range(steps):
        learn(model, optimizer)
        schedule.step()


def test_linear_decay_goes_below_zero():
    """warning wrong-schedule: the rate is negative"""
    follow(lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 6.5))


def test_decay_for_epochs_is_applied_to_batches():
    """warning wrong-schedule: down to nothing"""
    follow(lambda optimizer: lr_scheduler.StepLR(optimizer, 1, 0.1))


def test_cosine_by_hand_is_too_short():
    """warning wrong-schedule: the cosine ends after 5 of its steps"""
    follow(lambda x: lr_scheduler.LambdaLR(x, lambda step: 0.51 + math.cos(math.pi * step / 5) / 2))


def test_scheduler_is_given_the_loss():
    """warning wrong-schedule: takes the argument of `step()` for the epoch"""
    model, optimizer = start()
    schedule = lr_scheduler.StepLR(optimizer, 2)
    for loss in (0.9, 0.7, 0.8, 0.6, 0.5):
        learn(model, optimizer)
        schedule.step(loss)  # <- cause


def test_scheduler_is_stepped_after_the_last_epoch():
    """warning wrong-schedule: stepped only after the training"""
    model, optimizer = start()
    schedule = lr_scheduler.StepLR(optimizer, 2)
    for _ in range(3):
        for batch in DataLoader(TensorDataset(*data(16)), 8):
            learn(model, optimizer, batch)
    schedule.step()  # <- cause


def make_anew_for_each_epoch(factor):
    model, optimizer = start()
    for _ in range(4):
        schedule = lr_scheduler.LambdaLR(optimizer, factor)
        for _ in range(4):
            learn(model, optimizer)
            schedule.step()


def test_decay_for_the_whole_run_starts_again():
    """warning wrong-schedule: made a new scheduler 4 times"""
    make_anew_for_each_epoch(lambda step: 1 - step / 16)


def test_each_round_has_a_whole_schedule():
    """clean"""
    make_anew_for_each_epoch(lambda step: 1 - step / 4)
    make_anew_for_each_epoch(lambda step: min((step + 1) / 2, 1))


def test_cycles_and_a_deep_last_decay():
    """clean"""
    follow(lambda optimizer: lr_scheduler.CyclicLR(optimizer, 1e-3, 0.1, 2))
    follow(lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=13))
    follow(lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 12))
    follow(lambda x: lr_scheduler.LambdaLR(x, lambda step: 0.6 + math.cos(math.pi * step / 4) / 2))


def test_step_is_not_called():
    """warning wrong-schedule: is never stepped"""
    model, optimizer = start()
    schedule = lr_scheduler.StepLR(optimizer, 2)  # <- cause
    for _ in range(6):
        learn(model, optimizer)
        print(schedule.get_last_lr())


def test_run_ends_within_its_first_epoch():
    """clean"""
    model, optimizer = start()
    schedule = lr_scheduler.StepLR(optimizer, 2)
    for step in range(6):
        learn(model, optimizer)
        if step == 1000:
            schedule.step()


def test_short_run_over_a_loader_hands_its_scheduler_on():
    """clean"""
    model, optimizer = start()
    schedules = [lr_scheduler.StepLR(optimizer, 2)]
    for batch in DataLoader(TensorDataset(*data(64)), 8):
        learn(model, optimizer, batch)
    assert schedules


def test_scheduler_is_not_stepped_in_three_epochs():
    """warning wrong-schedule: over 3 epochs"""
    model, optimizer = start()
    schedules = [lr_scheduler.StepLR(optimizer, 2)]  # <- cause
    for _ in range(3):
        for batch in DataLoader(TensorDataset(*data(16)), 8):
            learn(model, optimizer, batch)
    assert schedules


def resume(schedule_of, restore):
    saved = None
    for _ in range(2):
        model, optimizer = start()
        schedule = schedule_of(optimizer)
        if saved:
            optimizer.load_state_dict(saved[0])
            restore(schedule, saved[1])
        for _ in range(6):
            learn(model, optimizer)
            schedule.step()
        saved = optimizer.state_dict(), schedule.state_dict()


def warm_up(optimizer):
    return lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 8, 1))


def test_scheduler_is_not_resumed():
    """warning wrong-schedule: goes on from a saved state"""
    resume(warm_up, lambda schedule, state: None)


def test_scheduler_is_resumed_or_needs_no_state():
    """clean"""
    resume(warm_up, lambda schedule, state: schedule.load_state_dict(state))
    resume(warm_up, lambda schedule, state: [schedule.step() for _ in range(6)])
    resume(lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.9), lambda *_: None)


def test_first_batch_is_fetched_again_and_again():
    """warning repeated-batch: only the first of 4 batches"""
    model, optimizer = start()
    loader = DataLoader(TensorDataset(*data(32)), 8)
    for _ in range(6):
        learn(model, optimizer, next(iter(loader)))  # <- cause


def test_sampler_seeds_its_own_generator():
    """warning repeated-batch: from the same seed"""
    (model, optimizer), (x, y) = start(), data(32)

    def sample():
        generator = torch.Generator().manual_seed(3)  # <- cause
        rows = torch.randperm(32, generator=generator)[:8]
        return x[rows], y[rows]

    for _ in range(6):
        learn(model, optimizer, sample())


def test_numpy_is_seeded_for_each_batch():
    """warning repeated-batch: from the same seed"""
    model, optimizer = start()

    def simulate():
        return np.random.default_rng(0).normal(size=(8, 4))  # <- cause

    for _ in range(6):
        x = torch.from_numpy(simulate()).float()
        learn(model, optimizer, (x, x[:, :3].argmax(1)))


def test_drawn_batch_is_not_used():
    """warning repeated-batch: though others are drawn"""
    (model, optimizer), first = start(), data()
    for _ in range(6):
        batch = data()
        learn(model, optimizer, first if batch else batch)


def test_data_set_ignores_its_index():
    """warning repeated-batch: all 8 rows of each batch are equal"""
    model, optimizer = start()
    x, y = data(48)

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 48

        def __getitem__(self, index):
            return x[0], y[0]

    for batch in DataLoader(Samples(), 8):  # <- cause
        learn(model, optimizer, batch)


def test_new_labels_meet_old_inputs():
    """warning repeated-batch: though others are fetched"""
    (model, optimizer), x = start(), data()[0]
    for _, labels in DataLoader(TensorDataset(*data(48)), 8):
        learn(model, optimizer, (x, labels))


def test_slices_are_not_used():
    """warning repeated-batch: though others are fetched"""
    (model, optimizer), (x, y), first = start(), data(48), data()
    for row in range(0, 48, 8):
        batch = x[row : row + 8], y[row : row + 8]
        learn(model, optimizer, first if batch else batch)


def test_python_is_seeded_for_each_batch():
    """warning repeated-batch: from the same seed"""
    (model, optimizer), (x, y) = start(), data(48)
    for _ in range(6):
        rows = random.Random(0).sample(range(48), 8)  # <- cause
        learn(model, optimizer, (x[rows], y[rows]))


def test_each_evaluation_sets_the_seed():
    """warning repeated-batch: from the same seed"""
    model, optimizer = start()

    def evaluate():
        torch.manual_seed(1)  # <- cause
        accuracy(model)

    for _ in range(6):
        learn(model, optimizer)
        evaluate()


def test_held_out_rows_are_only_looked_at():
    """clean"""
    (model, optimizer), (x, y) = start(), data(16)
    batch = x[:8], y[:8]
    for _ in range(6):
        learn(model, optimizer, batch)
        print(x[8:].mean())


def test_one_sample_is_joined_to_itself():
    """clean"""
    model, optimizer = start(nn.Dropout())
    for x, y in map(data, [1] * 6):
        learn(model, optimizer, (torch.cat([x] * 8), torch.cat([y] * 8)))


def test_full_batches():
    """clean"""
    x, y = data()
    loader, array = DataLoader(TensorDataset(x, y), 8), x.numpy()
    for batch_of in (lambda: next(iter(loader)), lambda: (torch.from_numpy(array), y)):
        model, optimizer = start(nn.Dropout())
        for step in range(6):
            torch.manual_seed(step)
            learn(model, optimizer, batch_of())


def test_each_step_has_a_seed_of_its_own():
    """clean"""
    model, optimizer = start()
    for step in range(6):
        torch.manual_seed(step)
        learn(model, optimizer)
