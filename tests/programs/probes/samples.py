"""Models that mix their samples or do not. Each function returns a model and its inputs.

`# <- cause` marks the op, and `# <- step` a line that the finding shows beside it. A docstring that
starts with "asserted" is of a model that may mean to mix them, so that a probe stays silent.
"""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.first, self.last = nn.Linear(6, 8), nn.Linear(8, 3)

    def forward(self, x, *more):
        return self.last(self.function(self.first(x), *more))


def batch(*shape):
    return torch.randn(20, *shape)[torch.arange(4)]


def test_view_for_transpose():
    """mixed-samples: `transpose` or `permute`"""
    lstm = nn.LSTM(8, 8)

    def function(h):
        h = h.view(5, len(h), 8)  # <- cause
        return lstm(h)[0][-1]

    return Net(function, lstm), batch(5, 6)


def test_transpose():
    """clean"""
    lstm = nn.LSTM(8, 8)
    return Net(lambda h: lstm(h.transpose(0, 1))[0][-1], lstm), batch(5, 6)


def test_encoder_without_batch_first():
    """mixed-samples: `batch_first=True`"""
    layer = nn.TransformerEncoderLayer(8, 2, 16)
    return Net(lambda h: layer(h).mean(1), layer), batch(5, 6)  # <- cause


def test_encoder_with_dropout():
    """clean"""
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5, batch_first=True)
    return Net(lambda h: layer(h).mean(1), layer), batch(4, 6)


def test_softmax_over_the_batch():
    """mixed-samples: leaves out the batch"""

    def function(h):
        weights = h.sum(2, keepdim=True).softmax(0)  # <- cause
        return (weights * h).sum(1)

    return Net(function), batch(5, 6)


def test_mean_without_a_dimension():
    """mixed-samples: leaves out the batch"""

    def function(h):
        mean = h.mean()  # <- cause
        return (h - mean).relu()

    return Net(function), batch(6)


def test_squeeze_makes_a_broadcast():
    """asserted mixed-samples"""

    def function(h):
        gate = h.sum(1, keepdim=True) * h.mean(1)
        return h * gate.mean(1, keepdim=True)  # <- cause

    return Net(function), batch(6)


def test_channels_are_split_across_samples():
    """mixed-samples: `transpose` or `permute`"""

    def function(h):
        halves = h.reshape(2, len(h), 4)  # <- cause
        return torch.cat([halves[0].tanh(), halves[1].sigmoid()], 1)

    return Net(function), batch(6)


def test_heads_are_merged_with_the_batch():
    """clean"""

    def function(h):
        heads = h.view(len(h), 5, 2, 4).permute(2, 0, 1, 3).reshape(-1, 5, 4)
        heads = (heads @ heads.transpose(1, 2)).softmax(-1) @ heads
        return heads.view(2, -1, 5, 4).permute(1, 2, 0, 3).flatten(2)

    return Net(function), batch(5, 6)


def test_batch_norm():
    """clean"""
    norm = nn.BatchNorm1d(8)
    return Net(norm, norm), batch(6)


def test_batch_norm_by_hand():
    """clean"""

    class MyBatchNorm(nn.Module):
        def forward(self, h):
            return (h - h.mean(0)) / (h.std(0) + 1e-3) if self.training else h

    norm = MyBatchNorm()
    return Net(norm, norm), batch(6)


def test_standardised_over_the_batch():
    """asserted mixed-samples"""
    return Net(lambda h: (h - h.mean(0)) / h.std(0)), batch(6)  # <- cause


def test_layer_norm_over_the_batch():
    """mixed-samples"""

    class MyLayerNorm(nn.Module):
        def forward(self, h):
            return (h - h.mean(0)) / h.std(0)  # <- cause

    norm = MyLayerNorm()
    return Net(norm, norm), batch(6)


def test_running_mean():
    """asserted mixed-samples"""
    mean = torch.zeros(8)
    return Net(lambda h: h - mean.mul_(0.9).add_(0.1 * h.detach().mean(0))), batch(6)  # <- cause


def test_scale_of_a_quantiser():
    """asserted mixed-samples"""
    return Net(lambda h: h / h.abs().max()), batch(6)  # <- cause


def test_mixup_inside_the_model():
    """asserted mixed-samples"""
    return Net(lambda h: 0.7 * h + 0.3 * h.flip(0)), batch(6)  # <- cause


def test_mixing_after_batch_norm():
    """mixed-samples"""
    norm = nn.BatchNorm1d(8)
    return Net(lambda h: F.normalize(norm(h), dim=0), norm), batch(6)  # <- cause


def test_as_many_samples_as_features():
    """clean"""
    return Net(lambda h, scale: h * scale.repeat(2)), batch(6), torch.randn(4)


def test_padding_mask():
    """clean"""
    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    padding = torch.arange(5) >= torch.tensor([[5], [2], [4], [3]])
    return Net(lambda h, pad: attention(h, h, h, pad)[0], attention), batch(5, 6), padding


def test_packed_sequences():
    """clean"""
    gru = nn.GRU(8, 8, batch_first=True)

    def function(h, lengths):
        return gru(nn.utils.rnn.pack_padded_sequence(h, lengths, batch_first=True))[1][0]

    return Net(function, gru), batch(5, 6), torch.tensor([5, 4, 2, 2])


def test_graph_with_an_adjacency_matrix():
    """asserted mixed-samples"""
    edges = torch.rand(4, 4)
    return Net(lambda h: edges @ h), torch.randn(4, 6)  # <- cause


def test_nested_inputs_and_outputs():
    """mixed-samples"""

    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(9, 4), nn.Linear(6, 4)

        def forward(self, inputs):
            words = self.embed(inputs["words"]).sum(1)
            image = self.head(inputs["images"][0]).softmax(0)  # <- cause
            return {"scores": [words * image]}

    return Towers(), {"words": torch.randint(9, (4, 5)), "images": [batch(6)]}


def test_similarities_of_two_batches():
    """clean"""

    class Similarities(nn.Linear):
        def forward(self, left, right):
            return super().forward(left) @ super().forward(right).T

    return Similarities(6, 8), batch(6), batch(6)


def test_samples_that_are_all_zeros():
    """asserted mixed-samples"""
    return Net(lambda h: h + h.roll(1, 0)), torch.zeros(1, 6).expand(2, 6)  # <- cause


def test_in_bfloat16():
    """mixed-samples"""
    model = Net(lambda h: h + 0.01 * h.mean(0))  # <- cause
    return model.to(torch.bfloat16), batch(6).to(torch.bfloat16)
