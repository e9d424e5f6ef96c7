"""Sources that name a member of a column of structs, as in the Hub's tables for detection."""

import json
import pickle

import pyarrow as pa
import pyarrow.parquet
import pytest

from asyncloader import CsvImageDataset, TableDataset
from asyncloader import fields as F
from asyncloader import transforms as T
from asyncloader.index import IndexFileError, source
from asyncloader.index.parquet import ParquetFormat
from tests.support.hub import NAMES, numbered_image, numbers_in

BOXES = [[[0, 0, 4, 4], [8, 8, 6, 6]], [], [[2, 2, 3, 3]]]
KINDS = [[3, 0], [], [1]]
OBJECTS = {
    "struct of lists": [{"bbox": b, "category": k} for b, k in zip(BOXES, KINDS, strict=True)],
    "list of structs": [
        [{"bbox": box, "category": kind} for box, kind in zip(b, k, strict=True)]
        for b, k in zip(BOXES, KINDS, strict=True)
    ],
}
FIELDS = {
    "image": F.Image("{about.file.name}.png"),
    "boxes": F.Boxes("objects.bbox", "xywh"),
    "labels": F.Label("objects.category"),
}


def rows_of(objects):
    return [{"about": {"file": {"name": n}}, "objects": one} for n, one in enumerate(objects)]


def as_parquet(rows, folder, features=None):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.Table.from_pylist(rows).replace_schema_metadata(metadata)
    pa.parquet.write_table(table, folder / "table.parquet", row_group_size=2)
    return folder / "table.parquet"


def as_text(text, folder):
    (folder / "table.json").write_text(text)
    return folder / "table.json"


FORMATS = {
    "parquet": as_parquet,
    "arrow": lambda rows, folder: pa.Table.from_pylist(rows),
    "dicts": lambda rows, folder: rows,
    "json": lambda rows, folder: as_text(json.dumps(rows), folder),
    "json lines": lambda rows, folder: as_text("\n".join(map(json.dumps, rows)), folder),
}
every_format = pytest.mark.parametrize("save", FORMATS.values(), ids=FORMATS)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1)  # each line of JSON gets types of its own
    for number in range(3):
        (tmp_path / f"{number}.png").write_bytes(numbered_image(number))
    return tmp_path


@every_format
@pytest.mark.parametrize("objects", OBJECTS.values(), ids=OBJECTS)
async def test_boxes_and_their_labels_come_from_members(folder, save, objects):
    dataset = TableDataset(save(rows_of(objects), folder), FIELDS, root=folder)
    dataset = pickle.loads(pickle.dumps(dataset))
    samples = [await dataset[number] for number in range(3)]
    assert numbers_in(sample["image"] for sample in samples) == [0, 1, 2]
    assert [sample["labels"].tolist() for sample in samples] == KINDS
    assert samples[0]["boxes"].tolist() == [[0, 0, 4, 4], [8, 8, 14, 14]]
    assert dataset.column("about.file.name").tolist() == [0, 1, 2]
    cut = await dataset.with_transform(T.Compose([T.CenterCrop(4), T.SanitizeBoundingBoxes()]))[0]
    assert (cut["boxes"].tolist(), cut["labels"].tolist()) == ([[2, 2, 4, 4]], [0])


@every_format
def test_a_member_that_is_not_there_raises(folder, save):
    table = save(rows_of(OBJECTS["list of structs"]), folder)
    with pytest.raises(IndexFileError, match="no member 'box'; its members are 'bbox', 'category'"):
        TableDataset(table, (F.Boxes("objects.box"),))
    with pytest.raises(IndexFileError, match=r"'object.bbox' matches none"):
        TableDataset(table, (F.Boxes("object.bbox"),))


@every_format
async def test_a_column_with_a_dot_in_its_name_goes_first(folder, save):
    rows = [{"a": {"b": 1, "file": f"{n}.png"}, "a.b": 2} for n in range(2)]
    table = save(rows, folder)
    assert await TableDataset(table, (F.Column("a.b"), F.Column("a")))[0] == (2, rows[0]["a"])
    image, label = await CsvImageDataset(table, folder, path_column="a.file", label_column="a.b")[1]
    assert (numbers_in([image]), label) == ([1], 2)


LABEL = {"_type": "ClassLabel", "names": NAMES}


@pytest.mark.parametrize(
    "feature",
    [
        {"_type": "Sequence", "feature": {"category": LABEL}},
        {"category": {"_type": "List", "feature": LABEL}},
        [{"category": LABEL}],
    ],
)
def test_the_hubs_class_names_are_found_in_a_member(folder, feature):
    table = as_parquet(rows_of(OBJECTS["struct of lists"]), folder, {"objects": feature})
    assert TableDataset(table, FIELDS).classes == NAMES


async def test_a_member_that_holds_files_stays_in_its_parquet_file(folder, monkeypatch):
    def counted(self, columns, read=ParquetFormat.read):
        held.extend(chunk.nbytes for part in read(self, columns).columns for chunk in part)
        return read(self, columns)

    held, images = [], [numbered_image(number, side=200) for number in range(3)]
    monkeypatch.setattr(ParquetFormat, "read", counted)
    rows = [{"left": {"image": {"bytes": image, "path": "a"}, "kind": 5}} for image in images]
    dataset = TableDataset(as_parquet(rows, folder), (F.Image("left.image"), F.Label("left.kind")))
    image, label = await dataset[2]
    assert (numbers_in([image]), label) == ([2], 5)
    assert max(held) < len(images[0])


@pytest.mark.parametrize(
    ("kinds", "classes"),
    [([[2, 0], []], None), ([[2, 0], []], NAMES[::-1]), ([[], []], None)],
)
async def test_tags_take_the_hubs_class_names(folder, kinds, classes):
    features = {"kinds": {"_type": "List", "feature": LABEL}}
    table = as_parquet([{"kinds": own} for own in [*kinds, [1]]], folder, features)
    pa.parquet.write_table(pa.parquet.read_table(table)[:2], table)
    dataset = TableDataset(table, (F.Tags("kinds", classes=classes),))
    assert dataset.classes == (classes or NAMES)
    for row, own in enumerate(kinds):
        named = {NAMES[kind] for kind in own}
        assert (await dataset[row])[0].tolist() == [name in named for name in dataset.classes]


@pytest.mark.parametrize("kind", [-1, len(NAMES)])
def test_a_tag_outside_the_hubs_classes_is_refused(folder, kind):
    features = {"kinds": {"_type": "List", "feature": LABEL}}
    table = as_parquet([{"kinds": [0, 2]}, {"kinds": [kind]}], folder, features)
    with pytest.raises(IndexFileError, match="row 2"):
        TableDataset(table, (F.Tags("kinds"),))


async def test_the_labels_of_boxes_are_renumbered_by_the_hubs_names(folder):
    features = {"objects": [{"category": LABEL}]}
    table = as_parquet(rows_of(OBJECTS["list of structs"]), folder, features)
    labels = F.Label("objects.category", classes=["background", *NAMES])
    assert (await TableDataset(table, (FIELDS["boxes"], labels))[0])[1].tolist() == [4, 1]
    with pytest.raises(IndexFileError, match=r"is a list; .* Tags, .* Boxes"):
        TableDataset(table, (labels,))
