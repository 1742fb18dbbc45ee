"""The sampler that gives each of several processes its share of a dataset."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sized

from autograd_core import distributed
from autograd_core.ops.sampling import randperm
from autograd_core.random import Generator
from autograd_core.utils.data.sampler import Sampler


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`th index. There is no process group, so give that number and `rank`."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(
                f"Invalid rank {rank}, rank should be in the interval [0, {self.num_replicas - 1}]"
            )
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0
        self.num_samples = (math.floor if drop_last else math.ceil)(
            len(dataset) / self.num_replicas
        )
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        count, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = randperm(count, generator=generator).tolist() if self.shuffle else range(count)
        # The order starts again where it is too short to give each process as many.
        repeated = itertools.cycle(order)
        return itertools.islice(repeated, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
