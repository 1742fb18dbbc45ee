"""Ops whose memory grows with their input and output, as in PyTorch, and not with the product."""

import tracemalloc

import pytest

import autograd_core as torch
from tests.autograd_core.op_table import lines
from tests.autograd_core.oracle import assert_agree

# A table of this many rows and columns takes 16 MB, at one byte an entry.
LENGTH = 4000

EXPRESSIONS = lines("""
    x.abs().multinomial(len(x), True); F.avg_pool1d(x[None], 4, 2, 1)
    F.adaptive_avg_pool1d(x[None], 1500); F.interpolate(x[None, None], 1500, mode="area")
    torch.cdist(x.view(-1, 40), x.view(-1, 40).repeat(8, 1), 1)
    F.pdist(x.view(-1, 10).repeat(1, 4))
    F.multilabel_margin_loss(x, (2 - torch.arange(len(x))).clamp_min(-1))
    torch.linalg.multi_dot([x[:, None], x[None], x[:, None]]); torch.linalg.lstsq(x[:, None], x)[0]
    torch.linalg.pinv(x[None])
""")


def _result_and_gradient(torch, expression):
    x = torch.randn(LENGTH, dtype=torch.float64, requires_grad=True)
    result = eval(expression, {"torch": torch, "F": torch.nn.functional, "x": x})
    return result, torch.autograd.grad(result.sin().sum(), x) if result.requires_grad else None


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_peak_memory(expression):
    tracemalloc.start()
    try:
        _result_and_gradient(torch, expression)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (30e6 if "dist" in expression else 8e6)
    assert_agree(lambda torch: _result_and_gradient(torch, expression))
