"""What a rewind needs from an engine, beyond the API that the engines share with PyTorch."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Protocol

from pytest_autograd.rerun.rewind.agreement import Ranks
from pytest_autograd.run.patches import Function, Patches

Indices = Sequence[int]


class LoopEvents(Protocol):
    """The few calls of a training loop that the light watch hears of."""

    def backward(self, roots: Sequence[Any], accumulates: bool, run: Callable[[], Any]) -> Any:
        """Run a backward pass, and return its result."""

    def before_step(self, optimizer: Any, closure: Any, frame: FrameType) -> Any:
        """Return the closure to use. `frame` is that of the call which runs the step."""

    def after_step(self, optimizer: Any, frame: FrameType) -> None:
        """The step has ended without an error."""

    def scaled_step(self, scaler: Any, optimizer: Any, run: Callable[[], Any]) -> Any:
        """Run a loss scaler's step, which may skip that of the optimizer."""

    def next_batch(self, loader: str, fetch: Callable[[], tuple[Any, Indices]]) -> Any:
        """Return the batch that the loop is to get. `fetch` gives the loader's own next one."""


class Loop(ABC):
    """Reports one engine's passes, steps and batches. It sees no op."""

    api: Any  # The engine's top-level module.

    @abstractmethod
    def install(self, patches: Patches, events: LoopEvents) -> None:
        """Report to `events` until `patches` is closed."""

    def ranks(self, models: Sequence[Any] = ()) -> Ranks | None:
        """Return the processes that train `models` together, or None if this one is alone."""
        return None

    def watch_scaler(self, patches: Patches, events: LoopEvents) -> None:
        def watching(original: Function) -> Function:
            def step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
                if not scaler.is_enabled():
                    return original(scaler, optimizer, *args, **kwargs)
                return events.scaled_step(
                    scaler, optimizer, lambda: original(scaler, optimizer, *args, **kwargs)
                )

            return step

        patches.wrap((self.api.amp.GradScaler, "step"), watching)


def loader_name(dataset: Any, sampler: Any) -> str:
    """Return a name that is the same in the next epoch's loader, and in another process."""
    size = None
    if hasattr(type(dataset), "__getitem__"):
        with contextlib.suppress(Exception):  # A data set need not know its length.
            size = len(dataset)
    order = type(getattr(sampler, "sampler", sampler)).__name__
    return f"{type(dataset).__name__} of {size}, {order}"


def plain_indices(indices: Any) -> Indices:
    """Return what a sampler gave for one batch, if that is a list of numbers."""
    if hasattr(indices, "tolist"):
        indices = indices.tolist()
    if not isinstance(indices, list | tuple):
        return ()
    try:
        return [each.__index__() for each in indices]
    except (AttributeError, TypeError):
        return ()
