"""Logging for TensorBoard, as `torch.utils.tensorboard`. It needs the package `tensorboard`."""

from autograd_core.unsupported import missing_from
from autograd_core.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]

globals()["__getattr__"] = missing_from(__name__)
