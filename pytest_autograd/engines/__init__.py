"""The built-in engines, offered through the same hook as any other."""

from typing import TYPE_CHECKING

from pytest_autograd.run.hooks import EngineSpec

if TYPE_CHECKING:
    from autograd_diagnosis.trace.adapter import Adapter


def _bundled() -> "Adapter":
    # The engine's own `detect_anomaly` needs this adapter too, so it stands in the engine.
    from autograd_core.tracing import adapter

    return adapter


def _pytorch() -> "Adapter":
    from pytest_autograd.engines.pytorch.adapter import TorchAdapter

    return TorchAdapter()


def pytest_autograd_engines() -> list[EngineSpec]:
    return [EngineSpec("autograd_core", _bundled), EngineSpec("torch", _pytorch)]
