"""Reports the batches of PyTorch's data loaders, with the indices of their samples."""

from collections import deque
from typing import Any

from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.engines.pytorch import private
from pytest_autograd.engines.pytorch.mode import Mode, stands_aside
from pytest_autograd.run.patches import Function, Patches

__tracebackhide__ = True


class Loaders:
    """Wraps the loaders' iterators. Workers are given their indices some batches ahead."""

    def __init__(self, adapter: Adapter, mode: Mode) -> None:
        self._adapter = adapter
        self._mode = mode
        self._indices: WeakTable[deque[Any]] = WeakTable()  # Of each iterator's batches to come.

    def install(self, patches: Patches) -> None:
        patches.wrap(private.NEXT_INDICES, self._noting_indices)
        patches.wrap(private.NEXT_BATCH, self._fetching)
        patches.callback(self._indices.clear)

    def _noting_indices(self, original: Function) -> Function:
        def wrapper(iterator: Any) -> Any:
            if not private.has_indices_in_flight(iterator) and private.keeps_order(iterator):
                self._indices.put(iterator, deque())
            indices = original(iterator)
            if (waiting := self._indices.find(iterator)) is not None:
                # A sampler may fill the same list again for its next batch.
                waiting.append(indices.copy() if type(indices) is list else indices)
            return indices

        return wrapper

    def _fetching(self, original: Function) -> Function:
        def wrapper(iterator: Any) -> Any:
            def load() -> tuple[Any, Any]:
                try:
                    batch = original(iterator)
                finally:  # A batch that fails to load has used its indices too.
                    waiting = self._indices.find(iterator)
                    indices = waiting.popleft() if waiting else ()
                return batch, indices

            if stands_aside() or not self._adapter.is_active:
                return load()[0]
            with private.NO_CONTEXT if self._adapter.trace.traces_ops else self._mode.left():
                return self._adapter.loaders.next_batch(*private.loader_of(iterator), load)

        return wrapper
