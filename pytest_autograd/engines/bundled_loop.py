"""The passes, steps and batches of the bundled engine, for `--rewind`."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import autograd_core
from autograd_core import observer
from autograd_core.autograd import passes
from autograd_core.utils.data import DataLoader
from pytest_autograd.rerun.rewind.loop import Indices, Loop, LoopEvents, loader_name, plain_indices
from pytest_autograd.run.patches import Function, Patches

__tracebackhide__ = True


class BundledLoop(Loop):
    """It sets no observer, so the ops run at full speed."""

    api = autograd_core

    def install(self, patches: Patches, events: LoopEvents) -> None:
        def watching_passes(original: Function) -> Function:
            def observed(run: Any, roots: Any, *more: Any, **options: Any) -> Any:
                accumulates = options["accumulate"] if "accumulate" in options else more[-1]
                watched = functools.partial(events.backward, roots, accumulates, run)
                return original(watched, roots, *more, **options)

            return observed

        def watching_batches(original: Function) -> Function:
            return lambda loader: _Batches(loader, original, events)

        patches.set(observer, "step_hooks", events)
        patches.wrap((passes, "_observed"), watching_passes)
        patches.wrap((DataLoader, "__iter__"), watching_batches)
        self.watch_scaler(patches, events)


class _Batches(Iterator[Any]):
    """One run through a loader."""

    def __init__(self, loader: DataLoader[Any], iterate: Function, events: LoopEvents) -> None:
        self._events = events
        self._name = loader_name(loader.dataset, loader.sampler)
        self._indices: Indices = ()
        # A twin reads from the same sampler, and shows us the indices on their way.
        twin = copy.copy(loader)
        if loader.batch_sampler is not None:
            twin.batch_sampler = self._noting(loader.batch_sampler)
        self._batches = iterate(twin)

    def __next__(self) -> Any:
        return self._events.next_batch(self._name, self._fetch)

    def _fetch(self) -> tuple[Any, Indices]:
        return next(self._batches), self._indices

    def _noting(self, batch_sampler: Any) -> Iterator[Any]:
        for indices in batch_sampler:
            self._indices = plain_indices(indices)
            yield indices
