"""Storage, versions, aliases, and a tensor as a Python object."""

import copy
import io
import pickle
import pkgutil
import subprocess
import sys

import numpy as np
import pytest

import autograd_core
from autograd_core.unsupported import MissingMethods
from tests.autograd_core.engines import leaf, on_both_engines
from tests.autograd_core.oracle import ENGINES, Run, compare


@on_both_engines
def test_views_and_detach_share_a_version_but_data_does_not(torch):
    x = torch.zeros(2, 2)
    view, detached, data = x[0][1:], x.detach(), x.data
    view.add_(1)
    data.add_(1)
    assert [each._version for each in (x, view, detached, data)] == [1, 1, 1, 1]
    assert x.tolist() == [[1, 2], [1, 1]]
    assert (view._base is x, detached._base, view.storage_offset()) == (True, None, 1)


@on_both_engines
def test_the_inplace_error_names_the_tensor(torch):
    weights = torch.ones(3, 3, requires_grad=True).softmax(1)
    loss = weights.sum()
    weights.mul_(2).add_(1)
    message = (
        r"modified by an inplace operation: \[torch.FloatTensor \[3, 3\]\], which is output 0 of "
        "Softmax, is at version 2; expected version 0 instead"
    )
    with pytest.raises(RuntimeError, match=message):
        loss.backward()


@on_both_engines
def test_writing_through_a_view_gives_its_base_a_history(torch):
    x, base = leaf(torch), torch.zeros(2, 3, dtype=torch.float64)
    other_view = base.t()
    base[0] = x * 2
    assert base.grad_fn.name() == "torch::autograd::CopySlices"
    assert other_view.grad_fn.name() == "AsStridedBackward0"
    other_view[1].sum().backward()
    assert x.grad.tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    "assignment",
    [
        "0, row", "(1, 2), scalar", "(..., 1), 5", "slice(1, 3), row[None, None]", "mask, 0",
        "mask, scalar", "labels[::2], b[:2]", "(slice(None), labels), column", "None, b",
        "(index[:2], slice(1, None)), vec", "mask[:, 0], row", "True, b", "False, 1", "0, ints[0]",
        "mask, index[0]",
    ],
)  # fmt: skip
def test_assignment(assignment):
    compare(f"[(target := a * 1).__setitem__({assignment}), target]", names=False, saved=False)


@on_both_engines
def test_assigning_data_keeps_the_history_and_changes_what_was_saved(torch):
    x = leaf(torch)
    loss = (x**2).sum()
    x.data = torch.zeros_like(x)
    loss.backward()
    assert (x._version, x.grad.tolist()) == (0, [0, 0, 0])


@on_both_engines
def test_numpy_shares_memory(torch):
    array = np.zeros(2, np.float32)
    for tensor in (torch.from_numpy(array), torch.as_tensor(array)):
        tensor += 1
        tensor.numpy()[0] += 1
        np.asarray(tensor)[1] += 2
    torch.tensor(array).zero_()
    assert array.tolist() == [4, 6]


@on_both_engines
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_numpy_operands(torch):
    x = torch.ones(2)
    assert (np.float64(2) * x).dtype == (x / np.int64(2)).dtype == torch.float32
    assert (x * np.array([1.0, 2.0])).tolist() == [1, 2]
    assert x[np.array([0])].shape == x[np.int64(1) :].shape == (1,)


@on_both_engines
def test_a_number_may_be_a_numpy_scalar_or_a_0d_tensor(torch):
    x, half = torch.ones(2), np.float64(0.5)
    results = [
        x.add(x, alpha=half),
        x.lerp(x * 2, half),
        x.clone().add_(x, alpha=torch.tensor(0.5)),
        x.clone().addcmul_(x, x, value=torch.tensor(0.5)),
        -torch.nn.functional.leaky_relu(-3 * x, half),
    ]
    assert {(each.dtype, *each.tolist()) for each in results} == {(torch.float32, 1.5, 1.5)}
    with pytest.raises(TypeError, match="alpha"):
        x.add(x, alpha=torch.ones((), requires_grad=True))


