"""What holds for processes and Ray actors alike."""

import asyncio
import collections
import contextlib
import dataclasses
import json
import os
import pickle
import random
import sqlite3
import threading

import numpy as np
import pytest

from asyncloader import (
    ChainDataset,
    DataLoader,
    IterableDataset,
    TarDataset,
    TensorDataset,
    get_rng,
    get_worker_info,
)
from tests.support.shards import tar_bytes
from tests.support.workers import (
    Applied,
    Awaited,
    Numbers,
    Stuck,
    column,
    draws,
    draws_between_waits,
    epoch,
    plain,
    until,
)


async def test_epochs_are_those_of_a_local_run(workers):
    local = DataLoader(Numbers(23), 4, shuffle=True, seed=3)
    async with DataLoader(Numbers(23), 4, shuffle=True, seed=3, **workers()) as loader:
        assert await epoch(loader) == await epoch(local)
        assert await asyncio.to_thread(lambda: list(map(plain, loader))) == await epoch(local)
        stats = loader.stats()
        assert (stats.samples, stats.batches) == (23, 6)
        assert stats.decode.p50 > 0


@pytest.mark.parametrize("dataset", [Applied(draws), Awaited(draws_between_waits)])
async def test_global_generators_resume_exactly_at_another_worker_count(workers, dataset):
    def collate(samples):
        return *zip(*samples, strict=True), [random.random()]

    def make(**options):
        return DataLoader(dataset, 4, shuffle=True, collate_fn=collate, **options)

    async with make(seed=1, num_workers=1, multiprocessing_context="fork", concurrency=1) as first:
        batches, states = [], []
        async for batch in first:
            batches.append(plain(batch))
            states.append(json.dumps(first.state_dict()))
        following = await epoch(first)
    numbers = [n for batch in batches + following for field in batch[1:] for n in field]
    assert len(set(numbers)) == len(numbers)
    async with make(**workers(), concurrency=8) as second:
        for done, state in enumerate(states[:-1], 1):
            second.load_state_dict(json.loads(state))
            assert await epoch(second) == batches[done:]
        assert await epoch(second) == following


@pytest.mark.parametrize("on_error", ["skip", "replace"])
async def test_failures_and_resuming_across_runners(workers, on_error):
    def make(**options):
        return DataLoader(Numbers(bad={2, 9, 17}), 4, True, seed=0, on_error=on_error, **options)

    local = make()
    whole = await epoch(local)
    async with make(**workers()) as in_workers:
        assert await epoch(in_workers) == whole
        assert [i for i, _ in in_workers.failures] == [i for i, _ in local.failures]
        for index, error in in_workers.failures:
            assert (type(error), error.args) == (KeyError, (f"no {index}",))
            assert f"while loading index {index}" in error.__notes__
        for before, after in (in_workers, make(runner="loop")), (make(), in_workers):
            before.set_epoch(0)
            async with contextlib.aclosing(aiter(before)) as batches:
                head = [plain(await anext(batches)) for _ in range(2)]
            after.load_state_dict(before.state_dict())
            assert head + await epoch(after) == whole


async def test_out_of_order_resumes_with_exactly_the_undelivered(workers, tmp_path):
    dataset = Stuck(tmp_path, first=0, last=0)
    async with DataLoader(dataset, 2, in_order=False, **workers()) as loader:
        batches = aiter(loader)
        head = [plain(await anext(batches)) for _ in range(5)]
    (tmp_path / "go").touch()
    resumed = DataLoader(dataset, 2, in_order=False)
    resumed.load_state_dict(loader.state_dict())
    assert 0 not in column(head)
    assert sorted(column(head + await epoch(resumed))) == list(range(24))


async def test_a_scripts_classes_come_back_as_themselves(workers):
    Pair = collections.namedtuple("Pair", "index box")

    @dataclasses.dataclass
    class Box:
        value: int

        def double(self):
            return 2 * self.value

    method = Box.double
    async with DataLoader(Applied(lambda i: Pair(i, Box(i)), 4), 4, **workers(1)) as loader:
        (batch,) = [batch async for batch in loader]
    assert (type(batch), type(batch.box), Box.double) == (Pair, Box, method)
    assert batch.box.double().tolist() == [0, 2, 4, 6]


