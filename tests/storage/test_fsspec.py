"""The schemes that are read through fsspec."""

import asyncio
import sys
import threading

import fsspec
import pytest

from asyncloader import ConnectionOptions, CsvImageDataset, read_bytes
from asyncloader.storage import (
    AccessDeniedError,
    NotAllowedError,
    NotFoundError,
    Reader,
    ReadError,
    ReadTimeoutError,
    SourceChangedError,
    TooLargeError,
    open_reader,
)
from asyncloader.storage.fsspec_schemes import backend
from tests.support.images import all_that_is_said, encoded, picture

pytestmark = pytest.mark.usefixtures("loopback")

DATA = bytes(range(256)) * 4


@pytest.fixture
def store(monkeypatch):
    """A file system of one connection each, at store://host and in the place of ftp://host."""

    class Store(fsspec.AbstractFileSystem):
        files, opened, faults, reads, stamp = {"/a": DATA}, [], [], [], "mtime"

        def __init__(self, **options):
            super().__init__()
            self.opened.append(options)
            self.in_use = threading.Lock()

        @classmethod
        def _strip_protocol(cls, path):
            return fsspec.utils.infer_storage_options(path)["path"]

        @staticmethod
        def _get_kwargs_from_urls(path):
            return {"host": fsspec.utils.infer_storage_options(path)["host"]}

        def ls(self, path, detail=True):
            if path == "/locked":
                raise PermissionError(path)
            return [{"name": "/locked", "type": "directory", "size": 0}, self.info("/a")]

        def info(self, path):
            if path not in self.files:
                raise FileNotFoundError(path)
            stamps = {"atime": len(self.reads), self.stamp: hash(self.files[path])}
            return {"name": path, "type": "file", "size": len(self.files[path]), **stamps}

        def cat_file(self, path, start=None, end=None):
            assert self.in_use.acquire(blocking=False)
            self.reads.append(path)
            data = self.files[path][start:end]
            data = self.faults.pop(0)(data) if self.faults else data
            self.in_use.release()
            return data

    for scheme in "store", "ftp":
        monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, scheme, Store)
    monkeypatch.setattr(backend, "_FIRST_PAUSE", 0.001)
    return Store


def raising(error):
    def fault(data):
        raise error

    return fault


async def streamed(reader, uri):
    return b"".join([chunk async for chunk in reader.stream(uri)])


async def test_reads_overlap_on_connections_of_their_own_which_are_used_again(store):
    together = threading.Barrier(4)
    store.faults += [lambda data: (together.wait(), data)[1]] * 4
    reader = Reader(storage_options={"port": 2})
    assert await asyncio.gather(*(reader.read("store://host/a") for _ in range(4))) == [DATA] * 4
    assert await reader.read("store://host/a") == DATA
    assert store.opened == [{"host": "host", "port": 2}] * 4


async def test_a_server_that_takes_few_connections_serves_all_reads(store, monkeypatch):
    def open_one_only(self, **options):
        if store.opened:
            refused.set()
            raise RuntimeError("421 too many connections")
        usual(self, **options)

    usual, refused = store.__init__, threading.Event()
    monkeypatch.setattr(store, "__init__", open_one_only)
    store.faults.append(lambda data: (refused.wait(), data)[1])
    reader = Reader(retries=0)
    assert await asyncio.gather(*(reader.read("store://host/a") for _ in range(9))) == [DATA] * 9


async def test_readers_that_log_in_alike_share_their_connections(store):
    readers = [Reader(storage_options={"user": user}, retries=n) for n, user in enumerate("aaba")]
    for reader in readers:
        assert await reader.read("store://host/a") == DATA
    assert [options["user"] for options in store.opened] == ["a", "b"]


async def test_small_files_cost_one_call_each_and_larger_ones_stay_whole(store, monkeypatch):
    large = bytes(600_000)
    store.files |= {"/large": large, "/empty": b""}
    reader = Reader()
    for name, content in [("a", DATA), ("empty", b""), ("large", large), ("a", DATA)]:
        assert await reader.read(f"store://host/{name}") == content
    store.faults.append(raising(ValueError("no ranges")))
    assert await reader.read("store://host/a") == DATA
    monkeypatch.setattr(store, "info", None)
    assert await reader.read("store://host/a") == DATA


async def test_options_may_hold_dicts(store):
    for _ in range(2):
        assert await read_bytes("store://host/a", storage_options={"more": {"b": []}}) == DATA
    assert store.opened == [{"host": "host", "more": {"b": []}}]


async def test_a_stream_goes_on_after_faults_on_a_new_connection(store, monkeypatch):
    monkeypatch.setattr(backend, "_CHUNK", 300)
    store.faults += [bytes, raising(ConnectionResetError()), raising(EOFError()), lambda d: d[:5]]
    assert await streamed(Reader(), "store://host/a") == DATA
    assert (len(store.reads), len(store.opened)) == (4 + 3, 1 + 3)


async def test_parts_are_of_one_version(store, monkeypatch):
    monkeypatch.setattr(backend, "_CHUNK", 300)
    reader = Reader()
    assert await reader.read_range("store://host/a", 1000, 2000) == DATA[1000:]
    stream = reader.stream("store://host/a")
    assert await anext(stream) == DATA[:300]
    store.files["/a"] = DATA[::-1]
    for reading in anext(stream), reader.read_range("store://host/a", 0, 1):
        with pytest.raises(SourceChangedError):
            await reading


