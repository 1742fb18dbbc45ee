import pytest

import autograd_core
import autograd_core.utils.data
from tests.pytest_autograd.rewind.training import raise_internal_faults  # noqa: F401


@pytest.fixture
def torch(tmp_path, monkeypatch):
    """The engine. `tests/slow/test_rewind.py` runs the same tests on PyTorch."""
    monkeypatch.chdir(tmp_path)
    autograd_core.manual_seed(0)
    return autograd_core
