"""Mixed and repeated streams, and ranks that take the same number of steps."""

import asyncio
import itertools
import json
import queue
import random
import sys
import threading
import types
from collections import Counter

import numpy as np
import pytest

from asyncloader import DataLoader, IterableDataset, TarDataset, get_rng
from asyncloader import transforms as T
from tests.support.loading import collect, flat, plain
from tests.support.shards import numbered_shards, write_shards

mix, stream_of = IterableDataset.mix, IterableDataset.from_iterable


def numbers(start, count):
    return stream_of(range(start, start + count))


def items(stream, count=None, batch_size=7, seed=0, **options):
    loader = DataLoader(stream, batch_size, seed=seed, collate_fn=list, **options)
    return list(itertools.islice(itertools.chain.from_iterable(loader), count))


class Rotating(IterableDataset):
    """Has a state, goes on where it was left, and starts each pass one place further."""

    def __init__(self, start, count):
        self.start, self.count, self.reads = start, count, 0
        self.state = {"passes": 0, "done": 0}

    def __iter__(self):
        while self.state["done"] < self.count:
            self.state["done"] += 1
            self.reads += 1
            yield self.start + (self.state["done"] + self.state["passes"]) % self.count
        self.state = {"passes": self.state["passes"] + 1, "done": 0}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class AsyncRotating(Rotating):
    async def __aiter__(self):
        for number in Rotating.__iter__(self):
            await asyncio.sleep(0)
            yield number


class ByEpoch(IterableDataset):
    """As Hugging Face's streams: a loaded state holds for every pass of the epoch that it names."""

    def __init__(self, start, count):
        self.numbers, self.epoch, self.loaded = range(start, start + count), 0, None
        self.state = {"epoch": 0, "done": 0}

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        goes_on = self.loaded and self.loaded["epoch"] == self.epoch
        self.state = dict(self.loaded) if goes_on else {"epoch": self.epoch, "done": 0}
        order = random.Random(self.epoch).sample(self.numbers, len(self.numbers))
        for number in order[self.state["done"] :]:
            self.state["done"] += 1
            yield number

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.loaded = state


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("shards"), numbered_shards([2, 7, 1, 3]))


def labels(paths):
    return TarDataset(paths, fields="cls", shuffle_buffer=3, open_shards=2)


def test_a_mix_gives_every_sample_once_and_keeps_each_streams_order():
    parts = [range(3000), range(10_000, 10_040), range(0), range(20_000, 20_500)]
    mixed = mix([stream_of(parts[0]), list(parts[1]), parts[2], iter(parts[3])], [5, 1, 1, 1e-12])
    got = items(mixed)
    assert [[n for n in got if n in part] for part in parts] == list(map(list, parts))
    assert len(got) == 3540


def test_weights_are_followed_whatever_the_batch_size():
    weights = np.array([6, 0, 3, 1])
    mixed = mix([stream_of([name]).repeat() for name in "abcd"], weights)
    got = items(mixed, 10_000, batch_size=500)
    assert [Counter(got)[name] / 1000 for name in "abcd"] == pytest.approx(weights, rel=0.1)
    assert items(mixed, 1100, batch_size=3) == got[:1100] != items(mixed, 1100, seed=1)


def test_a_mix_can_stop_at_the_first_end():
    streams = [numbers(0, 20), numbers(100, 3).repeat()]
    got = items(mix(streams, until="first"))
    assert [n for n in got if n < 100] == list(range(20))
    assert got == items(mix(streams), len(got)) == items(mix(streams, until="first"), batch_size=1)


def test_each_pass_is_whole_and_shuffled_anew():
    for stream in numbers(0, 20).shuffle(8).repeat(3), numbers(0, 20).repeat(3).shuffle(8):
        got = items(stream)
        passes = [tuple(got[start : start + 20]) for start in range(0, len(got), 20)]
        assert [sorted(each) for each in set(passes)] == [list(range(20))] * 3
    draws = items(numbers(0, 2).map(lambda n: get_rng().random()).repeat(), 50)
    assert len(set(draws)) == 50


