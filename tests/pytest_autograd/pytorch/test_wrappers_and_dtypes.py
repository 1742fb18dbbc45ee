"""The program's own wrappers, its autocast and its rare dtypes work as without detection."""

import functools
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pytest_autograd import AutogradError, watch

CALLS = [
    (F, "dropout", lambda x: torch.nn.Dropout(0.0)(x)),
    (F, "l1_loss", lambda x: F.l1_loss(x, x * 0, weight=x.detach())),
    (F, "max_pool1d", lambda x: F.max_pool1d(x[None], 2)),
    (F, "linear", lambda x: F.linear(x, x)),
    (torch, "einsum", lambda x: torch.einsum("i,i", x, x)),
    (torch, "matmul", lambda x: torch.matmul(x, x)),
    (torch.functional, "unique", lambda x: torch.functional.unique(x)),
    (torch.functional, "meshgrid", lambda x: torch.functional.meshgrid(x, x, indexing="ij")[0]),
    (torch.nn.init, "constant_", lambda x: torch.nn.init.constant_(x, 2.0)),
    (torch.autograd, "grad", lambda x: torch.autograd.grad(x.sum(), x)[0]),
    (torch.autograd, "backward", lambda x: torch.autograd.backward(x.sum()) or x.grad),
    (torch.Tensor, "backward", lambda x: x.sum().backward() or x.grad),
    (torch.Tensor, "split", lambda x: x.split(2)[0]),
    (torch.Tensor, "to", lambda x: x.to(torch.float64)),
    (torch.Tensor, "add", lambda x: x.add(1) + x),
    # Not `__getitem__`: once that was patched, Python takes each tensor for a sequence for good.
    (torch.Tensor, "__setitem__", lambda x: (y := x.clone()).__setitem__(1, 0.0) or y),
    (torch.Tensor, "__rsub__", lambda x: 1 - x),
    (torch.Tensor, "__pow__", lambda x: x**2),
]


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize(("owner", "name", "use"), CALLS, ids=[each[1] for each in CALLS])
def test_a_wrapper_runs_as_often_as_without_detection(monkeypatch, owner, name, use, wraps):
    original, calls = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        calls.append(name)
        return original(*args, **kwargs)

    def run():
        calls.clear()
        return use(torch.tensor([1.0, 2.0, 2.0, 4.0], requires_grad=True)).tolist(), len(calls)

    with mock.patch.object(owner, name, functools.wraps(original)(wrapper) if wraps else wrapper):
        plain = run()
        with watch():
            assert run() == plain


def test_a_mock_and_a_property_run_once():
    x, reads = torch.ones(2, 2), []
    transposed = torch.Tensor.mT
    counting = property(lambda tensor: reads.append(1) or transposed.__get__(tensor))
    with (
        watch(),
        mock.patch.object(F, "dropout", wraps=F.dropout) as spy,
        mock.patch.object(torch.Tensor, "mT", counting),
    ):
        torch.nn.Dropout()(x.mT)
    assert (spy.call_count, reads) == (1, [1])


def test_a_wrapped_function_is_still_traced():
    x = torch.ones(4, requires_grad=True)
    with mock.patch.object(F, "relu", wraps=F.relu), pytest.raises(RuntimeError) as caught, watch():
        F.relu(x.exp(), inplace=True).sum().backward()
    assert caught.value.finding.kind == "inplace-conflict"
    assert "relu" in caught.value.finding.message


def test_a_patch_outlives_the_trace(monkeypatch):
    monkeypatch.setattr(torch, "from_numpy", torch.from_numpy)  # This cleans up afterwards.
    with watch():
        original = torch.from_numpy
        torch.from_numpy = lambda array: original(array) / 2
    assert torch.from_numpy(np.ones(1)).item() == 0.5
    with watch():
        assert torch.from_numpy(np.ones(1)).item() == 0.5


def test_an_overflow_of_the_other_half_type_under_autocast(capsys):
    weight, data = torch.ones(4, requires_grad=True), torch.full((4,), 300.0, dtype=torch.float16)
    with pytest.raises(AutogradError) as caught, watch(), torch.autocast("cpu", torch.bfloat16):
        squares = data * data
        (weight * squares).sum().backward()
    assert "data * data" in caught.value.finding.cause.source[0]
    assert "fault of its own" not in capsys.readouterr().err


class Saves(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, saved):
        ctx.save_for_backward(saved)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2, None


DTYPES = sorted({each for each in vars(torch).values() if isinstance(each, torch.dtype)}, key=str)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_saved_tensor_of_any_dtype(dtype, capsys):
    with watch():
        if str(dtype).startswith("torch.q"):
            saved = torch.quantize_per_tensor(
                torch.ones(16), torch.tensor(0.1), torch.tensor(0), dtype
            )
        else:
            saved = torch.from_numpy(np.zeros(16, np.uint8)).view(dtype)
        result = Saves.apply(torch.ones(2, requires_grad=True), saved)
        saved.data  # noqa: B018 (with an alias about, the values are checksummed)
        result.sum().backward()
    assert "fault of its own" not in capsys.readouterr().err
