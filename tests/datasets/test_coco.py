import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

from asyncloader import CocoCaptions, CocoDetection, DataLoader, concat_collate
from asyncloader import transforms as T
from tests.support.loading import plain
from tests.support.server import Server
from tests.support.standard_files import write_files

IDS = [42, 7, 900]
PIXELS = {i: np.random.default_rng(i).integers(0, 256, (20, 30, 3), np.uint8) for i in IDS}
IMAGES = [{"id": i, "file_name": f"{i}.png", "height": 20, "width": 30} for i in IDS]
BOXES = [
    {"id": 5, "image_id": 42, "category_id": 18, "bbox": [1.5, 2, 3, 4], "segmentation": [[1, 2]]},
    {"id": 1, "image_id": 7, "category_id": 1, "bbox": [0, 0, 9, 9], "segmentation": {"size": [2]}},
    {"id": 2, "image_id": 42, "category_id": 1, "bbox": [5, 6, 7, 8], "segmentation": []},
]
CATEGORIES = [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}]
INSTANCES = {"images": IMAGES, "annotations": BOXES, "categories": CATEGORIES}
CAPTIONS = [{"id": n, "image_id": i, "caption": f"café {n}"} for n, i in enumerate([7, 42, 7])]
TARGETS = [[BOXES[1]], [BOXES[0], BOXES[2]], []]


def png(pixels):
    """With an orientation that would turn it, if it were applied."""
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(file, "PNG", exif=exif)
    return file.getvalue()


def save(folder, document):
    (folder / "other.json").write_text(json.dumps(document))
    return folder / "other.json"


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path / "images", {f"{i}.png": png(pixels) for i, pixels in PIXELS.items()})
    (tmp_path / "instances.json").write_text(json.dumps(INSTANCES))
    captions = json.dumps({"images": IMAGES, "annotations": CAPTIONS}, ensure_ascii=False)
    (tmp_path / "captions.json").write_text(captions, "utf-8")
    return tmp_path


def assert_loads_right(dataset):
    ((images, targets),) = DataLoader(dataset, 3, collate_fn=lambda b: tuple(zip(*b, strict=True)))
    np.testing.assert_array_equal(images, [PIXELS[i] for i in sorted(IDS)])
    assert list(targets) == TARGETS


def test_images_come_in_the_order_of_their_ids_with_their_annotations(folder):
    dataset = CocoDetection(folder / "images", folder / "instances.json")
    assert (dataset.ids, dataset.classes) == ([7, 42, 900], {1: "person", 18: "dog"})
    assert_loads_right(dataset)
    assert_loads_right(pickle.loads(pickle.dumps(dataset)))


async def test_remote_files_are_read_once_with_a_cache(folder):
    with Server(folder) as server:
        dataset = await CocoDetection.open(
            f"{server.url}/images", f"{server.url}/instances.json", cache=folder / "cache"
        )
        server.requests.clear()
        assert_loads_right(dataset)
        assert_loads_right(dataset)
    assert len(server.requests) == len(IDS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_captions(encoding, folder):
    path = folder / "captions.json"
    path.write_text(path.read_text("utf-8"), encoding)
    captions = [texts async for _, texts in CocoCaptions(folder / "images", path)]
    assert captions == [["café 0", "café 2"], ["café 1"], []]


def test_separate_transforms(folder):
    dataset = CocoDetection(folder / "images", folder / "instances.json", T.ToTensor(), len)
    ((images, counts),) = DataLoader(dataset, 3)
    assert (images.shape, counts.tolist()) == ((3, 3, 20, 30), [1, 2, 0])


async def test_a_joint_transform_may_change_the_annotations_without_a_trace(folder):
    def shift(image, annotations):
        for annotation in annotations:
            annotation["bbox"][0] -= 1
        return image[:, 1:], annotations

    async def shift_later(image, annotations):
        return shift(image, annotations)

    dataset = CocoDetection(folder / "images", folder / "instances.json")
    for dataset.transforms in (shift, shift_later):
        image, annotations = await anext(aiter(DataLoader(dataset, None, sampler=[1])))
        assert (image.shape, [a["bbox"][0] for a in annotations]) == ((20, 29, 3), [0.5, 4])
    with pytest.raises(ValueError, match="not both"):
        CocoDetection(folder, folder / "instances.json", T.ToTensor(), transforms=shift)


async def test_an_image_id_outside_the_annotations_is_left_alone(folder):
    boxes = [box | {"source": {"image_id": 3}} for box in BOXES]
    images = [image | {"image_id": image["id"]} for image in IMAGES]
    path = save(folder, {"images": images, "annotations": boxes})
    assert (await CocoDetection(folder / "images", path)[1])[1] == [boxes[0], boxes[2]]


async def test_a_test_split_has_no_annotations(folder):
    assert (await CocoDetection(folder / "images", save(folder, {"images": IMAGES}))[0])[1] == []


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (BOXES, "must be an object"),
        ({"annotations": BOXES}, "'images' is missing"),
        ({"images": [{"id": 1}]}, "'file_name' is missing"),
        ({"images": IMAGES, "annotations": [{"id": 1}]}, "'image_id' is missing"),
        ({"images": IMAGES * 2}, "the same id"),
        ({"images": IMAGES, "annotations": [{"image_id": "7"}]}, "image_id like '7'"),
        ({"images": [{"id": 8, "file_name": ""}]}, "image 8: the path is empty"),
    ],
)
def test_a_bad_annotation_file_is_named(document, message, folder):
    with pytest.raises(ValueError, match=message) as caught:
        CocoDetection(folder / "images", save(folder, document))
    assert "other.json" in str(caught.value)


