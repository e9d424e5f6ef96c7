"""Datasets and loaders for the tests that run on each rank of a launch."""

import os

import numpy as np
import pytest
import torch
from torch.utils import data as torchs

import asyncloader
from asyncloader import DataLoader, IterableDataset, TensorDataset, get_rng
from tests.support.loading import Numbers, flat

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
SIZE = 11

two_ranks = pytest.mark.skipif(RANKS == 1, reason="needs two ranks")
one_rank = pytest.mark.skipif(RANKS > 1, reason="ranks make no difference")


def from_all_ranks(value):
    values = [value] * RANKS
    if RANKS > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def samples_of_all_ranks(batches):
    return sorted(flat(flat(from_all_ranks(batches))))


DATASETS = {
    "plain": lambda: list(range(SIZE)),
    "async": lambda: Numbers(SIZE),
    "ready": lambda: TensorDataset(np.arange(SIZE)).map(sum),
}


def noisy(number):
    """Its fraction is an augmentation."""
    return number + get_rng().random() / 2


def numbers(batches):
    return [[int(value) for value in batch] for batch in batches]


class Backwards(torchs.Sampler):
    """A user's sampler that has no state, and starts elsewhere in each epoch."""

    epoch = 0

    def __len__(self):
        return SIZE

    def __iter__(self):
        return ((self.epoch - index) % SIZE for index in range(SIZE))

    def set_epoch(self, epoch):
        self.epoch = epoch


class AsyncBackwards(asyncloader.Sampler):
    epoch = 0
    __len__, set_epoch = Backwards.__len__, Backwards.set_epoch

    async def __aiter__(self):
        for index in Backwards.__iter__(self):
            yield index


class Counted:
    """A user's sampler with a state."""

    def __init__(self):
        self.given = 0

    def __len__(self):
        return SIZE

    def __iter__(self):
        for _ in range(SIZE - self.given % SIZE):
            self.given += 1
            yield (self.given + self.given // (SIZE + 1)) % SIZE

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given = state["given"]


class Pairs(torchs.BatchSampler):
    """A user's batch sampler."""

    def __iter__(self):
        return (batch[::-1] for batch in super().__iter__())


class Stream(torchs.IterableDataset):
    def __iter__(self):
        return iter(range(SIZE))


# Each takes `asyncloader` or `torch.utils.data`, and gives a loader's arguments.
FIXED_ORDERS = {
    "in order": lambda _: {"batch_size": 2},
    "drop_last": lambda _: {"batch_size": 4, "drop_last": True},
    "user's": lambda _: {"batch_size": 3, "sampler": Backwards()},
    "user's async": lambda module: {
        "batch_size": 3,
        "sampler": Backwards() if module is torchs else AsyncBackwards(),
    },
    "user's batches": lambda _: {
        "batch_sampler": Pairs(torchs.SequentialSampler(range(SIZE)), 2, False)
    },
}

RANDOM_ORDERS = {
    "shuffle": lambda: {"batch_size": 2, "shuffle": True},
    "subset": lambda: {"batch_size": 2, "sampler": asyncloader.SubsetRandomSampler(range(SIZE))},
    "torch's": lambda: {"batch_size": 2, "sampler": torchs.SubsetRandomSampler(range(SIZE))},
    "torch's with a generator": lambda: {
        "batch_size": 2,
        "sampler": torchs.RandomSampler(range(SIZE), generator=torch.Generator().manual_seed(RANK)),
    },
    "buckets": lambda: {"batch_sampler": asyncloader.BucketBatchSampler([1] * SIZE, 2)},
}

SHARDED = {
    "ours": lambda: DataLoader(
        range(12), 2, sampler=asyncloader.DistributedSampler(range(12), RANKS, RANK)
    ),
    "torch's": lambda: DataLoader(
        range(12), 2, sampler=torchs.DistributedSampler(range(12), RANKS, RANK)
    ),
    "stream": lambda: DataLoader(
        IterableDataset.from_iterable(range(12)).shard(RANK, RANKS).shuffle(4), 2, seed=1
    ),
}


def augmented(**arguments):
    return DataLoader(Numbers(SIZE).map(noisy), **arguments)


def augmented_stream(operators=lambda stream: stream):
    stream = IterableDataset.from_iterable(range(12)).shard(RANK, RANKS).shuffle(4).map(noisy)
    return DataLoader(operators(stream), 2)


# They have no seed, as most programs' loaders have none.
RESUMABLE = {
    **{name: lambda order=order: augmented(**order()) for name, order in RANDOM_ORDERS.items()},
    "with a state": lambda: augmented(batch_size=2, sampler=Counted()),
    "sharded": lambda: augmented(
        batch_size=2, sampler=asyncloader.DistributedSampler(range(SIZE), RANKS, RANK)
    ),
    "stream": augmented_stream,
    "stream of no length": lambda: augmented_stream(lambda stream: stream.filter(bool)),
}


def each(table):
    """Runs a test with each of a table's values as `case`."""
    return pytest.mark.parametrize("case", table.values(), ids=table)
