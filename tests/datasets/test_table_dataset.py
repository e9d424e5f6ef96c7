import collections
import io
import pickle
import random

import numpy as np
import pytest
from PIL import Image, ImageOps

from asyncloader import (
    ConcatDataset,
    DataLoader,
    TableDataset,
    concat_collate,
    pad_collate,
    random_split,
)
from asyncloader import fields as F
from asyncloader import transforms as T
from asyncloader.index import IndexFileError
from asyncloader.transforms.pipeline import ImagePipeline
from tests.support.images import encoded, picture
from tests.support.loading import plain
from tests.support.server import Server

COUNT = 6
PIXELS = np.stack([picture(12, 16, seed) for seed in range(COUNT)])
MASKS = PIXELS[..., 0] // 64
FIELDS = {"image": F.Image("{id}.png"), "mask": F.Mask("{id}-mask.png"), "id": F.Column("id")}
CORNERS = ["x0", "y0", "x1", "y1"]
AUGMENT = T.Compose([T.RandomResizedCrop(8), T.RandomHorizontalFlip(), T.ToTensor()])


@pytest.fixture
def table(tmp_path):
    for n in range(COUNT):
        (tmp_path / f"{n}.png").write_bytes(encoded(PIXELS[n], "PNG"))
        (tmp_path / f"{n}-mask.png").write_bytes(encoded(MASKS[n], "PNG"))
    rows = "".join(f"{n},{'ab'[n % 2]},{n % 3}\n" for n in range(COUNT))
    (tmp_path / "t.csv").write_text("id,kind,fold\n" + rows)
    return tmp_path / "t.csv"


def whole(dataset, **options):
    (batch,) = DataLoader(dataset, len(dataset), seed=0, **options)
    return batch


def check(dataset, **options):
    batch = whole(dataset, **options)
    assert plain(batch) == plain({"image": PIXELS, "mask": MASKS, "id": np.arange(COUNT)})
    assert {type(value) for value in batch.values()} == {np.ndarray}


def notes(dataset):
    with pytest.raises((OSError, ValueError)) as caught:
        whole(dataset)
    return "\n".join([str(caught.value), *caught.value.__notes__])


async def test_a_sample_has_the_form_of_the_fields(table):
    check(TableDataset(table, FIELDS))
    check(pickle.loads(pickle.dumps(await TableDataset.open(table, FIELDS))))
    image, label = await TableDataset(table, (F.Image("{0}.png", "L"), F.Label(1)))[-1]
    assert (image.shape, label) == ((12, 16, 1), 1)
    Pair = collections.namedtuple("Pair", "image label")
    assert (await TableDataset(table, Pair(FIELDS["image"], F.Label("kind")))[1]).label == 1


@pytest.mark.parametrize("fields", [F.Image("a"), {}, {"image": "path"}, (F.Image,)])
def test_fields_must_be_fields(table, fields):
    with pytest.raises(TypeError, match=r"fields.Image\("):
        TableDataset(table, fields)


@pytest.mark.parametrize("concurrency", [None, 1, 3])
def test_a_samples_files_are_read_together_within_the_concurrency(table, concurrency):
    with Server(table.parent, latency=0.01) as server:
        dataset = TableDataset(table, FIELDS, root=server.url)
        check(dataset, concurrency=concurrency)
        assert server.most_in_flight <= (concurrency or 2 * COUNT)
        server.most_in_flight = 0
        whole(dataset.where(dataset.column("id") == 0), concurrency=concurrency)
        assert server.most_in_flight == min(concurrency or 2, 2)


def test_cells_may_hold_their_files(table):
    files = [encoded(pixels, "PNG") for pixels in PIXELS]
    held = [{"bytes": data, "path": "elsewhere.png"} for data in files]
    named = [{"bytes": None, "path": f"{n}.png"} for n in range(COUNT)]
    mixed = [(held if n % 3 else named)[n] for n in range(COUNT)]
    with Server(table.parent) as server:
        for cells in (files, held, named, mixed):
            for root in (table.parent, server.url):
                rows = {"id": range(COUNT), "photo": cells}
                dataset = TableDataset(rows, FIELDS | {"image": F.Image("photo")}, root=root)
                check(dataset)
                assert DataLoader(dataset).state_dict()
    assert "row 1: the 'photo' cell is empty" in notes(
        TableDataset({"photo": [files[0], None]}, (F.Image("photo"),))
    )