def test_lengths_and_reprs():
    both = mix([numbers(0, 5).repeat(2), numbers(0, 3).map(str)])
    for stream in both, both.repeat(2), both.shard(1, 2), both + both, both.shuffle(4):
        assert len(stream) == len(items(stream))
    for stream in both.repeat(), mix([both], until="first"), mix([both.filter(bool)]):
        with pytest.raises(TypeError):
            len(stream)
    assert repr(both) == "mix([<range>.repeat(2), <range>.map(...)], [1.0, 1.0], until='all')"


async def test_members_keep_their_operators_and_may_be_async():
    async def negative(number):
        return -number

    streams = [AsyncRotating(1, 4).map(negative), Rotating(10, 4).filter(lambda n: n % 2), [99]]
    assert sorted([n async for n in mix(streams).repeat(2)]) == sorted(
        [-4, -3, -2, -1, 11, 13, 99] * 2
    )


def test_images_from_shards_and_from_a_map_share_a_batch(paths):
    shards = TarDataset(paths, T.Compose([T.Resize((8, 8)), T.ToTensor()]))
    blank = numbers(100, 5).map(lambda n: (np.zeros((3, 8, 8), np.float32), n))
    ((images, got),) = DataLoader(mix([shards, blank]), 32)
    assert sorted(got) == [*range(13), *range(100, 105)]
    assert images.any(axis=(1, 2, 3)).tolist() == (got < 100).tolist()


def test_an_error_names_the_member_and_its_item():
    failing = stream_of(["https://user:secret@host/a?secret"]).map(len).map(lambda n: n / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        items(mix([[1], failing], [0, 1]))
    assert "in member 1, 'https://host/a?...'" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: mix([]), ValueError, "empty"),
        (lambda: mix({"a": [1]}), TypeError, "list of streams"),
        (lambda: mix(numbers(0, 3)), TypeError, "list of streams"),
        (lambda: mix(["a.tar"]), TypeError, "which str is not"),
        (lambda: mix([[1], [2]], [1]), ValueError, "1 weights for 2"),
        (lambda: mix([[1], [2]], {0: 5, 1: 5}), TypeError, "list of numbers"),
        *(
            (lambda weights=weights: mix([[1], [2]], weights), ValueError, "weights must be")
            for weights in ([0, 0], [2, -1], [1, np.nan], [1, np.inf], ["1", "2"])
        ),
        (lambda: mix([[1]], until="last"), ValueError, "until"),
        (lambda: numbers(0, 3).repeat(-1), ValueError, "times"),
        (lambda: stream_of(iter([1])).repeat(2), ValueError, "cannot be repeated"),
        (lambda: numbers(0, 3).shard(0, 2, epoch_size=4).repeat(), ValueError, "come after"),
        (lambda: mix([numbers(0, 3).shard(0, 2, epoch_size=4)]), ValueError, "come after"),
        (
            lambda: DataLoader(stream_of(iter([1])).shuffle(2).shard(0, 1, epoch_size=1)),
            ValueError,
            "would lose",
        ),
    ],
)
def test_bad_arguments(make, kind, message):
    with pytest.raises(kind, match=message):
        make()


def test_repeating_nothing_ends_and_a_source_that_runs_dry_raises():
    class Once(IterableDataset):
        def __iter__(self):
            yield from rest

    assert items(numbers(0, 0).repeat()) == []
    rest = iter(range(3))
    with pytest.raises(ValueError, match="Once cannot be repeated"):
        items(Once().repeat(2))


def test_a_plain_member_stays_on_one_thread_beside_an_async_one():
    class Threads(IterableDataset):
        def __iter__(self):
            try:
                while True:
                    yield threading.current_thread()
            finally:
                closed_on.put(threading.current_thread())

    closed_on = queue.SimpleQueue()
    got = items(mix([Threads(), AsyncRotating(0, 30)], until="first"))
    (thread,) = set(got) - set(range(30))
    assert (thread.name, closed_on.get()) == ("asyncloader-own", thread)


