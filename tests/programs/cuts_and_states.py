"""Cuts, constant terms and kept states: the faults, and the correct programs like them."""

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


def test_overlap_is_computed_from_a_threshold():
    """warning no-gradient: gt is not differentiable"""
    model = network()

    def loss_of():
        scores, mask = model(torch.randn(64, 4)), torch.rand(64, 1).round()
        hard = (scores > scores.mean()).float()  # <- cause
        return F.binary_cross_entropy_with_logits(scores, mask) + (hard - mask).abs().mean()

    fit(torch.optim.Adam(model.parameters()), loss_of)


def test_uniform_prior_is_a_constant():
    """clean"""
    model = network()
    inside = lambda: (model[2].bias.abs() < 10).float().log().sum()  # noqa: E731
    fit(torch.optim.Adam(model.parameters()), lambda: error_of(model) - (inside() - 3))


def test_entropy_of_a_scale_that_is_not_learned():
    """clean"""
    model = network()
    scales = iter(torch.linspace(1, 0.5, 8))

    def loss_of():
        policy = torch.distributions.Normal(model(torch.randn(8, 4)), next(scales))
        return -policy.log_prob(torch.randn(8, 1)).mean() - 0.01 * policy.entropy().mean()

    fit(torch.optim.Adam(model.parameters()), loss_of)


def test_term_is_zero_by_design():
    """clean"""
    model = network()

    def loss_of():
        y = model(torch.randn(8, 4))
        return y.square().mean() + (y.detach() * 0).sum()

    fit(torch.optim.Adam(model.parameters()), loss_of)


def test_cut_before_a_straight_through():
    """warning no-gradient:"""
    encoder, decoder = nn.Linear(4, 4), network()

    def loss_of():
        z = encoder(torch.randn(8, 4)).detach()  # <- cause
        q = z + (z.round() - z).detach()
        return decoder(q).square().mean()

    fit(torch.optim.Adam(nn.ModuleList([encoder, decoder]).parameters()), loss_of)


def test_cut_beside_a_detached_scale():
    """warning no-gradient:"""
    encoder, decoder = nn.Linear(4, 4), network()

    def loss_of():
        z = encoder(torch.randn(8, 4))
        h = z.detach().tanh()  # <- cause
        scale = z.abs().max().detach()
        return decoder(h / scale).square().mean()

    fit(torch.optim.Adam(nn.ModuleList([encoder, decoder]).parameters()), loss_of)


def test_codebook_term_detaches_both_sides():
    """warning no-gradient:"""
    encoder, book, decoder = nn.Linear(4, 4), nn.Embedding(6, 4), network()

    def loss_of():
        z = encoder(torch.randn(8, 4))
        e = book(((z[:, None] - book.weight) ** 2).sum(-1).argmin(1))
        commit = F.mse_loss(z, e.detach())
        embed = F.mse_loss(e.detach(), z.detach())  # <- cause
        q = z + (e - z).detach()
        return decoder(q).square().mean() + 0.25 * commit + embed

    fit(torch.optim.Adam(nn.ModuleList([encoder, book, decoder]).parameters()), loss_of)


def test_codebook_has_no_term_at_all():
    """warning no-gradient: add a term that trains them"""
    encoder, book = nn.Linear(4, 4), nn.Embedding(8, 4)
    decoder = network()

    def loss_of():
        z = encoder(torch.randn(8, 4))
        return decoder(z + (book(torch.arange(8)) - z).detach()).square().mean()  # <- cause

    fit(torch.optim.Adam(nn.ModuleList([encoder, book, decoder]).parameters()), loss_of)


def test_result_of_two_layers_is_dropped():
    """warning no-gradient: so 4 weights get no gradient"""
    model, layer, norm = network(), nn.Linear(4, 4), nn.LayerNorm(4)

    def loss_of():
        x = torch.randn(8, 4)
        norm(layer(x))  # <- cause
        return model(x).square().mean()

    fit(torch.optim.Adam(nn.ModuleList([model, layer, norm]).parameters()), loss_of)


def test_dropped_result_is_read_by_a_hook():
    """clean"""
    model, probe, seen = network(), nn.Linear(4, 4), []
    probe.register_forward_hook(lambda module, inputs, output: seen.append(output.mean().item()))

    def loss_of():
        probe(torch.randn(8, 4))
        return error_of(model)

    fit(torch.optim.Adam(nn.ModuleList([model, probe]).parameters()), loss_of)


def test_buffer_keeps_every_graph():
    """warning graph-growth: `usage` keeps the graph"""
    model = network()
    model.register_buffer("usage", torch.zeros(8))

    def loss_of():
        model.usage = 0.9 * model.usage + model[0](torch.randn(4)).abs()  # <- cause
        return error_of(model)

    fit(torch.optim.Adam(model.parameters()), loss_of)


def test_sum_is_kept_for_one_episode():
    """clean"""
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        value = torch.zeros(1)
        for _ in range(8):
            value = value + model(torch.randn(4))
            fit(optimizer, lambda: error_of(model), steps=1)


def test_outputs_are_kept_for_one_episode():
    """clean"""
    actor, critic = network(), network()
    acting, judging = (torch.optim.Adam(each.parameters()) for each in (actor, critic))
    for length in (6, 12, 8):
        kept = []
        for _ in range(length):
            kept.append(actor(torch.randn(4)))
            fit(judging, lambda: error_of(critic), steps=1)
        fit(acting, lambda kept=kept: torch.cat(kept).mean(), steps=1)
