"""Albumentations as a step, and inside a user's own code."""

import numpy as np
import pytest

from asyncloader import DataLoader, TableDataset
from asyncloader import fields as F
from asyncloader import transforms as T
from tests.support.images import encoded, picture

pytestmark = pytest.mark.full

IMAGE = picture(40, 60)
BOXES = [[2, 4, 10, 12], [5, 5, 5, 5], [34, 10, 50, 30]]


@pytest.fixture
def A():
    import albumentations

    return albumentations


def scene():
    masks = np.zeros((3, 40, 60), bool)
    for mask, (left, top, right, bottom) in zip(masks, BOXES, strict=True):
        mask[top:bottom, left:right] = True
    return {
        "image": IMAGE,
        "classes": T.Mask(masks.argmax(axis=0)),
        "masks": T.Mask(masks),
        "boxes": T.Boxes(BOXES),
        "labels": ["cat", "dot", "dog"],
    }


@pytest.mark.parametrize("format", [None, "pascal_voc", "coco", "yolo", "albumentations"])
def test_masks_boxes_and_labels_follow_their_image(A, format):
    params = format and A.BboxParams(format, label_fields=["labels"])
    step = A.Compose([A.Crop(30, 0, 60, 40), A.HorizontalFlip(p=1)], params)
    result = T.Compose([step, T.RandomVerticalFlip(1)])(scene())
    assert np.array_equal(result["image"], IMAGE[::-1, :29:-1])
    assert np.allclose(result["boxes"], [[10, 10, 26, 30]], atol=1e-3)
    assert result["labels"] == ["dog"]
    expected = np.zeros((40, 30), bool)
    expected[10:30, 10:26] = True
    np.testing.assert_array_equal(np.asarray(result["masks"]), [expected], strict=True)
    np.testing.assert_array_equal(np.asarray(result["classes"]), expected * 2, strict=True)


def test_a_sample_may_have_no_boxes_or_lose_them_all(A):
    step = T.Compose([A.Crop(20, 0, 30, 8), A.Resize(5, 6)])
    result = step(scene())
    assert (result["boxes"].shape, result["masks"].shape) == ((0, 4), (0, 5, 6))
    assert result["labels"] == []
    assert np.array_equal(T.Compose([A.Blur(p=1)])(scene())["boxes"], BOXES)


def test_several_images_need_their_names(A):
    sample = {"image": IMAGE, "later": 255 - IMAGE}
    flip = A.HorizontalFlip(p=1)
    with pytest.raises(TypeError, match="additional_targets"):
        T.Compose([flip])(sample)
    result = T.Compose([A.Compose([flip], additional_targets={"later": "image"})])(sample)
    assert np.array_equal(result["later"], 255 - IMAGE[:, ::-1])


def test_labels_that_are_in_doubt_are_refused(A):
    sample = IMAGE, T.Boxes(BOXES), np.arange(3), np.ones(3)
    assert T.Compose([A.HorizontalFlip()])(sample[:3])[2].tolist() == [0, 2]
    assert len(T.Compose([A.HorizontalFlip()])(sample[:2])[1]) == 2
    with pytest.raises(ValueError, match="label_fields"):
        T.Compose([A.HorizontalFlip()])(sample)


def test_it_takes_clips_grey_images_and_our_floats(A):
    flip = A.HorizontalFlip(p=1)
    for pixels in (np.stack([IMAGE, 255 - IMAGE]), IMAGE[..., :1]):
        assert np.array_equal(T.Compose([flip])(pixels), pixels[..., ::-1, :])
    assert np.allclose(T.Compose([T.ToTensor(), flip])(IMAGE), IMAGE[:, ::-1] / 255)


def test_a_table_gives_it_fields_and_gets_tensors(A, tmp_path):
    import torch

    (tmp_path / "a.png").write_bytes(encoded(IMAGE, "PNG"))
    (tmp_path / "m.png").write_bytes(encoded(IMAGE[..., 0], "PNG"))
    rows = [
        dict(zip("ltrb", box, strict=True), kind=n, file="a.png") for n, box in enumerate(BOXES)
    ]
    fields = F.Image("file"), F.Mask("mask"), F.Boxes(list("ltrb")), F.Column("kind")
    steps = A.Compose([A.Crop(30, 0, 60, 40), A.ToFloat(), A.ToTensorV2()])
    rows = [row | {"mask": "m.png"} for row in rows]
    table = TableDataset(rows, fields, steps, root=tmp_path, group_by="file")
    ((images, masks, boxes, kinds),) = DataLoader(table)
    assert np.allclose(images[0].permute(1, 2, 0), IMAGE[:, 30:] / 255)
    assert torch.equal(masks[0], torch.tensor(IMAGE[:, 30:, 0]))
    assert np.allclose(boxes, [[[4, 10, 20, 30]]], atol=1e-3)
    assert kinds.tolist() == [[2]]


class Calling:
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.function(index)


def augmentation(A, seed=None):
    return A.Compose([A.RandomCrop(8, 8), A.OneOf([A.GaussNoise(), A.Rotate()], p=1)], seed=seed)


def two_epochs(dataset, **options):
    with DataLoader(dataset, batch_size=2, **options) as loader:
        return [image.tobytes() for _ in range(2) for batch in loader for image in batch]


FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("own_seed", [None, 7])
def test_draws_differ_everywhere_and_follow_the_loaders_seed(A, own_seed, tmp_path):
    transform = augmentation(A, own_seed)
    (tmp_path / "a.png").write_bytes(encoded(IMAGE, "PNG"))
    table = TableDataset({"f": ["a.png"] * 8}, (F.Image("f"),), transform, root=tmp_path)
    table = table.map(lambda sample: sample[0])
    own_code = Calling(lambda _: transform(image=IMAGE)["image"])
    images = two_epochs(table, seed=1)
    assert len(set(images)) == 16
    assert images == two_epochs(table, seed=1) == two_epochs(own_code, seed=1, **FORKED)
    assert set(images).isdisjoint(two_epochs(table, seed=2))
    if own_seed is None:
        assert images == two_epochs(own_code, seed=1, concurrency=4)


def test_a_seed_in_a_datasets_own_code_means_what_it_does_under_torch(A):
    by_hand, transform = augmentation(A, 7), augmentation(A, 7)
    expected = [by_hand(image=IMAGE)["image"].tobytes() for _ in range(16)]
    assert two_epochs(Calling(lambda _: transform(image=IMAGE)["image"])) == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_draws_that_a_program_made_alike_stay_so_in_workers(A):
    first, second = augmentation(A, 7), augmentation(A, 7)
    pairs = Calling(lambda _: first(image=IMAGE)["image"] - second(image=IMAGE)["image"])
    assert set(two_epochs(pairs, **FORKED)) == {bytes(8 * 8 * 3)}

    def fixed(index):
        return augmentation(A, index)(image=IMAGE)["image"]

    expected = [fixed(index).tobytes() for index in range(8)]
    assert two_epochs(Calling(fixed), **FORKED) == expected * 2


def test_threads_keep_their_own_labels(A):
    transform = A.Compose([A.Rotate(1, p=1)], A.BboxParams("pascal_voc", label_fields=["names"]))

    def names(index):
        return transform(image=picture(200, 200), bboxes=BOXES[:1], names=[str(index)])["names"][0]

    loader = DataLoader(Calling(names), batch_size=8, concurrency=8)
    assert [list(loader) for _ in range(5)] == [[list("01234567")]] * 5
