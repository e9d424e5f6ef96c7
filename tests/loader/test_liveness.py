"""A stream that starts over is never taken for live, and a live one loses nothing in silence."""

import asyncio
import collections
import itertools
import queue
import random

import pytest

from asyncloader import DataLoader, IterableDataset, get_rng
from tests.support.loading import collect, flat, plain

ITEMS = list(range(500))


class CountsEpochs(IterableDataset):
    def __init__(self):
        self.epochs = itertools.count()

    def __iter__(self):
        next(self.epochs)
        return iter(ITEMS)


class KeepsItsIterator(IterableDataset):
    def __iter__(self):
        self.items = iter(ITEMS)
        return self.items


class FillsItsOwnQueue(IterableDataset):
    async def __aiter__(self):
        self.items = asyncio.Queue()
        for item in ITEMS:
            self.items.put_nowait(item)
            yield await self.items.get()


class Rewinds(IterableDataset):
    def __iter__(self):
        self.count = 0
        return self

    def __next__(self):
        if self.count == len(ITEMS):
            raise StopIteration
        self.count += 1
        return self.count - 1


class Reshuffles(IterableDataset):
    async def __aiter__(self):
        for item in get_rng().permutation(ITEMS).tolist():
            yield item


class ReshufflesGlobally(IterableDataset):
    def __iter__(self):
        return iter(random.sample(ITEMS, len(ITEMS)))


WAYS = {
    "bare": lambda stream: DataLoader(stream, 10),
    "ahead": lambda stream: DataLoader(stream, 10, prefetch_factor=3),
    "mapped": lambda stream: DataLoader(stream.map(int).shuffle(7), 10),
    "filtered": lambda stream: DataLoader(stream.filter(lambda _: True), 10),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@every_way
@pytest.mark.parametrize(
    "kind",
    [CountsEpochs, KeepsItsIterator, FillsItsOwnQueue, Rewinds, Reshuffles, ReshufflesGlobally],
)
async def test_after_a_peek_a_restartable_stream_gives_a_whole_epoch(kind, way):
    stream = kind()
    for _ in range(2):
        await anext(aiter(loader := way(stream)))
        assert sorted(flat(await collect(loader))) == ITEMS


def hidden_queue(base):
    items = queue.SimpleQueue()
    for item in [*ITEMS, None]:
        items.put(item)

    class Plain(IterableDataset):
        def __iter__(self):
            return iter(items.get, None)

    class Async(Plain):
        async def __aiter__(self):
            for item in self.__iter__():
                yield item

    return {"plain": Plain, "async": Async}[base]()


@every_way
@pytest.mark.parametrize("base", ["plain", "async"])
@pytest.mark.parametrize("declared", [False, True])
async def test_a_live_stream_loses_nothing_or_asks_to_be_declared(way, base, declared):
    stream = hidden_queue(base)
    if declared:
        stream.live = True
    loader = way(stream)
    first = plain(await anext(aiter(loader)))
    if declared or (base == "plain" and way is WAYS["bare"]):
        assert sorted(first + flat(await collect(loader))) == ITEMS
    else:
        with pytest.raises(ValueError, match="live = True"):
            await collect(loader)


async def test_a_stream_by_hand_is_entered_and_takes_nothing_ahead_of_a_live_source():
    class Entered(IterableDataset):
        live, inside, items = True, False, iter(ITEMS)

        async def __aenter__(self):
            self.inside = True

        async def __aexit__(self, *_):
            self.inside = False

        async def __aiter__(self):
            for item in self.items:
                yield self.inside, item

    stream = Entered().map(list)
    assert [await anext(aiter(stream)) for _ in range(3)] == [[True, 0], [True, 1], [True, 2]]


async def test_one_iterator_leaving_a_live_stream_does_not_end_another():
    loader = DataLoader(iter(range(6)), prefetch_factor=2)
    first = await anext(kept := aiter(loader))
    second = await anext(aiter(loader))
    assert flat([first, second, *await collect(kept)]) == list(range(6))


class Waiting(IterableDataset):
    def __init__(self):
        self.items = queue.SimpleQueue()

    def __iter__(self):
        while (item := self.items.get()) is not None:
            if item == "Ctrl-C":
                raise KeyboardInterrupt
            yield item


@pytest.mark.parametrize("timeout", [0, 0.01])
def test_leaving_in_the_middle_of_a_batch_keeps_what_it_has_so_far(timeout):
    loader = DataLoader(stream := Waiting(), 4, timeout=timeout)
    for item in [0, 1] if timeout else [0, 1, "Ctrl-C"]:
        stream.items.put(item)
    with pytest.raises(TimeoutError if timeout else KeyboardInterrupt):
        next(iter(loader))
    for item in 2, 3, 4, None:
        stream.items.put(item)
    loader.timeout = timeout and 60
    assert list(map(plain, loader)) == [[0, 1, 2, 3], [4]]


async def test_a_length_does_not_vouch_for_a_stream_that_wraps_an_iterator():
    class Wrapping(IterableDataset):
        def __init__(self):
            self.items = iter(ITEMS)

        def __len__(self):
            return len(ITEMS)

        def __iter__(self):
            return self.items

    await anext(aiter(loader := DataLoader(Wrapping().map(int), 10)))
    with pytest.raises(ValueError, match="live = True"):
        await collect(loader)


@pytest.mark.parametrize("base", ["plain", "async"])
async def test_a_length_does_not_vouch_for_a_live_stream(base):
    stream = hidden_queue(base)
    type(stream).__len__ = lambda self: len(ITEMS)
    await anext(aiter(loader := DataLoader(stream.map(int), 10)))
    with pytest.raises(ValueError, match="live = True"):
        await collect(loader)


async def test_a_collection_may_be_reordered_between_passes():
    items = collections.deque(ITEMS)
    async with DataLoader(IterableDataset.from_iterable(items).map(int), 10) as loader:
        await anext(aiter(loader))
    items.reverse()
    assert flat(await collect(loader)) == ITEMS[::-1]


def of(items):
    return IterableDataset.from_iterable(items)


class Short(IterableDataset):
    def __iter__(self):
        return iter(range(-5, 0))


JOINS = {
    "mix": lambda stream: IterableDataset.mix([Reshuffles(), stream]),
    "chain": lambda stream: of(range(5)).map(int) + stream,
    "plain chain": lambda stream: (Short() + stream).map(int),
    "nested chains": lambda stream: (Short() + stream) + of(range(5)).map(int),
    "chain in a mix": lambda stream: IterableDataset.mix([Short() + stream]),
    "repeat": lambda stream: stream.repeat(1),
}
every_join = pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)


