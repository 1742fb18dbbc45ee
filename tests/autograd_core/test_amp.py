"""Autocast, loss scaling and bfloat16 against PyTorch's."""

import io
import re
import warnings

import pytest

from tests.autograd_core import op_table as table
from tests.autograd_core.engines import function, on_both_engines
from tests.autograd_core.oracle import ENGINES, Run, assert_agree


def _types(torch, expression, dtype):
    try:
        with torch.autocast("cpu"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [str(each.dtype) for each in Run(torch, expression, dtype).outputs]
    except RuntimeError:
        return None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_autocast_gives_each_op_pytorchs_type(dtype):
    differing = []
    for expression in [*table.REDUCING, *table.PRODUCTS, *table.FUNCTIONAL, *table.COMPOSED]:
        theirs, ours = (_types(torch, expression, dtype) for torch in ENGINES)
        # PyTorch builds these from other ops than the engine does, and casts for each part.
        is_split = re.search(r"weight=unit|ij,ij->i|pinv\(|F.pad|local_response", expression)
        if theirs is not None and ours != theirs and not is_split:
            differing.append(expression)
    assert differing == []


@on_both_engines
def test_autocast_nests_and_leaves_some_calls_alone(torch):
    x = torch.ones(2, 2)
    with torch.autocast("cpu", torch.float16):
        assert (torch.is_autocast_enabled("cpu"), (x @ x).dtype) == (True, torch.float16)
        assert torch.autocast("cpu", enabled=False)(torch.mm)(x, x).dtype == torch.float32
        assert (x.double() @ x.double()).dtype == torch.float64
        assert (x * 300).addmm_(x * 300, x * 300).isfinite().all()
        assert torch.mm(x * 300, x * 300, out=torch.zeros(2, 2)).isfinite().all()
        assert torch.mm(x * 300, x * 300).isinf().all()
    assert (torch.is_autocast_enabled("cpu"), (x @ x).dtype) == (False, torch.float32)
    with pytest.warns(UserWarning, match="Disabling autocast"), torch.autocast("cpu", torch.double):
        assert (x @ x).dtype == torch.float32


@pytest.mark.parametrize("use_reentrant", [None, False, True])
def test_a_transformer_layer_trains_under_autocast(use_reentrant):
    def program(torch):
        layer = torch.nn.TransformerEncoderLayer(4, 2, 8, 0.0)
        x = torch.randn(3, 2, 4, requires_grad=True)
        with torch.autocast("cpu", torch.float16):
            if use_reentrant is None:
                y = layer(x)
            else:
                y = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=use_reentrant)
        y.sin().sum().backward()
        return y, x.grad, [each.grad for each in layer.parameters()]

    assert_agree(program, 2e-2)


@on_both_engines
@pytest.mark.parametrize("cast_inputs", [None, "float32"])
def test_a_functions_backward_gets_the_autocast_of_its_forward(torch, cast_inputs):
    seen = []

    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs and torch.float32)
    def forward(ctx, x):
        return x @ x

    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, grad):
        seen.append(torch.is_autocast_enabled("cpu"))
        return grad

    with torch.autocast("cpu"):
        y = function(torch, forward, backward).apply(torch.eye(2, requires_grad=True).bfloat16())
    y.sum().backward()
    assert (y.dtype, seen) == (
        (torch.float32, [False]) if cast_inputs else (torch.bfloat16, [True])
    )


def test_a_scaler_skips_overflows_and_adapts_its_scale():
    def program(torch):
        model, x, history = torch.nn.Linear(3, 1), torch.randn(8, 3), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scaler = torch.amp.GradScaler("cpu", 2.0**19, growth_interval=2)
        for step in range(10):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = torch.nn.functional.mse_loss(model(x), x[:, :1])
            scaler.scale(loss).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            history.append((scaler.get_scale(), model.weight.detach().clone()))
        resumed = torch.amp.GradScaler("cpu")
        resumed.load_state_dict(scaler.state_dict())
        assert history[0][0] == 2.0**18
        return history, resumed.state_dict()

    assert_agree(program, 2e-3)


@on_both_engines
def test_a_scaler_refuses_calls_out_of_order(torch):
    x = torch.ones(1, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([x]), torch.amp.GradScaler("cpu")
    with pytest.raises(AssertionError, match=r"did not use scaler\.scale"):
        scaler.step(optimizer)
    scaler.scale(x.sum()).backward()
    with pytest.raises(AssertionError, match="No inf checks were recorded"):
        scaler.update()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="has already been called on this optimizer"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match=r"step\(\) has already been called"):
        scaler.step(optimizer)
    assert x.grad.item() == 1


@on_both_engines
def test_a_disabled_scaler_passes_everything_on(torch):
    x = torch.ones(1, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([x], 0.5), torch.amp.GradScaler("cpu", enabled=False)
    scaler.scale(x.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (x.item(), scaler.get_scale(), scaler.state_dict()) == (0.5, 1, {})


@on_both_engines
def test_bfloat16_as_a_python_object(torch):
    x = torch.tensor([1.0, 257.0, 1e38], dtype=torch.bfloat16)
    assert (x + 2**-9).tolist()[:2] == [1, 256]
    assert repr(x[:2]) == "tensor([  1., 256.], dtype=torch.bfloat16)"
    limits = torch.finfo(torch.bfloat16)
    assert (limits.eps, limits.tiny, limits.bits) == (2**-7, 2**-126, 16)
    torch.save(x, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), x)
    with pytest.raises(TypeError, match="unsupported ScalarType BFloat16"):
        x.numpy()


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop"])
def test_a_model_trains_in_bfloat16(name):
    def program(torch):
        nn = torch.nn
        layers = [nn.Conv1d(2, 2, 2), nn.BatchNorm1d(2), nn.GELU(), nn.Flatten(), nn.LayerNorm(4)]
        model, x = nn.Sequential(*layers).bfloat16(), torch.randn(6, 2, 3).bfloat16()
        optimizer = getattr(torch.optim, name)(model.parameters(), 1e-3)
        loss = nn.functional.cross_entropy(model(x), torch.arange(6) % 4)
        loss.backward()
        optimizer.step()
        return loss, model.state_dict(), [each.grad for each in model.parameters()]

    assert_agree(program)


@pytest.mark.parametrize("cache_enabled", [None, False])
def test_a_block_casts_each_weight_once(cache_enabled):
    def program(torch):
        weight, x, outputs = torch.ones(2, 2, requires_grad=True), torch.ones(1, 2), []
        for _ in range(2):
            with torch.autocast("cpu", cache_enabled=cache_enabled):
                with torch.no_grad(), torch.autocast("cpu"):
                    outputs.append(x @ weight)
                    weight.add_(1)
                outputs.append(x @ weight)
        return outputs, torch.autograd.grad(outputs[-1].sum(), weight)

    assert_agree(program)
