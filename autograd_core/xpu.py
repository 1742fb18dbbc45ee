"""Enough of `torch.xpu` for a script to learn that Intel's GPUs are not available."""

from autograd_core.cuda import device_count, is_available
from autograd_core.unsupported import missing_from

__all__ = ["device_count", "is_available"]

globals()["__getattr__"] = missing_from(__name__)
