"""What `read_bytes` and a `Reader` make of the files in an archive, local or remote."""

import asyncio
import gzip
import itertools
import os
import pickle
import random
import stat
import struct
import unicodedata
import zipfile
import zlib

import pytest

from asyncloader import read_bytes
from asyncloader.storage import (
    ArchiveError,
    Reader,
    SourceChangedError,
    TooLargeError,
    join,
    open_reader,
)
from asyncloader.storage.archives import archive as archives
from asyncloader.storage.archives import directory, zip_directory
from tests.support import archive_fuzz
from tests.support.archive_fuzz import link
from tests.support.archives import PACKERS, only_versions, with_entry_field, zip_bytes
from tests.support.server import Server, status
from tests.support.shards import tar_bytes

NOISE = random.Random(0).randbytes(700_000)
FILES = {
    "a/1.txt": b"one" * 100,
    "a/empty": b"",
    "a/b/50% #1?.bin": NOISE[:20_000],
    "long " * 40: b"long",
    "top": b"top",
}


class Place:
    """A folder, by its path or on a server."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server

    def put(self, name, data):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / "new").write_bytes(data)
        os.replace(self.folder / "new", self.folder / name)
        return join(self.server.url if self.server else self.folder, name)


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture(params=["local", "remote"])
def place(request, tmp_path):
    return Place(tmp_path, request.getfixturevalue("server") if request.param == "remote" else None)


@pytest.fixture
def remote(tmp_path, server):
    return Place(tmp_path, server)


async def streamed(reader, uri):
    return b"".join([chunk async for chunk in reader.stream(uri)])


@pytest.mark.parametrize("name", PACKERS)
async def test_every_way_of_reading_gives_the_files(name, place):
    root, reader = place.put(name, PACKERS[name](FILES.items())), Reader()
    for member, content in FILES.items():
        uri = join(root, member)
        assert await read_bytes(uri) == await streamed(reader, uri) == content
        assert (await reader.stat(uri)).size == len(content)
        assert await reader.read_range(uri, 2, 250) == content[2:250]
    assert await reader.list(root) == sorted(FILES)
    assert await reader.list(join(root, "a"), recursive=False) == ["1.txt", "empty"]


@pytest.mark.parametrize("name", ["stored.zip", "deflated.zip", "pax.tar"])
async def test_a_large_file_comes_in_parts(name, place, monkeypatch):
    monkeypatch.setattr("asyncloader.storage.archives.backend._PART", 100_000)
    content = NOISE + bytes(3 << 20)
    uri = place.put(name, PACKERS[name]([("large", content)])) + "/large"
    assert await read_bytes(uri) == await streamed(Reader(), uri) == content
    assert (
        await Reader(max_bytes=200_000).read_range(uri, 600_000, 750_000)
        == content[600_000:750_000]
    )


async def test_many_files_and_a_directory_that_comes_in_pieces(place, monkeypatch):
    monkeypatch.setattr(zip_directory, "_READ_AT_ONCE", 40_001)
    names = [f"{n % 7}/{n}" for n in range(3000)]
    root, reader = place.put("a.zip", zip_bytes((n, n.encode()) for n in names)), Reader()
    assert await reader.list(root) == sorted(names)
    for name in names[::150]:
        assert await reader.read(f"{root}/{name}") == name.encode()


def legacy(name, encoding, extra=b""):
    """A zip whose one name is not marked as UTF-8."""
    info = zipfile.ZipInfo("@" * len(name.encode(encoding)))
    info.extra = extra
    return zip_bytes([(info, b"found")]).replace(info.filename.encode(), name.encode(encoding))


def unicode_path(name, legacy_name):
    content = b"\1" + struct.pack("<I", zlib.crc32(legacy_name)) + name.encode()
    return struct.pack("<HH", 0x7075, len(content)) + content


NFD = unicodedata.normalize("NFD", "café/é.jpg")
SPELLINGS = {
    "backslash.zip": lambda: zip_bytes([("café\\é.jpg", b"found")]),
    "cp437.zip": lambda: legacy("café/é.jpg", "cp437"),
    "macos.zip": lambda: legacy(NFD, "utf-8"),
    "both.zip": lambda: legacy("caf_/_.jpg", "ascii", unicode_path("café/é.jpg", b"caf_/_.jpg")),
    "stale.zip": lambda: legacy("café/é.jpg", "cp437", unicode_path("renamed", b"since")),
    "dot.tar": lambda: tar_bytes([("./café//é.jpg", b"found")]),
    "absolute.tar": lambda: tar_bytes([(f"/{NFD}", b"found"), ("../outside", b"")]),
}


@pytest.mark.parametrize("name", SPELLINGS)
async def test_names_as_other_systems_write_them(name, place):
    root = place.put(name, SPELLINGS[name]())
    assert await Reader().list(root) == ["café/é.jpg"]
    for spelling in "café/é.jpg", NFD, "./café/x/../é.jpg":
        assert await read_bytes(join(root, spelling)) == b"found"


async def test_a_name_that_comes_twice(place):
    twice = [("same", b"1"), ("same", b"1"), ("other", b"1"), ("other", b"2"), ("other", b"2")]
    root = place.put("a.zip", zip_bytes(twice))
    assert await Reader().list(root) == ["other", "same"]
    assert await read_bytes(f"{root}/same") == b"1"
    with pytest.raises(ArchiveError, match="several different files"):
        await read_bytes(f"{root}/other")
    updated = [("./a", b"old"), ("a", b"new"), ("café/é.jpg", b"1"), (NFD, b"2")]
    root = place.put("a.tar", tar_bytes(updated))
    assert await read_bytes(f"{root}/a") == b"new"
    with pytest.raises(ArchiveError, match="several different files"):
        await read_bytes(join(root, NFD))


@pytest.mark.parametrize("format", [1, 2], ids=["gnu", "pax"])
async def test_links_in_a_tar(format, place):
    long = "d/" + "x" * 150
    entries = [
        (f"./{long}", b"file"),
        link("hard", f"./{long}", b"1"),
        link("e/soft", "../hard", b"2"),
    ]
    entries += [link("out", "/etc/passwd", b"2"), link("loop", "loop", b"2")]
    root = place.put("a.tar", tar_bytes([*entries, link("f/all", "../d", b"2")], format))
    assert await read_bytes(f"{root}/hard") == await read_bytes(f"{root}/e/soft") == b"file"
    for name in "out", "loop":
        with pytest.raises(ArchiveError, match="is a link"):
            await read_bytes(f"{root}/{name}")
    assert await Reader().list(f"{root}/e") == ["soft"]
    with pytest.raises(ArchiveError, match=r"f/all.*--dereference"):
        await Reader().list(root)


def symbolic_link():
    info = zipfile.ZipInfo("a")
    info.create_system, info.external_attr = 3, (stat.S_IFLNK | 0o777) << 16
    return zip_bytes([(info, b"target")])


ONE = [("a", b"content " * 40)]
STORED, DEFLATED, TAR = zip_bytes(ONE), PACKERS["deflated.zip"](ONE), tar_bytes(ONE)
FAULTS = [
    ("a.zip", STORED.replace(b"content", b"CONTENT", 1), "CRC"),
    ("a.zip", with_entry_field(DEFLATED, 16, "<I", 5), "CRC"),
    ("a.zip", DEFLATED[:31] + b"\xff" * 8 + DEFLATED[39:], "damaged"),
    ("a.zip", with_entry_field(DEFLATED, 24, "<I", 10), "its size"),
    ("a.zip", with_entry_field(STORED, 20, "<I", 330), "its header"),
    ("a.zip", with_entry_field(STORED, 8, "<H", 1), "encrypted"),
    ("a.zip", with_entry_field(STORED, 10, "<H", 9), "Deflate64"),
    ("a.zip", with_entry_field(STORED, 42, "<I", 9999), "list of files is damaged"),
    ("a.zip", symbolic_link(), "is a link"),
    ("a.zip", STORED[:-30], "its end is missing"),
    ("a.zip", zip_bytes([("inner.zip", STORED)])[:-70], "not whole"),
    ("a.zip", STORED[:-18] + b"\2" + STORED[-17:], "split archive"),
    ("a.zip", b"", "not a zip"),
    ("a.tar", TAR[:2048], "truncated"),
    ("a.tar", TAR[:1700], "truncated"),
    ("a.tar", TAR + TAR, "joined together"),
    ("a.tar", TAR[:1030] + b"?" + TAR[1031:], "byte 1,024 is damaged"),
    ("a.tar", gzip.compress(TAR), "TarDataset"),
    ("a.tar", gzip.compress(NOISE[:9000]), "TarDataset"),
    ("a.tar.gz", gzip.compress(TAR), "compressed tar file.*TarDataset"),
    ("a.tgz", gzip.compress(TAR), "compressed tar file.*TarDataset"),
    ("a.7z", b"7z", "repack it as a .zip"),
]


@pytest.mark.parametrize(("name", "data", "message"), FAULTS, ids=[f[2] for f in FAULTS])
async def test_what_cannot_be_read_says_why(name, data, message, place):
    uri = place.put(name, data) + "/a"
    for read in read_bytes, lambda uri: streamed(Reader(), uri):
        with pytest.raises(ArchiveError, match=message) as caught:
            await read(uri)
    assert name in str(pickle.loads(pickle.dumps(caught.value)))


async def test_a_name_that_is_not_there(place):
    root = place.put("a.zip", zip_bytes([("photos/cat/1.jpg", b"")]))
    with pytest.raises(FileNotFoundError, match=r"a\.zip/cat/1\.jpg.*in its folder 'photos'"):
        await read_bytes(f"{root}/cat/1.jpg")
    with pytest.raises(IsADirectoryError):
        await read_bytes(f"{root}/photos/cat")
    with pytest.raises(FileNotFoundError):
        await Reader().list(f"{root}/photo")
    with pytest.raises(FileNotFoundError):
        await read_bytes(root.replace("a.zip", "b.zip") + "/1.jpg")
    with pytest.raises(ArchiveError, match="inside an archive"):
        await read_bytes(place.put("b.zip", zip_bytes([("in.zip", STORED)])) + "/in.zip/a")


@pytest.mark.parametrize("name", ["stored.zip", "deflated.zip", "pax.tar"])
async def test_max_bytes_holds_for_a_file_and_not_for_its_archive(name, place):
    root = place.put(name, PACKERS[name]([("fits", NOISE[:5000]), ("large", bytes(5001))]))
    assert await read_bytes(f"{root}/fits", max_bytes=5000) == NOISE[:5000]
    with pytest.raises(TooLargeError, match="max_bytes=5_000"):
        await read_bytes(f"{root}/large", max_bytes=5000)


async def test_a_bomb_is_not_unpacked_to_disk_either(place):
    uri = place.put("a.zip", PACKERS["deflated.zip"]([("a", bytes(1 << 20))])) + "/a"
    with pytest.raises(TooLargeError):
        await Reader(max_bytes=5000).read_range(uri, 0, 10)


@pytest.mark.parametrize("name", ["stored.zip", "pax.tar"])
async def test_too_many_files_are_refused(name, place, monkeypatch):
    monkeypatch.setattr(directory, "MOST_MEMBERS", 4)
    with pytest.raises(ArchiveError, match="more than 4 files"):
        await read_bytes(place.put(name, PACKERS[name](FILES.items())) + "/top")


def test_offsets_that_start_anew_at_4_gib():
    first, second = zip_bytes([("a", b"1")])[:32], zip_bytes([("x", b"----"), ("b", b"2")])
    entries = zip_bytes([("x", b"----" * 4), ("a", b"1")])
    listed = entries[entries.rindex(b"PK\1\2") : -22] + second[second.rindex(b"PK\1\2") : -22]
    tail = listed + struct.pack("<4s4xHHIIH", b"PK\5\6", 2, 2, len(listed), 100, 0)
    size = (1 << 32) + 100 + len(tail)
    parser = archives.parser_for("a.zip", size)
    found = archives.advance(parser, tail.rjust(len(archives.advance(parser, None)), first[-1:]))
    assert [found.find(name).start for name in "ab"] == [47, (1 << 32) + 35]


async def test_a_folder_may_be_named_like_an_archive(place):
    root = place.put("x.zip/a.txt", b"loose").removesuffix("/a.txt")
    place.put("x.zip/in.tar", TAR)
    for names in ["gone", "a.txt", "a.txt"], ["a.txt", "gone"]:
        reader = Reader()
        reads = (reader.read(f"{root}/{name}") for name in names)
        for name, result in zip(
            names, await asyncio.gather(*reads, return_exceptions=True), strict=True
        ):
            assert isinstance(result, FileNotFoundError) if name == "gone" else result == b"loose"
        assert await reader.read(f"{root}/in.tar/a") == ONE[0][1]


async def test_a_server_that_serves_the_whole_url_is_believed():
    with Server({"x.zip": STORED, "x.zip/a": b"served", "x.zip/b": b"too"}) as server:
        reader = Reader()
        assert [await reader.read(f"{server.url}/x.zip/{n}") for n in "ab"] == [b"served", b"too"]
        assert not server.requests_for("x.zip")


@pytest.mark.parametrize("read", [Reader.read, streamed, lambda r, uri: r.read_range(uri, 0, 9999)])
@pytest.mark.parametrize("order", list(itertools.permutations(["a", "loose", "gone"])))
async def test_no_order_of_reads_hides_the_archive_or_the_folder(order, read):
    with Server({"x.zip": STORED, "x.zip/loose": b"loose"}) as server:
        reader, found = Reader(), {"a": ONE[0][1], "loose": b"loose"}
        for name in 2 * order:
            reading = read(reader, f"{server.url}/x.zip/{name}")
            (result,) = await asyncio.gather(reading, return_exceptions=True)
            assert result == found[name] if name in found else isinstance(result, FileNotFoundError)


@pytest.mark.parametrize("lasts", [False, True])
async def test_a_page_in_the_place_of_a_404_does_not_hide_the_archive(lasts):
    page = status(200, body=b"<html>")
    with Server({"x.zip": STORED, "y.zip/a": b"loose"}) as server:
        server.script("x.zip/a", page)
        server.fault = lambda request: page if lasts and request.name not in server.files else None
        reader = Reader()
        assert await reader.read(f"{server.url}/x.zip/a") == ONE[0][1]
        assert await reader.read(f"{server.url}/y.zip/a") == b"loose"
        server.fault = lambda request: None if request.name == "x.zip" else page
        assert await reader.read(f"{server.url}/x.zip/a") == ONE[0][1]


async def test_a_passing_fault_is_not_taken_for_a_missing_file():
    with Server({"x.zip/a": b"loose", "y.zip": STORED}) as server:
        server.fault = lambda request: status(503) if request.name.endswith("/a") else None
        reader = Reader(retries=0)
        with pytest.raises(OSError, match="503"):
            await reader.read(f"{server.url}/x.zip/a")
        server.fault = lambda request: status(500) if request.name == "y.zip/a" else None
        assert await reader.read(f"{server.url}/x.zip/a") == b"loose"
        assert await reader.read(f"{server.url}/y.zip/a") == ONE[0][1]


async def test_a_signature_for_the_archive_is_kept_and_never_shown(remote):
    remote.put("a.zip", STORED)
    remote.server.fault = lambda r: None if r.target == "/a.zip?sig=SECRET" else status(403)
    assert await read_bytes(join(f"{remote.server.url}/a.zip?sig=SECRET", "a")) == ONE[0][1]
    with pytest.raises(FileNotFoundError) as caught:
        await read_bytes(f"{remote.server.url}/a.zip/b?sig=SECRET")
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("name", ["stored.zip", "deflated.zip", "pax.tar"])
async def test_a_file_takes_one_request_and_the_directory_few(name, remote):
    files = {f"{n}": NOISE[n : n + 3000] for n in range(300)}
    root, reader = remote.put(name, PACKERS[name](files.items())), Reader()
    wanted = list(files)[::10]
    assert await asyncio.gather(*(reader.read(f"{root}/{n}") for n in wanted)) == [
        files[n] for n in wanted
    ]
    asked = {(request.name, request.headers["range"]) for request in remote.server.requests}
    assert len(asked) - len(wanted) <= (12 if name == "pax.tar" else 3)


async def test_the_large_files_of_a_tar_are_skipped(remote, monkeypatch):
    monkeypatch.setattr(archives, "_LONGEST_REMOTE_GAP", 10_000)
    data = tar_bytes((f"{n}", NOISE[:100_000]) for n in range(30))
    assert len(await Reader().list(remote.put("a.tar", data))) == 30
    ranges = {r.headers["range"].removeprefix("bytes=") for r in remote.server.requests}
    assert sum(int(b) - int(a) for a, b in (r.split("-") for r in ranges)) < len(data) / 15


@pytest.mark.parametrize("options", [{"ranges": False}, {"etags": False}])
@pytest.mark.parametrize("name", ["deflated.zip", "pax.tar"])
async def test_a_server_without_ranges_is_asked_for_the_archive_once(name, options):
    with Server({name: PACKERS[name](FILES.items())}, **options) as server:
        reader = Reader()
        for member, content in FILES.items():
            assert await reader.read(join(f"{server.url}/{name}", member)) == content
        with pytest.raises(FileNotFoundError):
            await reader.read(f"{server.url}/{name}/gone")
        assert sum("range" not in request.headers for request in server.requests) == 1


@pytest.mark.parametrize("name", ["stored.zip", "pax.tar"])
async def test_an_archive_that_is_replaced_is_opened_anew(name, place):
    root, reader = place.put(name, PACKERS[name]([("a", b"old a"), ("b", b"old b")])), Reader()
    version = await reader.stat(f"{root}/a")
    assert await reader.read(f"{root}/a") == b"old a"
    place.put(name, PACKERS[name]([("b", b"new b"), ("a", b"new a")]))
    assert await reader.read(f"{root}/a") == b"new a"
    with pytest.raises(SourceChangedError):
        await reader.read_range(f"{root}/a", 0, 2, version=version)
    place.put(name, PACKERS[name]([("added", b"new")]))
    assert await reader.read(f"{root}/added") == b"new"
    (place.folder / name).unlink()
    with pytest.raises(FileNotFoundError):
        await reader.read(f"{root}/added")


@pytest.mark.parametrize("size", [10, len(NOISE)])
@pytest.mark.parametrize("code", [200, 206])
async def test_a_reply_that_is_not_the_range_is_asked_for_again(remote, code, size):
    root, reader = remote.put("a.zip", zip_bytes([("a", b"a"), ("b", b"b")])), Reader()
    assert await reader.read(f"{root}/a") == b"a"
    remote.server.script("a.zip", status(code, body=NOISE[:size]))
    assert await reader.read(f"{root}/b") == b"b"


async def test_a_damaged_archive_is_read_once_and_each_caller_gets_its_own_error(remote):
    root, reader = remote.put("a.tar", TAR[:2048]), Reader()
    errors = await asyncio.gather(
        *(reader.read(f"{root}/{n}") for n in range(5)), return_exceptions=True
    )
    assert {type(error) for error in errors} == {ArchiveError}
    assert len(set(map(id, errors))) == 5
    remote.server.fault = only_versions
    with pytest.raises(ArchiveError):
        await reader.read(f"{root}/a")


async def test_the_directory_goes_with_a_pickled_reader_and_into_the_cache(remote, tmp_path):
    root, reader = remote.put("a.tar", TAR), open_reader(cache=tmp_path / "cache")
    assert await reader.read(f"{root}/a") == ONE[0][1]
    pickled = pickle.dumps(reader.uncached())
    for make in lambda: open_reader(cache=tmp_path / "cache"), lambda: pickle.loads(pickled):
        archives._directories.clear()
        remote.server.fault = only_versions
        assert await make().list(root) == ["a"]
    assert await open_reader(cache=tmp_path / "cache").read(f"{root}/a") == ONE[0][1]
    remote.server.fault = lambda request: None
    remote.put("a.tar", tar_bytes([("a", b"changed")]))
    assert await open_reader(cache=tmp_path / "cache").read(f"{root}/a") == b"changed"


async def test_allow_admits_an_archive_only_where_it_names_the_place(remote, tmp_path):
    uri = remote.put("a.zip", STORED) + "/a"
    assert await read_bytes(uri, allow=remote.server.url) == ONE[0][1]
    assert await read_bytes(tmp_path / "a.zip/a", allow=tmp_path) == ONE[0][1]
    with pytest.raises(FileNotFoundError, match=r"a\.zip/a"):
        await read_bytes(uri, allow="http://", allow_private=True)


def test_a_reader_keeps_a_bounded_number_of_directories(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MOST_BYTES_KEPT", 2000)
    reader = Reader()
    for number in itertools.chain(range(6), range(6)):
        (tmp_path / f"{number}.zip").write_bytes(STORED)
        assert reader.read_local(tmp_path / f"{number}.zip/a") == ONE[0][1]
    assert len(reader._archives._archives) == 2


def test_random_damage_gives_the_right_bytes_or_an_error():
    assert min(archive_fuzz.fuzz(0, lambda done: done < 800)) > 200
