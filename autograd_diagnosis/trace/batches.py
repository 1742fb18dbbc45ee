"""The batches that data loaders give to the program."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from autograd_diagnosis.trace.containers import tensors_of
from autograd_diagnosis.trace.events import Fetch
from autograd_diagnosis.trace.tables import Batch, now
from autograd_diagnosis.trace.trace import Trace

__tracebackhide__ = True


class Loaders:
    """Takes the fetches of one engine's data loaders from its adapter."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def next_batch(self, dataset: Any, sampler: Any, load: Callable[[], tuple[Any, Any]]) -> Any:
        """Return the program's next batch. `load` gives the loader's own, with its indices."""
        trace = self._trace
        fetch = Fetch(trace.sites, sys._getframe(1), dataset, sampler)

        def load_into_fetch() -> None:
            fetch.batch, indices = load()
            with trace.engine.unobserved():
                fetch.indices = _plain_indices(indices)

        was_in_call = trace.thread.is_in_outer_call
        try:
            trace.thread.is_in_outer_call = True
            trace.policy.next_batch(fetch, load_into_fetch)
        finally:
            trace.thread.is_in_outer_call = was_in_call
        trace.guarded(self._note, fetch)
        return fetch.batch

    def _note(self, fetch: Fetch) -> None:
        trace, engine = self._trace, self._trace.engine
        tensors = tensors_of(fetch.batch, engine.tensor_type)
        sized = [each for each in tensors if each.ndim and engine.storage(each) is not None]
        for tensor in sized:
            rows = len(fetch.indices) or sized[0].shape[0]
            batch = Batch(rows, fetch.indices, True, now(), fetch.site)
            trace.state.batches.put(tensor, batch)
        trace.emit("batch_fetched", fetch)


def _plain_indices(indices: Any) -> Sequence[int]:
    """Return what a sampler gave for one batch, if that is a list of numbers."""
    if hasattr(indices, "tolist"):
        indices = indices.tolist()
    if not isinstance(indices, list | tuple):
        return ()
    try:
        return [each.__index__() for each in indices]
    except (AttributeError, TypeError):
        return ()
