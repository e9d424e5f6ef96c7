import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncloader import DataLoader, DistributedSampler
from tests.support.loading import SyncNoisy, flat, plain


def loaders(size, ranks, batch_size, loader_drops=False, **options):
    samplers = [DistributedSampler(range(size), ranks, rank, **options) for rank in range(ranks)]
    return [
        DataLoader(range(size), batch_size, sampler=s, drop_last=loader_drops) for s in samplers
    ]


def batches_of(loader):
    return [plain(batch) for batch in loader]


@settings(max_examples=200)
@given(
    size=st.integers(1, 60),
    ranks=st.integers(1, 5),
    batch_size=st.integers(1, 6),
    shuffle=st.booleans(),
)
def test_ranks_are_exact_and_in_step_wherever_both_can_hold(size, ranks, batch_size, shuffle):
    group = loaders(size, ranks, batch_size, shuffle=shuffle)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        shares = list(map(batches_of, group))
    samples, steps = flat(flat(shares)), {len(share) for share in shares}
    both_can_hold = size // ranks >= -(-size // (ranks * batch_size))
    assert list(map(len, group)) == list(map(len, shares))
    assert set(samples) == set(range(size))
    assert all(1 <= len(batch) <= batch_size for batch in flat(shares))
    assert (len(samples) == size) == (both_can_hold or not shuffle)
    assert (len(steps) == 1) == (both_can_hold or shuffle) == (not warned)


def test_padding_and_dropping():
    def shares(**options):
        return [flat(batches_of(loader)) for loader in loaders(7, 3, 2, shuffle=False, **options)]

    assert shares(pad=True) == [[0, 3, 6], [1, 4, 0], [2, 5, 1]]
    assert shares(drop_last=True) == shares(loader_drops=True) == [[0, 3], [1, 4], [2, 5]]
    alone = [list(DistributedSampler(range(7), 3, rank, shuffle=False)) for rank in range(3)]
    assert alone == [[0, 3, 6], [1, 4], [2, 5]]


def test_ranks_differ_in_draws():
    draws = []
    for rank in range(2):
        sampler = DistributedSampler(range(8), 2, rank)
        draws += next(iter(DataLoader(SyncNoisy(8), 4, sampler=sampler, seed=0)))[1].tolist()
    assert len(set(draws)) == 8


def test_a_peek_does_not_put_a_rank_out_of_step_and_epochs_move_on():
    peeking, other = loaders(40, 2, 4)
    orders = []
    for _ in range(3):
        next(iter(peeking))
        orders.append(flat(batches_of(peeking) + batches_of(other)))
        assert sorted(orders[-1]) == list(range(40))
    assert len(set(map(tuple, orders))) == 3
    for loader in peeking, other:
        loader.sampler.set_epoch(1)
    assert flat(batches_of(peeking) + batches_of(other)) == orders[1]


@settings(max_examples=150)
@given(
    size=st.integers(1, 90),
    stages=st.lists(
        st.tuples(st.integers(1, 4), st.integers(2, 5), st.integers(0, 6)), min_size=1, max_size=3
    ),
    last_ranks=st.integers(1, 4),
)
@pytest.mark.filterwarnings("ignore:the ranks' step counts differ")
def test_a_state_resumes_on_any_number_of_ranks(size, stages, last_ranks):
    seen, state = [], None
    for ranks, batch_size, steps in [*stages, (last_ranks, 3, 99)]:
        group = loaders(size, ranks, batch_size, shuffle=False)
        for loader in reversed(group):
            if state:
                loader.load_state_dict(state)
            iterator = iter(loader)
            seen += flat(plain(batch) for _, batch in zip(range(steps), iterator, strict=False))
        state = group[0].state_dict()
        if state["position"]["epoch"]:
            break
    assert sorted(seen) == list(range(size))


def test_the_rank_comes_from_the_environment_or_is_asked_for(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(ValueError, match="RANK is not set"):
        DistributedSampler(range(8))
    monkeypatch.setenv("RANK", "3")
    assert list(DistributedSampler(range(8), shuffle=False)) == [3, 7]
    with pytest.raises(ValueError, match="rank 3 is not one of 2"):
        DistributedSampler(range(8), num_replicas=2)


def test_a_wrapped_sampler_follows_the_loaders_epoch_and_warns_if_uneven():
    class Wrapped(DistributedSampler):
        def __iter__(self):
            return super().__iter__()

    one, other = (DataLoader(range(40), 4, sampler=Wrapped(range(40), 2, r)) for r in (0, 1))
    next(iter(one))
    assert sorted(flat(batches_of(one) + batches_of(other))) == list(range(40))
    with pytest.warns(UserWarning, match="pad=True"):
        batches_of(DataLoader(range(5), 2, sampler=Wrapped(range(5), 2, 0)))
