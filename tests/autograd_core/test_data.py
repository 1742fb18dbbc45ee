"""Datasets and loaders against PyTorch's. With one seed, the batches are the same."""

import collections
import itertools
import random
import sys

import numpy as np
import pytest

from tests.autograd_core.engines import on_both_engines
from tests.autograd_core.op_table import lines
from tests.autograd_core.oracle import assert_agree

Pair = collections.namedtuple("Pair", "left right")


def _scope(torch):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

        def __len__(self):
            return 5

    records = [
        {"name": f"n{n}", "pair": Pair(n, n / 2), "parts": (np.full(2, n, "f"), np.int32(n), n > 1)}
        for n in range(4)
    ]
    rows = torch.utils.data.TensorDataset(torch.arange(14.0).view(7, 2), torch.arange(7))
    seeded = torch.Generator().manual_seed(3)
    values = {"rows": rows, "records": records, "stream": Stream(), "seeded": seeded}
    return {**vars(torch.utils.data), **values}


LOADERS = lines("""
    rows; rows, 3; rows, 3, True; rows, 3, True, drop_last=True, generator=seeded; rows, None
    records, 3; records, None; stream, 2; stream + stream, 4, drop_last=True; stream, None
    rows + rows, 5, collate_fn=len; Subset(rows, [4, 1, 2]), 2; random_split(rows, [0.5, 0.5])[0], 2
    random_split(rows, [2, 5], seeded)[1], 9; rows, 4, sampler=RandomSampler(rows, True, 40)
    rows, 4, sampler=RandomSampler(rows, False, 9); rows, 2, sampler=SubsetRandomSampler([1, 3, 5])
    rows, 4, sampler=WeightedRandomSampler([1, 0, 5, 2], 6)
    rows, batch_sampler=BatchSampler(SequentialSampler(rows), 4, False)
    rows, sampler=DistributedSampler(rows, 3, 2)
    rows, 2, sampler=DistributedSampler(rows, 2, 1, False, 0, True)
""")


@pytest.mark.parametrize("arguments", LOADERS)
def test_two_epochs_match(arguments):
    def program(torch):
        loader = eval(f"DataLoader({arguments})", _scope(torch))
        return len(loader), list(loader), list(loader), torch.rand(2)

    assert_agree(program)


@pytest.mark.parametrize("replacement", [True, False])
def test_an_endless_sampler_draws_only_what_is_used(replacement):
    def program(torch):
        generator = torch.Generator().manual_seed(1)
        sampler = torch.utils.data.RandomSampler(range(10), replacement, 10**15, generator)
        return list(itertools.islice(sampler, 50)), torch.rand(2, generator=generator)

    assert_agree(program)


def _worker_scope(torch):
    data = torch.utils.data

    class Augmented(data.Dataset):
        offset = 0

        def __len__(self):
            return 7

        def __getitem__(self, index):
            draws = torch.rand(()).item(), random.random(), np.random.rand()
            return index + self.offset, data.get_worker_info().id, *draws

    class Shards(data.IterableDataset):
        def __iter__(self):
            worker = data.get_worker_info()
            return iter(range(worker.id, 5, worker.num_workers))

    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __getitem__(self, index):
            return self.inner[index]

    def shift(number):
        data.get_worker_info().dataset.offset += 100 * (number + 1)

    return {
        **_scope(torch),
        "augmented": Augmented(),
        "shards": Shards(),
        "shift": shift,
        "Wrapper": Wrapper,
    }


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch's workers must be forked")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "arguments",
    [
        "augmented, 2, True, worker_init_fn=shift",
        "augmented, 3, True, persistent_workers=True",
        "Wrapper(augmented), sampler=[3, 1, 2]",
        "shards, 2",
        "stream, None",
    ],
)
def test_workers_have_their_own_dataset_and_random_streams(arguments):
    def program(torch):
        random.seed(0)
        np.random.seed(0)
        call = f"DataLoader({arguments}, num_workers=2, multiprocessing_context='fork')"
        loader = eval(call, _worker_scope(torch))
        epochs = list(loader), list(loader)
        return (
            epochs,
            torch.rand(2),
            random.random(),
            np.random.rand(),
            torch.utils.data.get_worker_info(),
        )

    assert_agree(program)


@on_both_engines
@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("DataLoader(rows, 0)", ValueError),
        ("DataLoader(rows, shuffle=True, sampler=[0])", ValueError),
        ("DataLoader(rows, 2, batch_sampler=[[0]])", ValueError),
        ("DataLoader(stream, shuffle=True)", ValueError),
        ("DataLoader([], shuffle=True)", ValueError),
        ("random_split(rows, [3, 3])", ValueError),
        ("TensorDataset(rows.tensors[0], rows.tensors[1][:2])", AssertionError),
        ("default_collate([[1], [1, 2]])", RuntimeError),
        ("default_collate([None])", TypeError),
    ],
)
def test_refusals(torch, call, error):
    with pytest.raises(error):
        eval(call, _scope(torch))