@every_join
@pytest.mark.parametrize("base", ["plain", "async"])
async def test_a_live_member_loses_nothing_or_asks_to_be_declared(join, base):
    expected = sorted(flat(await collect(DataLoader(join(hidden_queue(base)), 10))))
    stream = hidden_queue(base)
    stream.live = True
    first = plain(await anext(aiter(loader := DataLoader(join(stream), 10, seed=0))))
    assert sorted(first + flat(await collect(loader))) == expected

    stream = hidden_queue(base)
    await anext(aiter(loader := DataLoader(join(stream), 10, seed=0)))
    state = loader.state_dict()
    with pytest.raises(ValueError, match=f"{type(stream).__name__} did not start.*live = True"):
        await collect(loader)
    with pytest.raises(ValueError, match="cannot be resumed"):
        loader.load_state_dict(state)


@every_join
@pytest.mark.parametrize("kind", [KeepsItsIterator, FillsItsOwnQueue, Rewinds, ReshufflesGlobally])
async def test_after_a_peek_restartable_members_give_a_whole_epoch(join, kind):
    expected = sorted(flat(await collect(DataLoader(join(kind()), 10))))
    await anext(aiter(loader := DataLoader(join(kind()), 10)))
    assert sorted(flat(await collect(loader))) == expected


@pytest.mark.parametrize("base", ["plain", "async"])
async def test_epoch_size_asks_about_a_live_stream_only_if_it_has_cut_items_off(base):
    loader = DataLoader(hidden_queue(base).shard(0, 1, epoch_size=25), 10)
    assert flat(await collect(loader) + await collect(loader)) == ITEMS[:50]
    await collect(loader := DataLoader(hidden_queue(base).shuffle(9).shard(0, 1, epoch_size=25)))
    with pytest.raises(ValueError, match="live = True"):
        await collect(loader)


