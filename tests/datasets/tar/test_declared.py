import gzip
import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

from asyncloader import DataLoader, TableDataset, TarDataset, decode_image
from asyncloader import fields as F
from asyncloader import transforms as T
from tests.support.images import all_that_is_said, encoded, picture
from tests.support.shards import collect, tar_bytes
from tests.support.videos import encode, moving_picture

IDS = (np.arange(40 * 60).reshape(40, 60) // 7 % 5 * 3).astype(np.uint8)
PHOTO = encoded(picture(40, 60))
AUGMENT = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToTensor()])


def saved(image, format="PNG"):
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


def with_palette(format="PNG"):
    image = Image.fromarray(IDS)
    image.putpalette(bytes(range(255, 0, -1)))
    return saved(image, format)


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


WIDE_IDS = IDS.astype(np.uint16) * 1000
MASKS = {
    "seg.png": (with_palette(), IDS),
    "ids.png": (saved(Image.fromarray(WIDE_IDS)), WIDE_IDS),
    "ids.tif": (saved(Image.fromarray(WIDE_IDS), "TIFF"), WIDE_IDS),
    "seg.bmp": (with_palette("BMP"), IDS),
    "seg.png.gz": (gzip.compress(with_palette()), IDS),
}


@pytest.fixture
def shard(tmp_path):
    def shard(files, count=1):
        members = [(f"{n}.{name}", data) for n in range(count) for name, data in files.items()]
        (tmp_path / "a.tar").write_bytes(tar_bytes(members))
        return tmp_path / "a.tar"

    return shard


@pytest.mark.parametrize("name", MASKS)
async def test_a_mask_keeps_its_numbers_and_an_undeclared_one_is_refused(shard, name):
    content, ids = MASKS[name]
    path = shard({"jpg": PHOTO, name: content})
    ((image, mask),) = await collect(TarDataset(path, fields=["jpg", F.Mask(name)]))
    np.testing.assert_array_equal(image, decode_image(PHOTO))
    np.testing.assert_array_equal(mask, ids, strict=True)
    for fields in ["jpg", name], [name, "jpg"], {"image": F.Image("jpg"), "mask": name}:
        with pytest.raises(ValueError, match=r"fields=, with fields\.Mask\("):
            await collect(TarDataset(path, fields=fields))


@pytest.mark.parametrize(
    "options",
    [
        {"fields": ["png", "cls"]},
        {"fields": ["png", "seg.png"], "decoders": {"seg.png": len}},
        {"fields": ["png", "jpg"], "decoders": {"png": decode_image}},
        {"fields": ["png", F.Mask("seg.png")]},
        {"fields": [F.Image("png"), F.Image("jpg")]},
    ],
    ids=str,
)
async def test_a_picture_with_a_palette_is_rgb_where_nothing_is_in_doubt(shard, options):
    path = shard({"png": with_palette(), "seg.png": with_palette(), "jpg": PHOTO, "cls": b"1"})
    ((image, _),) = await collect(TarDataset(path, **options))
    np.testing.assert_array_equal(image, decode_image(with_palette()))


async def test_one_draw_moves_the_image_and_the_mask_and_blends_no_class(shard):
    grey = encoded(np.dstack([IDS] * 3), "PNG")
    crop = T.Compose([T.RandomCrop(16), T.RandomHorizontalFlip()])
    path, fields = shard({"png": grey, "seg.png": with_palette()}, 8), ["png", F.Mask("seg.png")]
    dataset = TarDataset(path, crop, fields=fields)
    ((images, masks),) = await collect(DataLoader(dataset, 8, seed=0, output="numpy"))
    np.testing.assert_array_equal(images[..., 0], masks)
    assert len({mask.tobytes() for mask in masks}) > 1
    dataset = pickle.loads(pickle.dumps(TarDataset(path, AUGMENT, fields=fields)))
    ((_, masks),) = await collect(DataLoader(dataset, 8, seed=0, output="numpy"))
    assert set(np.unique(masks)) == set(np.unique(IDS))


