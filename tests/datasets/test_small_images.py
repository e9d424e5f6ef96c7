"""Small JPEGs go through a loader many at a time, and nothing but the speed may show it."""

import asyncio
import itertools
import os
import shutil
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from asyncloader import CsvImageDataset, DataLoader, TableDataset
from asyncloader import fields as F
from asyncloader import transforms as T
from asyncloader.engine.route import Backlog
from asyncloader.engine.thread_stage import ThreadStage
from asyncloader.media.images import small_jpegs
from asyncloader.media.images.small_jpegs import SmallJpegs
from asyncloader.storage import Reader, files
from tests.support.thumbnails import jpegs

COUNT = 400
reads_many = pytest.mark.skipif(sys.platform == "win32", reason="it has no such C library")
TRANSFORMS = {
    "none": None,
    "floats": T.Compose([T.ToTensor(), T.Normalize((0.5,) * 3, (0.2,) * 3)]),
    "padded crop": T.Compose([T.RandomCrop(32, 4), T.RandomHorizontalFlip(), T.ToTensor()]),
    "resized crop": T.Compose([T.RandomResizedCrop(20), T.ColorJitter(0.4, 0.4)]),
}


@pytest.fixture(scope="module", autouse=True)
def kernels():
    small_jpegs.stacking.load()
    if sys.platform != "win32":
        files.many_at_once.load()


@pytest.fixture
def index(tmp_path):
    for number, file in enumerate(jpegs(COUNT)):
        (tmp_path / f"{number}.jpg").write_bytes(file)
    rows = "".join(f"{number}.jpg,{number}\n" for number in range(COUNT))
    (tmp_path / "index.csv").write_text(f"path,label\n{rows}")
    return tmp_path / "index.csv"


@pytest.fixture
def both_ways(monkeypatch):
    """Checks that an epoch's batches are the same either way, and gives the quick way's loader."""

    def compare(dataset, **options):
        decode, counts, epochs = SmallJpegs.decode, [], []

        def counted(self, files):
            counts.append(sum(image is not None for image in decode(self, files)))
            return decode(self, files)

        monkeypatch.setattr(SmallJpegs, "decode", counted)
        for together in False, True:
            monkeypatch.setattr(SmallJpegs, "are_usual", lambda _, answer=together: answer)
            loader = DataLoader(dataset, 48, shuffle=True, seed=1, **options)
            epochs.append(list(loader))
            assert bool(sum(counts)) == together
        np.testing.assert_equal(*epochs)
        return loader

    return compare


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("options", [{}, {"collate_fn": list}], ids=["stacked", "listed"])
def test_batches_are_the_same(index, both_ways, transform, options):
    both_ways(CsvImageDataset(index, index.parent, TRANSFORMS[transform]), **options)


def test_two_images_of_a_sample_stay_together(index, both_ways):
    names = [f"{number}.jpg" for number in range(COUNT)]
    fields = {"a": F.Image("a"), "b": F.Image("b", mode="L")}
    both_ways(TableDataset({"a": names, "b": names[::-1]}, fields, root=index.parent))


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_members_of_an_archive_are_the_same(index, both_ways, kind, tmp_path_factory):
    archive = shutil.make_archive(tmp_path_factory.mktemp("packed") / "all", kind, index.parent)
    packed = both_ways(CsvImageDataset(index, archive)).dataset
    loose = CsvImageDataset(index, index.parent)
    np.testing.assert_equal(list(DataLoader(packed, 48)), list(DataLoader(loose, 48)))


def test_a_cache_counts_each_small_file(index, both_ways, tmp_path):
    loader = both_ways(CsvImageDataset(index, index.parent, cache=tmp_path / "cache"))
    assert loader.stats().cache_misses == COUNT


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_only_the_bad_files_fail(index, both_ways, on_error):
    folder = index.parent
    (folder / "5.jpg").unlink()
    (folder / "77.jpg").write_bytes(b"")
    (folder / "200.jpg").write_bytes((folder / "200.jpg").read_bytes()[:-90] + b"\xff\xd9")
    (folder / "300.jpg").write_bytes(jpegs(1, (400, 400), quality=95)[0])
    loader = both_ways(CsvImageDataset(index, folder, T.Resize((8, 8))), on_error=on_error)
    assert {failure.index for failure in loader.failures} == {5, 77, 200}


def test_the_way_follows_the_latest_files():
    small, (thumbnail,) = SmallJpegs("RGB", None), jpegs(1)
    for _ in range(32):
        assert not small.are_usual()
        assert small.notice(thumbnail) is thumbnail
    assert small.are_usual()
    small.notice(thumbnail + bytes(20_000))
    assert not small.are_usual()


