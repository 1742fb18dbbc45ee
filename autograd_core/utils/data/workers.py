"""A loader's workers. They take turns in the calling process.

As in PyTorch, each has its own random streams and its own copy of the dataset, since both decide
what it loads.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import copy
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_core.random import default_generator


class WorkerInfo(NamedTuple):
    """What `get_worker_info` tells a dataset about the worker that runs it."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_running: contextvars.ContextVar[WorkerInfo | None] = contextvars.ContextVar("worker", default=None)


def get_worker_info() -> WorkerInfo | None:
    """None outside a worker."""
    return _running.get()


def _random_states() -> tuple[Any, ...]:
    return default_generator.get_state(), random.getstate(), np.random.get_state()


def _set_random_states(states: tuple[Any, ...]) -> None:
    default_generator.set_state(states[0])
    random.setstate(states[1])
    np.random.set_state(states[2])


def _shallow_copy(dataset: Any) -> Any:
    if not hasattr(type(dataset), "__getattr__"):
        return copy.copy(dataset)
    # A wrapper that forwards attributes would recurse without end while `copy` inspects it.
    twin = object.__new__(type(dataset))
    vars(twin).update(vars(dataset))
    return twin


class Worker:
    """One of `num_workers` workers. Its seeds are those that PyTorch derives from `base_seed`."""

    def __init__(
        self,
        number: int,
        num_workers: int,
        base_seed: int,
        dataset: Any,
        init_fn: Callable[[int], None] | None,
    ) -> None:
        self.info = WorkerInfo(number, num_workers, base_seed + number, _shallow_copy(dataset))
        self._states = _random_states()
        with self.running():
            default_generator.manual_seed(self.info.seed)
            random.seed(self.info.seed)
            high, low = divmod(base_seed, 2**32)
            np.random.seed(np.random.SeedSequence([number, low, high, 0]).generate_state(4))
            if init_fn is not None:
                init_fn(number)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        outer_states, token = _random_states(), _running.set(self.info)
        _set_random_states(self._states)
        try:
            yield
        finally:
            self._states = _random_states()
            _set_random_states(outer_states)
            _running.reset(token)


def share_out(
    workers: Sequence[Worker], load: Callable[[Any, Any], Any], tasks: Iterable[Any], ahead: int
) -> Iterator[Any]:
    """`load(dataset, task)` for each task, by the workers in turn.

    The first `ahead` tasks are drawn at once, and as many are then kept in stock.
    """
    remaining = iter(tasks)
    stock = collections.deque(itertools.islice(remaining, ahead))

    def restocked() -> Iterator[Any]:
        while stock:
            stock.extend(itertools.islice(remaining, 1))
            yield stock.popleft()

    def run(task: Any, worker: Worker) -> Any:
        with worker.running():
            return load(worker.info.dataset, task)

    return map(run, restocked(), itertools.cycle(workers))


def interleave(workers: Sequence[Worker], stream: Callable[[Any], Iterator[Any]]) -> Iterator[Any]:
    """An item from each worker's own `stream(dataset)` in turn, until all have ended."""
    turns: collections.deque[tuple[Worker, Iterator[Any]]] = collections.deque()
    for worker in workers:
        with worker.running():
            turns.append((worker, stream(worker.info.dataset)))
    while turns:
        worker, items = turns.popleft()
        with worker.running():
            fetched = list(itertools.islice(items, 1))
        if fetched:
            turns.append((worker, items))
            yield fetched[0]
