"""Ranged reads, from a folder and from servers of every degree of helpfulness."""

import asyncio
import copy
import gzip
import os
import pickle
import random

import pytest

from asyncloader.storage import Reader, ReadError, SourceChangedError, TooLargeError
from asyncloader.storage.http import downloads
from tests.support import server as faults
from tests.support.server import Server, changed_headers, redirect, reset, short_body, status

pytestmark = pytest.mark.usefixtures("quick_retries")

DATA = random.Random(0).randbytes(700_000)
LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"
FILES = {"a": DATA}


async def unstated_size(exchange):
    code, headers, body = exchange.healthy()
    if code == 206:
        headers["Content-Range"] = headers["Content-Range"].partition("/")[0] + "/*"
    await exchange.send(code, headers, body)


async def short_ranges(exchange):
    if asked := exchange.request.headers.get("range"):
        first, last = map(int, asked.removeprefix("bytes=").split("-"))
        exchange.request.headers["range"] = f"bytes={first}-{min(last, first + 99_999)}"
    await faults.serve(exchange)


async def stored_compressed(exchange):
    """As a bucket serves an object with a Content-Encoding: ranges count compressed bytes."""
    name = exchange.request.name
    content = exchange.server.content(name)
    exchange.server = copy.copy(exchange.server)
    exchange.server.files = {name: gzip.compress(content, 0, mtime=0)}
    await changed_headers({"Content-Encoding": "gzip"})(exchange)


KINDS = {
    "local": None,
    "helpful": ({}, None),
    "no ranges": ({"ranges": False}, None),
    "no validator": ({"etags": False}, None),
    "neither": ({"etags": False, "ranges": False}, None),
    "weak tag": ({}, changed_headers({"ETag": 'W/"1"'})),
    "unstated size": ({}, unstated_size),
    "short ranges": ({}, short_ranges),
    "chunked": ({"ranges": False}, faults.chunked),
    "compressed": ({}, stored_compressed),
}


