"""Samples and errors that resist being looked into must not stop the loader."""

import dataclasses
from collections import UserDict
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
import pytest

from asyncloader import DataLoader
from asyncloader.collate.nesting import size_of
from asyncloader.engine import engine
from tests.support.loading import Numbers, SyncNumbers, collect, flat

both_kinds = pytest.mark.parametrize("kind", [Numbers, SyncNumbers])


@dataclasses.dataclass(eq=False)
class Tree:
    children: list
    parent: object = None


def tree(index):
    root = Tree([])
    root.children += [Tree([], root), Tree([], root)]
    return root


@dataclasses.dataclass(eq=False)
class Unfinished:
    index: int
    later: int = dataclasses.field(init=False)


class Lazy(Mapping):
    """Reads a member only when asked, as `numpy.load` and h5py do."""

    def __init__(self, index):
        self.asked = 0

    def __len__(self):
        return 1

    def __iter__(self):
        return iter(["member"])

    def __getitem__(self, key):
        self.asked += 1
        raise OSError("the file is closed")


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    row: int


def dataset_of(kind, make):
    dataset = kind(6)
    dataset.sample = make
    return dataset


@both_kinds
@pytest.mark.parametrize("make", [tree, Unfinished, Lazy])
async def test_a_users_collate_function_takes_any_sample(kind, make):
    samples = list(map(make, range(6)))
    loader = DataLoader(dataset_of(kind, samples.__getitem__), 2, collate_fn=list)
    assert list(map(id, flat([batch async for batch in loader]))) == list(map(id, samples))
    assert not any(getattr(sample, "asked", 0) for sample in samples)


@both_kinds
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("make", "error"), [(tree, RecursionError), (Unfinished, AttributeError), (Lazy, OSError)]
)
async def test_a_sample_that_cannot_be_collated_is_named(kind, on_error, make, error):
    with pytest.raises(error) as caught:
        await collect(DataLoader(dataset_of(kind, make), 2, on_error=on_error, timeout=10))
    assert caught.value.__notes__ == ["while collating index 0, index 1"]


@both_kinds
@pytest.mark.parametrize("on_error", ["skip", "replace"])
async def test_a_frozen_error_is_let_pass_and_named(kind, on_error):
    def sample(index):
        if index == 3:
            raise FrozenError(index)
        return index

    loader = DataLoader(dataset_of(kind, sample), 2, on_error=on_error, timeout=10)
    delivered = flat(await collect(loader))
    assert set(delivered) == {0, 1, 2, 4, 5}
    assert len(delivered) == (5 if on_error == "skip" else 6)
    ((index, error),) = loader.failures
    assert (index, error, error.__notes__[0]) == (3, FrozenError(3), "while loading index 3")


@both_kinds
@pytest.mark.parametrize("step", ["collates_in_place", "lighten"])
async def test_a_fault_in_the_engine_fails_its_batch_and_no_other(kind, step, monkeypatch):
    working = getattr(engine, step)

    def faulty(*args):
        monkeypatch.setattr(engine, step, working)
        raise MemoryError

    monkeypatch.setattr(engine, step, faulty)
    batches = aiter(DataLoader(kind(6, bad=[0]), 2, on_error="skip", concurrency=1, timeout=10))
    with pytest.raises(MemoryError):
        await anext(batches)
    assert np.array_equal(await collect(batches), [[2, 3], [4, 5]])


@pytest.mark.parametrize("mapping", [dict, UserDict, MappingProxyType])
def test_a_mapping_of_large_arrays_never_counts_as_small(mapping):
    assert size_of(mapping({"image": np.zeros(1 << 20, np.uint8)})) >= 1 << 20
