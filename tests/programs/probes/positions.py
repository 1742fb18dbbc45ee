"""Models that see the future or do not. Each function returns a model and its inputs.

The marks are those of `samples.py`. Under a probe, the targets are the last input, shifted.
"""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.embed, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)

    def forward(self, *tokens):
        return self.head(self.function(*map(self.embed, tokens)))


def tokens(samples=3, length=6):
    return torch.randint(11, (samples, length))


def later(length, diagonal=1):
    return torch.ones(length, length, dtype=torch.bool).triu(diagonal)


def test_fused_attention():
    """clean"""
    return Net(lambda h: F.scaled_dot_product_attention(h, h, h, None, 0.3, True)), tokens(8, 8)


def test_no_mask():
    """future-leak: `is_causal=True`"""
    return Net(lambda h: F.scaled_dot_product_attention(h, h, h)), tokens()  # <- cause


def test_mask_is_off_by_one():
    """future-leak: hide later positions first"""

    def function(h):
        hidden = torch.ones(h.shape[1], h.shape[1]).triu(2) > 0  # <- step
        scores = (h @ h.transpose(1, 2) / 8).masked_fill(hidden, float("-inf"))
        return scores.softmax(-1) @ h  # <- cause

    return Net(function), tokens()


def test_mask_is_a_buffer_of_floats():
    """future-leak"""

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", torch.ones(6, 6).tril())  # <- step

        def forward(self, h):
            return F.scaled_dot_product_attention(h, h, h, self.mask)  # <- cause

    attention = Attention()
    return Net(attention, attention), tokens()


def test_mask_comes_after_the_softmax():
    """future-leak"""

    def function(h):
        weights = (h @ h.transpose(1, 2) / 8).softmax(-1)  # <- cause
        return weights.masked_fill(later(h.shape[1]), 0.0) @ h

    return Net(function), tokens()


def test_heads_are_split_without_a_transpose():
    """future-leak: `transpose` or `permute`"""
    linear = nn.Linear(8, 8)

    def function(h):
        heads = h.view(len(h), 2, -1, 4)  # <- cause
        heads = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return linear(heads.transpose(1, 2).flatten(2))

    return Net(function, linear), tokens(3, 8)


def test_encoder_layer_with_a_mask():
    """clean"""
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return Net(lambda h: layer(h, later(h.shape[1])), layer), tokens()


def test_convolution_padded_on_both_sides():
    """future-leak: pad on the left only"""
    conv = nn.Conv1d(8, 8, 3, padding=1)
    return Net(lambda h: conv(h.transpose(1, 2)).transpose(1, 2), conv), tokens()  # <- cause


def test_convolution_padded_on_the_left():
    """clean"""
    conv = nn.Conv1d(8, 8, 3)
    return Net(lambda h: conv(F.pad(h.transpose(1, 2), (2, 0))).transpose(1, 2), conv), tokens()


def test_norm_over_time_after_a_causal_convolution():
    """future-leak: its own features"""
    conv, norm = nn.Conv1d(8, 8, 3, padding=2), nn.GroupNorm(2, 8)

    def function(h):
        h = conv(h.transpose(1, 2))[..., :-2]
        return norm(h).transpose(1, 2)  # <- cause

    return Net(function, conv, norm), tokens()


def test_bidirectional():
    """future-leak: `bidirectional=False`"""
    gru = nn.GRU(8, 4, batch_first=True, bidirectional=True)
    return Net(lambda h: gru(h)[0], gru), tokens()  # <- cause


def test_recurrent():
    """clean"""
    lstm = nn.LSTM(8, 8, batch_first=True)
    return Net(lambda h: lstm(h)[0], lstm), tokens(1, 40)


def test_mean_over_time():
    """future-leak: `cumsum`"""
    return Net(lambda h: h + h.mean(1, keepdim=True)), tokens()  # <- cause


def test_leak_within_blocks_of_two():
    """future-leak"""

    def function(h):
        pairs = h.view(len(h), -1, 2, 8)
        return (pairs + pairs.flip(2)).flatten(1, 2)  # <- cause

    return Net(function), tokens(3, 32)


def test_source_of_the_same_length():
    """clean"""
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    function = lambda source, h: model(source, h, tgt_mask=later(h.shape[1]))  # noqa: E731
    return Net(function, model), tokens(), tokens()


def test_decoder_without_a_mask():
    """future-leak: True at what is hidden"""
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    return Net(lambda source, h: model(source, h), model), tokens(), tokens()  # <- cause


def test_one_length_only():
    """clean"""
    weights = torch.rand(6, 6).tril()
    return Net(lambda source, h: weights @ h + source.mean(1, keepdim=True)), tokens(), tokens()


def test_logits_are_flattened():
    """future-leak"""
    return Net(lambda h: (h + h.roll(-1, 1)).flatten(0, 1)), tokens()  # <- cause
