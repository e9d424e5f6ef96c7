"""Code that was written for torch runs when, and where, it would run there."""

import asyncio
import random
import sqlite3
import threading

import numpy as np
import pytest

from asyncloader import (
    ChainDataset,
    ConcatDataset,
    DataLoader,
    IterableDataset,
    StackDataset,
    TensorDataset,
)
from tests.support.loading import Numbers, SyncNumbers, Threads, collect, flat, plain, until


class Logged:
    """A dataset, a stream, a sampler and a collate_fn that note each call in one log."""

    def __init__(self):
        self.log, self.threads = [], set()

    def note(self, *event):
        self.log.append(event)
        self.threads.add(threading.current_thread())
        return event[-1]

    def dataset(self):
        members = {"__len__": lambda _: 6, "__getitem__": lambda _, i: self.note("get", i)}
        return type("Rows", (), members)()

    def stream(self, numbers=range(6)):
        members = {"__iter__": lambda _: (self.note("next", i) for i in numbers)}
        return type("Stream", (IterableDataset,), members)()

    def sampler(self):
        return (self.note("draw", i) for i in range(6))

    def collate(self, samples):
        return self.note("collate", samples)


def expected_log(*kinds):
    log = []
    for batch in [0, 1], [2, 3], [4, 5]:
        log += [(kind, index) for kind in kinds for index in batch]
        log += [("collate", batch), ("step", batch)]
    return log


PLAIN = {
    "dataset": (lambda c: {"dataset": c.dataset(), "sampler": c.sampler()}, ["draw", "get"]),
    "list": (lambda c: {"dataset": list(range(6)), "sampler": c.sampler()}, ["draw"]),
    "stream": (lambda c: {"dataset": c.stream()}, ["next"]),
    "chain": (
        lambda c: {"dataset": ChainDataset([c.stream(range(3)), c.stream(range(3, 6))])},
        ["next"],
    ),
}
every_kind = pytest.mark.parametrize(("options", "kinds"), PLAIN.values(), ids=PLAIN)


@every_kind
def test_under_for_it_runs_between_the_steps_in_the_calling_thread(options, kinds):
    code = Logged()
    for batch in DataLoader(batch_size=2, collate_fn=code.collate, **options(code)):
        code.log.append(("step", batch))
    assert (code.log, code.threads) == (expected_log(*kinds), {threading.current_thread()})


@every_kind
@pytest.mark.parametrize("blocking", [False, True])
async def test_under_async_for_or_a_timeout_it_runs_on_one_other_thread(options, kinds, blocking):
    code = Logged()
    loader = DataLoader(
        batch_size=2, collate_fn=code.collate, timeout=60 * blocking, **options(code)
    )
    batches = iter(loader)
    for _ in range(3):
        batch = next(batches) if blocking else await anext(batches)
        for _ in range(20):
            await asyncio.sleep(0)
        code.log.append(("step", batch))
    assert code.log == expected_log(*kinds)
    assert len(code.threads) == 1
    assert threading.current_thread() not in code.threads


@pytest.mark.parametrize(
    "option", [{"prefetch_factor": 2}, {"concurrency": 1}, {"runner": "thread"}]
)
async def test_it_runs_ahead_when_asked_to(option):
    dataset = SyncNumbers(9)
    await anext(batches := aiter(DataLoader(dataset, 2, **option)))
    await until(lambda: len(dataset.read) > 2)
    await batches.aclose()


async def test_only_the_plain_member_of_a_mixture_waits_for_its_turn():
    ahead, on_demand = Numbers(40), SyncNumbers(40)
    batches = aiter(DataLoader(StackDataset(ahead, on_demand), 2))
    await anext(batches)
    await until(lambda: len(ahead.read) > 4)
    assert sorted(on_demand.read) == [0, 1]
    assert flat(left for left, _ in await collect(batches)) == list(range(2, 40))


async def test_a_plain_sampler_is_drawn_ahead_but_only_inside_the_consumers_call():
    drawn, dataset, stepping = [], Numbers(400), False

    def sampler():
        for index in range(400):
            drawn.append(stepping)
            yield index

    async for batch in DataLoader(dataset, 2, sampler=sampler()):
        stepping = True
        await until(lambda last=batch[-1]: len(dataset.read) > min(last + 1, 399))
        stepping = False
    assert drawn == [False] * 400


async def test_a_sampler_that_blocks_does_not_hold_back_a_batch_that_is_ready(monkeypatch):
    monkeypatch.setattr("asyncloader.engine.demand_stage._PATIENCE", 0.01)
    monkeypatch.setattr("asyncloader.loader.epoch._LOOK_AGAIN", 0.01)
    stepped = threading.Semaphore(0)

    def sampler():
        for index in range(3):
            yield index
            stepped.acquire()

    seen = []
    async for batch in DataLoader(Numbers(3), sampler=sampler()):
        seen += batch.tolist()
        stepped.release()
    assert seen == [0, 1, 2]


async def test_a_plain_source_under_operators_runs_ahead_unless_it_draws():
    class Source(IterableDataset):
        def __init__(self, draw):
            self.draw, self.taken = draw, 0

        def __iter__(self):
            for self.taken in range(1, 300):
                yield self.draw()

    steady = Source(lambda: 0)
    await anext(batches := aiter(DataLoader(steady.map(str), 2)))
    await until(lambda: steady.taken > 6)
    await batches.aclose()

    async def run():
        random.seed(0)
        loader = DataLoader(Source(random.random).map(float), 2)
        return [(plain(batch), random.random()) async for batch in loader]

    assert await run() == await run()


def test_a_connection_and_a_reused_buffer_work_as_under_torch():
    database, buffer = sqlite3.connect(":memory:"), np.zeros(3, int)

    class Squares(Numbers):
        def __getitem__(self, index):
            return database.execute("select ? * ?", (index, index)).fetchone()[0]

    def into_buffer(samples):
        buffer[:] = samples
        return buffer

    batches = [batch.tolist() for batch in DataLoader(Squares(6), 3, collate_fn=into_buffer)]
    assert batches == [[0, 1, 4], [9, 16, 25]]
    database.close()


async def test_members_without_a_thread_yet_get_the_same_one():
    one, other = Threads(9), Threads(9)
    await collect(DataLoader(ConcatDataset([one, other]), 4, shuffle=True))
    assert one.threads == other.threads


async def test_after_a_timeout_only_the_call_under_way_goes_on():
    release = threading.Event()

    class Slow(SyncNumbers):
        def sample(self, index):
            release.wait()
            return super().sample(index)

    batches = aiter(loader := DataLoader(Slow(4), 4, timeout=0.01))
    with pytest.raises(TimeoutError):
        await anext(batches)
    release.set()
    await until(lambda: not batches._epoch._consumer.demand.is_running)
    assert loader.dataset.read in ([], [0])
    batches._timeout = 0
    assert await collect(batches) == [[0, 1, 2, 3]]


async def test_the_diagnosis_says_what_to_ask_for():
    await collect(loader := DataLoader(SyncNumbers(50), 5))
    assert "prefetch_factor" in loader.stats().diagnosis
    await collect(loader := DataLoader(TensorDataset(np.arange(50)), 5))
    assert "prefetch_factor" not in loader.stats().diagnosis
