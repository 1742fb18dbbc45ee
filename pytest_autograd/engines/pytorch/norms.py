"""Reads the norms of many gradients, and some numbers beside them, with one wait for a device."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from pytest_autograd.engines.pytorch import private
from pytest_autograd.engines.pytorch.device import is_capturing
from pytest_autograd.engines.pytorch.subclasses import is_wrapper, local


def measure(
    gradients: Sequence[torch.Tensor | None], scalars: Sequence[Any]
) -> tuple[list[float], list[Any]]:
    norms, numbers = [0.0] * len(gradients), list(scalars)
    others: dict[int, torch.Tensor] = {}
    for position, gradient in enumerate(gradients):
        if gradient is None:
            continue
        if _is_plain_float_on_cpu(gradient):
            # Reading from the CPU costs no wait, and there a dot product is quicker than a norm.
            flat = gradient if gradient.ndim == 1 else gradient.reshape(-1)
            norms[position] = _without_overflow(math.sqrt(flat.dot(flat).item()), gradient)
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
        read_numbers = iter(read([*on_device, *unread.values()]))
        for position, values in others.items():
            norms[position] = _without_overflow(next(read_numbers), values)
        for position in unread:
            numbers[position] = next(read_numbers)
    return norms, numbers


def local_norm(parameters: Sequence[torch.Tensor]) -> torch.Tensor | None:
    """Return the norm of this rank's part of the gradients, without waiting for the device."""
    with private.NoTorchFunction(), private.NoTorchDispatch():
        parts = [_values(each.grad) for each in parameters if each.grad is not None]
        values = [each for each in parts if each is not None]
        if not values:
            return None
        norms = [each.to(values[0].device, torch.float32) for each in private.foreach_norm(values)]
        return torch.stack(norms).norm()  # type: ignore[no-any-return]


def norm_before_clip(
    parameters: Sequence[torch.Tensor], max_norm: float, local_before: torch.Tensor
) -> torch.Tensor:
    """Work out the norm over all ranks, without a collective, from how far a clip has scaled.

    If it has not scaled, all that is known is this rank's part of that norm.
    """
    after = local_norm(parameters)
    assert after is not None
    with private.NoTorchFunction(), private.NoTorchDispatch():
        total = float(max_norm) * local_before / after
        return torch.where(after < local_before, total, local_before.clamp(max=float(max_norm)))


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
    tensor = local(tensor)
    if is_wrapper(type(tensor)) or not tensor.numel():
        return None
    if tensor.requires_grad:
        tensor = tensor.detach()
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


def read(numbers: Sequence[torch.Tensor]) -> list[float]:
    device = numbers[0].device
    return torch.stack([x if x.device == device else x.to(device) for x in numbers]).tolist()


def _without_overflow(norm: float, values: torch.Tensor) -> float:
    """Squares overflow long before the values do, so an infinite norm is taken again, scaled."""
    if norm != math.inf:
        return norm
    peak = values.abs().max().item()
    if not math.isfinite(peak):
        return peak
    return min(peak * (values.abs() / peak).float().norm().item(), sys.float_info.max)