@on_both_engines
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(torch, duplicate):
    original = torch.nn.Parameter(torch.ones(2))
    original.register_hook(torch.neg)
    twin, same_twin, dtype = duplicate([original, original, torch.bool])
    twin.data.zero_()
    twin.sum().backward()
    assert (type(twin), twin.grad.tolist()) == (torch.nn.Parameter, [1, 1])
    assert (same_twin is twin, dtype is torch.bool, original.tolist()) == (True, True, [1, 1])


@on_both_engines
def test_a_deep_copy_keeps_shared_memory_but_not_a_parameters_gradient(torch):
    base, parameter = torch.zeros(2, 2), torch.nn.Parameter(torch.ones(1))
    parameter.backward()
    whole, column, twin = copy.deepcopy([base, base[:, 1], parameter])
    column.add_(1)
    assert (whole.tolist(), base.any().item(), twin.grad) == ([[0, 1], [0, 1]], False, None)


@on_both_engines
def test_resizing_and_taking_other_memory(torch):
    x = torch.arange(6.0)
    assert x[1:2].resize_(2, 2).tolist() == [[1, 2], [3, 4]]
    assert x.clone().resize_as_(torch.ones(8))[:6].tolist() == x.tolist()
    torch.empty(0).set_(x).zero_()
    assert not x.any()
    product = leaf(torch, 1.0) * x
    x.resize_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@on_both_engines
def test_a_view_stops_being_a_leaf_with_its_base(torch):
    base = torch.zeros(3, dtype=torch.float64)
    view = base[1:]
    base.add_(leaf(torch))
    assert not view.is_leaf


@on_both_engines
def test_out_of_a_factory_or_a_comparison(torch):
    assert torch.ones(2, out=torch.empty(2).long()).dtype is torch.int64
    assert torch.zeros(2, out=torch.empty(2), requires_grad=True).requires_grad
    assert torch.gt(leaf(torch), 1, out=torch.empty(3).bool()).tolist() == [False, True, True]


@on_both_engines
@pytest.mark.parametrize(
    ("statement", "error", "phrase"),
    [
        ("x[[5]]", IndexError, "index 5 is out of bounds for dimension 0 with size 2"),
        ("x[x[0] > 0]", IndexError, r"shape of the mask \[3\] .*does not match"),
        ("x[[0, 1], [0, 1, 2]]", IndexError, "indexing tensors could not be broadcast"),
        ("x[0] = x[0, :2] * 1", RuntimeError, r"expanded size of the tensor \(3\) must match"),
        ("x[[0]] = x[0, :2] * 1", RuntimeError, r"value tensor of shape \[2\] cannot be broadcast"),
        ("del x[0]", TypeError, "does not support deleting items"),
    ],
)
def test_a_wrong_index(torch, statement, error, phrase):
    with pytest.raises(error, match=phrase):
        exec(statement, {"x": torch.ones(2, 3)})


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_filling_with_a_narrower_numpy_number_leaks_no_warning():
    assert autograd_core.ones(1).double().fill_(np.float32(2)).item() == 2


@on_both_engines
@pytest.mark.parametrize(
    "path",
    [
        "autograd.function:once_differentiable", "autograd.gradcheck:GradcheckError",
        "autograd.grad_mode:no_grad", "autograd.variable:Variable", "autograd.graph:Node",
        "nn.functional:relu", "nn.parameter:Parameter", "nn.modules:Linear",
        "nn.modules.loss:_Loss", "nn.modules.normalization:LayerNorm",
        "nn.modules.batchnorm:_BatchNorm", "nn.modules.conv:Conv2d", "nn.modules.rnn:GRUCell",
        "nn.modules.activation:ReLU", "nn.modules.container:Sequential", "cuda:manual_seed_all",
        "optim.optimizer:Optimizer", "utils.checkpoint:detach_variable", "random:fork_rng",
    ],
)  # fmt: skip
def test_import_paths(torch, path):
    assert callable(pkgutil.resolve_name(f"{torch.__name__}.{path}"))


