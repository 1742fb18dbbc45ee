"""The private names of FSDP, DDP and the collectives that the adapter uses. See `private.py`."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from pytest_autograd.engines.pytorch.private import (
    SHARDED_PARAMETERS,
    NoTorchDispatch,
    NoTorchFunction,
    Slot,
    find,
    slot_at,
)

default_store: Callable[[], Any] | None = (
    find("distributed.distributed_c10d._get_default_store", "rewinding all ranks together")
    if torch.distributed.is_available()
    else None
)
FSDP = "torch.distributed.fsdp._fully_shard"
FLAT_FSDP = "torch.distributed.fsdp._runtime_utils"  # The first FSDP, with flat parameters.
COLLECTIVES = "torch.distributed._functional_collectives"


def fsdp_slot(module: str, path: str) -> Slot | None:
    return slot_at(path, SHARDED_PARAMETERS, sys.modules[module])


def fsdp_parameter(owner: Any) -> tuple[Any, str, torch.Tensor]:
    """Return the module, the name and the shard of one of FSDP's parameters."""
    return owner._module_info.module, owner._module_info.param_name, owner.sharded_param


def is_fsdp_hook(hook: Any) -> bool:
    module = getattr(getattr(hook, "func", hook), "__module__", None)
    return isinstance(module, str) and module.startswith("torch.distributed.fsdp")


def was_gathered(owner: Any) -> bool:
    return getattr(owner, "_unsharded_param", None) is not None


def gathered_gradients(group: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pair each shard with this rank's whole gradient, and with its sum in a wider dtype."""
    return [
        (owner.sharded_param, gradient)
        for owner in filter(was_gathered, group.fsdp_params)
        for gradient in (owner.unsharded_accumulated_grad, owner._unsharded_param.grad)
        if gradient is not None
    ]


def reduces_gradients(group: Any) -> bool:
    has_replicas = getattr(group, "_is_hsdp", False)
    return bool(group.reduce_grads and (group.all_reduce_grads or not has_replicas))


def is_flat_parameter(tensor: torch.Tensor) -> bool:
    return getattr(tensor, "_is_flat_param", False)


def flat_gradients(handle: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pair a flat parameter with its whole gradient, and then each original with its part."""
    flat = handle.flat_param
    if flat.grad is None:
        return []
    originals = flat._params or ()  # It has them only with `use_orig_params`.
    parts = handle._get_unflat_views(flat.grad) if originals else ()
    return [
        (flat, flat.grad),
        *(x for x in zip(originals, parts, strict=True) if x[0].requires_grad),
    ]


def reduces_flat_gradients(state: Any) -> bool:
    return bool(state._sync_gradients)


def collective_slot() -> Slot | None:
    """Each functional collective hands its result to this function."""
    feature = "telling which rank made a NaN in a DTensor"
    return slot_at("_maybe_wrap_tensor", feature, sys.modules[COLLECTIVES])


def is_functional_collective(op: Any) -> bool:
    return str(op).startswith("_c10d_functional") and "wait" not in str(op)


def is_in_flight(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "AsyncCollectiveTensor" and not tensor.completed  # type: ignore[attr-defined]


def wait_for_collective(result: torch.Tensor) -> None:
    """This starts no collective. Waiting twice for one does no harm."""
    with NoTorchFunction(), torch.no_grad():
        if type(result) is torch.Tensor:
            with NoTorchDispatch():
                torch.ops._c10d_functional.wait_tensor(result)


def count_collectives(group: Any) -> int | None:
    """Return how many collectives a process group has run, if its backend counts them."""
    try:
        return int(group._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):
        return None


def has_communication_hook(parallel: Any) -> bool:
    return bool(getattr(parallel, "_comm_hooks", True))
