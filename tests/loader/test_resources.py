"""The caller's loop stays free, and memory and threads stay bounded."""

import asyncio
import itertools
import threading
import weakref

import numpy as np
import pytest
from blockbuster import blockbuster_ctx

from asyncloader import DataLoader, TensorDataset
from asyncloader.collate import default
from asyncloader.datasets.base import ReadyDataset
from asyncloader.datasets.recipe import Recipe
from asyncloader.loader.window_size import WindowSize
from asyncloader.runtime.cpus import usable_cpus
from asyncloader.runtime.steps import Step, Where
from tests.support.loading import Gated, Numbers, SyncNumbers, collect, flat, until


async def test_nothing_blocks_the_callers_loop(tmp_path):
    (tmp_path / "sample").write_text("x")

    def read(_):
        return (tmp_path / "sample").read_text()

    class Files(Numbers):
        def __getitem__(self, index):
            return read(index)

    sampler = (len(read(index)) for index in range(4))
    loader = DataLoader(Files(9), 2, sampler=sampler)
    with blockbuster_ctx() as buster:
        # Locks are held only to update a counter, and a thread's start is waited for only once.
        buster.functions["threading.Lock.acquire"].deactivate()
        buster.functions["threading.Lock.acquire_lock"].deactivate()
        assert await collect(loader) == [["x", "x"]] * 2
        assert await collect(DataLoader(Numbers(2), collate_fn=read)) == ["x", "x"]


async def test_large_batches_are_put_together_off_the_loop(monkeypatch):
    threads, allocate = set(), default.allocate

    def noting(*args):
        threads.add(threading.current_thread())
        return allocate(*args)

    class Large(Numbers):
        def sample(self, index):
            return np.zeros(1 << 20, np.uint8)

    monkeypatch.setattr("asyncloader.collate.default.allocate", noting)
    monkeypatch.setattr("asyncloader.datasets.tensors.allocate", noting)
    for dataset in Large(8), TensorDataset(np.zeros((8, 1 << 20), np.uint8)):
        threads.clear()
        assert len([batch async for batch in DataLoader(dataset, 4)]) == 2
        assert threads
        assert threading.current_thread() not in threads


@pytest.mark.parametrize("batch_size", [1, 10**5])
async def test_other_tasks_run_although_reads_never_suspend(batch_size):
    class Immediate(Numbers):
        async def __getitem__(self, index):
            return self.sample(index)

    dataset = Immediate(10**5)
    loading = asyncio.create_task(collect(DataLoader(dataset, batch_size)))
    await until(lambda: dataset.read)
    assert len(dataset.read) < len(dataset)
    loading.cancel()


async def test_loading_goes_on_while_the_consumer_blocks_the_loop():
    reached = [threading.Event() for _ in range(30)]

    class Signalling(SyncNumbers):
        def sample(self, index):
            reached[index].set()
            return index

    async for (index,) in DataLoader(Signalling(30), prefetch_factor=2):
        assert reached[min(index + 2, 29)].wait(30)


@pytest.mark.parametrize("sampler", [None, "endless"])
async def test_a_slow_consumer_bounds_the_reading_ahead(sampler):
    dataset = Gated(10**9, first=10**9)
    sampler = sampler and itertools.count()
    batches = aiter(DataLoader(dataset, 10, sampler=sampler, prefetch_factor=3, concurrency=4))
    await anext(batches)
    await until(lambda: len(dataset.started) >= 40)
    for _ in range(50):
        await asyncio.sleep(0)
    assert len(dataset.started) == 40


def test_the_window_shrinks_for_huge_batches_but_keeps_its_promise():
    assert WindowSize(None, 1, 1).capacity(64, 4 << 30, concurrency=512) == 2
    assert WindowSize(None, 1, 1).capacity(64, 100 << 20, concurrency=512) == 10
    assert WindowSize(None, 512, 1).capacity(64, 4 << 30, concurrency=512) == 9


async def test_a_kept_batch_or_view_is_never_overwritten_and_a_dropped_one_is_freed():
    rows = np.repeat(np.arange(200, dtype=np.uint8), 1 << 19).reshape(200, -1)
    kept, dropped = [], []
    async for (batch,) in DataLoader(TensorDataset(rows), 5):
        if batch[0, 0] % 2:
            kept.append(batch[1, ::1024])
        else:
            dropped.append(weakref.ref(batch))
    assert [set(view.tolist()) for view in kept] == [{row} for row in range(6, 200, 10)]
    await until(lambda: not any(batch() is not None for batch in dropped))


async def test_many_loaders_share_a_bounded_set_of_threads():
    before = threading.active_count()
    loaders = [DataLoader(SyncNumbers(8), 4) for _ in range(200)]
    results = await asyncio.gather(*map(collect, loaders))
    assert all(flat(batches) == list(range(8)) for batches in results)
    assert threading.active_count() - before <= 33 + usable_cpus()


async def test_a_concurrency_that_grows_in_the_middle_of_a_batch_is_followed():
    reads, recipe = Gated(8), Recipe()
    recipe.steps, recipe.concurrency = (Step(reads.__getitem__, Where.IO_LOOP),), lambda: 2

    class Tuned(ReadyDataset):
        __len__ = reads.__len__

        def _recipe(self, fused):
            return recipe

    loading = asyncio.create_task(collect(DataLoader(Tuned(), 8, runner="loop")))
    await until(lambda: reads.waiting == 2)
    recipe.concurrency = lambda: 6
    await until(lambda: reads.waiting == 6)
    reads.gate.set()
    assert await loading == [list(range(8))]


def test_only_small_samples_get_a_long_window():
    small, large = (
        WindowSize(None, 1, 1).capacity(1, size, concurrency=1) for size in (64, 1 << 20)
    )
    assert (small, large) == (max(128, large), min(16 * usable_cpus(), 1024))
