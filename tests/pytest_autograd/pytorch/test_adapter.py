"""What the PyTorch adapter leaves behind, and how it does without a private name."""

import json

import pytest

from tests.project import CONFLICT

SNAPSHOT = """
    import sys, threading, warnings
    import pytest
    import torch
    import torch._dynamo

    def snapshot():
        owners = [torch, torch.Tensor, torch.autograd, torch.overrides, torch.utils, warnings]
        owners += [torch.nn.Parameter, torch.autograd.function._SingleLevelFunction, threading]
        owners += [torch._C.ScriptFunction, torch._C.ScriptMethod, torch.utils.hooks.BackwardHook]
        owners += [torch._dynamo.eval_frame, torch.distributed, torch.fx.traceback]
        owners += [sys.modules["torch.optim.adam"]]
        named = [
            {k: v for k, v in vars(each).items() if callable(v) or k in ("data", "apply")}
            for each in [*owners, threading.Thread, torch.UntypedStorage]
        ]
        for each in named:
            each.pop("_showwarnmsg_impl", None)  # pytest's own
        hooks = list(sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks)
        modes = torch._C._len_torch_function_stack(), torch.is_anomaly_enabled()
        return named, list(sys.meta_path), hooks, modes

    before = []

    @pytest.mark.autograd_anomaly(False)
    def test_before():
        torch.compile(torch.sin, backend="eager")(torch.ones(1))
        before.append(snapshot())

    @pytest.mark.parametrize("number", range(2))
    def test_during(number):
        assert snapshot() != before[0]
        torch.compile(torch.sin, backend="eager")(torch.ones(1))
        assert number

    @pytest.mark.autograd_anomaly(False)
    def test_after():
        assert snapshot() == before[0]
"""


@pytest.mark.slow
def test_every_patch_is_undone_and_compiled_code_is_mentioned_once(project):
    project.write("test_a.py", SNAPSHOT, "torch")
    run = project.detect("--autograd-replay")
    assert list(run.outcomes.values()) == ["pass", "failure", "pass", "pass"], run.out
    assert "assert 0" in run.details["test_a::test_during[0]"]
    assert run.out.count("compiled code stayed compiled") == 1


def test_a_missing_private_name_turns_its_feature_off(project):
    project.write(
        "conftest.py", "import torch\ndel torch.nn.utils.clip_grad._clip_grads_with_norm_", "torch"
    )
    project.write("test_a.py", CONFLICT + "\n    test_again = test_conflict\n", "torch")
    run = project.detect()
    assert run.out.count("lacks or bypasses torch.nn.utils.clip_grad._clip_grads_with_norm_") == 1
    assert "This is off: seeing gradients being clipped" in run.out
    assert run.causes == [("inplace-conflict", 5)] * 2
    for each in json.loads((project.folder / "report.json").read_text())["runs"]:
        assert "gradients being clipped" in each["unwatched"][0]


@pytest.mark.slow
def test_the_compiler_does_not_remember_the_patches(project):
    source = """
        import numpy as np, pytest, torch

        @pytest.mark.autograd_anomaly
        def test_traced():
            torch.compile(torch.sin, backend="eager")(torch.ones(1))

        def test_later():
            def doubled(array):
                return torch.from_numpy(array) * 2

            torch.compile(doubled, backend="eager", fullgraph=True)(np.ones(2))
    """
    project.write("test_a.py", source, "torch")
    assert "2 passed" in project.pytest().out