@pytest.mark.parametrize("later", [[], [lambda sample: sample]])
def test_one_image_is_decoded_for_its_transform(table, monkeypatch, later):
    calls, from_bytes = [], ImagePipeline.from_bytes
    monkeypatch.setattr(ImagePipeline, "from_bytes", lambda *a: calls.append(1) or from_bytes(*a))
    transform = T.Compose([AUGMENT, *later])
    alone = whole(TableDataset(table, {"id": FIELDS["id"], "image": FIELDS["image"]}, transform))
    assert len(calls) == COUNT
    assert np.array_equal(alone["image"], whole(TableDataset(table, FIELDS, transform))["image"])


def test_one_draw_serves_every_image(table):
    fields = {"left": FIELDS["image"], "right": FIELDS["image"]}
    batch = whole(TableDataset(table, fields, AUGMENT))
    assert batch["left"].shape == (COUNT, 3, 8, 8)
    assert np.array_equal(batch["left"], batch["right"])


def test_views_are_whole_samples(table):
    fields = {"image": FIELDS["image"], "id": FIELDS["id"]}
    first, second = whole(TableDataset(table, fields, T.Views([AUGMENT, T.Resize((4, 4))])))
    assert (first["image"].shape[1:], second["image"].shape[1:]) == ((3, 8, 8), (4, 4, 3))


def test_a_users_transform_gets_the_whole_sample(table):
    async def shifted(sample):
        return sample | {"mask": sample["mask"] + 1}

    dataset = TableDataset(table, FIELDS, T.Compose([shifted, T.RandomHorizontalFlip(1)]))
    assert np.array_equal(whole(dataset)["mask"], MASKS[..., ::-1] + 1)


def test_errors_name_the_line_and_the_field(table):
    (table.parent / "2-mask.png").write_bytes(b"not a mask")
    with Server(table.parent) as server:
        for root in (None, server.url):
            said = notes(TableDataset(table, FIELDS, root=root))
            assert "in the field 'mask'" in said
            assert "t.csv, line 4: " in said
            assert "in the field 'x'" in notes(
                TableDataset(table, {"x": F.File("{id}.wav"), "y": FIELDS["image"]}, root=root)
            )
    assert "line 4: field 'x' " in notes(TableDataset(table, {"x": F.Image("{id}-mask.png")}))


def test_a_damaged_photo_beside_others_is_named(tmp_path):
    photo = encoded(picture(320, 480), quality=95)
    fields = {"left": F.Image("a"), "right": F.Image("b")}
    said = notes(TableDataset({"a": [photo], "b": [photo[:-5000]]}, fields, AUGMENT))
    assert ("in the field 'right'" in said, "in the field 'left'" in said) == (True, False)


@pytest.mark.parametrize("transform", [None, AUGMENT])
def test_a_mask_of_another_size_is_an_error(table, transform):
    (table.parent / "2-mask.png").write_bytes(encoded(MASKS[2][::2, ::2], "PNG"))
    said = notes(TableDataset(table, FIELDS, transform))
    assert all(part in said for part in ("['mask']", "(6, 8)", "(12, 16)", "line 4"))


class Size(F.Field):
    def decode(self, data):
        return len(data), random.random()


def test_a_users_field_is_overlapped_cached_and_seeded(table):
    sizes = [(table.parent / f"{n}.png").stat().st_size for n in range(COUNT)]
    with Server(table.parent, latency=0.01) as server:
        fields = Size("{id}.png"), F.File("{id}-mask.png")
        dataset = TableDataset(table, fields, root=server.url, cache=table.parent / "cache")
        (found, draws), masks = whole(dataset)
        assert (found.tolist(), masks[0]) == (sizes, encoded(MASKS[0], "PNG"))
        assert whole(dataset)[0][1].tolist() == draws.tolist()
        assert (len(server.requests), server.most_in_flight > 2) == (2 * COUNT, True)


def test_a_users_decoder_may_give_an_image_or_a_mask(table):
    class Doubled(F.Mask):
        async def decode(self, data):
            return super().decode(data) * 2

    def opened(data):
        return Image.open(io.BytesIO(data))

    fields = F.File("{id}.png", opened, kind="image"), Doubled("{id}-mask.png")
    images, masks = whole(TableDataset(table, fields, T.RandomVerticalFlip(1)))
    assert plain((images, masks)) == plain((PIXELS[:, ::-1], MASKS[:, ::-1] * 2))
    (images,) = whole(TableDataset(table, fields[:1], T.RandomVerticalFlip(1)))
    assert np.array_equal(images, PIXELS[:, ::-1])
    with pytest.raises(ValueError, match="needs a field that is an image"):
        TableDataset(table, (F.File("{id}.png", opened),), T.Resize(4))