async def test_large_batches_are_the_consumers_own(workers):
    rows = np.arange(40 * 150_000, dtype=np.int32).reshape(40, -1)
    async with DataLoader(TensorDataset(rows, rows[:, ::2]), 2, **workers()) as loader:
        kept = [batch async for batch in loader]
        for wide, _ in kept:
            wide += 1
    assert np.array_equal(np.concatenate([wide for wide, _ in kept]), rows + 1)
    assert np.array_equal(np.concatenate([narrow for _, narrow in kept]), rows[:, ::2])


async def test_an_error_is_itself_and_loading_can_go_on(workers):
    class Refused(Exception):
        def __init__(self, index, *, lock):
            super().__init__(f"refused {index}")
            self.index, self.lock = index, lock

    def load(index):
        if index == 5:
            raise Refused(index, lock=threading.Lock()) from FileNotFoundError(2, "gone", "a.jpg")
        return (threading.Lock(),) if index == 7 else (index,)

    options = {"collate_fn": lambda samples: list(zip(*samples, strict=True)), **workers()}
    async with DataLoader(Applied(load, 10), 2, **options) as loader:
        batches = aiter(loader)
        assert [await anext(batches), await anext(batches)] == [[(0, 1)], [(2, 3)]]
        with pytest.raises(Refused, match="refused 5\nwhile loading index 5") as caught:
            await anext(batches)
        with pytest.raises(TypeError, match=r"(?s)cannot pickle.*index 6, index 7"):
            await anext(batches)
        assert [batch async for batch in batches] == [[(8, 9)]]
    cause = caught.value.__cause__
    assert (caught.value.index, type(cause), cause.filename) == (5, FileNotFoundError, "a.jpg")
    assert "raise Refused(index" in str(cause.__cause__)


async def test_a_timeout_names_the_sample_and_loses_no_batch(workers, tmp_path):
    dataset = Stuck(tmp_path, first=5, last=5, length=8)
    async with DataLoader(dataset, 4, timeout=0.5, **workers(1)) as loader:
        batches, seen, message = aiter(loader), [], ""
        while not (seen and "index 4" not in message and "index 5" in message):
            try:
                seen.append(plain(await anext(batches)))
            except TimeoutError as error:
                message = str(error)
        assert message.endswith("still waiting for index 5, in worker 0")
        assert loader.stats().reads_in_flight == 1
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(batches), 0.01)
        (tmp_path / "go").touch()
        assert column(seen + await epoch(batches)) == list(range(8))


async def test_a_call_that_never_returns_does_not_hold_up_the_next_iteration(workers, tmp_path):
    def load(index):
        if index == 1 and not (tmp_path / "stuck").exists():
            (tmp_path / "stuck").touch()
            threading.Event().wait()
        return (index,)

    async with DataLoader(Applied(load, 4), **workers(1)) as loader:
        async with contextlib.aclosing(aiter(loader)) as batches:
            waiting = asyncio.create_task(epoch(batches))
            await until((tmp_path / "stuck").exists)
            waiting.cancel()
            await asyncio.wait([waiting])
        assert column(await epoch(loader)) == [0, 1, 2, 3]


async def test_leaving_cancels_reads_and_exits_the_dataset(workers, tmp_path, capfd):
    dataset = Stuck(tmp_path, first=2, length=10_000)
    loader = DataLoader(dataset, 2, concurrency=4, **workers())
    async for _ in loader:
        await until(lambda: len(dataset.marks("started")) >= 4)
        break
    # A worker that was slow to start may get its requests and its stop at any time.
    await until(lambda: dataset.marks("exited") == dataset.marks("entered"))
    await until(lambda: dataset.marks("cancelled") == dataset.marks("started"))
    assert len(dataset.marks("started")) <= 8
    assert capfd.readouterr() == ("", "")


async def test_an_error_in_the_datasets_exit_is_raised(workers):
    class Leaky(Numbers):
        async def __aenter__(self):
            return self

        async def __aexit__(self, *_):
            raise ConnectionError("still open")

    with pytest.raises(ConnectionError, match="still open"):
        await epoch(DataLoader(Leaky(), 4, **workers(1)))


