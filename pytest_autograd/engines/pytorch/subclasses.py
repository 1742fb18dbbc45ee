"""Finds the values that this process has of a tensor subclass, such as a DTensor's local shard.

An op of ours on the subclass itself could start a collective, which no other rank would join.
"""

from collections.abc import Callable
from typing import Any

import torch

from pytest_autograd.engines.pytorch import private, private_distributed

PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}


def is_wrapper(kind: type[torch.Tensor]) -> bool:
    """Such a subclass handles every op itself, and has no memory of its own."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_dtensor(tensor: torch.Tensor) -> bool:
    """Its class is not imported for this, as that takes a while."""
    return hasattr(type(tensor), "placements")


def local(tensor: torch.Tensor) -> torch.Tensor:
    """Return the one tensor inside a wrapper. Anything else is returned as it is."""
    while type(tensor) not in PLAIN_TYPES and is_wrapper(type(tensor)):
        inner = private.inner_tensors(tensor)
        if len(inner) != 1 or inner[0].dtype is not tensor.dtype:
            break
        if inner[0].shape != tensor.shape and not is_dtensor(tensor):
            break
        if private_distributed.is_in_flight(tensor):
            private_distributed.wait_for_collective(inner[0])
        tensor = inner[0]
    return tensor


def is_partial(tensor: Any) -> bool:
    """Say whether a DTensor's value is still to be reduced over the ranks."""
    return is_dtensor(tensor) and any(each.is_partial() for each in tensor.placements)


def waiting(collective: Callable[..., Any]) -> Callable[..., Any]:
    """Make a functional collective finish before it returns, so that its result can be read."""

    def run(*args: Any, **kwargs: Any) -> Any:
        result = collective(*args, **kwargs)
        for tensor in result if isinstance(result, list) else [result]:
            private_distributed.wait_for_collective(tensor)
        return result

    return run
