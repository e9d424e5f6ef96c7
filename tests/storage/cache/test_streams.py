import asyncio
import random

import pytest

from asyncloader.storage import SourceChangedError
from asyncloader.storage.cache import CachedReader, Store, streams
from tests.support.server import Server

DATA = random.Random(0).randbytes(10_500)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(streams, "PIECE_BYTES", 1000)


async def streamed(reader, server):
    """The file, and the number of requests that it took."""
    server.requests.clear()
    data = b"".join([chunk async for chunk in reader.stream(f"{server.url}/shard")])
    return data, len(server.requests)


async def test_a_stream_is_kept_and_revalidated_once_a_run(tmp_path):
    with Server({"shard": DATA}) as server:
        for status in (200, 206):
            reader = CachedReader(Store(tmp_path))
            assert await streamed(reader, server) == (DATA, 1)
            assert server.requests[0].status == status
            assert await streamed(reader, server) == (DATA, 0)
        server.files["shard"] = DATA[::-1]
        assert await streamed(CachedReader(Store(tmp_path)), server) == (DATA[::-1], 2)
        reader = CachedReader(Store(tmp_path), immutable=True)
        assert await streamed(reader, server) == (DATA[::-1], 0)


async def test_a_damaged_piece_continues_from_the_source(tmp_path):
    with Server({"shard": DATA}) as server:
        await streamed(CachedReader(Store(tmp_path)), server)
        (segment,) = tmp_path.glob("*/*.segment")
        segment.write_bytes(segment.read_bytes().replace(DATA[4500:4510], bytes(10)))
        reader = CachedReader(Store(tmp_path))
        assert await streamed(reader, server) == (DATA, 2)
        assert await streamed(reader, server) == (DATA, 0)


async def test_a_damaged_copy_is_not_continued_from_another_version(tmp_path):
    with Server({"shard": DATA}) as server:
        await streamed(CachedReader(Store(tmp_path)), server)
        (segment,) = tmp_path.glob("*/*.segment")
        segment.write_bytes(segment.read_bytes().replace(DATA[4500:4510], bytes(10)))
        server.files["shard"] = DATA[::-1]
        with pytest.raises(SourceChangedError):
            await streamed(CachedReader(Store(tmp_path), immutable=True), server)


@pytest.mark.parametrize(("limit", "etags"), [(5000, True), (None, False)])
async def test_what_does_not_fit_or_cannot_be_checked_is_read_again(tmp_path, limit, etags):
    with Server({"shard": DATA}, etags=etags) as server:
        reader = CachedReader(Store(tmp_path, limit))
        for _ in range(2):
            assert await streamed(reader, server) == (DATA, 1)


async def test_shards_read_together_fill_the_room_with_whole_ones(tmp_path):
    async def read(name):
        return b"".join([chunk async for chunk in reader.stream(f"{server.url}/{name}")])

    with Server(dict.fromkeys("abcdef", DATA)) as server:
        reader = CachedReader(Store(tmp_path, 30_000))
        for _ in range(3):
            server.requests.clear()
            assert await asyncio.gather(*map(read, "abcdef")) == [DATA] * 6
        assert len({request.name for request in server.requests}) == 4


async def test_a_file_past_max_bytes_is_kept(tmp_path):
    with Server({"shard": DATA}) as server:
        reader = CachedReader(Store(tmp_path), max_bytes=100)
        await streamed(reader, server)
        assert await streamed(reader, server) == (DATA, 0)
