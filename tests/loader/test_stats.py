import asyncio
import dataclasses
import time

import pytest

from asyncloader import CsvImageDataset, DataLoader, IterableDataset, read_bytes
from asyncloader.engine import async_stage
from tests.support import sample_folder
from tests.support.images import encoded, picture
from tests.support.loading import Gated, Numbers, collect, until
from tests.support.server import Server

# A diagnosis is about where time goes, so here the sleeps are the workload.
SLOW = 0.01


class SlowNetwork(Numbers):
    async def __getitem__(self, index):
        await asyncio.sleep(SLOW)
        return index


class BlockingInsideAsync(Numbers):
    async def __getitem__(self, index):
        await asyncio.sleep(0)
        time.sleep(SLOW / 5)
        return index


class SlowDecoding(Numbers):
    def __getitem__(self, index):
        time.sleep(SLOW / 5)
        return index


class SlowSource(IterableDataset):
    async def __aiter__(self):
        for number in range(20):
            await asyncio.sleep(SLOW)
            yield number


async def blocking_step():
    time.sleep(SLOW)


@pytest.mark.parametrize(
    ("dataset", "options", "step", "bottleneck", "advice"),
    [
        (SlowNetwork(60), {"concurrency": 2}, None, "read", "raise concurrency"),
        (BlockingInsideAsync(60), {}, None, "blocking read", "to_thread"),
        (SlowDecoding(60), {}, None, "decode", "set concurrency"),
        (SlowNetwork(60), {"concurrency": 1}, blocking_step, "blocked loop", 'runner="thread"'),
        (Numbers(60), {}, lambda: asyncio.sleep(2 * SLOW), "consumer", "keeps up"),
        (Numbers(60), {"collate_fn": lambda _: time.sleep(SLOW)}, None, "collate", "transform"),
        (SlowSource(), {}, None, "source", ".map()"),
    ],
)
async def test_the_diagnosis_names_the_bottleneck(dataset, options, step, bottleneck, advice):
    loader = DataLoader(dataset, 2, **options)
    for _ in range(20):  # in one epoch, a stall of the machine may really be the bottleneck
        async for _ in loader:
            if step:
                await step()
        if loader.stats().bottleneck == bottleneck:
            break
    assert loader.stats().bottleneck == bottleneck
    assert advice in str(loader.stats()).splitlines()[-1]


async def test_stats_are_a_frozen_count_of_the_latest_epoch():
    loader = DataLoader(Numbers(10, bad=[3]), 4, on_error="skip")
    assert "No batch" in str(loader.stats())
    await collect(loader)
    await collect(loader)
    stats = loader.stats()
    assert (stats.samples, stats.batches, stats.failures) == (9, 3, 1)
    assert 0 < stats.read.p50 <= stats.read.p99
    assert 0 < stats.waiting_share <= 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.samples = 0


async def test_an_overdue_batch_logs_what_it_waits_for(monkeypatch, caplog):
    monkeypatch.setattr("asyncloader.loader.epoch.OVERDUE", 0.01)
    dataset = Gated(8, first=3)
    loader = DataLoader(dataset, 4)
    loading = asyncio.create_task(collect(loader))
    await until(lambda: "overdue, waiting for index 3\n" in caplog.text)
    await until(lambda: len(dataset.started) == 8)
    assert loader.stats().reads_in_flight == 5
    dataset.gate.set()
    assert len(await loading) == 2


async def test_progress_shows_a_bar(capsys):
    await collect(DataLoader(Numbers(10), 4, progress=True))
    assert "3/3" in capsys.readouterr().err


async def test_a_cache_is_advised_only_where_there_is_none(tmp_path):
    sample_folder.fill(tmp_path)
    with Server(tmp_path, latency=10 * SLOW) as server:
        for cache in None, tmp_path / "cache":
            dataset = CsvImageDataset(tmp_path / "train.csv", f"{server.url}/images", cache=cache)
            loader = DataLoader(dataset, None)
            assert len([sample async for sample in loader]) == 22
            assert loader.stats().bytes_per_second > 0
            assert ("set cache=" in loader.stats().diagnosis) == (cache is None)


@pytest.mark.parametrize(("side", "advised"), [(16, False), (128, True)])
async def test_a_cache_is_advised_only_for_files_that_it_would_keep(tmp_path, side, advised):
    (tmp_path / "a.png").write_bytes(encoded(picture(side, side), "PNG"))
    (tmp_path / "index.csv").write_text("path,label\n" + "a.png,0\n" * 8)
    dataset = CsvImageDataset(tmp_path / "index.csv", transform=lambda _: time.sleep(SLOW) or 0)
    for _ in range(20):  # a stall of the machine may be an epoch's real bottleneck
        await collect(loader := DataLoader(dataset, 4))
        if loader.stats().bottleneck == "decode":
            break
    assert loader.stats().bottleneck == "decode"
    assert ("set cache=" in loader.stats().diagnosis) == advised


@pytest.mark.parametrize("slow", ["read", "decode"])
async def test_no_cache_is_advised_for_a_stream_of_urls(slow):
    with Server({"a": bytes(5000)}, latency=10 * SLOW * (slow == "read")) as server:
        stream = IterableDataset.from_iterable([f"{server.url}/a"] * 8).map(read_bytes)
        if slow == "decode":
            stream = stream.map(lambda _: time.sleep(10 * SLOW) or 0)
        await collect(loader := DataLoader(stream, 4))
    assert "cache" not in loader.stats().diagnosis


async def test_a_stage_is_not_seen_while_it_is_being_made(monkeypatch):
    """A stream's stages are made on another thread than the one that counts their reads."""
    loader, seen, make_readers = DataLoader(Numbers(8), 4), [], async_stage._Readers

    def look_in_between(*arguments):
        seen.append(loader._counter.latest._window._run.reads_in_flight())
        return make_readers(*arguments)

    monkeypatch.setattr(async_stage, "_Readers", look_in_between)
    assert await collect(loader) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert seen == [0]
