import asyncio
import gzip
import pickle

import numpy as np
import pytest
from blockbuster import blockbuster_ctx

from asyncloader import CsvImageDataset, DataLoader, TableDataset, fields
from asyncloader.index import IndexFileError, source
from tests.support.images import encoded, picture
from tests.support.server import Server, endless

PICTURES = np.stack([picture(8, 12, seed) for seed in range(3)])
TOKEN = {"Authorization": "Bearer hush"}


@pytest.fixture
def folder(tmp_path):
    for number, pixels in enumerate(PICTURES):
        (tmp_path / f"{number} #.png").write_bytes(encoded(pixels, "PNG"))
    (tmp_path / "index.csv").write_text("path,label\n0 #.png,dog\n1 #.png,cat\n2 #.png,dog\n")
    return tmp_path


async def check(dataset, labels=(1, 0, 1)):
    ((images, found),) = [batch async for batch in DataLoader(dataset, 3)]
    assert np.array_equal(images, PICTURES)
    assert (found.tolist(), found.dtype) == (list(labels), np.int64)


async def test_from_disk(folder, monkeypatch):
    monkeypatch.chdir(folder)
    dataset = CsvImageDataset("index.csv")
    monkeypatch.chdir("/")
    assert (len(dataset), dataset.classes) == (3, ["cat", "dog"])
    await check(dataset)
    await check(pickle.loads(pickle.dumps(dataset)))
    image, label = await dataset[-2]
    assert np.array_equal(image, PICTURES[1])
    assert repr(label) == "0"


async def test_open_does_not_block_the_loop(folder):
    with blockbuster_ctx():
        dataset = await CsvImageDataset.open(folder / "index.csv", mode="L")
    assert (await dataset[0])[0].shape == (8, 12, 1)


async def test_async_transforms_run_on_the_callers_loop(folder):
    loop = asyncio.get_running_loop()

    async def same(value):
        assert asyncio.get_running_loop() is loop
        return value

    await check(CsvImageDataset(folder / "index.csv", None, same, same))
    await check(CsvImageDataset(folder / "index.csv", None, None, same))
    await check(CsvImageDataset(folder / "index.csv", None, same, lambda n: n + 1), (2, 1, 2))


async def test_without_labels_a_sample_is_the_image(folder):
    dataset = CsvImageDataset(folder / "index.csv", label_column=[])
    assert np.array_equal(await anext(aiter(DataLoader(dataset, 3))), PICTURES)


async def test_headers_go_to_img_dir_else_to_the_index(folder):
    def trusted(server):
        return {"authorization" in request.headers for request in server.requests}

    with Server(folder) as first, Server(folder) as second:
        await check(CsvImageDataset(f"{first.url}/index.csv", second.url, headers=TOKEN))
        assert (trusted(first), trusted(second)) == ({False}, {True})
    with Server(folder) as first, Server(folder) as second:
        rows = f"0 #.png,1\n{second.url}/1%20%23.png,0\n2 #.png,1\n"
        (folder / "mixed.csv").write_text(rows)
        await check(await CsvImageDataset.open(f"{first.url}/mixed.csv", headers=TOKEN))
        assert (trusted(first), trusted(second)) == ({True}, {False})


@pytest.mark.parametrize(
    "cell",
    ["{}/0 #.png", "file://{}/0 #.png", "../a.png", "a\\..\\..\\b.png", "C:\\a.png", "C://a"],
)
def test_a_remote_index_cannot_name_local_files(folder, cell):
    files = {"index.csv": f"path\na.png\n{cell.format(folder)}\n".encode()}
    with Server(files) as server, pytest.raises(IndexFileError, match="line 3: a remote index"):
        CsvImageDataset(f"{server.url}/index.csv", folder / "inner")


async def test_a_remote_index_may_use_a_local_img_dir(folder):
    with Server(folder) as server:
        await check(CsvImageDataset(f"{server.url}/index.csv", folder))
        assert len(server.requests) == 1


