"""The helpers of `torch.nn.modules.utils`, which custom layers use."""

from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

from autograd_core.unsupported import missing_from


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    """A function that repeats a single value `n` times, and makes a tuple of several."""
    return lambda value: tuple(value) if isinstance(value, Iterable) else (value,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(
    state_dict: MutableMapping[str, Any], prefix: str
) -> None:
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)


globals()["__getattr__"] = missing_from(__name__)
