"""Reads the norms of many gradients, and some numbers beside them, with one wait for a device."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from pytest_autograd.engines.pytorch import private
from pytest_autograd.engines.pytorch.device import is_capturing


def measure(
    gradients: Sequence[torch.Tensor | None], scalars: Sequence[Any]
) -> tuple[list[float], list[Any]]:
    norms, numbers = [0.0] * len(gradients), list(scalars)
    others: dict[int, torch.Tensor] = {}
    for position, gradient in enumerate(gradients):
        if gradient is None:
            continue
        if _is_plain_float_on_cpu(gradient):
            # A CPU makes nobody wait, and is quicker at a dot product than at a norm.
            flat = gradient if gradient.ndim == 1 else gradient.reshape(-1)
            norms[position] = _checked(math.sqrt(flat.dot(flat).item()), gradient)
        elif (values := _values(gradient)) is not None:
            others[position] = values
    unread: dict[int, torch.Tensor] = {}
    for position, scalar in enumerate(scalars):
        if not isinstance(scalar, torch.Tensor):
            continue
        numbers[position] = None
        if _is_plain_float_on_cpu(scalar):
            numbers[position] = scalar.item()
        elif (values := _values(scalar)) is not None:
            unread[position] = values.reshape(())
    if others or unread:
        on_device = private.foreach_norm(list(others.values())) if others else ()
        read = iter(_read([*on_device, *unread.values()]))
        for position, values in others.items():
            norms[position] = _checked(next(read), values)
        for position in unread:
            numbers[position] = next(read)
    return norms, numbers


def _is_plain_float_on_cpu(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested)
        and tensor.data_ptr() != 0
    )


def _values(tensor: Any) -> torch.Tensor | None:
    """Return the values that this process has of a tensor, dense and without a graph."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if type(tensor) is not torch.Tensor:
        if hasattr(tensor, "to_local"):
            tensor = tensor.to_local()
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return None
    if tensor.layout is not torch.strided:
        if tensor.is_mkldnn:
            return None
        tensor = (tensor.coalesce() if tensor.is_sparse else tensor).values()
    if tensor.is_meta or tensor.is_nested:
        return None
    # FSDP frees the memory under a tensor that it has sharded.
    if not tensor.untyped_storage().nbytes() or (not tensor.is_cpu and is_capturing()):
        return None
    values: torch.Tensor = tensor.float() if tensor.element_size() == 1 else tensor
    return values


def _read(numbers: list[torch.Tensor]) -> list[float]:
    device = numbers[0].device
    return torch.stack([x if x.device == device else x.to(device) for x in numbers]).tolist()


def _checked(norm: float, values: torch.Tensor) -> float:
    """Squares overflow long before the values do. Then they are taken of scaled values."""
    if norm != math.inf:
        return norm
    peak = values.abs().max().item()
    if not math.isfinite(peak):
        return peak
    return min(peak * (values.abs() / peak).float().norm().item(), sys.float_info.max)
