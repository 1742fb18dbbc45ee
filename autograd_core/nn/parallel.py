"""The wrappers that spread a model over devices, of which the engine has one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autograd_core.devices import Device
from autograd_core.nn.modules.module import Module
from autograd_core.unsupported import missing_from, refusal


class DataParallel(Module):
    """As in PyTorch on a machine without a GPU, it calls `module` on the whole batch."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


class DistributedDataParallel(Module):
    """For importing and for `isinstance`. It needs a process group, so none can be made."""

    __init__ = refusal("DistributedDataParallel")


data_parallel = refusal("data_parallel")

globals()["__getattr__"] = missing_from(__name__)
