"""Hedging. A stalled request never ends, so a read that returns was rescued."""

import asyncio
import threading
import time

import pytest

from asyncloader.runtime.background import background_loop
from asyncloader.runtime.sample import Cursor, Scope, current_cursor
from asyncloader.storage import Reader, ReadTimeoutError, race
from tests.support.server import Server, delay, drip, hold, serve, stall, status


@pytest.fixture
def server():
    with Server({"quick": bytes(1000), "slow": bytes(1000)}) as server:
        yield server


async def warmed(server, reads=200, **options):
    reader = Reader(**options)
    for _ in range(reads):
        await reader.read(f"{server.url}/quick")
    current_cursor.set(Cursor(scope := Scope(0, [0])))
    return reader, scope.tally


@pytest.mark.parametrize("faults", [[stall], [drip(1)], [stall, stall], [stall, status(500)]])
async def test_a_straggler_is_hedged_and_so_is_its_hedge(server, faults):
    reader, tally = await warmed(server, retries=0)
    server.script("slow", *faults)
    assert await reader.read(f"{server.url}/slow") == bytes(1000)
    assert tally.hedges >= len(faults)
    assert (tally.retries, tally.bytes_read) == (0, 1000)


async def test_the_loser_is_hung_up_on(server):
    async def stall_and_tell(exchange):
        await stall(exchange)
        hung_up.set()

    hung_up = threading.Event()
    reader, _ = await warmed(server)
    server.script("slow", stall_and_tell)
    await reader.read(f"{server.url}/slow")
    assert hung_up.wait(10)


async def test_hedges_add_at_most_a_twentieth(server):
    reader, _ = await warmed(server)
    server.fault = lambda request: delay(0.5)
    await asyncio.gather(*(reader.read(f"{server.url}/slow") for _ in range(60)))
    assert 260 < len(server.requests) <= 260 * 1.05


@pytest.mark.parametrize("code", [429, 503])
async def test_no_hedge_while_the_server_asks_us_to_slow_down(server, code, monkeypatch):
    monkeypatch.setattr(race, "_QUIET_AFTER_THROTTLING", 60)
    reader, tally = await warmed(server)
    server.script("slow", status(code), delay(0.3))
    await reader.read(f"{server.url}/slow")
    assert (tally.hedges, len(server.requests_for("slow"))) == (0, 2)


async def test_a_large_file_on_its_way_is_no_straggler(server):
    async def steadily(exchange):
        await exchange.send(200, {}, bytes(10 << 20), cut=0)
        for _ in range(10):
            await exchange.write(bytes(1 << 20))
            await asyncio.sleep(0.1)

    server.latency = 0.05
    reader = Reader()
    await asyncio.gather(*(reader.read(f"{server.url}/quick") for _ in range(60)))
    server.script("slow", steadily)
    assert len(await reader.read(f"{server.url}/slow")) == 10 << 20
    assert len(server.requests_for("slow")) == 1


async def test_an_unhedged_stall_is_retried_long_before_the_deadline(server, monkeypatch):
    monkeypatch.setattr(race, "_SOONEST_RESTART", 0.1)
    monkeypatch.setattr(race, "_HEDGES_PER_READ", 0)
    reader, tally = await warmed(server, timeout=1000, retries=1)
    server.script("slow", stall, delay(1.2))  # the last try is given all its time
    assert await reader.read(f"{server.url}/slow") == bytes(1000)
    assert (tally.retries, tally.hedges) == (1, 0)


async def test_time_for_which_the_process_stood_still_is_not_held_against_a_read(server):
    def stand_still():
        time.sleep(0.8)
        answer.set()

    async def answer_after_the_pause(exchange):
        background_loop().call_soon_threadsafe(stand_still)
        await hold(answer, delay(0.02, serve))(exchange)

    answer = threading.Event()
    server.script("slow", answer_after_the_pause, stall)
    reader = Reader(timeout=0.6, retries=0)
    assert await reader.read(f"{server.url}/slow") == bytes(1000)
    with pytest.raises(ReadTimeoutError):
        await reader.read(f"{server.url}/slow")