@pytest.mark.parametrize(("stamp", "downloads"), [("LastModified", 1), ("unknown", 2)])
@pytest.mark.parametrize("read", [lambda reader, uri: reader.read(uri), streamed])
async def test_the_cache_trusts_only_a_stamp(store, tmp_path, read, stamp, downloads):
    store.stamp, uri = stamp, "store://me:secret@host/a"
    for _ in range(2):
        assert await read(open_reader(uri, cache=tmp_path), uri) == DATA
    assert len(store.reads) == downloads
    store.files["/a"] = DATA[::-1]
    assert await read(open_reader(uri, cache=tmp_path), uri) == DATA[::-1]
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_limits_and_errors(store):
    with pytest.raises(TooLargeError):
        await read_bytes("store://host/a", max_bytes=1000)
    assert not store.reads
    with pytest.raises(NotFoundError, match="cannot read store://host/b: FileNotFoundError"):
        await read_bytes("store://host/b")
    with pytest.raises(AccessDeniedError, match="/locked"):
        await Reader().list("store://host/")
    assert await Reader().list("store://host/a") == []
    store.faults += [lambda data: data[:5], *[raising(ConnectionResetError("reset"))] * 4]
    with pytest.raises(ReadError, match="cut short"):
        await read_bytes("store://host/a")
    with pytest.raises(ReadError, match=r"reset \(tried 4 times\)"):
        await read_bytes("store://host/a", retries=3)


async def test_a_stuck_call_meets_the_timeout(store):
    store.faults.append(lambda data: (released.wait(), data)[1])
    released = threading.Event()
    try:
        with pytest.raises(ReadTimeoutError, match=r"timeout=0\.05 s"):
            await read_bytes("store://host/a", timeout=0.05, retries=0)
    finally:
        released.set()


@pytest.mark.parametrize(
    ("uri", "options"),
    [
        ("store://me:secret@host/a", {}),
        ("store://host/a?key=secret", {}),
        ("store://host/a", {"password": "secret"}),
        ("store://host/a", {"client": {"key": "secret"}}),
    ],
)
async def test_another_librarys_error_shows_no_secret(store, uri, options):
    store.files["/a?key=secret"] = DATA
    for text, shown in ("refused: secret", "RuntimeError$"), ("530 no login", "530 no login$"):
        store.faults.append(raising(RuntimeError(text)))
        with pytest.raises(ReadError, match=shown) as caught:
            await Reader(storage_options=options).read(uri)
        assert "secret" not in all_that_is_said(caught.value)


def dataset_of(tmp_path, cell, root=None, **options):
    (tmp_path / "index.csv").write_text(f"path,label\n{cell},0\n")
    return CsvImageDataset(tmp_path / "index.csv", root, **options)


@pytest.mark.parametrize(
    "cell",
    [
        "store://host/a",
        "STORE://host/a",
        "store://other/a",
        "local:///a",
        "git://a@b",
        "ssh://127.0.0.1/a",
        "hdfs://127.0.0.1/a",
        "reference://a",
        "zip://a",
    ],
)
async def test_a_cell_cannot_choose_a_file_system_that_may_do_more_than_read(store, tmp_path, cell):
    root = "store://mine" if "other" in cell else None
    with pytest.raises(NotAllowedError, match="pass origin="):
        await dataset_of(tmp_path, cell, root)[0]
    assert not store.opened


@pytest.mark.parametrize(
    "uri", ["memory://a::store://host/a", "simplecache::store://host/a", "zip://a::store://host/a"]
)
async def test_chains_are_not_followed(store, uri):
    with pytest.raises(ReadError, match=r"chains of URLs|neither a path"):
        await read_bytes(uri)
    assert not store.opened


async def test_options_go_only_to_the_servers_that_the_user_names(store, tmp_path):
    store.files["/a"], options = encoded(picture(8, 8)), {"storage_options": {"password": "p"}}
    await dataset_of(tmp_path, "store://mine/a", origin="store://mine", **options)[0]
    await dataset_of(tmp_path, "ftp://other/a", "ftp://mine", **options)[0]
    assert store.opened == [{"host": "mine", "password": "p"}, {"host": "other"}]


async def test_allow_closes_them_all(store):
    with pytest.raises(NotAllowedError):
        await read_bytes("ftp://host/a", allow=["https://", "/"])
    assert not store.opened


async def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(ReadError, match=r"htps:// is not built in .* fsspec does not know it"):
        await read_bytes("htps://host/a")
    known = {"class": "absent_package.System", "err": "Install absent_package"}
    monkeypatch.setitem(sys.modules["fsspec.registry"].known_implementations, "absent", known)
    with pytest.raises(ReadError, match="absent://host/a: Install absent_package"):
        await read_bytes("absent://host/a")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ReadError, match=r"memory:// is not built in .* pip install fsspec"):
        await read_bytes("memory://a")


@pytest.mark.parametrize(
    "options",
    [{"headers": {"A": "b"}}, {"headers": dict}, {"connection": ConnectionOptions(user_agent="a")}],
)
async def test_options_of_http_are_refused_unless_they_are_for_another_origin(store, options):
    uri = "store://host/a"
    for reading in read_bytes(uri, **options), open_reader(uri, **options).read(uri):
        with pytest.raises(ReadError, match="neither headers= nor connection="):
            await reading
    assert not store.opened
    assert await open_reader(uri, origin="https://a.test", **options).read(uri) == DATA
