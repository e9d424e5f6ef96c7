import asyncio
import threading

import numpy as np
import pytest

from asyncloader import (
    ConcatDataset,
    DataLoader,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from asyncloader.datasets.user import recipe_for
from asyncloader.runtime.steps import Where
from tests.support.loading import Numbers, SyncNumbers, Threads, collect, flat, plain


async def test_tensor_dataset_by_sample_and_by_batch(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (3, 2))
    mapped[:] = strided = np.arange(6).reshape(2, 3).T
    dataset = TensorDataset(mapped, strided, ["a", "b", "c"])
    assert plain(await dataset[-1]) == ([2, 5], [2, 5], "c")
    expected = [([[2, 5], [0, 3]], [[2, 5], [0, 3]], ["c", "a"])]
    assert await collect(DataLoader(dataset, 2, sampler=[2, 0])) == expected
    assert len([sample async for sample in dataset]) == 3
    with pytest.raises(ValueError, match=r"\(2,\), \(3,\)"):
        TensorDataset(np.zeros(2), np.zeros(3))


async def test_a_subclass_that_overrides_getitem_is_never_bypassed():
    class Doubled(TensorDataset):
        async def __getitem__(self, index):
            return (await super().__getitem__(index))[0] * 2

    class Negated(Subset):
        async def __getitem__(self, index):
            return -await super().__getitem__(index)

    doubled = Doubled(np.arange(4))
    assert await collect(DataLoader(Subset(doubled, [3, 1]), 2)) == [[6, 2]]
    assert await collect(DataLoader(Negated(doubled, [3, 1]), 2)) == [[-6, -2]]


def test_wrapping_keeps_the_fast_path_and_the_runner():
    arrays = TensorDataset(np.arange(10))
    for wrapped in Subset(random_split(arrays, [5, 5])[0], [1]), StackDataset(arrays, arrays):
        assert recipe_for(wrapped, fused=True).plan_whole([0]).collates
    assert not recipe_for(Subset(SyncNumbers(2) + arrays, [0]), True).uses(Where.CALLER_LOOP)
    assert recipe_for(Subset(Numbers(2) + arrays, [0]), True).uses(Where.CALLER_LOOP)


@pytest.mark.parametrize(
    ("lengths", "sizes"), [([3, 0, 8], [3, 0, 8]), ([0.3, 0.3, 0.4], [4, 3, 4])]
)
async def test_random_split_is_a_seeded_partition(lengths, sizes):
    async def split(seed):
        parts = random_split(Numbers(11), lengths, seed=seed)
        return [flat(await collect(DataLoader(part, 4))) for part in parts]

    parts = await split(0)
    assert list(map(len, parts)) == sizes
    assert sorted(flat(parts)) == list(range(11))
    assert parts == await split(0) != await split(1)


@pytest.mark.parametrize("lengths", [[5, 5], [0.5, 0.6], [12, -1], [5.5, 5.5]])
def test_random_split_refuses_lengths_that_do_not_add_up(lengths):
    with pytest.raises(ValueError, match="length"):
        random_split(range(11), lengths)


MEMBERS = [
    lambda: Numbers(3),
    lambda: SyncNumbers(3),
    lambda: [0, 1, 2],
    lambda: Subset(SyncNumbers(9), range(3)),
    lambda: Numbers(1) + Subset(SyncNumbers(3), [1, 2]),
]


@pytest.mark.parametrize("first", MEMBERS)
@pytest.mark.parametrize("second", MEMBERS)
async def test_any_members_concatenate_and_stack(first, second):
    joined = ConcatDataset([first(), [], second()])
    assert await collect(DataLoader(joined, 4)) == [[0, 1, 2, 0], [1, 2]]
    assert await joined[-1] == 2
    with pytest.raises(IndexError):
        await joined[6]
    assert await collect(DataLoader(StackDataset(first(), second()), 3)) == [([0, 1, 2],) * 2]
    assert await StackDataset(a=first(), b=second())[1] == {"a": 1, "b": 1}


async def test_a_sync_member_stays_serial_beside_threaded_ones():
    serial, large = Threads(20), TensorDataset(np.zeros((20, 3 << 20), "u1"))
    async for numbers, _ in DataLoader(StackDataset(serial, large), 20):
        assert numbers.tolist() == list(range(20))
    assert len(serial.threads) == 1
    assert threading.current_thread() not in serial.threads


async def test_members_async_reads_overlap():
    barrier = asyncio.Barrier(8)

    class Waiting(Numbers):
        async def __getitem__(self, index):
            await barrier.wait()
            return index

    assert len(await collect(DataLoader(Waiting(4) + Waiting(4)))) == 8


def test_concatenated_classes_must_agree():
    def named(*classes):
        dataset = Numbers(2)
        dataset.classes = list(classes)
        return Subset(dataset, [0])

    assert (named("cat", "dog") + named("cat", "dog") + Numbers(1)).classes == ["cat", "dog"]
    with pytest.raises(ValueError, match="label 1 is 'dog' in dataset 0 and 'eel' in dataset 1"):
        named("cat", "dog") + named("cat", "eel")


def test_members_of_the_wrong_kind_or_length_are_refused():
    with pytest.raises(TypeError, match="ChainDataset"):
        Numbers(1) + IterableDataset.from_iterable([1])
    with pytest.raises(TypeError, match="ConcatDataset"):
        IterableDataset.from_iterable([1]) + Numbers(1)
    with pytest.raises(ValueError, match=r"\[1, 2\]"):
        StackDataset([1], [1, 2])


@pytest.mark.parametrize("combine", [ConcatDataset, lambda members: StackDataset(*members)])
async def test_each_sync_member_keeps_its_own_thread_unless_concurrency_is_set(combine):
    one, other = Threads(20), Threads(20)
    await asyncio.gather(collect(DataLoader(combine([one, other]), 4)), collect(DataLoader(other)))
    assert len(one.threads) == len(other.threads) == 1
    waiting = [Threads(8, threading.Barrier(4)) for _ in range(2)]
    assert await collect(DataLoader(combine(waiting), 16, concurrency=8))


def test_a_splits_indices_are_lists():
    train, held_out = random_split(range(5), [3, 2])
    assert sorted(train.indices + held_out.indices) == [0, 1, 2, 3, 4]
    assert plain(next(iter(DataLoader(train, 3)))) == train.indices
