import asyncio
import queue
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader import ChainDataset, DataLoader, IterableDataset, get_rng
from asyncloader.runtime.loop import background_loop, on_loop
from tests.support.loading import Numbers, collect, flat, loader_tasks, until

stream_of = IterableDataset.from_iterable


class Counting(IterableDataset):
    def __init__(self, stop):
        self.stop, self.opened, self.closed = stop, 0, 0

    async def __aiter__(self):
        self.opened += 1
        try:
            for number in range(self.stop):
                yield number
        finally:
            self.closed += 1


class SyncCounting(IterableDataset):
    def __init__(self, stop):
        self.stop = stop

    def __iter__(self):
        assert threading.current_thread() is not threading.main_thread()
        return iter(range(self.stop))


async def double(number):
    for _ in range(number % 3):
        await asyncio.sleep(0)
    return number * 2


async def is_small(number):
    return number % 7 < 4


STEPS = [
    ("map", double, lambda numbers: [n * 2 for n in numbers]),
    ("map", lambda n: n + 1, lambda numbers: [n + 1 for n in numbers]),
    ("map", lambda n: double(n), lambda numbers: [n * 2 for n in numbers]),
    ("filter", is_small, lambda numbers: [n for n in numbers if n % 7 < 4]),
    ("filter", lambda n: n % 3, lambda numbers: [n for n in numbers if n % 3]),
]


@given(
    kind=st.sampled_from([Counting, SyncCounting, lambda size: stream_of(range(size))]),
    size=st.integers(0, 60),
    steps=st.lists(st.sampled_from(STEPS), max_size=4),
    batch_size=st.integers(1, 7),
    drop_last=st.booleans(),
)
async def test_operators_match_their_plain_meaning(kind, size, steps, batch_size, drop_last):
    stream, expected = kind(size), list(range(size))
    for name, function, meaning in steps:
        stream, expected = getattr(stream, name)(function), meaning(expected)
    assert [sample async for sample in stream] == expected
    stop = len(expected) - (batch_size - 1 if drop_last else 0)
    batches = [expected[start : start + batch_size] for start in range(0, stop, batch_size)]
    assert await collect(DataLoader(stream, batch_size, drop_last=drop_last)) == batches


async def test_mapped_reads_overlap_with_and_without_a_loader():
    barrier = asyncio.Barrier(32)

    async def read(number):
        await barrier.wait()
        return number

    stream = Counting(64).map(read)
    assert flat(await collect(DataLoader(stream, 4))) == list(range(64))
    assert flat(await collect(DataLoader(stream + stream, 4))) == list(range(64)) * 2
    assert [sample async for sample in stream] == list(range(64))


async def test_shuffling_and_draws_follow_the_seed_and_the_epoch():
    stream = Counting(100).shuffle(20).map(lambda n: (n, get_rng().random()))
    one, other = (DataLoader(stream, 100, seed=3, concurrency=width) for width in (1, 9))
    first = await collect(one)
    assert first == await collect(other) != await collect(one)
    assert sorted(first[0][0]) == list(range(100)) != first[0][0]


