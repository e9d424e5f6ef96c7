"""Datasets whose paths pass through a zip or a tar file."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from asyncloader import CsvImageDataset, DataLoader, ImageFolder, TableDataset
from asyncloader import fields as F
from asyncloader.cli import main
from asyncloader.storage import ArchiveError
from tests.support.archives import PACKERS, zip_bytes
from tests.support.images import encoded, picture
from tests.support.server import Server, status
from tests.support.standard_files import write_files

NAMES = ["cat/1.png", "cat/b/0.png", "cat.x/2.png", "dog/a b.png", "écureuil/4.png"]
IMAGES = {f"train/{name}": encoded(picture(64, 64, n), "PNG") for n, name in enumerate(NAMES)}
INDEX = "path,label\n" + "".join(f"{name},{n}\n" for n, name in enumerate(IMAGES))


def parquet(columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


FILES = IMAGES | {
    "index.csv": INDEX.encode(),
    "parts/0.parquet": parquet({"image": list(IMAGES.values())[:2], "label": [0, 1]}),
    "parts/1.parquet": parquet({"image": list(IMAGES.values())[2:], "label": [2, 3, 4]}),
    "__MACOSX/train/cat/._1.png": b"resource fork",
    "train/__MACOSX/1.png": b"resource fork",
    "train/cat/._1.png": b"resource fork",
    "train/.DS_Store": b"",
}
PIXELS = np.stack([picture(64, 64, n) for n in range(len(NAMES))])


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture(params=["local", "remote"])
def base(request, tmp_path):
    return request.getfixturevalue("server").url if request.param == "remote" else str(tmp_path)


@pytest.fixture(params=["stored.zip", "deflated.zip", "pax.tar"])
def archive(request, base, tmp_path):
    (tmp_path / request.param).write_bytes(PACKERS[request.param](FILES.items()))
    return f"{base}/{request.param}"


def assert_whole(dataset, **options):
    ((images, labels),) = DataLoader(dataset, 9, **options)
    np.testing.assert_array_equal(images, PIXELS)
    assert labels.tolist() == list(range(len(NAMES)))


def test_the_index_the_root_or_each_cell_may_pass_through_it(archive, tmp_path):
    assert_whole(CsvImageDataset(f"{archive}/index.csv"))
    (tmp_path / "outside.csv").write_text(INDEX, "utf-8")
    assert_whole(CsvImageDataset(tmp_path / "outside.csv", archive))
    folder, _, name = archive.rpartition("/")
    table = {"path": [f"{name}/{path}" for path in IMAGES], "n": range(len(NAMES))}
    assert_whole(TableDataset(table, (F.Image("path"), F.Column("n")), root=folder))


def test_parquet_files_in_it(archive):
    table = f"{archive}/parts/*.parquet"
    assert_whole(TableDataset(table, (F.Image("image"), F.Column("label"))))


@pytest.mark.parametrize("pattern", ["a%20b/*.csv", "**/[01].csv"])
def test_a_glob_in_it_keeps_a_urls_query_and_quotes_the_names(server, tmp_path, pattern):
    files = {"a b/0.csv": b"n\n0\n", "a b/1.csv": b"n\n1\n", "2.csv": b"n\n2\n"}
    (tmp_path / "a.zip").write_bytes(zip_bytes(files.items()))
    numbers = TableDataset(f"{server.url}/a.zip/{pattern}?sig=*", [F.Column("n")])
    assert numbers.column("n").tolist() == [0, 1]
    with pytest.raises(FileNotFoundError, match=r"no file matches .*a\.zip/\*\.tsv\?\.\.\."):
        TableDataset(f"{server.url}/a.zip/*.tsv?sig=SECRET", [F.Column("n")])


def test_an_image_folder_is_as_if_it_were_unpacked(archive, tmp_path):
    write_files(tmp_path / "loose", FILES)
    packed, loose = ImageFolder(f"{archive}/train"), ImageFolder(tmp_path / "loose/train")
    assert (packed.classes, packed.targets) == (loose.classes, loose.targets)
    for got, expected in zip(*(next(iter(DataLoader(d, 9))) for d in (packed, loose)), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_an_empty_folder_is_a_class(base, tmp_path):
    image = IMAGES["train/cat/1.png"]
    (tmp_path / "a.zip").write_bytes(
        zip_bytes([("ant/", b""), ("bee/", b""), ("bee/1.png", image)])
    )
    dataset = ImageFolder(f"{base}/a.zip", is_valid_file=lambda _: True, allow_empty=True)
    assert (dataset.classes, dataset.targets) == (["ant", "bee"], [1])


def test_the_folder_that_was_zipped_is_not_taken_for_the_only_class(base, tmp_path):
    (tmp_path / "a.zip").write_bytes(zip_bytes(IMAGES.items()))
    with pytest.raises(ValueError, match=r"pass '.*a\.zip.train', or classes=\['train'\]"):
        ImageFolder(f"{base}/a.zip")
    assert ImageFolder(f"{base}/a.zip", classes=["train"]).targets == [0] * len(NAMES)


def test_a_compressed_tar_is_refused_by_name(base, tmp_path):
    (tmp_path / "a.tar.gz").write_bytes(b"")
    with pytest.raises(ArchiveError, match="TarDataset"):
        ImageFolder(f"{base}/a.tar.gz")


def test_a_damaged_file_fails_alone(base, tmp_path):
    data = bytearray(zip_bytes(FILES.items()))
    data[100] ^= 1
    (tmp_path / "a.zip").write_bytes(data)
    loader = DataLoader(CsvImageDataset(f"{base}/a.zip/index.csv"), 9, on_error="skip")
    assert [labels.tolist() for _, labels in loader] == [[1, 2, 3, 4]]
    assert [(index, type(error)) for index, error in loader.failures] == [(0, ArchiveError)]


def test_the_cache_keeps_the_pixels_until_the_archive_changes(base, tmp_path):
    def load():
        loader = DataLoader(CsvImageDataset(f"{base}/a.zip/index.csv", cache=tmp_path / "cache"), 9)
        ((images, _),) = loader
        return images, loader.stats().cache_hits

    (tmp_path / "a.zip").write_bytes(zip_bytes(FILES.items()))
    for expected_hits in 0, len(NAMES):
        images, hits = load()
        np.testing.assert_array_equal(images, PIXELS)
        assert hits == expected_hits
    swapped = dict(zip(IMAGES, reversed(IMAGES.values()), strict=True))
    (tmp_path / "a.zip").write_bytes(zip_bytes((FILES | swapped).items(), comment=b"new"))
    np.testing.assert_array_equal(load()[0], PIXELS[::-1])


def test_a_slow_disk_gives_the_same(tmp_path, monkeypatch):
    (tmp_path / "a.zip").write_bytes(zip_bytes(FILES.items()))
    dataset = CsvImageDataset(tmp_path / "a.zip/index.csv")
    monkeypatch.setattr(dataset.reader, "must_await", lambda uris: True)
    assert_whole(dataset)


def test_workers_do_not_walk_a_remote_tar_again(server, tmp_path):
    (tmp_path / "a.tar").write_bytes(PACKERS["pax.tar"](FILES.items()))
    (tmp_path / "index.csv").write_text(INDEX, "utf-8")
    dataset = CsvImageDataset(tmp_path / "index.csv", f"{server.url}/a.tar")
    walk = {request.headers["range"] for request in server.requests} - {"bytes=0-0"}
    assert walk
    server.fault = lambda request: status(400) if request.headers["range"] in walk else None
    assert_whole(dataset, num_workers=1)


@pytest.mark.parametrize("inside", ["index.csv", "train"])
def test_the_command_checks_it(inside, archive, tmp_path, capsys):
    assert main(["check", f"{archive}/{inside}", "--json"]) == 0
    assert f'"samples": {len(NAMES)}' in capsys.readouterr().out


@pytest.mark.parametrize("inside", ["index.csv", "train"])
def test_the_commands_clean_index_leads_back_into_it(inside, base, tmp_path):
    (tmp_path / "a.zip").write_bytes(zip_bytes((FILES | {"train/cat/1.png": b"cut"}).items()))
    main(["check", f"{base}/a.zip/{inside}", "--clean", str(tmp_path / "clean.csv")])
    ((images, _),) = DataLoader(CsvImageDataset(tmp_path / "clean.csv"), 9)
    np.testing.assert_array_equal(images, PIXELS[1:])


@pytest.mark.full
def test_an_archive_and_a_folder_of_that_name_in_a_bucket(tmp_path):
    from tests.support.buckets import seaweedfs

    with seaweedfs(tmp_path) as store:
        store.put({"a.zip": zip_bytes(FILES.items())} | {f"b.zip/{k}": v for k, v in FILES.items()})
        for name in "a.zip", "b.zip":
            options = {"storage_options": store.options}
            assert_whole(CsvImageDataset(f"{store.uri}/{name}/index.csv", **options))
            assert len(ImageFolder(f"{store.uri}/{name}/train", **options)) == len(NAMES)