async def test_a_sample_is_what_a_table_makes_of_the_same_files_and_cells(shard):
    cells = {"cls": "dog", "tags": "b c", "size.json": [1.5, 2], "box.json": [[2, 3, 20, 30]]}
    files = {"jpg": PHOTO, "seg.png": with_palette(), "bin": b"abc"}
    fields = {
        "image": F.Image("jpg", "L"),
        "mask": F.Mask("seg.png"),
        "length": F.File("bin", len),
        "label": F.Label("cls", ["cat", "dog"]),
        "tags": F.Tags("tags", classes=list("abc")),
        "size": F.Numbers("size.json"),
        "boxes": F.Boxes("box.json", "xywh"),
        "name": F.Column("__key__"),
    }
    transform = T.Compose([T.Resize((20, 20)), T.RandomHorizontalFlip(1), T.ToTensor()])
    table = TableDataset([files | cells | {"__key__": "0"}], fields, transform)
    written = {k: (v if isinstance(v, str) else json.dumps(v)).encode() for k, v in cells.items()}
    shards = TarDataset(shard(files | written), transform, fields=fields)
    ((sample,), expected) = await collect(shards), await table[0]
    assert list(sample) == list(expected)
    for key in fields:
        np.testing.assert_array_equal(sample[key], expected[key], strict=True)
    assert shards.classes == table.classes


@pytest.mark.parametrize(
    ("boxes", "labels", "kept"),
    [([[0, 0, 4, 4], [25, 15, 35, 25]], ["cat", "dog"], [1]), ([], [], [])],
)
async def test_labels_go_with_their_boxes(shard, boxes, labels, kept):
    files = {"jpg": PHOTO, "box.npy": as_npy(boxes), "json": json.dumps(labels).encode()}
    fields = "jpg", F.Boxes("box.npy"), F.Label("json", ["cat", "dog"])
    transform = T.Compose([T.CenterCrop(20), T.SanitizeBoundingBoxes()])
    ((_, found, numbers),) = await collect(TarDataset(shard(files), transform, fields=fields))
    assert (found.tolist(), numbers.tolist()) == ([[5, 5, 15, 15]] * len(kept), kept)


async def test_one_fields_classes_are_not_anothers(shard):
    fields = F.Label("cls", ["1", "0"]), F.Label("id")
    assert await collect(TarDataset(shard({"cls": b"0", "id": b"0"}), fields=fields)) == [(1, 0)]


async def test_a_video_is_a_clip(shard):
    path = shard({"mp4": encode(moving_picture(6)), "cls": b"3"})
    fields = F.Video("mp4", num_frames=2), F.Label("cls")
    ((clip, label),) = await collect(TarDataset(path, T.CenterCrop(8), fields=fields))
    assert (clip.shape, label) == ((2, 8, 8, 3), 3)


async def test_a_mask_of_another_size_is_an_error(shard):
    path = shard({"jpg": encoded(picture(20, 20)), "seg.png": with_palette()})
    with pytest.raises(ValueError, match="mask"):
        await collect(TarDataset(path, fields=["jpg", F.Mask("seg.png")]))


@pytest.mark.parametrize(
    "field", [F.Label("txt"), F.Tags("txt", classes=["a"]), F.Numbers("txt"), F.Boxes("txt")]
)
async def test_errors_quote_nothing_from_a_file(shard, field):
    with pytest.raises(ValueError, match=r"'txt' file|classes=") as caught:
        await collect(TarDataset(shard({"txt": b"SECRET"}), fields=[field]))
    assert "SEC" not in all_that_is_said(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": ["jpg", F.Mask("png")], "target_transform": len}, "leave out target_transform"),
        ({"fields": {"a": "jpg"}, "decoders": {"jpg": len}}, r"fields\.File"),
        ({"fields": [F.Image("{id}.jpg")]}, "names an extension"),
        ({"fields": [F.Image(0)]}, "names an extension"),
        ({"fields": [F.Video("mp4", start="start")]}, "start or an end"),
        ({"fields": [F.Tags("txt")]}, "needs classes="),
        ({"fields": {"a": "jpg;npy"}}, "may or may not be an image"),
        ({"fields": ["jpg", F.Mask]}, "fields must hold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_at_once(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TarDataset("a.tar", **options)