BOXES = "file,x0,y0,x1,y1,label,fold\n1.png,1,2,5,6,cat,0\n0.png,,,,,,1\n2.png,0,0,3,3,cat,1\n"
BOXES += "1.png,9,2,15,6,dog,0\n"
DETECTION = {"image": F.Image("file"), "boxes": F.Boxes(CORNERS), "kinds": F.Label("label")}


def test_rows_are_grouped_by_first_appearance(table):
    table.write_text(BOXES)
    dataset = TableDataset(table, DETECTION | {"names": F.Column("label")}, group_by="file")
    assert (dataset.classes, plain(dataset.targets)) == (["cat", "dog"], [[0, 1], [], [0]])
    assert dataset.column("fold").tolist() == [0, 1, 1]
    batch = whole(dataset, collate_fn=concat_collate)
    assert plain(batch["boxes"]) == ([[1, 2, 5, 6], [9, 2, 15, 6], [0, 0, 3, 3]], [2, 0, 1])
    assert (plain(batch["kinds"][0]), batch["names"]) == ([0, 1, 0], [["cat", "dog"], [], ["cat"]])
    batch = whole(dataset, collate_fn=pad_collate)
    assert np.array_equal(batch["image"][0], PIXELS[[1, 0, 2]])
    assert batch["boxes"][0].shape == (3, 2, 4)
    (table.parent / "2.png").unlink()
    assert "line 4" in notes(dataset)


def test_a_table_may_have_no_box_at_all(table):
    table.write_text("file,x0,y0,x1,y1,label\n0.png,,,,,\n")
    fields = DETECTION | {"tags": F.Tags("label", classes=["a"]), "n": F.Numbers(["x0"])}
    (sample,) = DataLoader(TableDataset(table, fields, AUGMENT, group_by="file"), None)
    assert [sample[key].shape for key in list(fields)[1:]] == [(0, 4), (0,), (0, 1), (0, 1)]


def test_a_dropped_box_takes_its_rows_entries_along(table):
    table.write_text(BOXES)
    steps = T.Compose([T.CenterCrop((12, 4)), T.SanitizeBoundingBoxes()])
    dataset = TableDataset(table, DETECTION | {"names": F.Column("label")}, steps, group_by="file")
    sample = next(iter(DataLoader(dataset, None)))
    assert plain([sample[key] for key in ("boxes", "kinds", "names")]) == [
        [[3, 2, 4, 6]],
        [1],
        ["dog"],
    ]


def test_what_a_sample_has_once_must_agree_in_its_rows(table):
    table.write_text(BOXES)
    with pytest.raises(IndexFileError, match=r"line 5: the 'label' cell 'dog' differs"):
        TableDataset(table, DETECTION, group_by="file").column("label")
    with pytest.raises(IndexFileError, match=r"line 4: .* same 'fold'.*field 'image'"):
        TableDataset(table, DETECTION, group_by="fold")
    table.write_text(BOXES.replace("dog", ""))
    with pytest.raises(IndexFileError, match=r"line 5: the 'label' cell is empty"):
        TableDataset(table, DETECTION, group_by="file")