def test_the_methods_that_are_refused_by_name_are_pytorchs_and_missing():
    names = [name for name in vars(MissingMethods) if not name.startswith("__")]
    assert all(hasattr(ENGINES[0].Tensor, name) for name in names)
    assert not any(hasattr(autograd_core.Tensor, name) for name in names)


@on_both_engines
def test_save_and_load(torch, tmp_path):
    layer, path = torch.nn.Linear(2, 1), tmp_path / "model.pt"
    torch.save(layer.state_dict(), path)
    assert torch.equal(torch.load(path)["weight"], layer.weight)
    torch.save(layer, path)
    assert torch.equal(torch.load(path, "cpu", weights_only=False).bias, layer.bias)
    with pytest.raises(pickle.UnpicklingError, match="Weights only load failed"):
        torch.load(path)


def test_other_spellings_are_those_of_pytorch():
    assert [name for name in autograd_core.spellings.__all__ if not hasattr(ENGINES[0], name)] == []
    compare("torch.relu_(torch.multiply(a, b))")


@on_both_engines
def test_only_leaves_can_be_deep_copied(torch):
    with pytest.raises(RuntimeError, match="graph leaves"):
        copy.deepcopy(leaf(torch) * 2)


@pytest.mark.parametrize(
    "expression",
    [
        "a", "a.float().exp()", "ints", "mask", "scalar", "empty", "edges", "ties", "A * 1e-6",
        "cube.half()", "torch.arange(2000)", "torch.arange(40.0) / 3", "torch.eye(40)", "a.shape",
        "torch.zeros(2)", "torch.tensor([])", "torch.tensor([1.0, 1e9])", "torch.nn.Parameter(row)",
        "torch.ones(1, 1, 2).int()", "a.device", "a.type()", "f'{scalar:.2f}'",
        "a.shape[1:] + (2,)",
    ],
)  # fmt: skip
def test_repr(expression):
    theirs, ours = (repr(Run(torch, expression).result) for torch in ENGINES)
    assert ours == theirs


@on_both_engines
def test_python_protocols(torch):
    x = torch.tensor([[1, 2], [3, 4]])
    assert [row.tolist() for row in reversed(x)] == [[3, 4], [1, 2]]
    assert (len(x), 3 in x, 5 in x, x == None, {x: 1}[x]) == (2, True, False, False, 1)  # noqa: E711
    assert ("abc"[x[0, 0]], int(x[1, 1]), bool(x[0, 0]), sum(x).tolist()) == ("b", 4, True, [4, 6])
    assert isinstance(x, torch.LongTensor)
    assert isinstance(x, torch.autograd.Variable)


@on_both_engines
def test_every_inplace_operator_keeps_the_tensor(torch):
    scope = {"x": (x := torch.tensor([7])), "y": (y := torch.tensor([8.0]))}
    exec("x += 3; x -= 1; x *= 3; x //= 2; x %= 8; x **= 2; x <<= 2; x >>= 1; y /= 4", scope)
    exec("x |= 1; x &= 7; x ^= 6", scope)
    assert (scope["x"] is x, scope["y"] is y, x.item(), y.item(), x._version) == (
        True,
        True,
        5,
        2,
        11,
    )


@on_both_engines
def test_default_dtype(torch):
    torch.set_default_dtype(torch.float64)
    try:
        made = [torch.tensor(1.0), torch.arange(2) / 2, torch.nn.Linear(1, 1).weight]
    finally:
        torch.set_default_dtype(torch.float32)
    assert {each.dtype for each in made} == {torch.float64}
    assert (torch.finfo(torch.float16).max, torch.iinfo(torch.int8).min) == (65504, -128)


