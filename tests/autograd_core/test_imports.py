"""What scripts import and ask besides the mathematics. What cannot be done says so."""

import collections
import importlib

import pytest

import autograd_core
from tests.autograd_core.engines import on_both_engines, pytorch
from tests.autograd_core.op_table import lines
from tests.autograd_core.oracle import assert_agree

Pair = collections.namedtuple("Pair", "left right")


def _module(torch, path):
    return importlib.import_module(f"{torch.__name__}.{path}")


def test_each_layer_is_where_pytorch_has_it():
    for name in autograd_core.nn.modules.__all__:
        path = getattr(pytorch.nn, name).__module__.removeprefix("torch.")
        assert getattr(_module(autograd_core, path), name) is getattr(autograd_core.nn, name)


@pytest.mark.parametrize(
    "base",
    lines("""
    batchnorm._BatchNorm; batchnorm._NormBase; instancenorm._InstanceNorm; conv._ConvNd
    conv._ConvTransposeNd; dropout._DropoutNd; dropout.Dropout; loss._Loss; rnn.RNNCellBase
    """),
)
def test_base_classes_have_the_same_layers(base):
    def program(torch):
        path, name = base.split(".")
        parent = getattr(_module(torch, f"nn.modules.{path}"), name)
        names = autograd_core.nn.modules.__all__
        return [each for each in names if issubclass(getattr(torch.nn, each), parent)]

    assert_agree(program)


def test_questions_have_the_answers_of_pytorch_on_a_cpu():
    questions = lines("""
        distributed.is_available(); distributed.is_initialized(); distributed.is_nccl_available()
        jit.is_scripting(); jit.is_tracing(); jit.annotate(int, 3); jit.unused(lambda: 1)()
        jit.ignore(lambda: 2)(); jit.ignore()(lambda: 3)(); onnx.is_in_onnx_export()
        isinstance(nn.ReLU(), jit.ScriptModule); xpu.is_available(); cuda.is_initialized()
        isinstance(nn.ReLU(), nn.parallel.DistributedDataParallel); nn.modules.utils._pair(3)
        nn.modules.utils._triple([1, 2, 3]); x.is_cuda; x.is_xpu; x.is_xla; x.is_mps; x.is_ipu
        x.is_mtia; x.is_maia; x.is_vulkan; x.is_mkldnn; x.is_sparse_csr; x.is_pinned()
        x.is_shared(); x.is_distributed(); x.is_nonzero(); x.is_same_size(x[0]); x.is_neg()
    """)

    def program(torch):
        _module(torch, "onnx")
        return {each: eval(each, {**vars(torch), "x": torch.ones(1)}) for each in questions}

    assert_agree(program)


@pytest.mark.parametrize(
    "call",
    lines("""
    distributed.init_process_group("gloo"); jit.script(len); jit.trace(len, ()); jit.load("file")
    jit.ScriptModule(); onnx.export(nn.ReLU(), ()); nn.parallel.DistributedDataParallel(nn.ReLU())
    nn.parallel.data_parallel(nn.ReLU(), ()); multiprocessing.spawn(len); distributed.rpc
    nn.modules.LazyLinear; nn.modules.sparse.Missing; distributions.StudentT
    """),
)
def test_what_cannot_be_done_is_refused(call):
    with pytest.raises((NotImplementedError, AttributeError), match="not supported"):
        eval(call, dict(vars(autograd_core)))


@on_both_engines
@pytest.mark.parametrize("call", ["get_rank()", "get_world_size()", "barrier()", "all_reduce(x)"])
def test_there_is_no_process_group(torch, call):
    with pytest.raises(ValueError, match="process group has not been initialized"):
        eval(call, {**vars(torch.distributed), "x": torch.ones(1)})


def test_the_parallel_layers_run_on_the_one_device():
    def program(torch):
        nn = torch.nn
        model = nn.DataParallel(nn.Sequential(nn.Linear(2, 3), nn.SyncBatchNorm(3)))
        output, state = model(torch.randn(4, 2)), model.state_dict()
        keys = list(state)
        nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
        return output, keys, dict(state), model.device_ids

    assert_agree(program)


def test_trees():
    def program(torch):
        trees = torch.utils._pytree
        tree = {"b": [torch.ones(2), (3, None)], "a": Pair("text", {"c": 4.0}), "empty": ()}
        leaves, structure = trees.tree_flatten(tree)
        with pytest.raises(ValueError, match="has length"):
            trees.tree_unflatten(leaves[1:], structure)
        with pytest.raises(ValueError, match="mismatch"):
            trees.tree_map(max, [1, 2], [1])
        return (
            leaves,
            structure.num_leaves,
            structure == trees.tree_structure(trees.tree_map(str, tree)),
            trees.tree_unflatten(range(len(leaves)), structure),
            trees.tree_leaves(tree, is_leaf=lambda each: isinstance(each, tuple)),
            trees.tree_map(lambda x, y: [x, y], {"k": 1, "l": (2,)}, {"l": ([3],), "k": 4}),
            trees.tree_map_only(torch.Tensor, torch.neg, tree),
            trees.tree_map_(str, tree) is tree,
            trees.tree_all(bool, [1, [0]]),
            trees.tree_any(bool, [1, [0]]),
        )

    assert_agree(program)