def marked_photo(folder, orientation, frame, size=(320, 480)):
    """A photo with a white rectangle, and a table with its mask and its box in that frame."""
    mask = np.zeros(size, np.uint8)
    mask[32:128, 64:224] = 1
    noise = picture(*size) // 8
    photo = encoded(noise + mask[..., None] * 220, orientation=orientation, quality=95)
    (folder / "a.jpg").write_bytes(photo)
    if frame == "upright":
        tagged = Image.open(io.BytesIO(encoded(mask, "PNG", orientation=orientation)))
        mask = np.asarray(ImageOps.exif_transpose(tagged))
    (folder / "a.png").write_bytes(encoded(mask, "PNG"))
    return {name: [int(side)] for name, side in zip(CORNERS, extent(mask), strict=True)} | {
        "id": ["a"]
    }


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.parametrize("frame", ["stored", "upright"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_annotations_stay_on_a_turned_photo_at_any_scale(tmp_path, orientation, frame):
    rows = marked_photo(tmp_path, orientation, frame)
    height, width = (480, 320) if frame == "upright" and orientation > 4 else (320, 480)
    sides = zip(CORNERS, [width, height] * 2, strict=True)
    rows |= {f"{name}/": [rows[name][0] / side] for name, side in sides}
    fields = (
        F.Image("{id}.jpg"),
        F.Mask("{id}.png", frame=frame),
        F.Boxes(CORNERS, frame=frame),
        F.Boxes([f"{name}/" for name in CORNERS], normalized=True, frame=frame),
    )
    for transform in (None, T.Compose([T.Resize(20), T.RandomHorizontalFlip(1)])):
        for cache in (None, tmp_path / "cache", tmp_path / "cache"):
            dataset = TableDataset(rows, fields, transform, root=tmp_path, cache=cache)
            ((image, mask, boxes, from_fractions),) = DataLoader(dataset, None)
            assert np.array_equal(image[..., 0] > 128, mask)
            np.testing.assert_allclose([*boxes, *from_fractions], [extent(mask)] * 2, atol=1e-3)


@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_the_frame_is_asked_for_unless_a_size_tells(tmp_path, frame):
    image, mask = F.Image("{id}.jpg"), F.Mask("{id}.png")
    rows = marked_photo(tmp_path, 6, frame)
    pixels, classes = whole(TableDataset(rows, (image, mask), root=tmp_path))
    assert np.array_equal(pixels[..., 0] > 128, classes)
    assert 'frame="stored"' in notes(TableDataset(rows, (image, F.Boxes(CORNERS)), root=tmp_path))
    rows = marked_photo(tmp_path, 3, "stored")
    assert 'frame="stored"' in notes(TableDataset(rows, (image, mask), root=tmp_path))
    as_stored = F.Image("{id}.jpg", apply_exif=False)
    pixels, classes = whole(TableDataset(rows, (as_stored, mask), root=tmp_path))
    assert np.array_equal(pixels[..., 0] > 128, classes)
    with pytest.raises(ValueError, match="apply_exif=False"):
        TableDataset(rows, (as_stored, F.Mask("{id}.png", frame="upright")))


def test_workers_and_a_resume_give_the_same_batches(table):
    def loader(source=table, **options):
        dataset = TableDataset(source, FIELDS | {"size": Size("{id}.png")}, AUGMENT)
        return DataLoader(dataset, 2, shuffle=True, seed=1, **options)

    expected = list(map(plain, loader()))
    assert list(map(plain, loader(num_workers=1))) == expected
    with loader() as first:
        next(iter(first))
        state = first.state_dict()
    second = loader()
    second.load_state_dict(state)
    assert list(map(plain, second)) == expected[1:]
    table.write_text(table.read_text().replace("5,b", "4,b"))
    with pytest.raises(ValueError, match="dataset"):
        loader().load_state_dict(state)


def test_columns_targets_and_subsets(table):
    dataset = TableDataset(table, FIELDS | {"kind": F.Label("kind")}, AUGMENT)
    val = dataset.where(dataset.column("fold") == 0).with_transform(None)
    assert (val.column("kind").tolist(), val.targets, val.classes) == (
        ["a", "b"],
        [0, 1],
        ["a", "b"],
    )
    assert np.array_equal(whole(val)["image"], PIXELS[[0, 3]])
    assert whole(dataset)["image"].shape == (COUNT, 3, 8, 8)
    assert ConcatDataset([val, dataset]).column("id").tolist() == [0, 3, *range(COUNT)]
    assert f"of 6 samples, table='{table}', fields={{'image': Image('{{id}}.png')" in repr(val)


def test_several_labels(table):
    dataset = TableDataset(table, {"a": F.Label("kind"), "b": F.Label("fold", [2, 1, 0])})
    assert dataset.classes == {"a": ["a", "b"], "b": [2, 1, 0]}
    assert not hasattr(dataset, "targets")
    with pytest.raises(ValueError, match="classes differ"):
        dataset + TableDataset(table, {"a": F.Label("kind"), "b": F.Label("fold", [0, 1, 2])})


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("axis", [0, -1])
def test_a_users_mask_is_turned_whichever_axes_it_has(tmp_path, orientation, axis):
    def decode(data):
        return np.stack([np.asarray(Image.open(io.BytesIO(data)))] * 3, axis)

    def dataset(frame):
        mask = F.File("{id}.png", decode, kind="mask", frame=frame)
        return TableDataset(rows, (F.Image("{id}.jpg"), mask), root=tmp_path)

    rows = marked_photo(tmp_path, orientation, "stored")
    ((pixels, masks),) = DataLoader(dataset("stored" if orientation == 3 else None), None)
    assert np.array_equal(pixels[..., 0] > 128, masks.take(0, axis))
    if orientation == 3:
        assert 'frame="stored"' in notes(dataset(None))


LISTED = """file,boxes,kinds,area,sky,vector
1.png,"[[1, 2, 5, 6], [9, 2, 15, 6]]","['dog', 'cat']","[16.5, 24]","[a, b]","[1, 2]"
0.png,[],[],[],[],"[3, 4]"
"""
LISTED_FIELDS = {
    "image": F.Image("file"),
    "boxes": F.Boxes("boxes"),
    "kinds": F.Label("kinds"),
    "names": F.Column("kinds"),
    "area": F.Numbers("area"),
    "sky": F.Tags("sky"),
    "vector": F.Numbers("vector"),
}


def test_lists_beside_listed_boxes_lose_their_entries_with_the_boxes(table):
    table.write_text(LISTED)
    steps = T.Compose([T.CenterCrop((12, 4)), T.SanitizeBoundingBoxes()])
    dataset = TableDataset(table, LISTED_FIELDS, steps)
    some, none = (plain(list(sample.values())[1:]) for sample in DataLoader(dataset, None))
    assert some == [[[3, 2, 4, 6]], [0], ["cat"], [24], [1, 1], [1, 2]]
    assert none == [[], [], [], [], [0, 0], [3, 4]]
    assert dataset.classes["kinds"] == ["cat", "dog"]


def test_a_split_may_list_no_box_at_all():
    fields = F.Boxes("boxes"), F.Label("kinds", ["cat"])
    (sample,) = DataLoader(TableDataset({"boxes": [[]], "kinds": [[]]}, fields), None)
    assert [value.shape for value in sample] == [(0, 4), (0,)]


def test_listed_boxes_must_line_up_with_their_labels(table):
    table.write_text(LISTED.replace("'dog', ", ""))
    with pytest.raises(IndexFileError, match=r"line 2: .*one label for each box.*'kinds'"):
        TableDataset(table, LISTED_FIELDS)
    with pytest.raises(IndexFileError, match=r"line 2: .*leave out group_by"):
        TableDataset(table, LISTED_FIELDS, group_by="file")


def test_two_fields_of_boxes_must_have_the_same_rows():
    rows = {"id": [0, 0], "head": [None, [2, 2, 4, 4]], "body": [[1, 1, 5, 5], [2, 2, 9, 9]]}
    with pytest.raises(IndexFileError, match=r"row 0: .* not line up .* field 'head'"):
        TableDataset(rows, {"head": F.Boxes("head"), "body": F.Boxes("body")}, group_by="id")


def test_a_split_names_the_argument_that_has_a_label_for_each_box():
    dataset = TableDataset({"id": [0, 0, 1], "kind": [1, 2, 1]}, (F.Label("kind"),), group_by="id")
    with pytest.raises(ValueError, match="stratify takes one value for each sample"):
        random_split(dataset, [1, 1], seed=0, stratify=dataset.targets)


@pytest.mark.full
def test_torchvisions_sanitizer_drops_a_box_from_every_field(table):
    from torchvision.transforms import v2

    rows = {"id": [0, 0], "box": [[0, 0, 2, 2], [7, 5, 9, 7]], "kind": ["cat", "dog"], "n": [3, 4]}
    fields = {"image": FIELDS["image"], "boxes": F.Boxes("box"), "labels": F.Label("kind")}
    fields |= {"names": F.Column("kind"), "sizes": F.Numbers(["n", "n"])}
    steps = v2.Compose([v2.ToImage(), v2.CenterCrop(4), v2.SanitizeBoundingBoxes()])
    dataset = TableDataset(rows, fields, steps, root=table.parent, group_by="id")
    (sample,) = DataLoader(dataset, None)
    assert (sample["labels"].tolist(), sample["names"]) == ([1], ["dog"])
    assert (sample["boxes"].tolist(), sample["sizes"].tolist()) == ([[1, 1, 3, 3]], [[4, 4]])


@pytest.mark.parametrize("other", [[1.5], np.array([2**63 + 1], np.uint64)])
def test_long_ids_stay_whole_in_a_column_of_several_tables(other):
    first, second = (TableDataset({"id": ids}, (F.Column("id"),)) for ids in ([2**60 + 1], other))
    assert (first + second).column("id").tolist() == [2**60 + 1, *np.asarray(other).tolist()]
