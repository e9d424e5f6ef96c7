import itertools
import os
import pickle
import subprocess
import sys
import threading

import pytest

from asyncloader.storage import Reader, ReadError, TooLargeError, files, read_bytes


@pytest.mark.parametrize("size", [0, 1, (2 << 20) + 1])
async def test_reads_and_streams(tmp_path, size):
    (path := tmp_path / "a").write_bytes(data := os.urandom(size))
    reader, sizes = pickle.loads(pickle.dumps(Reader())), []
    assert await read_bytes(path) == await reader.read(str(path)) == reader.read_local(path) == data
    assert b"".join([chunk async for chunk in reader.stream(path, on_size=sizes.append)]) == data
    assert sizes == [size]


async def test_errors_name_the_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        await read_bytes(tmp_path / "missing")
    with pytest.raises(FileNotFoundError, match="missing"):
        await anext(Reader().stream(tmp_path / "missing"))
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        await read_bytes(tmp_path)
    with pytest.raises(ReadError, match=r"^ftp://host/a is neither a path nor"):
        await read_bytes("ftp://user:secret@host/a")


async def test_the_size_cap(tmp_path):
    (tmp_path / "a").write_bytes(bytes(10))
    assert await read_bytes(tmp_path / "a", max_bytes=10) == bytes(10)
    for path in (tmp_path / "a", "/dev/zero"):
        with pytest.raises(TooLargeError, match="max_bytes=9"):
            await read_bytes(path, max_bytes=9)


async def test_a_pipe_is_read_to_its_end(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_bytes, args=[data := os.urandom(300_000)])
    writer.start()
    assert await read_bytes(path) == data
    writer.join()


def test_reads_are_overlapped_only_while_the_disk_is_slow(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(b"a")
    reader = Reader()

    def must_await_after(reading, closing):
        clock = itertools.accumulate(itertools.cycle([1, reading, closing]))
        monkeypatch.setattr(files, "perf_counter", clock.__next__)
        for _ in range(40):
            reader.read_local(path)
        return reader.must_await([path])

    assert not must_await_after(reading=10e-6, closing=1e-6)
    assert not must_await_after(reading=15e-3, closing=5e-3)  # waiting for the GIL
    assert must_await_after(reading=2e-3, closing=1e-6)
    assert not must_await_after(reading=10e-6, closing=1e-6)
    assert reader.must_await([path, "https://example.org/a"])


def test_local_reads_import_no_http_client():
    program = (
        "import asyncio, sys; from asyncloader.storage import read_bytes;"
        "asyncio.run(read_bytes(sys.executable)); sys.exit('pycurl' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "timeout must be above 0"),
        ({"retries": -1}, "retries must be"),
        ({"max_bytes": 0}, "max_bytes must be"),
        ({"headers": {"X": "secret\r\nY: 1"}}, r"headers\['X'\] holds a line break"),
        ({"headers": {"X: secret": ""}}, "a name in headers"),
        ({"headers": {"X": b"secret"}}, "must be a str, not bytes"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        Reader(**options)
    assert "secret" not in str(caught.value)