async def test_captions_from_the_wrong_file(folder):
    with pytest.raises(ValueError, match=r"instances\.json, image 7: an annotation has no caption"):
        await CocoCaptions(folder / "images", folder / "instances.json")[0]


def test_remote_annotations_cannot_name_local_files(folder):
    save(folder, {"images": [{"id": 1, "file_name": str(folder / "images/7.png")}]})
    with Server(folder) as server, pytest.raises(ValueError, match="local file"):
        CocoDetection(folder / "images", f"{server.url}/other.json")


@pytest.mark.full
@pytest.mark.parametrize(
    ("ours", "name"), [(CocoDetection, "instances"), (CocoCaptions, "captions")]
)
def test_the_same_as_torchvision(ours, name, folder):
    import torch
    from torchvision import datasets, transforms
    from torchvision.transforms import v2

    joint = v2.Compose([v2.CenterCrop(10), v2.PILToTensor()])
    for options in ({"transform": transforms.ToTensor()}, {"transforms": joint}):
        arguments = folder / "images", str(folder / f"{name}.json")
        dataset = ours(*arguments, **options)
        reference = getattr(datasets, ours.__name__)(*arguments, **options)
        (samples,) = DataLoader(dataset, 3, collate_fn=list)
        for (image, target), expected in zip(samples, reference, strict=True):
            torch.testing.assert_close(image, expected[0])
            assert target == expected[1]
    assert (dataset.ids, dataset.coco.anns) == (reference.ids, reference.coco.anns)


async def test_boxes_follow_the_transforms(folder):
    steps = T.Compose([T.Resize((40, 60)), T.RandomHorizontalFlip(1)])
    keys = ["boxes", "labels", "image_id"]
    dataset = CocoDetection(folder / "images", folder / "instances.json", steps, target_keys=keys)
    (batch,) = DataLoader(dataset, 3, collate_fn=concat_collate)
    assert plain(batch["boxes"]) == (
        [[42, 0, 60, 18], [51, 4, 57, 12], [36, 12, 50, 28]],
        [1, 2, 0],
    )
    assert (plain(batch["labels"][0]), plain(batch["image_id"])) == ([1, 18, 1], [7, 42, 900])
    sample = await pickle.loads(pickle.dumps(dataset.with_transform(None)))[0]
    np.testing.assert_array_equal(sample["image"], PIXELS[7])
    with pytest.raises(ValueError, match="not 'box'"):
        CocoDetection(folder / "images", folder / "instances.json", target_keys=["box"])
    with pytest.raises(ValueError, match="whole sample"):
        CocoDetection(folder, folder / "instances.json", None, len, target_keys=keys)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize("apply_exif", [False, True])
def test_masks_follow_the_transforms_and_leave_with_their_boxes(folder, apply_exif):
    from pycocotools import mask as codec

    square = np.zeros((20, 30), np.uint8, order="F")
    square[8:12, 12:18] = 1
    packed = codec.encode(square)
    shapes = [
        ([0, 0, 2, 2], [[0, 0, 2, 0, 2, 2, 0, 2]]),
        ([12, 8, 6, 4], [[12, 8, 18, 8, 18, 12, 12, 12], [1, 2, 3, 4]]),
        ([12, 8, 6, 4], packed | {"counts": packed["counts"].decode()}),
        ([12, 8, 6, 4], {"size": [20, 30], "counts": [248, *[4, 16] * 5, 4, 248]}),
    ]
    annotations = [
        {"image_id": 7, "category_id": n, "bbox": box, "segmentation": shape, "iscrowd": n // 3}
        for n, (box, shape) in enumerate(shapes)
    ]
    dataset = CocoDetection(
        folder / "images",
        save(folder, {"images": IMAGES, "annotations": annotations}),
        T.Compose([T.CenterCrop(10), T.SanitizeBoundingBoxes(), T.Resize(20)]),
        target_keys=["boxes", "labels", "masks", "iscrowd"],
        apply_exif=apply_exif,
    )
    some, none, _ = DataLoader(dataset, None)
    left, top, right, bottom = box = [6, 4, 14, 16] if apply_exif else [4, 6, 16, 14]
    expected = np.zeros((3, 20, 20), np.uint8)
    expected[:, top:bottom, left:right] = 1
    np.testing.assert_array_equal(some["masks"], expected)
    assert plain([some["boxes"], some["labels"], some["iscrowd"]]) == [
        [box] * 3,
        [1, 2, 3],
        [0, 0, 1],
    ]
    assert (none["masks"].shape, none["boxes"].shape) == ((0, 20, 20), (0, 4))