async def test_an_error_names_the_line_and_the_uri_without_secrets(folder):
    (folder / "1 #.png").write_bytes(b"not an image")
    with Server(folder) as server:
        dataset = CsvImageDataset(f"{server.url}/index.csv?sig=hush")
        with pytest.raises((OSError, ValueError)) as raised:
            await check(dataset)
    notes = "\n".join(raised.value.__notes__)
    assert f"line 3: {server.url}/1%20%23.png" in notes
    assert "hush" not in notes + str(raised.value)


@pytest.mark.parametrize("name", ["large.csv", "packed.csv.gz", "endless.csv"])
def test_a_remote_index_has_a_size_limit(monkeypatch, name):
    monkeypatch.setattr(source, "REMOTE_BYTES", 1000)
    rows = b"a.png,1\n" * 1000
    with Server({"large.csv": rows, "packed.csv.gz": gzip.compress(rows)}) as server:
        server.script("endless.csv", endless)
        with pytest.raises(IndexFileError, match=r"7,999 bytes.*max_bytes="):
            CsvImageDataset(f"{server.url}/{name}", max_bytes=len(rows) - 1)
        if name != "endless.csv":
            assert len(CsvImageDataset(f"{server.url}/{name}", max_bytes=len(rows))) == 1000


async def test_more_remote_indexes_open_at_once_than_there_are_threads(folder):
    with Server(folder) as server:
        opening = [CsvImageDataset.open(f"{server.url}/index.csv") for _ in range(70)]
        datasets = await asyncio.wait_for(asyncio.gather(*opening), 60)
    assert list(map(len, datasets)) == [3] * 70


def test_wrong_arguments_are_named(folder):
    with pytest.raises(TypeError, match="argument 'sep'"):
        CsvImageDataset(folder / "index.csv", sep=";")
    with pytest.raises(TypeError, match=r"a table must be a path, .* not a NoneType"):
        CsvImageDataset(None)


async def test_a_table_in_memory_with_a_template(folder):
    table = {"id": [0, 1, 2], "label": ["dog", "cat", "dog"]}
    dataset = CsvImageDataset(table, folder, path_column="{id} #.png")
    await check(dataset)
    await check(pickle.loads(pickle.dumps(dataset)))
    with Server(folder) as server:
        await check(CsvImageDataset(table, server.url, path_column="{id} #.png"))


@pytest.mark.parametrize(
    ("columns", "field"),
    [
        ({"label": [1.0, None]}, "Numbers(['label'], fill=0)"),
        ({"label": ["cat", ""]}, "Tags('label')"),
        ({"label": ["147 616", "5"]}, "Tags('label')"),
        ({"label": ["3,1", "5"]}, "Tags('label', separator=',')"),
        ({"label": [["a"], ["a", "b"]]}, "Tags('label')"),
        ({"label": ["1" * 30, "2"]}, "Column('label')"),
        ({"mask": ["a.png", "b.png"]}, "Mask('mask')"),
        ({"image": ["a.png", "b.png"]}, "Mask('image')"),
        ({"caption": ["a", "b"], "author": ["c", "d"]}, "Column('caption')"),
        (
            dict.fromkeys(["width", "height", "xmin", "ymin", "xmax", "ymax"], (1, 2)),
            "Boxes(['xmin', 'ymin', 'xmax', 'ymax'])",
        ),
        ({"path": [b"\xff\xd8", b"\xff\xd8"]}, "Image('path')"),
        ({"path": [{"bytes": b"\xff", "path": "a"}] * 2}, "Image('path')"),
    ],
)
def test_a_refusal_shows_the_field_that_solves_it(columns, field):
    table = {"path": ["0.png", "1.png"]} | columns
    with pytest.raises(IndexFileError) as caught:
        CsvImageDataset(table)
    assert str(caught.value).endswith(f"use TableDataset with fields.{field}")
    assert len(TableDataset(table, (eval(f"fields.{field}", {"fields": fields}),))) == 2


async def test_columns_targets_and_subsets(folder):
    dataset = CsvImageDataset(folder / "index.csv", transform=np.negative)
    assert (dataset.targets, dataset.column("label").tolist()) == ([1, 0, 1], ["dog", "cat", "dog"])
    await check(dataset.where(dataset.column("label") != "owl").with_transform(None))
    assert not hasattr(CsvImageDataset(folder / "index.csv", label_column=[]), "targets")