@on_both_engines
def test_reading_the_gradient_of_a_non_leaf_warns(torch):
    with pytest.warns(UserWarning, match="not a leaf Tensor"):
        assert (leaf(torch) * 2).grad is None


@pytest.mark.parametrize(
    "expression",
    [
        "x.cuda()",
        "torch.ones(1, device='cuda')", "x.to('mps')", "x.to_sparse()",
        "torch.nn.Linear(1, 1).cuda()",
        "torch.zeros(1, layout=torch.sparse_coo)", "x.clone(memory_format=torch.channels_last)",
        "torch.nn.Embedding(1, 1, sparse=True)", "torch.optim.Adam([x], capturable=True)",
        "torch.sparse", "x.coalesce", "torch.utils.cpp_extension", "torch.cuda.Stream",
        "setattr(x, 'grad_dtype', torch.half)",
        "torch.nn.LazyLinear", "torch.linalg.ldl_solve", "torch.optim.Muon",
        "torch.distributions.Wishart",
    ],
)  # fmt: skip
def test_what_is_missing_says_so(expression):
    with pytest.raises((NotImplementedError, AttributeError), match="not supported"):
        eval(expression, {"torch": autograd_core, "x": autograd_core.ones(1)})


def test_importing_the_engine_loads_nothing_heavy():
    heavy = [
        "scipy",
        "ml_dtypes",
        "torch",
        "pytest",
        "numpy.random",
        "pytest_autograd",
        "lsp_server",
    ]
    program = f"import sys, autograd_core; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("path", ["spread.norm", "parts.tril", "derived.exp2", "elementwise.angle"])
def test_a_file_that_names_an_op_by_its_old_module_loads(path):
    module, name = path.split(".")
    pickled = f"cautograd_core.ops.{module}\n{name}\n.".encode()
    loaded = autograd_core.load(io.BytesIO(pickled), weights_only=False)
    assert loaded is getattr(autograd_core, name)


@pytest.mark.parametrize(
    "statement",
    [
        "from autograd_core import sparse",
        "from autograd_core.nn import LazyLinear",
        "from autograd_core.utils.cpp_extension import load",
        "import autograd_core.nn.utils.prune",
    ],
)
def test_a_missing_import_says_so(statement):
    with pytest.raises(ImportError, match="not supported"):
        exec(statement)


def test_every_method_of_pytorchs_is_there_or_refused_by_name():
    public = {name for name in dir(ENGINES[0].Tensor) if not name.startswith("_")}
    assert public - set(dir(autograd_core.Tensor)) == set()
    assert not hasattr(autograd_core.nn, "LazyLinear")


def test_the_queries_at_the_start_of_a_script():
    torch = autograd_core
    assert torch.__version__.startswith("2.13")
    assert "2.9" < torch.__version__ < "2.14.1"
    assert torch.__version__ >= (2, 13)
    for backend in (torch.accelerator, torch.cuda, torch.backends.mps, torch.backends.cudnn):
        assert not backend.is_available()
    assert torch.accelerator.current_accelerator() is None
    with pytest.warns(UserWarning, match="CUDA is not available"):
        assert not torch.cuda.amp.GradScaler().is_enabled()


@on_both_engines
def test_deterministic_mode_fills_empty_tensors(torch):
    torch.use_deterministic_algorithms(True)
    try:
        x = torch.empty(2)
        assert torch.cat([x, torch.empty_like(x), x.new_empty(1)]).isnan().all()
        assert torch.empty(1, dtype=torch.int8).item() == 127
    finally:
        torch.use_deterministic_algorithms(False)


@on_both_engines
def test_the_legacy_constructor_shares_an_array_of_its_type(torch):
    single, double = np.zeros(1, "f"), np.zeros(1)
    torch.Tensor(single).add_(1)
    torch.Tensor(double).add_(1)
    assert (single[0], double[0]) == (1, 0)
