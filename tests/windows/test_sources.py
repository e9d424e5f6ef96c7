"""Each place that data can come from, read as a user on Windows would."""

import asyncio
import ctypes
import json
import os
import socket
import ssl
import zipfile

import pytest
import trustme

from asyncloader import MNIST, CsvImageDataset, DataLoader, ImageFolder, TarDataset, read_bytes
from asyncloader import transforms as T
from asyncloader.runtime.loop import run_blocking
from asyncloader.storage import Reader
from asyncloader.storage.cache.appender import Blob
from asyncloader.storage.cache.segments import Mapping
from asyncloader.storage.cache.store import Store
from tests.support.server import Server, reset, status
from tests.support.standard_files import (
    mnist_files,
    mnist_mirror,
    set_attributes,
    tar_gz,
    write_files,
)
from tests.windows.photos import INDEX, NAMES, PHOTOS, check_epoch

BUCKETS = json.loads(os.environ.get("TEST_BUCKETS", "{}"))
IS_WINE = hasattr(ctypes.windll.ntdll, "wine_get_version")


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path / "photos", PHOTOS)
    return tmp_path / "photos"


@pytest.fixture
def server():
    with Server(PHOTOS | {"index.csv": INDEX.encode()}) as server:
        yield server


def test_a_folder_by_its_path_and_its_uri(folder):
    for root in folder, folder.as_posix(), folder.as_uri(), f"\\\\?\\{folder}":
        check_epoch(DataLoader(ImageFolder(root, T.Resize((20, 20))), 5))


def test_an_index_with_backslashes_or_whole_paths(folder):
    for prefix in "", f"{folder}\\":
        rows = INDEX.replace("/", "\\").replace("\r\nc", f"\r\n{prefix}c")
        (folder / "index.csv").write_bytes(rows.encode())
        check_epoch(DataLoader(CsvImageDataset(folder / "index.csv"), 5))


def test_a_zip_file_here_and_on_a_server(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for name, data in PHOTOS.items():
            archive.writestr(f"train/{name}", data)
    check_epoch(DataLoader(ImageFolder(tmp_path / "photos.zip" / "train"), 5))
    for ranges in True, False:
        with Server(tmp_path, ranges=ranges) as server:
            check_epoch(DataLoader(ImageFolder(f"{server.url}/photos.zip/train"), 5))


def test_shards_by_a_pattern(tmp_path):
    for shard in 0, 1:
        (tmp_path / f"{shard}.tar.gz").write_bytes(tar_gz({f"{shard}.txt": b"%d" % shard}))
    for pattern in "{0..1}.tar.gz", "*.tar.gz":
        assert sorted(DataLoader(TarDataset(tmp_path / pattern, fields="txt"), None)) == ["0", "1"]


async def test_allow_keeps_reads_in_a_folder(folder):
    allow = [folder / "cat"]
    assert await read_bytes(str(folder / NAMES[0]).upper(), allow=allow) == PHOTOS[NAMES[0]]
    for outside in folder / NAMES[-1], folder / "cat" / ".." / NAMES[-1], folder / "cat" / "NUL":
        with pytest.raises(PermissionError):
            await read_bytes(outside, allow=allow)


def test_http_with_faults(server):
    server.script(NAMES[0], status(503))
    server.script(NAMES[1], reset)
    check_epoch(DataLoader(CsvImageDataset(f"{server.url}/index.csv"), 5))


@pytest.mark.skipif(not IS_WINE, reason="only Wine takes any certificate")
async def test_https(monkeypatch):
    for name in "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Server({"a": b"content"}, tls=tls) as server:
        assert await Reader().read(f"{server.url}/a") == b"content"


def test_the_loop_watches_more_sockets_than_select_takes():
    async def hear_from_all(pairs):
        heard = [asyncio.get_running_loop().sock_recv(here, 1) for here, _ in pairs]
        everyone = asyncio.gather(*heard)
        await asyncio.sleep(0)  # for all of them to be watched
        for _, there in pairs:
            there.send(b".")
        return await everyone

    pairs = [socket.socketpair() for _ in range(600)]
    for here, _ in pairs:
        here.setblocking(False)
    assert run_blocking(hear_from_all(pairs)) == [b"."] * 600
    for here, there in pairs:
        here.close()
        there.close()


@pytest.mark.parametrize("root", BUCKETS)
def test_a_bucket(root):
    check_epoch(DataLoader(ImageFolder(root, storage_options=BUCKETS[root]), 5))


def test_download(tmp_path, monkeypatch):
    with Server() as server:
        server.files, attributes = mnist_mirror(mnist_files(), server.url + "/")
        set_attributes(monkeypatch, MNIST, attributes)
        sizes = [len(MNIST(tmp_path, train, download=True)) for train in (True, False)]
    assert (sizes, len(server.requests)) == ([30, 12], 4)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_cache_serves_a_later_dataset(server, tmp_path, workers):
    def epoch(**options):
        index, transform = f"{server.url}/index.csv", T.Resize((20, 20))
        dataset = CsvImageDataset(index, None, transform, cache=tmp_path, immutable=True)
        with DataLoader(dataset, 5, **options) as loader:
            check_epoch(loader)

    epoch(num_workers=workers, worker_init_fn=int if workers else None)
    server.fault = lambda request: status(404) if request.name in PHOTOS else None
    epoch()


def test_the_cache_keeps_to_its_size_while_others_have_it_mapped(tmp_path):
    store, held = Store(tmp_path, 20_000), []
    for version in range(50):
        store.put([Blob("a", bytes([version]) * 1000, version)])
        held += [Mapping(path) for path in store.folder.glob("*.segment")]
    assert 10_000 < sum(path.stat().st_size for path in store.folder.glob("*.segment")) <= 20_000