class GoesOn(IterableDataset):
    position = 0

    def __iter__(self):
        while self.position < len(ITEMS):
            self.position += 1
            yield self.position - 1
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class AsyncGoesOn(GoesOn):
    async def __aiter__(self):
        for item in self.__iter__():
            yield item


class ResumesOnce(GoesOn):
    """It starts over, except in the pass after `load_state_dict`."""

    start = 0

    def __iter__(self):
        self.position, self.start = self.start, 0
        return super().__iter__()

    def load_state_dict(self, state):
        self.start = state["position"]


READ_AHEAD = {
    "mapped": lambda stream: stream.map(int),
    "shuffled": lambda stream: stream.shuffle(7),
    "repeated": lambda stream: stream.repeat(2),
    "mixed": lambda stream: IterableDataset.mix([stream, []]),
    "cut": lambda stream: stream.shuffle(7).filter(lambda _: True).shard(0, 1, epoch_size=300),
}
read_ahead = pytest.mark.parametrize("way", READ_AHEAD.values(), ids=READ_AHEAD)


@read_ahead
@pytest.mark.parametrize("kind", [GoesOn, AsyncGoesOn])
async def test_after_a_break_a_source_that_goes_on_loses_nothing_or_asks_to_be_declared(kind, way):
    whole = flat(await collect(DataLoader(way(kind()), 10, seed=0)))
    await anext(aiter(loader := DataLoader(way(kind()), 10, prefetch_factor=1)))
    with pytest.raises(ValueError, match="GoesOn did not start over"):
        await collect(loader)
    stream = kind()
    stream.live = True
    first = plain(await anext(aiter(loader := DataLoader(way(stream), 10, seed=0))))
    assert first + flat(await collect(loader)) == whole


@read_ahead
async def test_a_source_with_a_state_may_start_over_after_a_break_or_a_resume(way):
    whole = flat(await collect(DataLoader(way(ResumesOnce()), 10)))
    loader = DataLoader(way(ResumesOnce()), 10, seed=0)
    async for step, _ in loader.enumerate():
        if step == 3:
            break
    loader.load_state_dict(loader.state_dict())
    await anext(aiter(loader))
    for _ in range(2):
        assert len(flat(await collect(loader))) == len(whole)
        await anext(aiter(loader))


def test_a_live_source_with_a_state_is_cut_and_resumed_without_loss():
    def new_loader():
        stream = GoesOn()
        stream.live = True
        return DataLoader(stream.shuffle(7).shard(0, 1, epoch_size=200), 10, seed=0)

    loader, resumed = new_loader(), new_loader()
    found = flat(map(plain, loader)) + plain(next(iter(loader)))
    resumed.load_state_dict(loader.state_dict())
    found += [item for _ in range(4) for item in flat(map(plain, resumed))]
    assert sorted(found) == sorted(ITEMS * 2)


@pytest.mark.parametrize("kind", [GoesOn, AsyncGoesOn])
def test_a_mix_that_stops_at_the_first_end_takes_nothing_beyond_it(kind):
    loader = DataLoader(IterableDataset.mix([kind(), [-1] * 3], until="first"), 16, seed=0)
    found = [item for _ in range(5) for item in flat(map(plain, loader)) if item >= 0]
    assert found == ITEMS[: max(len(found), 5)]


def test_a_mix_that_stops_does_not_drop_a_shuffle_buffer_in_silence():
    def loader(stream):
        mix = IterableDataset.mix([stream, [-1] * 9], until="first")
        return DataLoader(mix.shuffle(20), 4, seed=0)

    goes_on, starts_over, live = loader(GoesOn()), loader(ResumesOnce()), GoesOn()
    assert all(map(list, [goes_on, starts_over, starts_over]))
    with pytest.raises(ValueError, match="did not start over"):
        list(goes_on)
    live.live = True
    with pytest.raises(ValueError, match="would lose the items that shuffle"):
        loader(live)
