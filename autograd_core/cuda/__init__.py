"""Enough of `torch.cuda` for the usual lines that choose a device and seed it."""

from autograd_core.cuda import amp as amp
from autograd_core.unsupported import missing_from


def is_available() -> bool:
    return False


def is_initialized() -> bool:
    return False


def device_count() -> int:
    return 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False


def empty_cache() -> None:
    """As in PyTorch, this does nothing where there is no such device."""


def manual_seed(seed: int) -> None:
    """As in PyTorch, this does nothing where there is no such device."""


manual_seed_all = manual_seed

globals()["__getattr__"] = missing_from(__name__)