def test_an_iterator_that_rewinds_itself_is_started_once_for_each_pass():
    class Rewinding(IterableDataset):
        def __iter__(self):
            self.numbers = iter(range(10))
            return self

        def __next__(self):
            return next(self.numbers)

    assert items(Rewinding().repeat(2), 30, batch_size=3) == list(range(10)) * 2


async def test_leaving_closes_the_members_and_loses_no_live_item():
    class Closing(IterableDataset):
        is_open = False

        async def __aiter__(self):
            self.is_open = True
            try:
                for number in itertools.count():
                    yield number
            finally:
                self.is_open = False

    members = [Closing(), Closing()]
    async with DataLoader(mix(members).repeat(), 20, seed=0) as loader:
        await anext(aiter(loader))
        assert all(member.is_open for member in members)
    assert not any(member.is_open for member in members)

    loader, seen = DataLoader(mix([iter(range(50)), numbers(50, 30)]).shuffle(6), 4), []
    for _ in range(3):
        async with loader:
            seen += (await anext(aiter(loader))).tolist()
    assert sorted(seen + flat(await collect(loader))) == list(range(80))


SOURCES = {
    "range": lambda paths: numbers(0, 13),
    "shards": labels,
    "state": lambda paths: AsyncRotating(0, 13),
    "chain": lambda paths: numbers(0, 4) + numbers(4, 9).shuffle(3),
    "mix": lambda paths: mix([numbers(0, 10), numbers(10, 3)]),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("filtered", [False, True])
def test_every_rank_takes_the_same_steps_from_its_own_share(paths, source, ranks, filtered):
    def sizes_and_samples(rank, epoch_size):
        stream = source(paths).shard(rank, ranks, epoch_size=epoch_size)
        loader = DataLoader(stream.filter(lambda n: n != 4) if filtered else stream, 2, seed=rank)
        batches = [batch.tolist() for batch in loader]
        assert epoch_size is None or len(loader) == len(batches)
        return list(map(len, batches)), flat(batches)

    each = -(-13 // ranks)
    for rank in range(ranks):
        sizes, samples = sizes_and_samples(rank, 13)
        share = sizes_and_samples(rank, None)[1]
        assert sizes == [2] * (each // 2) + [1] * (each % 2)
        assert len(set(samples) & set(share)) == min(each, len(share))
        assert isinstance(source(paths), Rotating) or set(samples) <= set(share)


def test_ranks_stay_apart_where_a_source_goes_on_from_epoch_to_epoch():
    shares = []
    for rank in range(3):
        loader = DataLoader(Rotating(0, 36).shard(rank, 3, epoch_size=12), 3)
        shares += [n for _ in range(3) for batch in loader for n in batch.tolist()]
    assert sorted(shares) == list(range(36))


@pytest.mark.parametrize("kind", [Rotating, AsyncRotating])
@pytest.mark.parametrize(
    ("batch_size", "options"),
    [(1, {}), (4, {}), (4, {"prefetch_factor": 5}), (5, {"on_error": "skip"}), (300, {})],
)
def test_a_filter_takes_nothing_past_the_epoch_of_a_source_that_goes_on(kind, batch_size, options):
    def keeps(number):
        return 1 / (number % 3) if "on_error" in options else number % 3

    each = 2 * batch_size + 3
    for rank in range(2):
        stream = kind(0, 10_000).filter(keeps).shard(rank, 2, epoch_size=2 * each)
        loader = DataLoader(stream, batch_size, **options)
        got = flat(plain(batch) for _ in range(3) for batch in loader)
        assert got == [n for n in range(1 + rank, 10_000, 2) if n % 3][: 3 * each]


GOING_ON = {
    "alone": lambda: Rotating(0, 9000).shuffle(20),
    "async": lambda: AsyncRotating(0, 9000).shuffle(20),
    "large buffer": lambda: Rotating(0, 9000).shuffle(5000),
    "mix": lambda: mix([Rotating(0, 9000), Rotating(10_000, 9000), [-1, -2]]).shuffle(60),
    "chain": lambda: (Rotating(0, 9000) + numbers(10_000, 5)).shuffle(20),
    "mix in a chain": lambda: (mix([Rotating(0, 9000)]) + numbers(10_000, 5)).shuffle(20),
}


@pytest.mark.parametrize("make", GOING_ON.values(), ids=GOING_ON)
@pytest.mark.parametrize(("each", "batch_size"), [(31, 4), (1200, 64)])
@pytest.mark.parametrize("keeps", [None, lambda n: n % 3], ids=["all", "filtered"])
def test_a_shuffle_takes_nothing_past_the_epoch_of_a_source_that_goes_on(
    make, each, batch_size, keeps
):
    def epochs(**options):
        stream = (make().filter(keeps) if keeps else make()).shard(0, 2, epoch_size=2 * each)
        loader = DataLoader(stream, batch_size, seed=0, **options)
        return flat(plain(batch) for _ in range(2) for batch in loader)

    got = epochs()
    assert len(got) == 2 * each
    assert got == epochs(prefetch_factor=1)
    for part in range(1, 9000), range(10_001, 19_000):
        if own := [n for n in got if n in part]:
            share = [n for n in part[part.start // 10_000 :: 2] if not keeps or keeps(n)]
            assert sorted(own) == share[: len(own)] != own


def test_what_would_be_taken_past_the_epoch_for_certain_is_refused():
    with pytest.raises(ValueError, match=r"call shuffle after \+"):
        DataLoader((Rotating(0, 9).shuffle(3) + numbers(9, 3)).shard(0, 1, epoch_size=4))
    with pytest.raises(ValueError, match="leave out max_wait"):
        DataLoader(Rotating(0, 9).filter(bool).shard(0, 1, epoch_size=4), 2, max_wait=1)


def test_a_state_from_between_epochs_fits_any_number_of_ranks(paths):
    def loader(rank, ranks, seed=None):
        return DataLoader(labels(paths).shard(rank, ranks, epoch_size=12), 2, seed=seed)

    list(saving := loader(0, 2, seed=3))
    for rank in range(3):
        resumed, expected = loader(rank, 3), loader(rank, 3, seed=3)
        resumed.load_state_dict(saving.state_dict())
        expected.set_epoch(1)
        assert list(resumed.epochs(2)) == [1]
        assert list(map(plain, resumed)) == list(map(plain, expected))


def test_a_filter_may_drop_all_that_the_last_epoch_left_of_a_pass():
    loader = DataLoader(Rotating(0, 20).filter(lambda n: n == 15).shard(0, 1, epoch_size=1))
    assert [flat(map(plain, loader)) for _ in range(3)] == [[15]] * 3


def test_a_source_goes_on_from_a_state_of_an_epochs_last_step():
    saving, resumed = (DataLoader(Rotating(0, 99).shard(0, 1, epoch_size=4), 2) for _ in range(2))
    resumed.load_state_dict(json.loads(steps_of(saving, 2)[-1][1]))
    assert flat(plain(batch) for _ in resumed.epochs(2) for batch in resumed) == [5, 6, 7, 8]


def test_a_live_stream_is_cut_into_epochs_and_loses_nothing():
    loader = DataLoader(stream_of(iter(range(12))).shard(1, 2, epoch_size=6), 2)
    assert [flat(map(plain, loader)) for _ in range(2)] == [[1, 3, 5], [7, 9, 11]]


@pytest.mark.parametrize(
    "stream",
    [numbers(0, 1), numbers(0, 1).filter(bool), numbers(0, 4).filter(lambda n: n % 2 == 0)],
)
def test_a_rank_that_has_nothing_raises(stream):
    with pytest.raises(ValueError, match="asks for 5 samples from each rank"):
        items(stream.shard(1, 2, epoch_size=10))


def test_a_skipped_batch_does_not_put_a_rank_out_of_step():
    stream = numbers(0, 8).map(lambda n: 1 // (n > 3)).shard(0, 2, epoch_size=8)
    assert len(list(DataLoader(stream, 3, on_error="skip"))) == 2
    assert items(stream.filter(bool), batch_size=2, on_error="skip") == [1] * 4
    with pytest.raises(ZeroDivisionError) as caught:
        items(stream, batch_size=2, on_error="skip")
    assert "out of step" in caught.value.__notes__[-1]


def test_ranks_draw_differently_also_if_the_members_were_sharded():
    def draws(rank):
        members = [numbers(0, 40).shard(rank, 2).repeat(), numbers(100, 40).shard(rank, 2)]
        return items(mix(members).map(lambda n: (n < 100, get_rng().random())), 20)

    for one, other in zip(*(zip(*draws(rank), strict=True) for rank in range(2)), strict=True):
        assert one != other


def noisy(number):
    return number, get_rng().random()


RESUMED = {
    "repeat": lambda paths: numbers(0, 5).shuffle(3).repeat(3),
    "endless": lambda paths: Rotating(0, 6).repeat(),
    "set_epoch": lambda paths: ByEpoch(0, 6).repeat(2),
    "shuffled set_epoch": lambda paths: mix([ByEpoch(0, 6).shuffle(3).repeat(2), ByEpoch(9, 3)]),
    "states": lambda paths: mix([Rotating(0, 7), AsyncRotating(10, 3).shuffle(2)], [2, 1]),
    "first": lambda paths: mix([Rotating(0, 7), Rotating(10, 3).repeat()], until="first"),
    "nested": lambda paths: mix([mix([numbers(0, 3), Rotating(5, 2)]).repeat(2), [8, 9]]).repeat(),
    "filter": lambda paths: mix([numbers(0, 9).filter(lambda n: n % 3), Rotating(20, 8)]),
    "shards": lambda paths: mix([labels(paths).repeat(), numbers(20, 4).repeat()]).shuffle(4),
    "chain": lambda paths: (numbers(0, 3).repeat(2) + mix([labels(paths), [99]])).shard(0, 2),
    "even": lambda paths: labels(paths).shard(1, 3, epoch_size=22),
    "even state": lambda paths: Rotating(0, 9).shard(1, 2, epoch_size=16),
    "even state and filter": lambda paths: (
        Rotating(0, 29).filter(lambda n: n % 5 < 2).shard(1, 2, epoch_size=16)
    ),
    "even shuffled state": lambda paths: Rotating(0, 23).shuffle(4).shard(1, 2, epoch_size=16),
    "even shuffled mix and filter": lambda paths: (
        mix([AsyncRotating(0, 29).shuffle(4), Rotating(30, 7).shuffle(3)])
        .filter(lambda n: n % 5 < 2)
        .shard(0, 1, epoch_size=8)
    ),
    "even async and filter": lambda paths: (
        mix([AsyncRotating(0, 29), labels(paths)]).filter(lambda n: n % 3).shard(0, 1, epoch_size=6)
    ),
    "even filter": lambda paths: labels(paths).filter(lambda n: n % 3).shard(0, 2, epoch_size=15),
}


def steps_of(loader, count):
    """Each batch or end of an epoch, and the state after it."""
    steps = []
    while len(steps) < count:
        for batch in itertools.chain(loader, [None]):
            steps.append((plain(batch), json.dumps(loader.state_dict())))
            if len(steps) == count:
                break
    return steps


def assert_resumes_at_every_cut(saving, resuming, count):
    states = [json.dumps(saving.state_dict())]
    expected = steps_of(saving, count)
    for cut, state in enumerate(states + [state for _, state in expected[:-1]]):
        loader = resuming()
        loader.load_state_dict(json.loads(state))
        assert [batch for batch, _ in steps_of(loader, count - cut)] == [
            batch for batch, _ in expected[cut:]
        ]


@pytest.mark.parametrize("make", RESUMED.values(), ids=RESUMED)
@pytest.mark.parametrize(("batch_size", "count"), [(1, 18), (3, 14)])
def test_it_resumes_at_every_cut(paths, make, batch_size, count):
    def loader(seed=None):
        return DataLoader(make(paths).map(noisy), batch_size, seed=seed)

    assert_resumes_at_every_cut(loader(seed=7), loader, count)


class BufferShuffledExamplesIterable:
    pass


class HuggingFace(ByEpoch):
    """With `shuffle`, its state runs ahead of the items that it has given, as theirs does."""

    def __init__(self, start, count, shuffle=False):
        super().__init__(start, count)
        stage = BufferShuffledExamplesIterable() if shuffle else object()
        self._ex_iterable, self.shuffles = types.SimpleNamespace(ex_iterables=[stage]), shuffle

    def __iter__(self):
        yield from list(super().__iter__()) if self.shuffles else super().__iter__()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda stream: stream,
        lambda stream: stream.shuffle(3),
        lambda stream: stream.shard(0, 2, epoch_size=6),
        lambda stream: mix([stream.repeat(2), numbers(20, 6)]),
    ],
)
def test_a_hugging_face_stream_resumes_at_every_cut_without_set_epoch(monkeypatch, use, shuffle):
    module = types.SimpleNamespace(IterableDataset=HuggingFace)
    monkeypatch.setitem(sys.modules, "datasets.iterable_dataset", module)

    def loader(seed=None):
        return DataLoader(use(HuggingFace(0, 8, shuffle)), 3, seed=seed)

    assert_resumes_at_every_cut(loader(seed=7), loader, 12)


@pytest.mark.parametrize("name", ["shards", "even filter"])
def test_workers_change_no_batch_and_no_state(paths, name):
    def loader(**options):
        return DataLoader(RESUMED[name](paths).map(noisy), 3, **options)

    with loader(seed=7, num_workers=1, persistent_workers=True) as with_workers:
        assert_resumes_at_every_cut(with_workers, loader, 7)
        assert_resumes_at_every_cut(loader(seed=7), lambda: with_workers, 7)


def test_a_mix_resumes_across_blocks_of_draws_and_ends_of_members():
    def loader(seed=None):
        return DataLoader(mix([range(700), range(1000, 2500), range(3000, 3100)]), 256, seed=seed)

    assert_resumes_at_every_cut(loader(seed=1), loader, 10)


def test_resuming_reads_no_finished_pass_again():
    def make():
        members = Rotating(0, 10), Rotating(10, 10)
        stream = mix([members[0].repeat(), members[1].shuffle(4).repeat()])
        return members, DataLoader(stream, 10, prefetch_factor=1)

    state = json.loads(steps_of(make()[1], 200)[-1][1])
    members, loader = make()
    loader.load_state_dict(state)
    next(iter(loader))
    assert sum(member.reads for member in members) < 200


def test_a_state_of_another_mix_or_a_damaged_one_is_refused():
    def loader(weights=(1, 2), size=9):
        return DataLoader(mix([numbers(0, size).repeat(), numbers(20, 5)], weights), 2)

    saved = steps_of(loader(), 3)[-1][1]
    for other in loader(weights=(2, 1)), loader(size=8):
        with pytest.raises(ValueError, match="another sampler"):
            other.load_state_dict(json.loads(saved))
    for name in ("cursor", "draws", "ended", "members", "inner", "pass"):
        damaged = loader()
        damaged.load_state_dict(json.loads(saved.replace(f'"{name}":', f'"{name}": -1, "was":')))
        with pytest.raises(ValueError, match="damaged"):
            next(iter(damaged))
    with pytest.raises(ValueError, match="list_iterator has no state_dict"):
        (loader := DataLoader(mix([[1], iter([2])]))).load_state_dict(loader.state_dict())
