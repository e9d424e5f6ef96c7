"""file://, hf:// and fsspec's schemes, each through every way of reading."""

import json
import os

import fsspec
import pytest

from asyncloader import (
    CsvImageDataset,
    DataLoader,
    ImageFolder,
    TableDataset,
    TarDataset,
    read_bytes,
)
from asyncloader import fields as F
from asyncloader.cli import main
from asyncloader.index import IndexFileError
from asyncloader.storage import Reader, join
from tests.support.hub import numbered_image, numbers_in, write_hub_set
from tests.support.mock_hub import TOKEN, mock_hub
from tests.support.server import Server
from tests.support.shards import numbered_shards, tar_bytes

IMAGES = {f"photos/{n % 2}/{n} é#%41.png": numbered_image(n) for n in range(6)}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    tables = write_hub_set(tmp_path_factory.mktemp("tables"), files=2, rows=15)
    rows = "".join(f"{name},{n % 2},{n}\n" for n, name in enumerate(IMAGES))
    return {
        **IMAGES,
        **{f"data/{path.name}": path.read_bytes() for path in tables},
        **{f"shards/{name}": shard for name, shard in numbered_shards([3, 4]).items()},
        "shards/photos.tar": tar_bytes(IMAGES.items()),
        "index.csv": f"path,label,id\n{rows}".encode(),
    }


@pytest.fixture
def folder(files, tmp_path):
    for name, content in files.items():
        (path := tmp_path / "my data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "my data"


@pytest.fixture(params=["file", "hf", "memory", "local"])
def root(request, files, folder, loopback, monkeypatch):
    if request.param == "hf":
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        with mock_hub(monkeypatch, {"datasets/private/n": {"v1.0": files}}):
            yield "hf://datasets/private/n@v1.0"
    elif request.param == "memory":
        memory = fsspec.filesystem("memory")
        memory.pipe({f"/set/{name}": content for name, content in files.items()})
        yield "memory://set"
        memory.rm("/set", recursive=True)
    else:
        yield folder.as_uri() if request.param == "file" else f"local://{folder.as_posix()}"


async def numbers(dataset, **options):
    return numbers_in([image async for image, _ in DataLoader(dataset, None, **options)])


async def test_reads_ranges_streams_and_listings(root, files):
    reader, uri, shard = Reader(), f"{root}/shards/1.tar", files["shards/1.tar"]
    assert await read_bytes(uri) == shard
    assert (await reader.stat(uri)).size == len(shard)
    assert await reader.read_range(uri, 500, 900) == shard[500:900]
    assert b"".join([chunk async for chunk in reader.stream(uri)]) == shard
    assert await reader.list(root) == sorted(files)
    assert await reader.list(f"{root}/", recursive=False) == ["index.csv"]
    assert {name: await reader.read(join(root, name)) for name in IMAGES} == IMAGES
    with pytest.raises(FileNotFoundError):
        await read_bytes(f"{root}/absent")


async def test_an_index_a_root_a_template_and_a_folder(root, folder):
    expected = list(range(6))
    assert await numbers(CsvImageDataset(f"{root}/index.csv", label_column="label")) == expected
    fields = F.Image("path"), F.Label("label")
    assert await numbers(TableDataset(folder / "index.csv", fields, root=root)) == expected
    fields = F.Image(f"{root}/{{path}}"), F.Label("label")
    assert await numbers(TableDataset(folder / "index.csv", fields, origin=root)) == expected
    assert await numbers(ImageFolder(f"{root}/photos")) == [0, 2, 4, 1, 3, 5]
    assert await numbers(ImageFolder(f"{root}/shards/photos.tar/photos")) == [0, 2, 4, 1, 3, 5]


async def test_cells(root, folder):
    uris = [(folder / n).as_uri() if "file:" in root else f"{root}/{n}" for n in IMAGES]
    table, origin = {"path": uris, "label": [0] * 6}, root if "local:" in root else None
    dataset = TableDataset(table, (F.Image("path"), F.Label("label")), origin=origin)
    assert await numbers(dataset) == list(range(6))


def built_in_datasets(root, **options):
    return [
        CsvImageDataset(f"{root}/index.csv", label_column="label", **options),
        TableDataset(f"{root}/data/train-*.parquet", (F.Image("image"), F.Column("id")), **options),
        TarDataset(f"{root}/**/[01].tar", **options),
    ]


async def check(datasets, **options):
    images, parquet, shards = datasets
    assert await numbers(images, **options) == list(range(6))
    assert await numbers(parquet, **options) == list(range(30))
    assert sorted([n async for _, n in DataLoader(shards, None, **options)]) == list(range(7))


async def test_globs_of_parquet_and_shards_and_the_cache(root, tmp_path):
    await check(built_in_datasets(root))
    for _ in range(2):
        await check(built_in_datasets(root, cache=tmp_path / "cache"))


@pytest.mark.full
@pytest.mark.parametrize("root", ["file", "hf", "local"], indirect=True)
async def test_workers(root, tmp_path):
    await check(built_in_datasets(root, cache=tmp_path / "cache"), num_workers=1)


@pytest.mark.parametrize(
    ("source", "count"), [("index.csv", 6), ("photos", 6), ("data/*.parquet", 30), ("", 6)]
)
def test_the_command(root, source, count, capsys):
    options = ["--label-column", "label"] if "." in source else []
    assert main(["check", f"{root}/{source}".rstrip("/"), "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == count


@pytest.mark.skipif(os.name == "nt", reason="there, a host names a share")
async def test_a_file_uri_names_this_machine(folder):
    here = (folder / "index.csv").as_uri()
    assert await read_bytes(here.replace("file://", "FILE://localhost")) == await read_bytes(here)
    cells = {"path": ["file://data/a.png", (folder / next(iter(IMAGES))).as_uri()]}
    loader = DataLoader(TableDataset(cells, (F.Image("path"),)), 2, on_error="skip")
    assert [len(images) async for (images,) in loader] == [1]
    with pytest.raises(ValueError, match="followed by an absolute path"):
        await read_bytes("file://data/a.png")


async def test_a_remote_cell_cannot_climb_out_of_a_file_uri(folder):
    (folder / "secret.png").write_bytes(numbered_image(0))
    files = {"a.csv": b"path,label\n%2E%2E/secret,0\n", "b.csv": b"path,label\n../secret,0\n"}
    fields = (F.Image(f"{folder.as_uri()}/photos/{{path}}.png"),)
    with Server(files) as server:
        with pytest.raises(FileNotFoundError):
            await TableDataset(f"{server.url}/a.csv", fields, root=folder)[0]
        with pytest.raises(IndexFileError, match="a remote index cannot name a local file"):
            TableDataset(f"{server.url}/b.csv", fields, root=folder)
