"""The block in which products run in half precision. `ops/casting.py` says which ops do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar, cast

from autograd_core import dtypes
from autograd_core.autograd.state import state
from autograd_core.ops.casting import cast_floats
from autograd_core.warn import warn

F = TypeVar("F", bound=Callable[..., Any])

_OTHER_DEVICES = ("cuda", "mps", "xpu")


def is_autocast_available(device_type: str) -> bool:
    return device_type == "cpu"


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """As in PyTorch, the question is about CUDA unless it names the CPU."""
    return device_type == "cpu" and state.autocast is not None


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    return (state.autocast or dtypes.bfloat16) if device_type == "cpu" else dtypes.float16


class autocast:
    """A context manager and decorator. For any device but the CPU it warns and does nothing."""

    _cache_enabled: bool | None = None
    _open_blocks: tuple[AbstractContextManager[None], ...] = ()

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"Expected `device_type` of type `str`, got: `{type(device_type)}`")
        if device_type not in ("cpu", *_OTHER_DEVICES):
            raise RuntimeError(
                f"User specified an unsupported autocast device_type '{device_type}'"
            )
        self.device, self.fast_dtype = device_type, dtype or get_autocast_dtype(device_type)
        if enabled and device_type != "cpu":
            warn(f"{device_type.upper()} is not available. Disabling autocast.")
            enabled = False
        if enabled and self.fast_dtype not in (dtypes.bfloat16, dtypes.float16):
            warn(
                "In CPU autocast, but the target dtype is not supported. Disabling autocast. It "
                "only supports torch.bfloat16 and torch.float16."
            )
            enabled = False
        self._enabled, self._cache_enabled = enabled, cache_enabled

    def __enter__(self) -> Self:
        self._open_blocks += (self._block(),)
        self._open_blocks[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._open_blocks[-1].__exit__(None, None, None)
        self._open_blocks = self._open_blocks[:-1]

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            with self._block():
                return function(*args, **kwargs)

        return cast(F, decorated)

    def _block(self) -> AbstractContextManager[None]:
        return state.using(
            autocast=self._setting(),
            cast_weights={} if state.cast_weights is None else state.cast_weights,
            caches_casts=state.caches_casts if self._cache_enabled is None else self._cache_enabled,
        )

    def _setting(self) -> dtypes.dtype | None:
        if self.device != "cpu":
            return state.autocast
        return self.fast_dtype if self._enabled else None


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str,
    cast_inputs: dtypes.dtype | None = None,
) -> Callable[..., Any]:
    """Decorate a Function's `forward`. `cast_inputs` runs it in that type, without autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        ctx._autocast = state.autocast
        if cast_inputs is not None and is_autocast_enabled(device_type):
            args, kwargs = cast_floats((args, kwargs), cast_inputs)
            ctx._autocast = None
        with state.using(autocast=ctx._autocast):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Callable[..., Any]:
    """Decorate a Function's `backward`, so that it runs with the autocast of its `forward`."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with state.using(autocast=ctx._autocast if device_type == "cpu" else state.autocast):
            return bwd(ctx, *grads)

    return backward
