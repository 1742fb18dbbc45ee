"""The examples learn, and with only the import changed they do the same on PyTorch."""

from pathlib import Path

import numpy as np
import pytest

from tests.autograd_core.oracle import ENGINES

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "training").glob("*.py"))


def _name(path):
    return path.stem


def _losses(path, torch, steps, dtype):
    scope = {"__name__": path.stem}
    exec(compile(path.read_text().replace("autograd_core", torch.__name__), path, "exec"), scope)
    torch.set_default_dtype(getattr(torch, dtype))
    try:
        return scope["train"](steps)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture(autouse=True)
def _logs_go_to_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# A GAN's losses need not fall.
@pytest.mark.parametrize("path", [each for each in EXAMPLES if each.stem != "dcgan"], ids=_name)
def test_it_learns(path):
    results = np.array(_losses(path, ENGINES[1], 50, "float32"))
    if results.ndim == 1:
        assert results[-5:].max() < results[0] / 3
    else:
        distances = results[:, -1]
        assert distances[-5:].mean() < distances[:5].mean() * 0.6


@pytest.mark.parametrize("path", EXAMPLES, ids=_name)
@pytest.mark.parametrize(
    ("dtype", "steps", "tolerance"), [("float64", 20, 1e-8), ("float32", 3, 1e-4)]
)
def test_the_losses_match_pytorch(path, dtype, steps, tolerance):
    theirs, ours = (_losses(path, torch, steps, dtype) for torch in ENGINES)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
