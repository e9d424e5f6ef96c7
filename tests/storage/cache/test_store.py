import asyncio
import gc
import hashlib
import pickle
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import xxhash

from asyncloader.runtime.loop import background_loop, on_loop
from asyncloader.storage.cache import Blob, CachedReader, Store
from asyncloader.storage.cache.catalogue import Catalogue
from asyncloader.storage.cache.store import Relabel
from asyncloader.storage.http.backend import HttpBackend
from asyncloader.storage.http.session import Session
from tests.support.loading import run_program
from tests.support.server import Server


def get(store, name):
    entry = store.find(name)
    data = entry and store.view(name, entry)
    return None if data is None else bytes(data)


def fill(store, prefix, count=40):
    for number in range(count):
        store.put([Blob(f"{prefix}{number}", bytes([number]) * 1000, None)])


def kept(store, prefix, count=40):
    return sum(get(store, f"{prefix}{n}") == bytes([n]) * 1000 for n in range(count))


def test_entries_are_shared_and_read_only(tmp_path):
    store = Store(tmp_path)
    store.put([Blob("a", b"data", {"note": 1}), Blob("empty", b"", None)])
    other = pickle.loads(pickle.dumps(store))
    assert (get(other, "a"), get(other, "empty"), get(other, "b")) == (b"data", b"", None)
    assert other.find("a").note == {"note": 1}
    assert other.view("a", other.find("a")).readonly


@pytest.fixture
def transactions(monkeypatch):
    """The number of entries in each one that added some."""
    counts, add = [], Catalogue.add

    def counted(self, entries, *args):
        counts.append(len(entries))
        return add(self, entries, *args)

    monkeypatch.setattr(Catalogue, "add", counted)
    return counts


def test_small_blobs_share_a_write_also_with_some_already_there(tmp_path, transactions):
    store, other = Store(tmp_path, 1 << 30), Store(tmp_path)
    fill(other, "a", 100)
    transactions.clear()
    store.put(Blob(f"a{number}", bytes([number]) * 1000, None) for number in [0, *range(200)])
    assert transactions == [128, 72]
    assert kept(Store(tmp_path), "a", 200) == kept(store, "a", 200) == 200
    found = Store(tmp_path).find_all([f"a{number}" for number in [0, *range(300)]])
    assert [entry is not None for entry in found] == [True] * 201 + [False] * 100


def test_blobs_put_together_fill_the_room_that_is_left(tmp_path):
    store = Store(tmp_path, 25_000)
    store.put(Blob(f"a{number}", bytes([number]) * 1000, None) for number in range(40))
    assert kept(store, "a") == 20


def test_confirming_skips_an_entry_that_was_replaced_meanwhile(tmp_path):
    store, names = Store(tmp_path), [f"a{number}" for number in range(200)]
    fill(store, "a", 200)
    entries = dict(zip(names, store.find_all(names), strict=True))
    Store(tmp_path).put([Blob("a0", b"other", None, 1.0)])
    store.confirm(entries, 2.0)
    assert [entry.checked for entry in Store(tmp_path).find_all(names)] == [1.0] + [2.0] * 199


def test_version_1_stays_readable(tmp_path):
    folder, name = tmp_path / "asyncloader-cache-v1", "0" * 24 + ".segment"
    folder.mkdir()
    (folder / name).write_bytes(b"asyncloader cache segment 1\n".ljust(64, b"\0") + b"data")
    key = hashlib.blake2b(b"a", digest_size=16).digest()
    checksum = xxhash.xxh3_64_digest(b"data", xxhash.xxh3_64_intdigest(key + b"[1, 2]"))
    with closing(sqlite3.connect(folder / "catalogue.sqlite")) as db, db:
        db.execute("CREATE TABLE segments (name PRIMARY KEY, size, live, used)")
        db.execute("CREATE TABLE entries (key, segment, start, size, checksum, note, checked)")
        db.execute("INSERT INTO segments VALUES (?, 256, 256, 0)", (name,))
        db.execute(
            "INSERT INTO entries VALUES (?, ?, 64, 4, ?, '[1, 2]', 0)", (key, name, checksum)
        )
    assert get(Store(tmp_path), "a") == b"data"


def test_an_idle_dataset_makes_room_but_foreign_files_stay(tmp_path, monkeypatch):
    first = Store(tmp_path, 50_000)
    foreign = [tmp_path / "a.txt", first.folder / "b.txt", first.folder / f"{'0' * 24}.segment"]
    for path in foreign:
        path.write_text("mine")
    fill(first, "old")
    view = first.view("old0", first.find("old0"))
    fill(Store(tmp_path, 50_000), "early")
    assert kept(Store(tmp_path), "old") == 40
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    fill(Store(tmp_path, 50_000), "new")
    assert kept(Store(tmp_path), "new") == 40
    assert bytes(view) == bytes(1000)
    assert [path.read_text() for path in foreign] == ["mine"] * 3


def test_stale_entries_give_their_room_back(tmp_path):
    store = Store(tmp_path, 20_000)
    for version in range(200):
        store.put([Blob("a", bytes([version]) * 1000, version)])
        assert get(store, "a") == bytes([version]) * 1000
    assert sum(path.stat().st_size for path in store.folder.glob("*.segment")) <= 20_000


def test_a_damaged_catalogue_is_replaced(tmp_path, caplog):
    fill(Store(tmp_path), "a")
    gc.collect()
    store = Store(tmp_path)
    (store.folder / "catalogue.sqlite").write_bytes(b"rubbish" * 1000)
    assert kept(store, "a") == 0
    assert not list(store.folder.glob("*.segment"))
    fill(store, "a")
    assert kept(store, "a") == 40
    assert len(caplog.records) == 1


