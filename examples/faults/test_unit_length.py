"""gradient-mismatch: a rewritten normalisation gives the same values, but detaches the norm."""

import autograd_core as torch
from autograd_core import nn
from autograd_core.nn import functional as F
from pytest_autograd import assert_same_gradients


def unit_length(h):
    return h / h.norm(dim=-1, keepdim=True).detach()


def check(normalize):
    torch.manual_seed(0)
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    assert_same_gradients(
        lambda: F.normalize(layer(x)).sum(),
        lambda: normalize(layer(x)).sum(),
    )


def test_fault():
    check(unit_length)


def test_fix():
    check(lambda h: h / h.norm(dim=-1, keepdim=True))
