import asyncio
import io
import itertools
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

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
    with pytest.raises(ReadError, match=r"^nosuch://host/a is neither a path nor"):
        await read_bytes("nosuch://user:secret@host/a")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (Path("https://user:secret@host/a?sig=secret"), "pass a URI as a str"),
        (" https://user:secret@host/a", "neither a path"),
        ("folder/ftp://user:secret@host/a", "neither a path"),
        ("htps://host/a?" + "secret" * 100, "neither a path"),
    ],
    ids="abcd",
)
async def test_a_mangled_url_is_explained_without_its_secrets(path, message):
    with pytest.raises(ReadError, match=message) as caught:
        await read_bytes(path)
    assert "secret" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("step", ["__init__", "read"])
async def test_a_stream_cancelled_at_any_step_closes_its_file(tmp_path, monkeypatch, step):
    def interrupted(file, *args):
        loop.call_soon_threadsafe(task.cancel)
        cancelled.wait()
        return real(file, *args)

    def close(file):
        io.FileIO.close(file)
        if getattr(file, "name", None) == str(path):  # the collector may close an earlier test's
            closed.set()

    (path := tmp_path / "a").write_bytes(b"a")
    loop, cancelled, closed = asyncio.get_running_loop(), threading.Event(), threading.Event()
    real = getattr(files._OpenFile, step)
    monkeypatch.setattr(files._OpenFile, step, interrupted)
    monkeypatch.setattr(files._OpenFile, "close", close)
    task = asyncio.ensure_future(anext(Reader().stream(path)))
    await asyncio.wait([task])
    assert task.cancelled()
    assert not closed.is_set()  # a thread is using it
    task = None
    cancelled.set()
    assert await asyncio.to_thread(closed.wait, 30)


async def test_leaving_a_stream_closes_its_file(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(bytes(3 << 20))
    closed = threading.Event()
    monkeypatch.setattr(files._OpenFile, "close", lambda f: (io.FileIO.close(f), closed.set()))
    await anext(stream := Reader().stream(path))
    await stream.aclose()
    assert await asyncio.to_thread(closed.wait, 30)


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


def test_fewer_large_files_are_read_at_once_from_a_slow_disk(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_bytes(bytes(1000))
    monkeypatch.setattr(files, "MOST_BYTES_IN_FLIGHT", 4500)
    monkeypatch.setattr(
        files, "perf_counter", itertools.accumulate(itertools.cycle([1, 1, 0])).__next__
    )
    reader = Reader()
    while not reader.must_await([path]):
        assert reader.concurrency() == 64
        reader.read_local(path)
    assert reader.concurrency() == 4


async def test_lists_a_folder(tmp_path):
    (folder := tmp_path / "folder/sub").mkdir(parents=True)
    (folder / "b").touch(), (folder.parent / "z").touch(), (folder / "loop").symlink_to(tmp_path)
    assert await Reader().list(folder.parent) == ["sub/b", "z"]
    with pytest.raises(ValueError, match="cannot be listed"):
        await Reader().list("http://127.0.0.1/folder")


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
        ({"timeout": None}, "timeout must be a number .*, not None"),
        ({"storage_options": {"sas_token": "secret\n"}}, r"\['sas_token'\] holds a line break"),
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
