"""What differs between versions of PyTorch and Python. `make test-versions` runs it on others."""

import ast
import contextlib
import gc
import importlib
import inspect
import os
import sys
import types
import weakref

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from autograd_diagnosis.source.edits import was_edited
from autograd_diagnosis.trace.tables import Reference
from pytest_autograd import watch
from pytest_autograd.engines.pytorch import private, self_check
from pytest_autograd.run import debuggers


@pytest.fixture(autouse=True)
def no_faults(capsys):
    yield
    assert "fault of its own" not in (said := capsys.readouterr().err), said


def causes_of(program):
    """The kind of each finding, with the comment on its line."""
    block = watch()
    with contextlib.suppress(Exception), block:
        program()
    return [(each.kind, each.cause.source[0].partition("# ")[2]) for each in block.findings]


def test_no_feature_is_off():
    with watch():
        torch.compile(torch.sin, backend="eager")(torch.ones(1))
    for module in private.NAMES_IN_CODE:
        importlib.import_module(module)
    assert self_check.what_is_off() == []


def test_a_name_that_pytorchs_code_no_longer_uses_is_reported(monkeypatch):
    monkeypatch.setattr(private, "LOST", {})
    monkeypatch.setitem(private.NAMES_IN_CODE, "torch.nn", ("Linear", "weight gain", "gains"))
    (sentence,) = self_check.what_is_off()
    assert sentence.endswith("lacks or bypasses gain in torch.nn. This is off: gains")


def test_a_name_that_exists_but_is_bypassed_is_reported(monkeypatch):
    monkeypatch.setattr(private, "LOST", {})
    monkeypatch.setattr(torch.nn.Module, "__call__", torch.nn.Module._call_impl)
    self_check.at_start.__wrapped__()
    (sentence,) = self_check.what_is_off()
    assert "torch.nn.Module._call_impl. This is off: seeing the calls of modules" in sentence


def test_the_probes_do_not_show_in_the_program(monkeypatch):
    calls, state = [], torch.get_rng_state()
    monkeypatch.setattr(private, "LOST", {})
    monkeypatch.setattr(torch.autograd, "grad", lambda *args: calls.append(args))
    hook = torch.nn.modules.module.register_module_forward_pre_hook(lambda *x: calls.append(x))
    with hook, torch.inference_mode(), torch.device("meta"):
        self_check.at_start.__wrapped__()
    assert not calls and not private.LOST
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("part", [lambda x: x, torch.Tensor.untyped_storage])
def test_what_a_weak_reference_returns_outlives_the_graph(part):
    factor = torch.full((4,), 2.0)
    loss = (torch.ones(4, requires_grad=True) * factor).sum()
    reference = Reference(part(factor))
    del factor
    held = reference()
    loss.backward()
    assert torch.empty(0).set_(held).tolist() == [2.0] * 4


def test_replay_holds_an_arrays_memory_across_a_pass(project):
    source = """
        import numpy as np
        import torch

        def test_healthy():
            weight, loss = torch.ones(4, requires_grad=True), 0
            for _ in range(3):
                loss = loss + (weight * torch.from_numpy(np.ones(4, np.float32))).sum()
            loss.backward()

        def test_faulty():
            torch.zeros(2, requires_grad=True).sqrt().sum().backward()
    """
    project.write("test_a.py", source, "torch")
    project.write("conftest.py", "import torch\ndel torch.mps.is_available  # as in 2.4", "torch")
    run = project.detect("--autograd-replay")
    assert list(run.outcomes.values()) == ["pass", "failure"], run.out
    assert run.causes == [("nan-gradient", 11)]


def test_a_silent_write_to_a_saved_output_that_the_program_has_dropped():
    def program():
        hidden = torch.ones(3, requires_grad=True).exp()
        loss, array = hidden.sum(), hidden.detach().numpy()  # cause
        del hidden
        np.negative(array, out=array)
        loss.backward()

    assert causes_of(program) == [("silent-write", "cause")]


def test_a_saved_output_goes_when_its_node_is_freed():
    with watch():
        hidden = torch.ones(3, requires_grad=True).exp()
        loss, storage = hidden.sum(), weakref.ref(hidden.untyped_storage())
        del hidden
        loss.backward()
        gc.collect()
        assert storage() is None