def delete_catalogue(folder):
    for path in folder.glob("*/catalogue.sqlite*"):
        path.unlink()


def empty_the_subfolder(folder):
    for path in folder.glob("*/*"):
        path.unlink()


@pytest.mark.parametrize("delete", [shutil.rmtree, delete_catalogue, empty_the_subfolder])
def test_a_deleted_folder_fills_again_for_all_its_users(tmp_path, caplog, delete):
    first, second = Store(folder := tmp_path / "cache"), Store(folder)
    fill(first, "a"), fill(second, "b")
    delete(folder)
    first.start_epoch(), second.start_epoch()
    fill(first, "c"), fill(second, "d")
    assert [kept(Store(folder), prefix) for prefix in "abcd"] == [0, 0, 40, 40]
    assert (kept(first, "d"), first.remembered("a0")) == (40, None)
    assert not caplog.records


def test_a_folder_deleted_within_an_epoch_fills_again_at_once(tmp_path):
    fill(store := Store(tmp_path / "cache"), "a")
    shutil.rmtree(tmp_path / "cache")
    fill(store, "b")
    assert kept(Store(tmp_path / "cache"), "b") == 40


def test_relabelling_needs_no_room_and_vouches_for_no_damage(tmp_path):
    fill(store := Store(tmp_path, 25_000), "a")
    assert store.full
    segment = store.folder / store.find("a1").segment
    segment.write_bytes(segment.read_bytes().replace(bytes([1]) * 1000, bytes(1000)))
    store = Store(tmp_path, 25_000)
    moves = {"a0": "a0", "a1": "b1", "a2": "b2", "a3": "a4"}
    store.relabel(Relabel(old, store.find(old), new, "new", 5.0) for old, new in moves.items())
    later = Store(tmp_path)
    assert [(get(later, name) or b"-")[:1] for name in moves.values()] == [
        b"\0",
        b"-",
        b"\2",
        b"\3",
    ]
    assert [later.find(name) for name in ("a1", "a2", "a3")] == [None] * 3
    assert later.find("a0")[-2:] == ("new", 5.0)


def test_killed_writers_among_live_ones(tmp_path):
    def write(prefix):
        return run_program(f"""
            import os, signal
            from asyncloader.storage.cache import Blob, Store, segments
            store = Store({str(tmp_path)!r})
            for number in range(40):
                store.put([Blob(f"{prefix}{{number}}", bytes([number]) * 1000, None)])
            write = segments.Writer.write
            def die(self, data):
                write(self, data[:500])
                os.kill(os.getpid(), signal.SIGKILL)
            segments.Writer.write = die
            store.put([Blob("torn", bytes(1000), None)])
        """)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(write, "aab"))
    assert [(r.returncode, r.stderr) for r in results] == [(-signal.SIGKILL, "")] * 3
    store = Store(tmp_path)
    assert (kept(store, "a"), kept(store, "b"), get(store, "torn")) == (40, 40, None)


def test_a_full_disk_is_one_warning(tmp_path):
    result = run_program(f"""
        import resource
        from asyncloader.storage.cache import Blob, Store
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        store = Store({str(tmp_path)!r})
        for name in "abc":
            store.put([Blob(name, name.encode() * 600_000, None)])
    """)
    assert (result.returncode, result.stderr.count("reading the source")) == (0, 1)
    assert [get(Store(tmp_path), name) for name in "ab"] == [b"a" * 600_000, None]


def test_wrong_settings(tmp_path):
    assert Store(tmp_path, 10e9).limit == 10**10
    for size in 0, "10GB", float("nan"):
        with pytest.raises(ValueError, match="cache_size"):
            Store(tmp_path, size)
    with pytest.raises(TypeError, match="cache must be the path of a folder, not True"):
        Store(True)
    with pytest.raises(ValueError, match="local folder"):
        Store("s3://bucket/cache")


async def test_a_reader_keeps_remote_bytes_apart_by_what_changes_them(tmp_path):
    with Server({"a": b"data"}) as server:
        url = f"{server.url}/a"
        reader = CachedReader(Store(tmp_path), origin=url)
        assert await reader.read(url) == b"data"
        assert await pickle.loads(pickle.dumps(reader)).read(url) == b"data"
        assert len(server.requests) == 1
        await reader.read(url + "?size=2")
        await CachedReader(reader.store, origin=url, headers={"Accept": "image/png"}).read(url)
        assert len(server.requests) == 3


async def test_replies_that_come_together_are_kept_together(tmp_path, transactions, monkeypatch):
    async def read_if_changed(self, uri, validator, reservation):
        return uri.encode(), "tag"

    async def read_all():
        await reader.read_if_changed(urls[0], None)  # opens the backend
        await asyncio.gather(*map(reader.read, urls))

    reader = CachedReader(Store(tmp_path, 1 << 30))
    urls = [f"http://127.0.0.1/{n}" for n in range(50)]
    monkeypatch.setattr(HttpBackend, "read_if_changed", read_if_changed)
    monkeypatch.setattr(Session, "get", None)  # nothing may be sent
    await on_loop(background_loop(), read_all())
    assert transactions == [50]
    later = CachedReader(Store(tmp_path), immutable=True)
    assert [later.read_kept(url) for url in urls] == [url.encode() for url in urls]
