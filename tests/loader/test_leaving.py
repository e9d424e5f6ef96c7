"""Leaving is always safe."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading
import warnings

import pytest
import uvloop

from asyncloader import ConcatDataset, DataLoader, IterableDataset, Subset
from tests.support.loading import (
    Gated,
    Numbers,
    collect,
    flat,
    loader_tasks,
    run_program,
    until,
)


@pytest.fixture(autouse=True)
def no_collector():
    """Clean-up must not wait for the cycle collector."""
    gc.disable()
    yield
    gc.enable()


async def assert_stops(dataset):
    started = len(dataset.started)
    await until(lambda: not loader_tasks())
    assert dataset.cancelled > 0
    assert dataset.waiting == 0
    assert len(dataset.started) == started


async def test_break():
    dataset = Gated(first=4)
    async for _ in DataLoader(dataset, 4):
        await until(lambda: dataset.waiting)
        break
    await assert_stops(dataset)


async def test_an_exception_that_is_kept():
    dataset = Gated(first=4)
    loader = DataLoader(dataset, 4)

    async def train():
        async for _ in loader:
            await until(lambda: dataset.waiting)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as kept:
        await train()
    await assert_stops(dataset)
    assert kept.tb


async def test_cancellation_and_timeouts():
    dataset = Gated()
    task = asyncio.create_task(collect(DataLoader(dataset, 4)))
    await until(lambda: dataset.waiting)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await assert_stops(dataset)

    dataset = Gated(first=6)
    batches = aiter(DataLoader(dataset, 4, timeout=0.05))
    batches._timeout = 0  # a busy machine may take longer than that over the first batch
    await anext(batches)
    await until(lambda: {6, 7} <= set(dataset.started))
    batches._timeout = 0.05
    with pytest.raises(
        TimeoutError, match=r"timeout=0.05 s.*waiting for index 6, index 7$"
    ) as kept:
        await collect(batches)
    await assert_stops(dataset)
    assert kept.tb


async def test_async_with_has_cleaned_up_when_it_ends():
    dataset = Gated(first=4)
    async with DataLoader(dataset, 4) as loader:
        kept = aiter(loader)
        await anext(kept)
        await until(lambda: dataset.waiting)
    assert (dataset.waiting, loader_tasks()) == (0, [])


async def test_a_finished_epoch_leaves_no_task():
    await collect(DataLoader(Numbers(20), 4, sampler=iter(range(9))))
    assert loader_tasks() == []


async def test_a_cancelled_anext_loses_no_batch():
    batches, seen = aiter(DataLoader(Numbers(300), 3, concurrency=2)), []
    for turns in range(10_000):
        waiting = asyncio.ensure_future(anext(batches, None))
        for _ in range(turns % 7):
            await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
        if not waiting.cancelled():
            if waiting.result() is None:
                break
            seen += waiting.result().tolist()
    assert seen == list(range(300))


async def test_iteration_can_go_on_after_a_timeout():
    dataset = Gated(8)
    batches = aiter(DataLoader(dataset, 4, timeout=0.05))
    with pytest.raises(TimeoutError):
        await anext(batches)
    dataset.gate.set()
    batches._timeout = 0  # or a busy machine would meet it again
    assert flat(await collect(batches)) == list(range(8))


async def test_a_sync_call_under_way_finishes_and_no_other_starts():
    inside, release, calls = threading.Event(), threading.Event(), []

    class Blocking(Numbers):
        def __getitem__(self, index):
            calls.append(index)
            if index == 1:
                inside.set()
                release.wait()
            return index

    dataset = Blocking(100)
    async with DataLoader(dataset, prefetch_factor=2) as loader:
        async for _ in loader:
            await until(inside.is_set)
            break
    release.set()
    assert await collect(DataLoader(dataset, sampler=[50])) == [[50]]
    assert calls == [0, 1, 50]


async def test_tasks_cancelled_from_outside_give_an_error_not_a_hang():
    dataset = Gated()
    loading = asyncio.create_task(collect(DataLoader(dataset, 4)))
    await until(lambda: dataset.waiting)
    next(task for task in loader_tasks() if task.get_name().endswith("read")).cancel()
    with pytest.raises(RuntimeError, match="cancelled from outside"):
        await loading


class Session(Numbers):
    def __init__(self, size, fail_on=None):
        super().__init__(size)
        self.events, self.loop, self.fail_on = [], None, fail_on

    async def __aenter__(self):
        await self.note("enter")
        self.loop = asyncio.get_running_loop()

    async def __aexit__(self, *_):
        self.loop = None
        await self.note("exit")

    async def note(self, event):
        for _ in range(5):
            await asyncio.sleep(0)
        self.events.append(event)
        if event == self.fail_on:
            raise ConnectionError(event)

    async def __getitem__(self, index):
        assert self.loop is asyncio.get_running_loop()
        return index


@pytest.mark.parametrize("runner", [None, "thread"])
async def test_a_context_manager_is_entered_where_it_runs(runner):
    dataset = Session(9)
    loader = DataLoader(ConcatDataset([Subset(dataset, [1, 2]), dataset]), 2, runner=runner)
    await collect(loader)
    assert dataset.events == ["enter", "exit"]
    async with loader:
        await collect(loader)
        await collect(loader)
    assert dataset.events == ["enter", "exit"] * 2


async def test_the_exit_after_a_peek_cannot_close_the_next_iteration():
    dataset = Session(500)
    loader = DataLoader(dataset, 2)
    for turns in range(12):
        await anext(aiter(loader))
        for _ in range(turns):
            await asyncio.sleep(0)
    assert len(await collect(loader)) == 250
    assert dataset.events == ["enter", "exit"] * (len(dataset.events) // 2)


@pytest.mark.parametrize("event", ["enter", "exit"])
async def test_errors_from_entering_and_exiting_reach_the_consumer(event):
    with pytest.raises(ConnectionError, match=event):
        await collect(DataLoader(Session(4, fail_on=event)))


PROGRAM = """
import asyncio, logging, threading, uvloop
from asyncloader import DataLoader, IterableDataset