@pytest.mark.parametrize("hooks_come_first", [False, True])
def test_an_unpack_hook_is_called_only_by_backward(hooks_come_first):
    unpacked = []
    hooks = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: unpacked.append(x) or x)
    outer, inner = (hooks, watch()) if hooks_come_first else (watch(), hooks)
    with outer, inner:
        loss = torch.ones(3, requires_grad=True).exp().sin().sum()
        assert not unpacked
        loss.backward()
    assert len(unpacked) == 2


def test_a_carried_state_is_named():
    def program():
        weight, state = torch.ones(2, requires_grad=True), torch.ones(2)
        for _ in range(2):
            state = (state * weight).tanh()  # cause
            state.sum().backward()

    assert causes_of(program) == [("freed-graph", "cause")]


def test_a_checkpoints_two_runs_are_compared():
    layer, cache = torch.nn.Linear(4, 4), []

    def mask_changes():
        mask, x = torch.ones(3, 4), torch.randn(3, 4)
        loss = checkpoint(lambda x: (layer(x) * mask).tanh(), x, use_reentrant=False).sum()
        mask.zero_()  # cause
        loss.backward()

    def block(x):
        cache.append(x)
        keys = torch.cat(cache)  # cause
        return (layer(x) @ keys.t()).softmax(-1).pow(2)

    def recomputation_differs():
        checkpoint(block, torch.randn(3, 4), use_reentrant=False).sum().backward()

    assert causes_of(mask_changes) == [("silent-write", "cause")]
    assert causes_of(recomputation_differs) == [("backward-error", "cause")]


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}])
def test_a_traced_graph_gets_no_node_of_ours(options):
    def step(x, weight):
        assert private.is_recording()
        loss = (x @ weight).log().masked_fill(x < 0, 0).add_(1).sum()
        return torch.autograd.grad(loss, weight)

    def graph():
        x, weight = torch.ones(50, 50), torch.ones(50, 50, requires_grad=True)
        return [str(node.target) for node in make_fx(step, **options)(x, weight).graph.nodes]

    plain = graph()
    with watch():
        assert graph() == plain


def functions_in(code):
    yield code
    for each in filter(inspect.iscode, code.co_consts):
        yield from functions_in(each)


SOURCE = """\
class A:
    size: int

    def forward(self, x: int) -> int:
        match x:
            case [] | [*_, 3] | {"key": 4}:
                return x * 2
        return super().forward(x)
"""


@pytest.mark.parametrize("source", [SOURCE, inspect.getsource(ast)], ids=["sample", "ast"])
def test_a_file_that_was_only_touched_is_not_edited(tmp_path, source):
    (file := tmp_path / "model.py").touch()
    os.utime(file, (2**32, 2**32))
    lines = source.split("\n")
    codes = list(functions_in(compile(source, file, "exec")))

    def is_edited(lines):
        return any(was_edited(code, lines, 1, len(lines)) for code in codes)

    assert not is_edited(lines)
    if source is SOURCE:
        for edit in ("x * 3", "y * 2", "x + 2"):
            assert is_edited(source.replace("x * 2", edit).split("\n"))


def test_an_old_debugpy_gets_a_clear_message(monkeypatch, capsys):
    old = types.SimpleNamespace(__version__="1.8.0", is_client_connected=lambda: True)
    monkeypatch.setitem(sys.modules, "debugpy", old)
    with pytest.raises(debuggers.CannotListenError, match=r"1\.8\.0 cannot stop.*1\.8\.23"):
        debuggers.wait_for_client(0, print)
    assert not debuggers.stop_in_client(ValueError())
    assert "pip install --upgrade debugpy" in capsys.readouterr().err


def test_the_bundled_engine_refuses_an_old_numpy(project):
    run = project.python("-c", "import numpy; numpy.__version__ = '1.26.4'; import autograd_core")
    assert "needs NumPy 2.0 or newer, and this is 1.26.4" in run.out


@pytest.mark.skipif(np.__version__.startswith("1."), reason="the engine needs NumPy 2")
def test_the_bundled_engine_says_how_to_get_scipy(monkeypatch):
    import autograd_core as engine

    monkeypatch.setitem(sys.modules, "scipy.special", None)
    with pytest.raises(ModuleNotFoundError, match=r"scipy.special.*\[engine\]"):
        engine.ones(1).erf()
