"""`DataLoader`, which loads in the calling process."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar, cast

from autograd_core import observer
from autograd_core.random import Generator
from autograd_core.utils.data.collate import default_collate, default_convert
from autograd_core.utils.data.dataset import IterableDataset
from autograd_core.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    draw_seed,
    in_batches,
)
from autograd_core.utils.data.workers import Worker, interleave, share_out

T_co = TypeVar("T_co", covariant=True)


class DataLoader(Generic[T_co]):
    """A dataset's samples in batches."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if num_workers < 0:
            raise ValueError("num_workers option should be non-negative")
        has_order = bool(shuffle) or sampler is not None
        if isinstance(dataset, IterableDataset) and (has_order or batch_sampler is not None):
            raise ValueError(
                "DataLoader with IterableDataset: expected unspecified shuffle, sampler and "
                "batch_sampler"
            )
        if shuffle and sampler is not None:
            raise ValueError("sampler option is mutually exclusive with shuffle")
        if batch_sampler is not None and (batch_size != 1 or has_order or drop_last):
            raise ValueError(
                "batch_sampler option is mutually exclusive with batch_size, shuffle, sampler, "
                "and drop_last"
            )
        if batch_size is None and drop_last:
            raise ValueError(
                "batch_size=None option disables auto-batching and is mutually exclusive with "
                "drop_last"
            )

        if sampler is None:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self.worker_init_fn, self.persistent_workers = worker_init_fn, persistent_workers
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self._kept_workers: list[Worker] = []
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self, self._batches())

    def _batches(self) -> Iterator[tuple[Any, Any]]:
        """Yield each batch with the indices of its samples, where those are known."""
        workers = self._kept_workers or self._start_workers()
        if isinstance(self.dataset, IterableDataset):
            stream = interleave(workers, self._stream) if workers else self._stream(self.dataset)
            return ((batch, ()) for batch in stream)
        tasks = self.sampler if self.batch_sampler is None else self.batch_sampler
        if workers:
            return share_out(workers, self._load, tasks, len(workers) * (self.prefetch_factor or 1))
        return map(functools.partial(self._load, self.dataset), tasks)

    def _start_workers(self) -> list[Worker]:
        # PyTorch draws this seed even for no workers. Doing so too keeps later numbers the same.
        seed, count = draw_seed(self.generator), self.num_workers
        workers = [Worker(n, count, seed, self.dataset, self.worker_init_fn) for n in range(count)]
        if self.persistent_workers:
            self._kept_workers = workers
        return workers

    def _stream(self, dataset: Iterable[Any]) -> Iterator[Any]:
        if self.batch_size is None:
            return map(self.collate_fn, dataset)
        return map(self.collate_fn, in_batches(dataset, self.batch_size, self.drop_last))

    def _load(self, dataset: Any, task: Any) -> tuple[Any, Any]:
        """`task` is a batch's list of indices, or a single index where there are no batches."""
        if self.batch_sampler is None:
            return self.collate_fn(dataset[task]), ()
        if fetch := getattr(dataset, "__getitems__", None):
            return self.collate_fn(fetch(task)), task
        return self.collate_fn([dataset[index] for index in task]), task

    def __len__(self) -> int:
        return len(cast(Sized, self.sampler if self.batch_sampler is None else self.batch_sampler))


class _Batches(Iterator[Any]):
    """One run through a loader."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[tuple[Any, Any]]) -> None:
        self._loader = loader
        self._batches = batches

    def __next__(self) -> Any:
        if observer.training is None:
            return next(self._batches)[0]
        return observer.training.next_batch(self._loader, self._batches.__next__)