@reads_many
def test_files_are_read_whole_or_left(tmp_path):
    contents = {"é.jpg": b"a" * 99, "large": b"b" * 100, "empty": b"", "last": b"c"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    paths = [str(tmp_path / name) for name in ("", "missing", *contents)]
    assert Reader().read_many_local(paths, 100) == [None, None, b"a" * 99, None, None, b"c"]
    assert Reader(max_bytes=50).read_many_local(paths[2:3]) == [None]
    assert Reader().read_many_local([f"{paths[-1]}\0", paths[-1]]) == [None, None]


def zipped(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content, zipfile.ZIP_DEFLATED if "deflated" in name else None)
    return [f"{path}/{name}" for name in contents]


@reads_many
def test_members_are_read_whole_or_left(tmp_path):
    contents = {"é": b"a" * 99, "deflated": b"b" * 99, "large deflated": b"c" * 100, "empty": b""}
    paths = zipped(tmp_path / "a.zip", contents | {"folder/": b"d", "damaged": b"right"})
    packed = (tmp_path / "a.zip").read_bytes()
    (tmp_path / "a.zip").write_bytes(packed.replace(b"right", b"wrong"))
    paths += [*zipped(tmp_path / "b.zip", {"é": b"other"}), f"{tmp_path}/a.zip/missing"]
    reader = Reader()
    assert [reader.read_local(paths[n]) for n in (0, -2)] == [b"a" * 99, b"other"]
    assert reader.read_many_local(paths, 100) == [b"a" * 99, b"b" * 99, *[None] * 6]
    assert reader.read_many_local(paths[-1:]) == [None]


@reads_many
@pytest.mark.parametrize("change", ["rewritten", "cut", "deleted"])
def test_members_of_an_archive_that_has_changed_are_left(tmp_path, change):
    (folder := tmp_path / "files").mkdir()
    (folder / "a").write_bytes(b"old")
    archive = shutil.make_archive(tmp_path / "all", "tar", folder)  # which has no checksums
    reader, paths = Reader(), [f"{archive}/a"]
    assert [reader.read_local(*paths)] == reader.read_many_local(paths) == [b"old"]
    (folder / "a").write_bytes(b"new")
    os.replace(shutil.make_archive(tmp_path / "next", "tar", folder), archive)
    if change == "cut":
        os.truncate(archive, 512)
    elif change == "deleted":
        os.remove(archive)
    assert reader.read_many_local(paths) == [None]


@reads_many
@pytest.mark.parametrize(("seconds", "is_slow"), [(0.001, False), (0.03, False), (0.6, True)])
def test_one_call_shows_a_slow_disk_but_a_hiccup_does_not(index, monkeypatch, seconds, is_slow):
    monkeypatch.setattr(files, "perf_counter", itertools.count(0, seconds).__next__)
    reader, paths = Reader(), [str(index.parent / f"{number}.jpg") for number in range(128)]
    assert all(reader.read_many_local(paths))
    assert reader.must_await(paths) == is_slow


def test_other_work_is_not_overtaken_by_later_samples(monkeypatch):
    turns, order = [], []
    stage = ThreadStage(Backlog(), SimpleNamespace(submit=turns.append), threads=1, tuned=False)
    together = SimpleNamespace(is_wanted=lambda: True, run=lambda _, works: order.append("decode"))
    decoding, collating = SimpleNamespace(together=together), SimpleNamespace(together=None)
    monkeypatch.setattr(
        "asyncloader.engine.thread_stage.run_plain_steps", lambda *_: order.append("collate")
    )
    for node in [decoding] * 10 + [collating] + [decoding] * 10:
        stage.hand_over((None, 0, node, b""))
    while turns:
        turns.pop()()
    assert order == ["decode", "collate", "decode"]


def test_a_cache_on_a_slow_disk_reads_each_file_once(index, both_ways, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(Reader, "must_await", lambda *_: True)
    monkeypatch.setattr(Reader, "read_many_local", lambda *arguments: calls.append(arguments))
    loader = both_ways(CsvImageDataset(index, index.parent, cache=tmp_path / "cache"))
    assert loader.stats().cache_misses == COUNT
    assert not calls


@reads_many
@pytest.mark.parametrize("at_once", [True, False], ids=["read at once", "read singly"])
async def test_a_timeout_names_the_file_that_is_stuck(index, monkeypatch, at_once):
    monkeypatch.setattr(SmallJpegs, "are_usual", lambda _: True)
    monkeypatch.setattr(files.many_at_once, "is_ready", lambda: at_once)
    content = (stuck := index.parent / "20.jpg").read_bytes()
    stuck.unlink()
    os.mkfifo(stuck)
    loader = DataLoader(CsvImageDataset(index, index.parent), 48, concurrency=1, timeout=1e-4)
    batches = aiter(loader)
    first = asyncio.ensure_future(anext(batches))
    with await asyncio.to_thread(stuck.open, "wb") as pipe:  # so the loader has got as far as this
        await asyncio.gather(first, return_exceptions=True)
        with pytest.raises(TimeoutError, match=r"waiting for index 20 \(.*20\.jpg"):
            await anext(batches)
        pipe.write(content)
    await batches.aclose()
