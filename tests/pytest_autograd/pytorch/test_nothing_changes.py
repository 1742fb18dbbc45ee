"""With detection on and off, PyTorch gives the same bits, and detection finds nothing."""

import copy
import io
import pickle
import threading
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from functorch.compile import aot_function, nop
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.flex_attention import flex_attention
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from pytest_autograd import watch

pytestmark = pytest.mark.filterwarnings("ignore")
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def net():
    layers = nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Dropout(0.3), nn.Linear(8, 2)
    return nn.Sequential(*layers)


def gradients(model, output):
    output.float().pow(2).sum().backward()
    return output, [parameter.grad for parameter in model.parameters()], torch.rand(1)


@program
def attention_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 3, 8)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.no_grad():
        padded = encoder(x, src_key_padding_mask=padding)
        assert not padded[0, 2].any(), "only the fast path zeroes the padding"
        return padded, layer.self_attn.eval()(x, x, x)


@program
def autocast():
    model = net()
    with torch.autocast("cpu"):
        output = model(torch.randn(3, 4))
    return gradients(model, output)


@program
def checkpoints():
    model, x = net(), torch.randn(3, 4, requires_grad=True)
    return [gradients(model, checkpoint(model, x, use_reentrant=each)) for each in (True, False)]


@program
def function_transforms():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(3, 4)

    def loss(parameters, row):
        return torch.func.functional_call(model, parameters, row).sum()

    per_row = torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)
    _, pull_back = torch.func.vjp(model, x)
    hessian = torch.func.hessian(lambda row: model(row).sum())(x[0])
    return per_row, pull_back(torch.ones(3, 3)), hessian, torch.func.jvp(model, (x,), (x,))


@program
def vectorized_jacobian():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(4)
    jacobian = torch.autograd.functional.jacobian
    return jacobian(model, x, vectorize=True), jacobian(
        model, x, vectorize=True, strategy="forward-mode"
    )


@program
def forward_mode():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.randn(3), torch.ones(3))
        return tuple(torch.autograd.forward_ad.unpack_dual(dual.exp().mul_(2)))


@program
def subclass():
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    model = net()
    output = model(torch.randn(3, 4).as_subclass(Logged))
    output.register_hook(lambda grad: grad * 2)
    return gradients(model, output), list(calls), type(output).__name__


@program
def wrapper_subclass():
    from torch.testing._internal.two_tensor import TwoTensor

    x = TwoTensor(torch.randn(3), torch.randn(3)).requires_grad_()
    (x.sin() * 2).add_(1).sum().backward()
    return x.grad.a, x.grad.b


@program
def sparse():
    table = nn.Embedding(5, 3, sparse=True)
    matrix = torch.eye(2).to_sparse().requires_grad_()
    torch.sparse.mm(matrix, table(torch.tensor([1, 3]))).sum().backward()
    torch.optim.SparseAdam(table.parameters()).step()
    return table.weight, matrix.grad.to_dense(), torch.eye(2).to_sparse_csr() @ torch.ones(2)


@program
def meta_and_fake():
    with torch.device("meta"):
        model = net()
        model(torch.randn(3, 4)).sum().backward()
    with torch._subclasses.FakeTensorMode():
        fake = net()(torch.randn(3, 4))
        fake.sum().backward()
    return model[0].weight.grad.shape, fake.shape


@program
def nested():
    results = []
    for layout in (torch.strided, torch.jagged):
        rows = [torch.randn(2, 4), torch.randn(3, 4)]
        x = torch.nested.nested_tensor(rows, layout=layout, requires_grad=True)
        torch.nested.to_padded_tensor(F.gelu(x), 0.0).sum().backward()
        results.append(x.grad.unbind())
    return results


@program
def unusual_dtypes_and_modes():
    quantized = torch.quantize_per_tensor(torch.randn(3), 0.1, 0, torch.qint8).dequantize()
    with torch.inference_mode():
        inferred = net()(torch.randn(3, 4)).add_(1)
    z = torch.randn(3, dtype=torch.complex64, requires_grad=True)
    (z.conj() * z).real.sum().backward()
    tiny = torch.randn(3).to(torch.float8_e4m3fn).float()
    return quantized, inferred, z.grad, tiny, torch.randn(2, 2).to_mkldnn().relu().to_dense()


@program
def threads():
    w, results = torch.randn(4, requires_grad=True), {}
    shared = w.exp()

    def work(number):
        for _ in range(20):
            results[number] = torch.autograd.grad((shared * number).sum(), w, retain_graph=True)

    workers = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return [results[number] for number in range(4)]


@program
def data_loader_workers():
    model, data = net(), TensorDataset(torch.randn(6, 4))
    batches = DataLoader(data, 2, shuffle=True, num_workers=2)
    return [gradients(model, model(x)) for (x,) in batches]


@program
def torchscript():
    x = torch.randn(3, 4)
    scripted, traced = torch.jit.script(net()), torch.jit.trace(net().eval(), x)
    encoder = torch.jit.script(nn.TransformerEncoderLayer(4, 2, 8))
    results = [gradients(each, each(x)) for each in (scripted, scripted, scripted, traced, encoder)]
    return results, [node.kind() for node in traced.inlined_graph.nodes()]


