"""Works on the values of tensors where they are, so that only a few numbers leave a device."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from autograd_diagnosis.trace.engine import Array
from autograd_diagnosis.trace.workspace import Workspace
from pytest_autograd.engines.pytorch import private
from pytest_autograd.engines.pytorch.subclasses import local

# PyTorch only stores these, and has no kernels for them.
_PACKED = {
    dtype
    for name, dtype in vars(torch).items()
    if isinstance(dtype, torch.dtype) and re.fullmatch(r"bits.*|u?int[1-7]|float.*_x\d+", name)
}


class DeviceWorkspace(Workspace):
    """The workspace of one device."""

    xp = torch

    def __init__(self, to_numpy: Callable[[torch.Tensor], Array], device: torch.device) -> None:
        super().__init__(to_numpy)
        self._device = device

    def values(self, tensor: torch.Tensor) -> torch.Tensor:
        return readable(local(tensor).detach()).to(self._device)

    def array(self, values: Any) -> torch.Tensor:
        if isinstance(values, torch.Tensor):
            return values
        # Only its being finite matters, and not every device has float64.
        return torch.full((), 0.0 if np.isfinite(values) else abs(values), device=self._device)

    def read(self, arrays: Sequence[Any]) -> list[Array]:
        tensors = [each for each in arrays if isinstance(each, torch.Tensor)]
        copies = iter(_on_host(tensors))
        return [
            self.to_numpy(next(copies)) if isinstance(each, torch.Tensor) else np.asarray(each)
            for each in arrays
        ]


def readable(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor whose values can be copied: for a packed dtype, the bits as integers."""
    if tensor.is_quantized:
        return tensor.int_repr()
    if tensor.dtype in _PACKED:
        return tensor.view(torch.uint8 if tensor.element_size() == 1 else torch.int16)
    return tensor.resolve_conj().resolve_neg()


def is_capturing() -> bool:
    """While a CUDA graph is captured, nothing may wait for the device or copy from it."""
    try:
        return torch.cuda.is_current_stream_capturing()
    except RuntimeError:  # This PyTorch was built without CUDA.
        return False


def _on_host(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors travel as one run of bytes, whatever their dtypes are."""
    if not tensors:
        return []
    flat = [each.flatten().clone(memory_format=torch.contiguous_format) for each in tensors]
    joined = torch.cat([each.view(torch.uint8) for each in flat]).cpu()
    parts = torch.split(joined, [each.nbytes for each in flat])
    return [
        part.clone().view(tensor.dtype).reshape(tensor.shape)
        for part, tensor in zip(parts, tensors, strict=True)
    ]


def default_generators() -> dict[str, torch.Generator]:
    """Return the generator of each device that has started. Asking another would start it."""
    generators = {"cpu": torch.default_generator}
    for kind in ("cuda", "xpu"):
        module = getattr(torch, kind)
        if module.is_initialized():
            for index, generator in enumerate(module.default_generators):
                generators[f"{kind}:{index}"] = generator
    if torch.backends.mps.is_available() and private.mps_generator is not None:
        generators["mps"] = private.mps_generator()
    return generators
