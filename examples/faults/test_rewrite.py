"""value-mismatch: attention by hand is scaled by the model's width, not by a head's."""

import autograd_core as torch
from autograd_core.nn import functional as F
from pytest_autograd import assert_same_gradients


def by_hand(q, k, v, width):
    scores = q @ k.mT / width**0.5
    return scores.softmax(-1) @ v


def check(width):
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 5, 4, requires_grad=True) for _ in range(3))
    assert_same_gradients(
        lambda: F.scaled_dot_product_attention(q, k, v).square().sum(),
        lambda: by_hand(q, k, v, width).square().sum(),
    )


def test_fault():
    check(width=8)


def test_fix():
    check(width=4)
