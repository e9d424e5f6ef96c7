"""Streams."""

import asyncio
import contextlib
import random
import threading
import time

import pytest

from asyncloader.storage import Reader, ReadError, SourceChangedError
from asyncloader.storage.http import curl
from asyncloader.storage.http.backend import HttpBackend
from tests.support import server as faults
from tests.support.server import changed_headers, redirect, reset, short_body, stall, status

pytestmark = pytest.mark.usefixtures("quick_retries")

DATA = random.Random(0).randbytes(6 << 20)
FILES = {"a": DATA, "empty": b""}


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


@pytest.mark.parametrize("tag", [None, 'W/"1"'])
async def test_without_a_strong_validator_what_is_skipped_is_compared(server, tag):
    def break_off(body):
        async def fault(exchange):
            await exchange.send(200, {"ETag": tag}, body, cut=3 << 20)
            await exchange.hang_up()

        return fault

    server.script("a", break_off(DATA), status(200, {"ETag": tag}, DATA))
    assert (await download(server))[0] == DATA
    server.script("a", break_off(DATA), status(200, {"ETag": tag}, b"other" + DATA[5:]))
    with pytest.raises(SourceChangedError):
        await download(server)
    assert not any("range" in request.headers for request in server.requests)


async def test_goes_on_from_a_range_of_unstated_size(server):
    server.script(
        "a", short_body(10), changed_headers({"Content-Range": f"bytes 10-{len(DATA) - 1}/*"})
    )
    assert await download(server) == (DATA, [len(DATA)])


async def test_the_part_that_the_users_own_range_names_is_the_file(server):
    server.script("a", short_body(10))
    own = {"origin": server.url, "headers": {"Range": "bytes=100-199"}}
    assert (await download(server, **own))[0] == DATA[100:200]
    assert [request.headers["range"] for request in server.requests] == ["bytes=100-199"] * 2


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


@pytest.fixture
async def clock(monkeypatch):
    """Moves the time of the test's own loop, on which `open_stream` then runs."""
    loop, skipped = asyncio.get_running_loop(), []
    monkeypatch.setattr(loop, "time", lambda: time.monotonic() + sum(skipped))

    async def advance(seconds):
        skipped.append(seconds)
        for _ in range(5):  # for the timers that are now due, and what they wake
            await asyncio.sleep(0)

    yield advance
    curl._clients.pop(loop)._multi.close()


def open_stream(server, **options):
    backend = HttpBackend(Reader(**options).options)
    return contextlib.aclosing(backend.stream(f"{server.url}/a", lambda *_: None))


async def test_time_with_the_consumer_is_not_silence(server, clock):
    async with open_stream(server, timeout=1000, retries=0) as stream:
        first = await anext(stream)
        await clock(1001)
        assert first + b"".join([chunk async for chunk in stream]) == DATA


async def test_picks_up_after_a_silence(server, clock):
    server.script("a", short_body(1, then=stall))
    async with open_stream(server, timeout=1000) as stream:
        assert await anext(stream) == DATA[:1]
        second = asyncio.ensure_future(anext(stream))
        await clock(0)
        await clock(1001)
        assert await second + b"".join([chunk async for chunk in stream]) == DATA[1:]
    assert [request.headers.get("range") for request in server.requests] == [None, "bytes=1-"]
