import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncloader import ConcatDataset, DistributedSampler, RandomSampler, Subset
from asyncloader.samplers.block_orders import BlockShuffle, spans_in_sequence
from asyncloader.samplers.blocks import MIXED_BYTES, Blocks, blocks_of

MB = 1 << 20


class InBlocks:
    def __init__(self, counts, sizes):
        sizes = np.broadcast_to(sizes, len(counts)).astype(np.int64)
        self.blocks = Blocks(np.cumsum([0, *counts]), sizes, [(0, ())])

    def __len__(self):
        return len(self.blocks)

    def _blocks(self):
        return self.blocks


def most_open(blocks, order):
    """The bytes and the number of the blocks that have begun and not ended, at their peak."""
    spans = blocks.holding(blocks.rows_of(np.array(order)))
    used, first = np.unique(spans, return_index=True)
    last = len(spans) - np.unique(spans[::-1], return_index=True)[1]
    are_open = [used[(first <= at) & (at < last)] for at in first]
    return max(blocks.sizes[some].sum() for some in are_open), max(map(len, are_open))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    shapes=st.lists(
        st.tuples(st.integers(1, 40), st.sampled_from([1, 9 * MB, 40 * MB, 1024 * MB])),
        min_size=1,
        max_size=50,
    ),
    lanes=st.integers(1, 5),
    subset=st.none() | st.lists(st.integers(0, 10**6), min_size=1, max_size=200),
    seed=st.integers(0, 2**53),
)
def test_any_stretch_is_part_of_one_permutation_and_lies_in_its_spans(shapes, lanes, subset, seed):
    blocks = InBlocks(*zip(*shapes, strict=True)).blocks
    if subset:
        blocks = blocks.select(np.array(subset) % len(blocks))
    positions = np.arange(len(blocks))
    order = BlockShuffle(blocks, seed, lanes)(positions)
    assert sorted(order) == list(positions)
    stretch = positions[len(blocks) // 2 :: 3]
    assert list(BlockShuffle(blocks, seed, lanes)(stretch)) == list(order[stretch])
    for lane in range(lanes):
        share = range(lane, len(blocks), lanes)
        spans = BlockShuffle(blocks, seed, lanes).spans(share)
        bounds = {block: range(start, stop) for block, start, stop in zip(*spans, strict=True)}
        needed = blocks.holding(blocks.rows_of(order[share]))
        assert all(at in bounds[block] for at, block in zip(share, needed, strict=True))


def test_the_order_is_the_one_that_saved_states_rely_on():
    order = list(RandomSampler(InBlocks([100] * 300, 10 * MB), seed=1))
    assert order[:4] + order[15_000:15_004] == [25270, 25299, 27458, 8274, 24388, 18425, 19441, 45]


def test_sorted_classes_are_mixed_from_a_bounded_set_of_blocks():
    dataset = InBlocks([100] * 1300, 11 * MB)  # a tenth of ImageNet: 1,300 rows for each class
    sampler = RandomSampler(dataset, seed=0)
    order, following = list(sampler), list(sampler)
    classes = [len(set(batch)) for batch in np.reshape(order, (-1, 100)) // 1300]
    assert np.mean(classes) > 30
    assert min(classes) >= 4
    assert most_open(dataset.blocks, order)[0] < 1.1 * MIXED_BYTES
    assert {index // 100 for index in order[:100]} != {index // 100 for index in following[:100]}


def test_huge_blocks_are_mixed_within_and_with_each_other():
    dataset = InBlocks([2000] * 30, 1024 * MB)
    order = list(RandomSampler(dataset, seed=0))
    batches = np.reshape(order, (-1, 100))
    assert min(len(set(batch // 2000)) for batch in batches) >= 4
    assert min(len(set(batch % 2000 // 200)) for batch in batches) >= 9
    assert most_open(dataset.blocks, order)[1] == 8


@pytest.mark.parametrize("pad", [False, True])
def test_ranks_share_only_the_blocks_at_their_borders(pad):
    dataset = InBlocks([100] * 200 + [3], 10 * MB)
    shares = [list(DistributedSampler(dataset, 8, rank, pad=pad)) for rank in range(8)]
    assert set().union(*shares) == set(range(len(dataset)))
    assert sum(map(len, shares)) == (20_008 if pad else 20_003)
    assert sum(len({index // 100 for index in share}) for share in shares) <= 201 + 7


def test_ranks_get_random_parts_of_a_lone_sorted_block():
    share = list(DistributedSampler(InBlocks([1000], 100 * MB), 4, 0))
    assert {index // 100 for index in share} == set(range(10))


def test_more_ranks_than_samples_are_padded():
    shares = [list(DistributedSampler(InBlocks([2], 1), 5, rank, pad=True)) for rank in range(5)]
    assert list(map(len, shares)) == [1] * 5
    assert set().union(*shares) == {0, 1}


def test_subsets_and_concatenations_keep_to_few_blocks():
    whole = InBlocks([50] * 400, 10 * MB)
    part = Subset(whole, np.random.default_rng(0).permutation(len(whole))[:9000])
    joined = ConcatDataset([part, range(3000), whole])
    order = list(RandomSampler(joined, seed=0))
    assert sorted(order) == list(range(len(joined)))
    assert most_open(blocks_of(joined), order)[0] < 1.1 * MIXED_BYTES
    others = (np.array(order) - 9000) // 3000 == 0
    assert others.reshape(8, -1).sum(axis=1).min() > 200  # of 375 in each eighth of the epoch
    assert spans_in_sequence(blocks_of(part)) is None
    assert spans_in_sequence(blocks_of(Subset(whole, sorted(part.indices)))) is not None


def test_the_fingerprint_tells_one_layout_from_another():
    datasets = InBlocks([50, 50], MB), InBlocks([40, 60], MB), InBlocks([50, 50], 2), range(100)
    assert len({RandomSampler(dataset)._fingerprint() for dataset in datasets}) == 4
    assert len({DistributedSampler(dataset, 2, 0)._fingerprint() for dataset in datasets}) == 4
