import collections
import math

import numpy as np
import pytest

from asyncloader.samplers.orders import permutation


def assert_uniform(counts):
    """A chi-squared test, at about five standard deviations on either side."""
    counts = np.asarray(counts).ravel()
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    assert abs(statistic - freedom) < 5 * math.sqrt(2 * freedom)


@pytest.mark.parametrize("size", [0, 1, 2, 1000, 65_536, 65_537, 131_073, 300_000])
def test_a_permutation_has_every_index_once(size):
    assert np.array_equal(np.sort(permutation(size, 1)(np.arange(size))), np.arange(size))


def test_every_small_permutation_is_as_likely():
    seen = collections.Counter(tuple(permutation(5, seed)(np.arange(5))) for seed in range(6000))
    assert len(seen) == 120
    assert_uniform(list(seen.values()))


@pytest.mark.parametrize("size", [70_000, 10**9])
def test_a_huge_shuffle_is_uniform_and_neighbours_are_independent(size):
    drawn = permutation(size, 3)(np.arange(60_000))
    assert len(np.unique(drawn)) == len(drawn)
    for bins in drawn * 32 // size, drawn % 32:
        for lag in (1, 2, 256):
            assert_uniform(np.bincount(bins[:-lag][:20_000] * 32 + bins[lag:][:20_000]))
    firsts = np.array([permutation(size, seed)(np.arange(2)) for seed in range(1500)]) * 8 // size
    assert_uniform(np.bincount(firsts[:, 0] * 8 + firsts[:, 1]))
