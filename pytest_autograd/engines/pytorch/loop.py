"""The passes, steps and batches of PyTorch, for `--rewind`. No function mode is on for them."""

import functools
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.engines.pytorch import private
from pytest_autograd.engines.pytorch.mode import stands_aside
from pytest_autograd.rerun.rewind.agreement import Ranks
from pytest_autograd.rerun.rewind.loop import Indices, Loop, LoopEvents, loader_name, plain_indices
from pytest_autograd.run.patches import Function, Patches

__tracebackhide__ = True


class TorchLoop(Loop):
    """Hooks into the optimizers, and wraps `backward` and the loaders' iterators."""

    api = torch

    def install(self, patches: Patches, events: LoopEvents) -> None:
        hooks = _Hooks(events)
        patches.callback(register_optimizer_step_pre_hook(hooks.before_step).remove)
        patches.callback(register_optimizer_step_post_hook(hooks.after_step).remove)
        patches.wrap(private.RUN_BACKWARD, hooks.watching_passes)
        patches.wrap(private.NEXT_INDICES, hooks.noting_indices)
        patches.wrap(private.NEXT_BATCH, hooks.watching_batches)
        self.watch_scaler(patches, events)

    def ranks(self, models: Sequence[Any] = ()) -> Ranks | None:
        distributed = torch.distributed
        if private.default_store is None or not distributed.is_initialized():
            return None
        parallel = torch.nn.parallel.DistributedDataParallel
        modules = (module for model in models for module in model.modules())
        wrapper = next((module for module in modules if isinstance(module, parallel)), None)
        group = distributed.group.WORLD if wrapper is None else wrapper.process_group
        members = tuple(distributed.get_process_group_ranks(group))
        if len(members) < 2:
            return None
        return Ranks(distributed.get_rank(), members, private.default_store(), wrapper is not None)


class _Hooks:
    """Passes PyTorch's calls on as events."""

    def __init__(self, events: LoopEvents) -> None:
        self._events = events
        self._names: WeakTable[str] = WeakTable()  # By a loader's iterator.
        self._indices: WeakTable[deque[Indices]] = WeakTable()  # Of the batches still to come.

    def before_step(self, optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if stands_aside():
            return None
        frame = sys._getframe(1)
        if len(args) > 1 and callable(args[1]):
            closure = self._events.before_step(optimizer, args[1], frame)
            return (args[0], closure, *args[2:]), kwargs
        closure = self._events.before_step(optimizer, kwargs.get("closure"), frame)
        return None if closure is None else (args, {**kwargs, "closure": closure})

    def after_step(self, optimizer: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if not stands_aside():
            self._events.after_step(optimizer, sys._getframe(1))

    def watching_passes(self, original: Function) -> Function:
        def wrapper(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            if stands_aside():
                return original(roots, *args, **kwargs)
            run = functools.partial(original, roots, *args, **kwargs)
            return self._events.backward(roots, kwargs.get("accumulate_grad", False), run)

        return wrapper

    def noting_indices(self, original: Function) -> Function:
        def wrapper(iterator: Any) -> Any:
            if not private.has_indices_in_flight(iterator) and private.keeps_order(iterator):
                self._indices.put(iterator, deque())
            indices = original(iterator)
            if (waiting := self._indices.find(iterator)) is not None:
                waiting.append(plain_indices(indices))
            return indices

        return wrapper

    def watching_batches(self, original: Function) -> Function:
        def wrapper(iterator: Any) -> Any:
            def fetch() -> tuple[Any, Indices]:
                try:
                    batch = original(iterator)
                finally:  # A batch that fails to load has used its indices too.
                    waiting = self._indices.find(iterator)
                    indices = waiting.popleft() if waiting else ()
                return batch, indices

            name = self._names.find(iterator)
            if name is None:
                name = self._names.put(iterator, loader_name(*private.loader_of(iterator)))
            return self._events.next_batch(name, fetch)

        return wrapper