async def test_only_the_window_is_loaded_ahead(workers, tmp_path):
    def load(index):
        (tmp_path / str(index)).touch()
        return index

    async with DataLoader(Applied(load, 10_000), 2, prefetch_factor=2, **workers()) as loader:
        batches = aiter(loader)
        for _ in range(5):
            await anext(batches)
        await until(lambda: len(os.listdir(tmp_path)) >= 2 * (5 + 4))
    assert len(os.listdir(tmp_path)) <= 2 * (5 + 6)


async def test_a_stream_is_read_once_and_its_steps_run_in_workers(workers):
    async def jitter(value):
        await asyncio.sleep(0)
        return value, get_rng().random()

    def make(**options):
        generator = IterableDataset.from_iterable(i for i in range(20))  # which does not pickle
        members = generator.map(jitter), IterableDataset.from_iterable(range(20, 30)).map(jitter)
        stream = ChainDataset(members).filter(lambda sample: sample[0] % 3).shuffle(4)
        stream = stream.map(lambda sample: (*sample, get_worker_info() is not None))
        return DataLoader(stream, 4, seed=0, **options)

    async with make(**workers()) as loader:
        in_workers, local = await epoch(loader), await epoch(make())
    assert sorted(column(in_workers)) == [i for i in range(30) if i % 3]
    assert [batch[:2] for batch in in_workers] == [batch[:2] for batch in local]
    assert all(column(in_workers, 2))


@pytest.mark.parametrize("persistent", [False, True])
async def test_worker_init_fn_and_persistence(workers, persistent):
    class Rows(Numbers):
        offset, calls = 0, 0

        def __getitem__(self, index):
            self.calls += 1
            (value,) = self.database.execute("select ? + ?", (index, self.offset)).fetchone()
            return value, self.calls, os.getpid(), get_worker_info().seed

    def connect(worker):
        assert (worker, get_worker_info().num_workers) == (0, 1)
        get_worker_info().dataset.database = sqlite3.connect(":memory:")  # bound to its thread

    dataset = Rows(2)
    options = {"worker_init_fn": connect, "persistent_workers": persistent, **workers(1)}
    async with DataLoader(dataset, 2, **options) as loader:
        (first,) = await epoch(loader)
        dataset.offset = 10
        (second,) = await epoch(loader)
    assert first[:2] == [[0, 1], [1, 2]]
    assert second[:2] == ([[0, 1], [3, 4]] if persistent else [[10, 11], [1, 2]])
    assert first[2] == second[2] != [os.getpid()] * 2
    assert (first[3] == second[3]) == persistent


async def test_an_error_in_worker_init_fn_is_raised(workers):
    async def fail(worker):
        raise PermissionError("no key")

    async with DataLoader(Numbers(), worker_init_fn=fail, **workers(1)) as loader:
        with pytest.raises(PermissionError, match=r"no key\nin worker_init_fn\(0\)"):
            await epoch(loader)


async def test_a_dataset_that_does_not_pickle_is_refused(workers):
    dataset = Numbers()
    dataset.lock = threading.Lock()
    with pytest.raises(pickle.PicklingError, match=r"_thread\.lock.*in worker_init_fn"):
        await epoch(DataLoader(dataset, **workers()))


async def test_iterations_may_overlap(workers):
    local = DataLoader(Numbers(), 4, shuffle=True, seed=0)
    async with DataLoader(Numbers(), 4, shuffle=True, seed=0, **workers()) as loader:
        both = await asyncio.gather(epoch(aiter(loader)), epoch(aiter(loader)))
    assert both == [await epoch(local), await epoch(local)]


async def test_shards_resume_in_workers(workers, tmp_path):
    for shard in range(3):
        files = ((f"{shard}-{i}.cls", b"%d" % (10 * shard + i)) for i in range(10))
        (tmp_path / f"{shard}.tar").write_bytes(tar_bytes(files))
    shards = TarDataset(str(tmp_path / "{0..2}.tar"), fields=["cls"], shuffle_buffer=8)
    local = DataLoader(shards, 4, seed=0)
    batches = aiter(local)
    head = [plain(await anext(batches)) for _ in range(3)]
    async with DataLoader(shards, 4, **workers()) as loader:
        loader.load_state_dict(local.state_dict())
        rest = await epoch(loader)
    assert rest == await epoch(batches)
    assert sorted(column(head + rest)) == list(range(30))
