"""The bound on bytes in flight, from the first read on."""

import asyncio
import random

import pytest

from asyncloader.runtime.loop import background_loop, on_loop
from asyncloader.storage import Reader, budget
from asyncloader.storage.archives.local import LocalFilesAndArchives
from asyncloader.storage.budget import ByteBudget, Reservation, wait_for_consumer
from asyncloader.storage.cache import CachedReader, Store
from asyncloader.storage.http import hedging, retries
from asyncloader.storage.http.curl import Transfer
from tests.support import server as faults
from tests.support.loading import until
from tests.support.server import Server, short_body, stall

SMALL, SIZE, LIMIT, COUNT = 10_000, 400_000, 1_000_000, 24
DATA = random.Random(0).randbytes(SIZE)


@pytest.fixture(autouse=True)
def scaled_down(monkeypatch):
    monkeypatch.setattr(budget, "MOST_BYTES_IN_FLIGHT", LIMIT)
    monkeypatch.setattr(budget, "SMALL_READ", SMALL)
    monkeypatch.setattr("asyncloader.storage.http.curl.SMALL_READ", SMALL)
    monkeypatch.setattr(LocalFilesAndArchives.read_if_small, "__defaults__", (SMALL,))
    monkeypatch.setattr(hedging, "_ROOM_STEP", SMALL)
    monkeypatch.setattr(hedging, "_HEDGES_PER_READ", 0)
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "large").write_bytes(DATA)
    (tmp_path / "zeros").write_bytes(bytes(SIZE))
    (tmp_path / "small").write_bytes(b"small")
    with Server(tmp_path) as server:
        yield server


def waiting(reader):
    return sum(each.wanted > each.size for each in list(reader._state().budget.reservations))


async def test_room_goes_in_order_and_the_oldest_always_gets_it():
    shared, granted = ByteBudget(), []
    first, second, third = (Reservation(shared) for _ in range(3))
    assert first.try_grow(LIMIT // 2, None)
    assert not second.try_grow(LIMIT, lambda: granted.append(2))
    assert not third.try_grow(1, lambda: granted.append(3))  # it would fit, but starve the second
    assert first.try_grow(LIMIT * 3, None)
    for reservation, expected in (first, [2]), (second, [2, 3]), (third, [2, 3]):
        reservation.release()
        await asyncio.sleep(0)
        assert granted == expected
    assert (shared.used, shared.reservations) == (0, {})


@pytest.mark.parametrize(
    ("name", "how", "overshoot"),
    [
        ("large", faults.serve, 0),
        ("large", faults.chunked, SIZE),
        ("zeros", faults.gzipped(), SIZE),
    ],
)
async def test_the_first_reads_hold_no_more_than_the_budget(
    server, monkeypatch, name, how, overshoot
):
    def write(transfer, data):
        answer = real_write(transfer, data)
        transfers.add(transfer)
        peaks.append(sum(each.size for each in transfers if each.handle))
        return answer

    transfers, peaks, real_write = set(), [], Transfer.write
    monkeypatch.setattr(Transfer, "write", write)
    # Each reply waits for the others, so that all are under way together.
    server.fault = lambda request: faults.hold(all_asked, how)
    all_asked, reader = asyncio.Event(), Reader()
    reads = asyncio.gather(*(reader.read(f"{server.url}/{name}") for _ in range(COUNT)))
    await until(lambda: len(server.requests) == COUNT)
    all_asked.set()
    assert await reads == [server.content(name)] * COUNT
    assert SIZE <= max(peaks) <= LIMIT + overshoot + COUNT * SMALL
    assert reader._state().budget.used == 0


@pytest.mark.parametrize("where", ["local", "remote", "cached"])
async def test_a_consumer_that_is_behind_holds_back_large_reads_only(server, tmp_path, where):
    async def caught_up():
        finished.append(1)
        await go_on.wait()

    async def check():
        wait_for_consumer.set(caught_up)
        reads = [asyncio.ensure_future(reader.read(f"{base}/large")) for _ in range(COUNT)]
        await until(lambda: waiting(reader) == COUNT - 2 and len(finished) == 2)
        assert await reader.read(f"{base}/small") == b"small"
        assert len(finished) == 2
        for read in reads[: COUNT // 2]:
            read.cancel()
        go_on.set()
        assert await asyncio.gather(*reads[COUNT // 2 :]) == [DATA] * (COUNT // 2)
        await until(lambda: reader._state().budget.used == 0)

    finished, go_on = [], asyncio.Event()
    base = tmp_path if where == "local" else server.url
    reader = CachedReader(Store(tmp_path / "cache", 1000)) if where == "cached" else Reader()
    await on_loop(background_loop(), check())


async def test_a_read_that_fails_or_is_cancelled_gives_its_room_back(server):
    reader, url = Reader(), f"{server.url}/large"
    server.script("large", *[short_body(then=stall)] * 2, *[short_body()] * 4)
    stuck = [asyncio.ensure_future(reader.read(url)) for _ in range(2)]
    await until(lambda: reader._state().budget.used == 2 * SIZE)
    behind = asyncio.gather(*(reader.read(url) for _ in range(4)))
    await until(lambda: waiting(reader) >= 1)
    for read in stuck:
        read.cancel()
    assert await behind == [DATA] * 4
    await until(lambda: reader._state().budget.used == 0)


async def test_a_file_larger_than_the_budget_is_read(server, tmp_path):
    (tmp_path / "huge").write_bytes(DATA * 5)
    reader, uris = Reader(), [f"{server.url}/huge", tmp_path / "huge"] * 2
    assert await asyncio.gather(*map(reader.read, uris)) == [DATA * 5] * 4
