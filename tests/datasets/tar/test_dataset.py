import asyncio
import gzip
import pickle
import random
import threading
from contextlib import aclosing

import pytest

from asyncloader.datasets.streams.source import Pass
from asyncloader.datasets.tar import TarDataset
from asyncloader.datasets.tar.records import RecordParser
from asyncloader.runtime.tasks import TaskHost
from tests.support.server import Server, delay, hold, reset, short_body, status
from tests.support.shards import collect, numbered_shards, write_shards

SIZES = [5, 0, 9, 2, 7]
SHARDS = numbered_shards(SIZES)
ALL = list(range(sum(SIZES)))


@pytest.fixture
def paths(tmp_path):
    return write_shards(tmp_path, SHARDS)


async def records_of(dataset, seed, rank, world_size):
    host = TaskHost(asyncio.get_running_loop(), on_cancelled=lambda: None)
    try:
        async with aclosing(dataset._records(Pass(seed, rank, world_size, host))) as records:
            async for record in records:
                yield record
    finally:
        host.close()
        await host.settled()


async def labels(dataset, seed=0, rank=0, world_size=1):
    return [int(record.key) async for record in records_of(dataset, seed, rank, world_size)]


async def test_open_shards_take_turns_and_one_gives_the_stored_order(paths):
    assert await collect(TarDataset(paths, fields="cls", shuffle=False, open_shards=1)) == ALL
    order = await collect(TarDataset(paths[2:], fields="cls", shuffle=False, open_shards=2))
    assert order[:9] == [5, 14, 6, 15, 7, 8, 16, 9, 17]
    assert sorted(order) == ALL[5:]


async def test_the_order_of_shards_follows_the_seed(paths):
    dataset = TarDataset(paths)
    first, again, other = [await labels(dataset, seed) for seed in (1, 1, 2)]
    assert first == again != other
    assert sorted(other) == ALL
    assert await labels(pickle.loads(pickle.dumps(dataset)), 1) == first


@pytest.mark.parametrize("world_size", [2, 3, 5, 8, 40])
async def test_ranks_cover_everything_once_although_their_seeds_differ(paths, world_size):
    dataset = TarDataset(paths)
    shares = [await labels(dataset, rank, rank, world_size) for rank in range(world_size)]
    assert sorted(label for share in shares for label in share) == ALL


async def test_ranks_split_a_single_large_shard_evenly(tmp_path):
    dataset = TarDataset(write_shards(tmp_path, numbered_shards([600])), fields="cls")
    for rank in range(3):
        assert sorted(await collect(dataset.shard(rank, 3))) == list(range(rank, 600, 3))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
async def test_network_faults_and_timing_change_nothing(tmp_path, compress):
    shards = numbered_shards([6, 6, 6], random.Random(0).randbytes(150_000))
    shards = {name: compress(content) for name, content in shards.items()}
    expected = await collect(records_of(TarDataset(write_shards(tmp_path, shards)), 1, 0, 1))
    with Server(shards) as server:
        server.script("0.tar", short_body(), short_body(1000))
        server.script("1.tar", status(503), reset)
        server.script("2.tar", delay(0.05))
        records = await collect(records_of(TarDataset(server.url + "/{0..2}.tar"), 1, 0, 1))
    assert [(r.key, r.files) for r in records] == [(r.key, r.files) for r in expected]
    assert len(server.requests_for("0.tar")) == 3


async def test_shards_are_requested_together_but_no_more_than_open_shards():
    three_are_open = threading.Event()
    with Server(SHARDS) as server:

        def fault(request):
            if server.in_flight == 3:
                three_are_open.set()
            return hold(three_are_open)

        server.fault = fault
        assert sorted(await labels(TarDataset(server.url + "/{0..4}.tar", open_shards=3))) == ALL
    assert server.most_in_flight == 3


async def test_reading_stays_a_little_ahead_off_the_loop_and_stops_on_leaving(
    tmp_path, monkeypatch
):
    parsed, threads = [], set()
    group = RecordParser._group

    def spy(self, data, records):
        parsed.append(len(data))
        threads.add(threading.current_thread())
        group(self, data, records)

    monkeypatch.setattr(RecordParser, "_group", spy)
    dataset = TarDataset(write_shards(tmp_path, numbered_shards([300], b"x" * 100_000)))
    async with aclosing(records_of(dataset, 0, 0, 1)) as records:
        for count in range(1, 100):
            await anext(records)
            await asyncio.sleep(0.001)  # a slow consumer
            assert sum(parsed) < count * 103_000 + (5 << 20)
    assert threading.current_thread() not in threads
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_damaged_shard_raises_at_its_place_without_secrets():
    seen = []
    with Server(SHARDS | {"2.tar": SHARDS["2.tar"][:15_000]}) as server:
        dataset = TarDataset(server.url + "/{0..4}.tar?sig=SECRET", shuffle=False, open_shards=1)

        async def read():
            async for record in records_of(dataset, 0, 0, 1):
                seen.append(int(record.key))  # noqa: PERF401

        with pytest.raises(ValueError, match=r"2\.tar.*truncated") as caught:
            await read()
    assert "SECRET" not in str(caught.value)
    assert len(seen) > 5
    assert seen == ALL[: len(seen)]


async def test_a_missing_shard_is_an_error(paths):
    paths[3].unlink()
    with pytest.raises(FileNotFoundError, match=r"3\.tar"):
        await collect(TarDataset(paths))


async def test_headers_go_only_to_the_first_shards_origin():
    with Server(SHARDS) as ours, Server(SHARDS) as other:
        await labels(TarDataset([f"{ours.url}/0.tar", f"{other.url}/2.tar"], headers={"key": "1"}))
    assert ours.requests[0].headers["key"] == "1"
    assert "key" not in other.requests[0].headers


@pytest.mark.parametrize(
    "options",
    [
        {"open_shards": 0},
        {"shuffle_buffer": -1},
        {"fields": ()},
        {"fields": "jpg", "target_transform": int},
    ],
    ids=str,
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TarDataset("a.tar", **options)
