"""Streams."""

import asyncio
import contextlib
import random
import threading

import pytest

from asyncloader.storage import Reader, ReadError, SourceChangedError
from asyncloader.storage.http import retries
from tests.support import server as faults
from tests.support.server import Server, redirect, reset, short_body, stall, status

DATA = random.Random(0).randbytes(6 << 20)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    with Server({"a": DATA, "empty": b""}) as server:
        yield server


async def download(server, name="a", **options):
    sizes = []
    stream = Reader(**options).stream(f"{server.url}/{name}", on_size=sizes.append)
    return b"".join([chunk async for chunk in stream]), sizes


async def test_has_no_size_cap_and_tells_the_size(server):
    server.script("old", redirect("/a"))
    assert await download(server, "old", max_bytes=1000) == (DATA, [len(DATA)])
    assert await download(server, "empty") == (b"", [0])
    with pytest.raises(FileNotFoundError):
        await download(server, "missing")


@pytest.mark.parametrize("how", [faults.chunked, faults.gzipped()])
async def test_unknown_sizes(server, how):
    server.script("a", how)
    assert await download(server) == (DATA, [])


async def test_picks_up_where_it_broke(server):
    server.script("a", short_body(10), status(503), reset, short_body(3 << 20))
    assert await download(server) == (DATA, [len(DATA)])
    ranges = [request.headers.get("range") for request in server.requests]
    assert ranges == [None, *["bytes=10-"] * 3, f"bytes={10 + (3 << 20)}-"]


async def test_picks_up_after_a_silence(server):
    server.files["a"] = DATA[:2000]
    server.script("a", short_body(10, then=stall))
    assert (await download(server, timeout=0.4))[0] == DATA[:2000]
    assert len(server.requests) >= 2


async def test_progress_renews_the_retries(server):
    server.files["a"] = DATA[:2000]
    server.fault = lambda request: short_body(100)
    assert (await download(server, retries=1))[0] == DATA[:2000]
    server.script("a", short_body(100))
    server.fault = lambda request: short_body(0)
    with pytest.raises(ReadError, match="tried 2 times"):
        await download(server, retries=1)


async def test_a_server_without_ranges_is_read_again_from_the_start(server):
    server.ranges = False
    server.script("a", short_body(3 << 20), short_body(1000))
    assert (await download(server))[0] == DATA


async def test_a_compressed_reply_is_not_resumed_by_range(server):
    server.script("a", faults.gzipped(cut=1 << 20), faults.gzipped())
    assert (await download(server))[0] == DATA
    assert "range" not in server.requests[1].headers


@pytest.mark.parametrize(
    ("etags", "newer"), [(True, DATA[::-1]), (False, DATA + b"x"), (False, b"x")], ids="abc"
)
async def test_two_versions_are_never_spliced(server, etags, newer):
    async def replace_and_hang_up(exchange):
        server.files["a"] = newer
        await exchange.hang_up()

    server.etags = etags
    server.script("a", short_body(then=replace_and_hang_up))
    with pytest.raises(SourceChangedError, match="while it was being read"):
        await download(server)


async def test_a_waiting_consumer_holds_the_server_back_and_leaving_hangs_up(server):
    async def endless_and_tell(exchange):
        try:
            await faults.endless(exchange)
        finally:
            hung_up.set()

    hung_up = threading.Event()
    server.script("a", endless_and_tell)
    async with contextlib.aclosing(Reader().stream(f"{server.url}/a")) as stream:
        for _ in range(3):
            assert 0 < len(await anext(stream)) <= 2 << 20
            await asyncio.sleep(0.1)  # a chance to overfill; less time only weakens the check
    assert hung_up.wait(30)
    assert len(server.requests) == 1


async def test_time_with_the_consumer_is_not_silence(server):
    async with contextlib.aclosing(
        Reader(timeout=1.5, retries=0).stream(f"{server.url}/a")
    ) as stream:
        first = await anext(stream)
        await asyncio.sleep(1.6)
        assert first + b"".join([chunk async for chunk in stream]) == DATA