class Async:
    def __len__(self): return 1000
    async def __getitem__(self, index):
        await asyncio.sleep(1000 if index > 3 else 0)
        return index

class Sync(Async):
    def __getitem__(self, index):
        threading.Event().wait(1000 if index > 3 else 0)
        return index

async def collate(samples):
    await asyncio.sleep(1000 if samples[0] else 0)

async def stream():
    yield 1
    await asyncio.sleep(1000)

def loaders():
    for kind in Async, Sync:
        yield DataLoader(kind(), 2)
        yield DataLoader(kind(), 2, runner="thread")
    yield DataLoader(range(99), collate_fn=collate, concurrency=1)
    yield DataLoader(IterableDataset.from_iterable(stream()).map(str))
"""


@pytest.mark.parametrize("run", ["asyncio.run", "uvloop.run"])
def test_a_program_that_leaves_early_exits_silently(run):
    done = run_program(
        PROGRAM
        + f"""
# On a busy machine, any loop's callbacks may be slow.
logging.getLogger("asyncio").addFilter(lambda record: " took " not in record.getMessage())
kept = []
async def main():
    for loader in loaders():
        async for _ in loader: break
    for loader in loaders():
        kept.append(aiter(loader)); await anext(kept[-1])
{run}(main())
for loader in loaders():
    kept.append(iter(loader)); next(kept[-1])
""",
        "-X",
        "dev",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    "ending",
    [
        "asyncio.run(main(Async()))",
        "uvloop.run(main(Sync()))",
        "[print(flush=True) for _ in DataLoader(Async(), 4)]",
    ],
)
def test_ctrl_c_ends_the_program_with_nothing_else_printed(ending):
    source = f"""{PROGRAM}
async def main(dataset):
    async for _ in DataLoader(dataset, 4): print(flush=True)
try: {ending}
except KeyboardInterrupt: print("interrupted")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen([sys.executable, "-c", source], preexec_fn=restore, **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30) == ("interrupted\n", "")


async def test_a_cancelled_read_can_await_while_it_lets_go():
    held = set()

    class Pooled(Gated):
        async def __getitem__(self, index):
            held.add(index)
            try:
                return await super().__getitem__(index)
            finally:
                await asyncio.sleep(0)
                held.remove(index)

    async with DataLoader(Pooled(first=1)) as loader:
        async for _ in loader:
            await until(lambda: len(held) > 8)
            break
    assert held == set()


async def test_a_read_that_ignores_its_cancellation_is_cancelled_again(monkeypatch):
    class Stubborn(Gated):
        async def __getitem__(self, index):
            try:
                return await super().__getitem__(index)
            except asyncio.CancelledError:
                await self.gate.wait()

    monkeypatch.setattr("asyncloader.runtime.tasks.CLEAN_UP", 0.01)
    async with DataLoader(Stubborn(first=1)) as loader:
        async for _ in loader:
            await until(lambda: loader.dataset.waiting)
            break
    assert loader_tasks() == []


@pytest.mark.parametrize("is_stubborn", [False, True])
async def test_reads_on_the_background_loop_end_in_the_same_way(monkeypatch, is_stubborn):
    held = set()

    async def read(number):
        if number:
            held.add(number)
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                if not is_stubborn:
                    await asyncio.sleep(0)
                held.remove(number)
                if is_stubborn:
                    await asyncio.Event().wait()
                raise
        return number

    monkeypatch.setattr("asyncloader.runtime.awaitables._ON_ANY_LOOP", [read])
    monkeypatch.setattr("asyncloader.runtime.tasks.CLEAN_UP", 0.01 if is_stubborn else 60)
    async with DataLoader(IterableDataset.from_iterable(range(100)).map(read)) as loader:
        async for _ in loader:
            await until(lambda: len(held) > 1)
            break
    assert held == set()


async def test_a_stream_that_is_a_context_manager_stays_entered_for_its_maps():
    class Streaming(IterableDataset, Session):
        async def __aiter__(self):
            for number in range(self.size):
                yield await self.fetch(number)

        fetch = Session.__getitem__

    stream = Streaming(5)
    assert await collect(DataLoader(stream.map(stream.fetch), 5)) == [[0, 1, 2, 3, 4]]
    assert stream.events == ["enter", "exit"]


async def doubled(value):
    await asyncio.sleep(0)
    return value * 2


async def counting():
    for number in range(99):
        await asyncio.sleep(0)
        yield number


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(Gated(), 4),
        lambda: DataLoader(Session(99), 4),
        lambda: DataLoader(Numbers(99), 2, collate_fn=doubled),
        lambda: DataLoader(IterableDataset.from_iterable(counting()).map(doubled), 2),
        lambda: DataLoader(IterableDataset.from_iterable(counting()).map(doubled).filter(bool), 2),
    ],
    ids=["reads", "context", "collate", "stream", "filter"],
)
def test_the_loop_may_end_at_any_turn_without_a_warning(run, make):
    async def main(turns):
        task = asyncio.create_task(collect(make()))
        for _ in range(turns):
            await asyncio.sleep(0)
        return task

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for turns in range(1, 40):
            run(main(turns))
        gc.collect()
    assert [str(warning.message) for warning in caught] == []