async def test_ranks_share_a_stream_exactly_whatever_their_seeds(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    shares = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        stream = (Counting(20).shuffle(8) + stream_of(range(20, 31))).shard()
        shares.append(flat(await collect(DataLoader(stream, 4))))
    assert sorted(flat(shares)) == list(range(31))


async def test_a_chain_keeps_its_members_operators():
    chain = ChainDataset([Counting(5).filter(lambda n: n % 2), SyncCounting(2).map(double)])
    assert await collect(DataLoader(chain, 3)) == [[1, 3, 0], [2]]
    assert len(stream_of([1, 2]) + stream_of([3]).map(str)) == 3


async def test_lengths_and_the_warning_past_them():
    class Longer(Counting):
        def __len__(self):
            return 3

    assert len(DataLoader(Longer(3).map(str).shuffle(2), 2)) == 2
    with pytest.raises(TypeError):
        len(DataLoader(Longer(3).filter(bool)))
    with pytest.warns(UserWarning, match=r"more than its len\(\), 3"):
        assert await collect(DataLoader(Longer(4), 2)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize("filtered", [False, True])
async def test_a_failing_map_names_the_item_without_its_secrets(filtered):
    urls = ["1", "2", "https://user:secret@host/3?token=secret", "4"]
    stream = stream_of(urls).map(len).map(lambda size: 1 // (size == 1))
    stream = stream.filter(bool) if filtered else stream
    with pytest.raises(ZeroDivisionError) as caught:
        await collect(DataLoader(stream, 2))
    assert caught.value.__notes__ == ["while loading stream item 2 ('https://host/3')"]
    loader = DataLoader(stream, 2, on_error="skip")
    assert flat(await collect(loader)) == [1, 1, 1]
    assert [position for position, _ in loader.failures] == [2]


async def test_a_stream_that_can_start_over_does_and_is_closed_on_leaving():
    stream = Counting(10_000)
    loader = DataLoader(stream, 4)
    assert (await anext(aiter(loader))).tolist() == [0, 1, 2, 3]
    await until(lambda: stream.closed)
    assert flat(await collect(loader)) == list(range(10_000))
    assert stream.opened == 2


class FromQueue(IterableDataset):
    def __init__(self, items):
        self.items = items

    async def __aiter__(self):
        while (item := await self.items.get()) is not None:
            yield item


def from_closure(items):
    class Closed(IterableDataset):
        live = True

        async def __aiter__(self):
            while (item := await items.get()) is not None:
                yield item

    return Closed()


LIVE = {
    "class": FromQueue,
    "closure": from_closure,
    "generator": lambda items: aiter(FromQueue(items)),
    "mapped": lambda items: FromQueue(items).map(lambda n: n),
    "filtered": lambda items: FromQueue(items).filter(lambda n: True),
}


@pytest.mark.parametrize("make", LIVE.values(), ids=LIVE)
async def test_items_taken_from_a_live_stream_are_kept_for_the_next_iteration(make):
    items, seen = asyncio.Queue(), []
    loader = DataLoader(make(items), 3)
    for start in range(0, 50, 10):
        for number in range(start, start + 10):
            items.put_nowait(number)
        async with loader:
            async for batch in loader:
                seen += batch.tolist()
                break
    items.put_nowait(None)
    assert seen + flat(await collect(loader)) == list(range(50))


async def test_a_left_loader_takes_nothing_more_from_a_queue():
    items = asyncio.Queue()
    items.put_nowait(1)
    async with DataLoader(FromQueue(items)) as loader:
        await anext(aiter(loader))
    assert loader_tasks() == []
    items.put_nowait(2)
    assert await items.get() == 2


@pytest.mark.parametrize("make", LIVE.values(), ids=LIVE)
async def test_max_wait_flushes_a_partial_batch_and_loses_nothing(make):
    items = asyncio.Queue()
    batches = aiter(DataLoader(make(items), 4, max_wait=0.01))
    seen = []
    for count in (1, 3, 6):
        wanted = len(seen) + count
        for number in range(len(seen), wanted):
            items.put_nowait(number)
        while len(seen) < wanted:
            seen += (await anext(batches)).tolist()
    assert seen == list(range(10))


def test_max_wait_works_on_a_blocking_queue_with_plain_for():
    items = queue.Queue()
    batches = iter(DataLoader(iter(items.get, None), 4, max_wait=0.01))
    items.put(7)
    assert next(batches).tolist() == [7]
    items.put(None)
    assert list(batches) == []


async def test_a_live_streams_last_items_come_before_its_error():
    async def breaking():
        yield 1
        raise ConnectionResetError

    batches = aiter(DataLoader(breaking(), 4))
    assert (await anext(batches)).tolist() == [1]
    with pytest.raises(ConnectionResetError):
        await anext(batches)


@pytest.mark.parametrize(
    "options",
    [{"shuffle": True}, {"sampler": [0]}, {"batch_sampler": [[0]]}, {"on_error": "replace"}],
)
def test_what_needs_indices_is_refused(options):
    with pytest.raises(ValueError, match="a stream"):
        DataLoader(Counting(3), **options)


async def test_leaving_does_not_disturb_a_live_source_in_the_middle_of_an_item():
    items, acknowledged = asyncio.Queue(), asyncio.Semaphore(1)

    class Acknowledging(FromQueue):
        async def __aiter__(self):
            async for item in super().__aiter__():
                await acknowledged.acquire()
                yield item

    for item in 1, 2, None:
        items.put_nowait(item)
    async with DataLoader(Acknowledging(items)) as loader:
        assert (await anext(aiter(loader))).tolist() == [1]
    acknowledged.release()
    assert await collect(loader) == [[2]]


@pytest.mark.parametrize("filtered", [False, True])
async def test_an_error_in_a_live_stream_costs_one_item_and_repeats_no_step(filtered):
    def in_place(record):
        record["n"] += 100
        return record

    def check(record):
        return record["n"] if record["n"] % 10 != 3 else 1 / 0

    stream = stream_of({"n": n} for n in range(40)).map(in_place).map(check)
    loader, seen, errors = DataLoader(stream.filter(bool) if filtered else stream, 4), [], 0
    while len(seen) < 36:
        try:
            seen += (await anext(aiter(loader))).tolist()
        except ZeroDivisionError:
            errors += 1
    assert (seen, errors) == ([n for n in range(100, 140) if n % 10 != 3], 4)


async def test_an_iterator_that_resets_itself_is_not_live():
    class Resetting(IterableDataset):
        def __iter__(self):
            self.numbers = iter(range(50))
            return self

        def __next__(self):
            return next(self.numbers)

    loader = DataLoader(Resetting(), 25)
    await anext(aiter(loader))
    assert flat(await collect(loader)) == list(range(50))


async def test_a_new_iteration_waits_for_a_left_ones_clean_up():
    class Connected(IterableDataset):
        async def __aiter__(self):
            self.connected = True
            try:
                for _ in range(200):
                    await asyncio.sleep(0)
                    yield self.connected
            finally:
                for _ in range(20):
                    await asyncio.sleep(0)
                self.connected = False

    loader = DataLoader(Connected(), 10)
    await anext(aiter(loader))
    assert flat(await collect(loader)) == [True] * 200


async def test_overdue_items_join_up_while_the_consumer_is_behind():
    items = asyncio.Queue()
    batches = aiter(DataLoader(FromQueue(items), 100, max_wait=0))
    items.put_nowait(0)
    await anext(batches)
    for number in range(1, 20):
        items.put_nowait(number)
        await until(items.empty)
        await on_loop(background_loop(), asyncio.sleep(0.001))  # past the timer
    items.put_nowait(None)
    rest = await collect(batches)
    assert (flat(rest), len(rest)) == (list(range(1, 20)), 2)


def test_plain_iteration_of_async_datasets_is_refused():
    for dataset in Counting(1), Counting(1).map(str), Numbers(1):
        with pytest.raises(TypeError):
            next(iter(dataset))
