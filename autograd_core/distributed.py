"""`torch.distributed` in a single process, whose process group is never initialized."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NoReturn

from autograd_core.unsupported import missing_from, refusal


class ReduceOp(Enum):
    """The ways in which a collective can combine values."""

    SUM, AVG, PRODUCT, MIN, MAX = range(5)


class ProcessGroup:
    """For annotations and `isinstance`. None can be made."""

    __init__ = refusal("a process group")


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return False


def is_backend_available(backend: str = "") -> bool:
    return False


is_gloo_available = is_mpi_available = is_nccl_available = is_backend_available

init_process_group = refusal("init_process_group")


def _needs_group(name: str) -> Callable[..., Any]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise ValueError(
            f"Default process group has not been initialized, so {name} cannot be called. "
            "Process groups are not supported by autograd_core."
        )

    return refuse


all_gather = _needs_group("all_gather")
all_gather_object = _needs_group("all_gather_object")
all_reduce = _needs_group("all_reduce")
barrier = _needs_group("barrier")
broadcast = _needs_group("broadcast")
destroy_process_group = _needs_group("destroy_process_group")
gather = _needs_group("gather")
get_backend = _needs_group("get_backend")
get_rank = _needs_group("get_rank")
get_world_size = _needs_group("get_world_size")
new_group = _needs_group("new_group")
reduce = _needs_group("reduce")

globals()["__getattr__"] = missing_from(__name__)