@program
def graph_capture():
    model, x = net().eval(), torch.randn(3, 4)
    exported = [torch.export.export(model, (x,), strict=each) for each in (True, False)]
    graphs = [make_fx(model)(x), torch.fx.symbolic_trace(model), *exported]
    return [[str(node.target) for node in each.graph.nodes] for each in graphs]


@program
def compiled():
    model = net().eval()
    whole = torch.compile(model, backend="eager", fullgraph=True)
    return gradients(model, whole(torch.randn(3, 4)))


@program
def higher_order_ops():
    x = torch.randn(1, 1, 4, 16, requires_grad=True)
    torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,)).sum().backward()
    query = x.detach()
    return x.grad, flex_attention(query, query, query, lambda score, b, h, i, j: score + (i - j))


@program
def arguments_that_a_mode_is_not_given():
    return F.l1_loss(torch.tensor([1.0, 3.0]), torch.zeros(2), weight=torch.tensor([1.0, 0.0]))


@program
def ahead_of_time_autograd():
    x = torch.randn(2, requires_grad=True)
    aot_function(lambda x: x.sin().sum(), nop)(x).backward()
    return x.grad


@program
def exported_attention():
    layer, x = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval(), torch.randn(1, 2, 4)
    return torch.export.export(layer, (x,), strict=True).module()(x)


@program
def copied_hook_handle():
    model = net()
    model.handle = next(model.parameters()).register_hook(abs)
    return copy.deepcopy(model).state_dict(), b"autograd_core" in pickle.dumps(model)


@program
def pickled_functions():
    return pickle.loads(pickle.dumps(torch.from_numpy))(np.ones(2))


@program
def own_hooks():
    model, seen = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), []
    model[0].register_full_backward_hook(lambda m, i, o: seen.append("module"))
    model[0].register_full_backward_pre_hook(lambda m, o: (o[0] * 2,))
    model[0].bias.register_post_accumulate_grad_hook(lambda p: seen.append("accumulated"))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: seen.append("pack") or [t], min):
        output = model(torch.randn(3, 4, requires_grad=True))
    output.register_hook(lambda grad: seen.append("removed")).remove()
    output.grad_fn.register_prehook(lambda grads: (grads[0] + 1,))
    output.grad_fn.register_hook(lambda inputs, outputs: seen.append("node"))
    return gradients(model, output), seen


@program
def own_modes():
    seen = []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    class Dispatches(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    model, x = net(), torch.from_numpy(np.ones((3, 4), dtype=np.float32))
    with Functions():
        first = gradients(model, model(x))
    with Dispatches():
        second = gradients(model, model(x))
    return first, second, seen


@program
def own_anomaly_mode():
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError) as caught:
        (torch.zeros(1, requires_grad=True).sqrt() * 0).backward()
    return str(caught.value), torch.is_anomaly_enabled()


@program
def error_messages():
    messages = []

    def shrink(grad):
        return grad[:1]

    def hooked(x):
        x.register_hook(shrink)
        return x

    for spoil in (hooked, lambda x: x.exp().add_(1), lambda x: x.detach(), lambda x: x - "one"):
        with pytest.raises((RuntimeError, TypeError)) as caught:
            spoil(torch.ones(3, requires_grad=True) * 2).sum().backward()
        messages.append((repr(caught.value), hasattr(caught.value, "__notes__")))
    return messages


@program
def places_of_warnings():
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.ones(1).std()
        F.mse_loss(torch.ones(2, 1), torch.ones(2))
    return [(each.filename, each.lineno) for each in caught]


@program
def module_surgery():
    model = nn.Sequential(nn.LazyLinear(3), nn.BatchNorm1d(3))
    model(torch.randn(3, 4))
    frozen = copy.deepcopy(model).requires_grad_(False)
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        frozen.double().load_state_dict(model.state_dict())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    torch.save(frozen, file := io.BytesIO())
    grown = torch.zeros(2).div_(0).resize_(100).fill_(1)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False).state_dict(), grown


@program
def graph_edges():
    x = torch.randn(3, requires_grad=True)
    middle = x.exp()
    edges = [torch.autograd.graph.get_gradient_edge(each) for each in (middle.sum(), middle)]
    unused = torch.autograd.grad(x.sum(), [x, middle], allow_unused=True)
    return torch.autograd.grad(edges[0], edges[1], torch.tensor(1.0)), unused


@program
def optimizers():
    model, x = net(), torch.randn(3, 4)
    for options in ({}, {"foreach": True}, {"fused": True}):
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        optimizer.zero_grad()
        gradients(model, model(x))
        nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=True)
        optimizer.step()
    return model.state_dict()


def comparable(result):
    return [
        (each.dtype, each.shape, repr(each.tolist())) if isinstance(each, torch.Tensor) else each
        for each in tree_leaves(result)
    ]


@pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)
def test_same_results(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    plain = run()
    torch.manual_seed(0)
    with watch():
        watched = run()
    assert comparable(watched) == comparable(plain)
    said = [line for line in capsys.readouterr().err.splitlines() if "autograd:" in line]
    assert said[-1].startswith("autograd: no findings"), said
    expected = "compiled code stayed compiled", "tensors cannot be read"
    assert all(any(each in line for each in expected) for line in said[:-1]), said
