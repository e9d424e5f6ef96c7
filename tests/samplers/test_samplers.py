import numpy as np
import pytest

from asyncloader import (
    BatchSampler,
    BucketBatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from tests.support.loading import flat


async def test_samplers_are_async_generators_of_plain_ints():
    drawn = [index async for index in RandomSampler(range(9), seed=0)]
    assert sorted(drawn) == [index async for index in SequentialSampler(range(9))]
    assert set(map(type, drawn)) == {int}


def test_a_seed_repeats_the_epochs_and_each_differs():
    one, other = (RandomSampler(range(30), seed=4) for _ in range(2))
    epochs = [list(one), list(one)]
    assert epochs == [list(other), list(other)]
    assert epochs[0] != epochs[1]
    one.set_epoch(0)
    assert list(one) == epochs[0]


def test_num_samples_and_replacement():
    laps = list(RandomSampler(range(20), num_samples=45, seed=0))
    assert sorted(laps[:20]) == sorted(laps[20:40]) == list(range(20))
    assert laps[:20] != laps[20:40]
    assert len(set(laps[40:])) == 5
    counts = np.bincount(list(RandomSampler(range(4), True, 40_000, seed=0)))
    assert np.abs(counts - 10_000).max() < 400


def test_a_subset_is_shuffled():
    drawn = list(SubsetRandomSampler(range(100, 130), seed=0))
    assert sorted(drawn) == list(range(100, 130)) != drawn


def test_weights_set_the_chances():
    counts = np.bincount(list(WeightedRandomSampler([0, 1, 0, 3, 0], 40_000, seed=0)), minlength=5)
    assert counts[[0, 2, 4]].sum() == 0
    assert abs(counts[1] - 10_000) < 400
    once = WeightedRandomSampler([1, 0, 3, 4], 2, replacement=False, seed=0)
    pairs = [tuple(once) for _ in range(3000)]
    assert all(first != second and 1 not in (first, second) for first, second in pairs)
    assert pairs.count((3, 2)) / 3000 == pytest.approx(4 / 8 * 3 / 4, abs=0.04)


@pytest.mark.parametrize("replacement", [True, False])
def test_more_than_2_to_the_24_weights(replacement):
    weights = np.zeros(2**24 + 10)
    weights[[5, -1]] = 1
    sampler = WeightedRandomSampler(weights, 40 if replacement else 2, replacement, seed=0)
    assert set(sampler) == {5, 2**24 + 9}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RandomSampler([]), "empty"),
        (lambda: RandomSampler([1], num_samples=0), "num_samples"),
        (lambda: WeightedRandomSampler([1, -1], 1), "weight 1 is -1"),
        (lambda: WeightedRandomSampler([1, np.nan], 1), "weight 1 is nan"),
        (lambda: WeightedRandomSampler([0, 0], 1), "only 0 weights"),
        (lambda: WeightedRandomSampler([1, 0], 2, False), "only 1 weights"),
        (lambda: BatchSampler([1], 0, False), "batch_size"),
        (lambda: BucketBatchSampler([[1]], 2), "one number for each"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("drop_last", [False, True])
async def test_batch_sampler_takes_sync_and_async_samplers(drop_last):
    class Async(Sampler):
        async def __aiter__(self):
            for index in range(5):
                yield index

    expected = [[0, 1], [2, 3]] + ([] if drop_last else [[4]])
    for sampler in Async(), range(5):
        assert [batch async for batch in BatchSampler(sampler, 2, drop_last)] == expected
    assert len(BatchSampler(range(5), 2, drop_last)) == len(expected)


def test_buckets_waste_little_and_change_with_the_epoch():
    lengths = np.random.default_rng(0).integers(1, 500, 5003)
    sampler = BucketBatchSampler(lengths, 16, seed=0)
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert sorted(flat(batches)) == list(range(5003))
    assert sum(lengths[batch].max() * len(batch) for batch in batches) < 1.05 * lengths.sum()
    longest = [lengths[batch].max() for batch in batches[:50]]
    assert longest != sorted(longest)
    assert len(set(map(frozenset, batches)) & set(map(frozenset, sampler))) < 5
    assert list(BucketBatchSampler([3, 1, 2], 2, shuffle=False)) == [[1, 2], [0]]
    assert set(map(len, BucketBatchSampler(lengths, 16, drop_last=True))) == {16}