@pytest.fixture(params=KINDS)
def base(request, tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    (tmp_path / "empty").touch()
    if request.param == "local":
        yield str(tmp_path)
        return
    options, fault = KINDS[request.param]
    with Server(tmp_path, **options) as server:
        server.fault = lambda request: fault if request.name != "missing" else None
        yield server.url


async def test_a_range_is_a_slice(base):
    rng, reader, size = random.Random(0), Reader(), len(DATA)
    ranges = [
        (0, 1),
        (0, size),
        (5, 5),
        (size - 1, size + 9),
        (size, size + 9),
        (size * 2, size * 3),
    ]
    ranges += [sorted(rng.sample(range(size), 2)) for _ in range(4)]
    parts = await asyncio.gather(*(reader.read_range(f"{base}/a", *each) for each in ranges))
    assert parts == [DATA[start:stop] for start, stop in ranges]
    assert (await reader.stat(f"{base}/a")).size == size
    assert (await reader.stat(f"{base}/empty")).size == 0
    assert await reader.read_range(f"{base}/empty", 0, 10) == b""
    with pytest.raises(FileNotFoundError):
        await reader.read_range(f"{base}/missing", 0, 10)


@pytest.mark.parametrize("newer", [DATA[::-1], DATA[:20]], ids=["same size", "shorter"])
async def test_two_versions_are_never_spliced(base, tmp_path, newer):
    reader, uri = Reader(), f"{base}/a"
    assert await reader.read_range(uri, 0, 10) == DATA[:10]
    version = pickle.loads(pickle.dumps(await reader.stat(uri)))
    (tmp_path / "new").write_bytes(newer)
    os.replace(tmp_path / "new", tmp_path / "a")
    (outcome,) = await asyncio.gather(reader.read_range(uri, 50, 60), return_exceptions=True)
    assert isinstance(outcome, SourceChangedError) or outcome == DATA[50:60]  # from its download
    with pytest.raises(SourceChangedError, match="changed while it was being read"):
        await Reader().read_range(uri, 50, 60, version=version)
    assert await reader.read_range(uri, 10, 20, version=await reader.stat(uri)) == newer[10:20]


@pytest.mark.parametrize("headers", [{}, {"ETag": None, "Last-Modified": LONG_AGO}])
async def test_only_the_range_is_sent_and_only_its_size_is_capped(server, headers):
    server.fault = lambda request: changed_headers(headers)
    reader, uri = Reader(max_bytes=100), f"{server.url}/a"
    assert await reader.read_range(uri, 1000, 1100) == DATA[1000:1100]
    assert [r.headers["range"] for r in server.requests] == ["bytes=0-0", "bytes=1000-1099"]
    with pytest.raises(TooLargeError, match="max_bytes=100"):
        await reader.read_range(uri, 0, 101)


async def test_a_server_without_ranges_sends_the_file_once(server):
    server.ranges = False
    reader, uri = Reader(max_bytes=100), f"{server.url}/a"
    await reader.stat(uri)
    for _ in range(2):
        parts = await asyncio.gather(*(reader.read_range(uri, n, n + 9) for n in range(8)))
        assert parts == [DATA[n : n + 9] for n in range(8)]
    assert sum("range" not in request.headers for request in server.requests) == 1
    assert len(server.requests) <= 10


async def test_a_download_that_was_dropped_is_checked_when_it_comes_again(server, monkeypatch):
    monkeypatch.setattr(downloads, "_FEWEST_FILES", 1)
    monkeypatch.setattr(downloads, "_room_on_disk", lambda: 0)
    reader, server.etags, server.files["b"] = Reader(), False, b"b"
    for name in "abab":
        assert await reader.read_range(f"{server.url}/{name}", 0, 1) == server.files[name][:1]
    server.files["a"] = DATA[::-1]
    with pytest.raises(SourceChangedError):
        await reader.read_range(f"{server.url}/a", 1, 2)


async def test_many_files_are_downloaded_once_into_few_temporary_files(monkeypatch):
    monkeypatch.setattr(downloads, "_room_on_disk", lambda: 1 << 30)
    files = {f"{n}": DATA[n : 2 * n + 50] for n in range(60)}
    with Server(files, ranges=False) as server:
        reader = Reader()
        for name in [*files, *random.Random(0).sample(list(files), len(files))]:
            assert await reader.read_range(f"{server.url}/{name}", 3, 999) == files[name][3:]
        whole = {r.name for r in server.requests if "range" not in r.headers}
        assert sum("range" not in r.headers for r in server.requests) == len(whole) == len(files)
    (backend,) = reader._state().backends.values()
    assert len(backend._ranges._downloads._files) == 1


async def test_an_endless_body_does_not_fill_the_disk(server):
    server.fault = lambda request: faults.endless
    with pytest.raises(TooLargeError):
        await Reader(max_bytes=100_000).read_range(f"{server.url}/a", 0, 1)


async def test_ranges_follow_the_one_policy(server):
    reader = Reader()
    server.fault = lambda request: redirect("/a") if request.name == "old" else None
    await reader.stat(f"{server.url}/old")
    server.script("a", status(503), reset, short_body())
    assert await reader.read_range(f"{server.url}/old", 10, 500) == DATA[10:500]


@pytest.mark.parametrize("stated", ["bytes 0-9/700000", "bytes 21-30/700000", "nonsense", None])
async def test_another_range_than_was_asked_for_is_an_error(server, stated):
    await (reader := Reader()).stat(f"{server.url}/a")
    server.script("a", changed_headers({"Content-Range": stated}))
    with pytest.raises(ReadError, match="another range"):
        await reader.read_range(f"{server.url}/a", 20, 30)


async def test_ranges_count_from_the_users_own_range(server):
    reader = Reader(origin=server.url, headers={"Range": "bytes=100-199"})
    assert (await reader.stat(f"{server.url}/a")).size == 100
    assert await reader.read_range(f"{server.url}/a", 10, 20) == DATA[110:120]


@pytest.mark.parametrize(("start", "stop"), [(-1, 5), (5, 4)])
async def test_bad_ranges(start, stop):
    with pytest.raises(ValueError, match="0 <= start <= stop"):
        await Reader().read_range("a", start, stop)
