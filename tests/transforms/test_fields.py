"""Samples of several values: images, clips, masks, boxes and the rest."""

import collections
import pickle

import numpy as np
import pytest
from PIL import Image

from asyncloader import transforms as T
from tests.support.draws import as_sample
from tests.support.images import picture

IMAGE = picture(60, 80)
PLACES = np.arange(60 * 80).reshape(60, 80)
BOXES = np.array([[10, 5, 40, 30], [70, 50, 80, 60]], np.float32)
for array in (IMAGE, PLACES, BOXES):
    array.flags.writeable = False
WITHOUT_SCALING = [
    T.CenterCrop((21, 101)),
    T.RandomCrop(40, padding=3),
    T.RandomCrop(70, pad_if_needed=True),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
]
AUGMENT = T.Compose(
    [
        T.RandomResizedCrop(32),
        T.RandomHorizontalFlip(),
        T.ColorJitter(0.4, 0.4),
        T.ToTensor(),
        T.Normalize(0.5, 0.2),
    ]
)


def drawn(transform, *inputs, position=0):
    with as_sample(position):
        return transform(*inputs)


def test_one_draw_serves_every_field_and_other_values_pass_through():
    tags, matrix, notes = np.ones(5), np.ones((7, 9)), ["a", {"b": 1}]
    sample = {
        "pair": (IMAGE, Image.fromarray(IMAGE)),
        "clip": np.stack([IMAGE, IMAGE]),
        "target": {"mask": T.Mask(PLACES), "tags": tags, "matrix": matrix, "notes": notes},
        "id": 7,
    }
    result, image = drawn(AUGMENT, sample), drawn(AUGMENT, IMAGE)
    for each in (*result["pair"], *result["clip"]):
        assert np.array_equal(each, image)
    target = result["target"]
    assert np.array_equal(target["mask"], drawn(AUGMENT, T.Mask(PLACES)))
    assert (type(target["mask"]), target["mask"].dtype) == (T.Mask, PLACES.dtype)
    assert [target["tags"] is tags, target["matrix"] is matrix, target["notes"] is notes] == [1] * 3
    assert (result["id"], sample["pair"][0] is IMAGE) == (7, True)


def test_a_sample_keeps_its_form():
    Pair = collections.namedtuple("Pair", "image label")
    crop = T.CenterCrop(4)
    assert [type(crop(form)) for form in ([IMAGE, 1], (IMAGE, 1), Pair(IMAGE, 1))] == [
        list,
        tuple,
        Pair,
    ]
    swap = T.Compose([crop, lambda image, label: (label, image), T.ToTensor()])
    label, image = swap(IMAGE, 3)
    assert (label, image.shape) == (3, (3, 4, 4))


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("transform", WITHOUT_SCALING, ids=repr)
def test_a_mask_and_a_box_stay_on_their_object(transform, position):
    mask = np.zeros((60, 80), np.uint8)
    mask[15:45, 20:50] = 9
    sample = mask[..., None], T.Mask(mask), T.Boxes([20, 15, 50, 45])
    image, mask, boxes = drawn(transform, sample, position=position)
    rows, columns = np.nonzero(mask)
    assert np.array_equal(image[..., 0], mask)
    assert boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    assert boxes.canvas_size == mask.shape


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16, np.int64])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((60, 80), (32, 32)),
        ((5, 60, 80), (5, 32, 32)),
        ((0, 60, 80), (0, 32, 32)),
        ((60, 80, 1), (32, 32, 1)),
        ((60, 80, 3), (32, 32, 3)),
    ],
)
def test_a_mask_keeps_its_values_and_layout(before, after, dtype):
    mask = (np.random.default_rng(0).integers(0, 2, before) * 255).astype(dtype)
    _, result = drawn(AUGMENT, IMAGE, T.Mask(mask))
    assert (result.shape, result.dtype) == (after, dtype)
    assert set(np.unique(result)) == set(np.unique(mask))


def test_a_mask_may_have_its_own_fill():
    crop = T.RandomCrop((62, 82), padding=1, fill={T.Mask: 255, "others": (1, 2, 3)})
    image, mask = crop(IMAGE, T.Mask(PLACES))
    assert (image[0, 0].tolist(), mask[0, 0]) == ([1, 2, 3], 255)


def test_images_may_differ_in_size_until_a_draw_depends_on_it():
    pair = IMAGE, IMAGE[:30]
    steps = [T.RandomHorizontalFlip(1), T.Resize((20, 20)), T.RandomCrop(9)]
    assert [image.shape for image in T.Compose(steps)(pair)] == [(9, 9, 3)] * 2
    with pytest.raises(ValueError, match=r"sizes \(60, 80\) and \(30, 80\)"):
        T.RandomCrop(9)(pair)


def test_marks_survive_only_what_keeps_their_meaning():
    mask, boxes = T.Mask(PLACES), T.Boxes(BOXES)
    assert {type(it) for it in (mask[:, ::-1], mask.astype(int), mask.copy())} == {T.Mask}
    assert {type(it) for it in (boxes[[True, False]], boxes * 2)} == {T.Boxes}
    assert {type(it) for it in (IMAGE * mask[..., None], boxes > 0, boxes.sum(1))} == {np.ndarray}
    assert type(mask.sum()) is np.int64
    assert type(pickle.loads(pickle.dumps(boxes))) is T.Boxes
    lefts = boxes[:, :2]
    assert T.Resize(9)(IMAGE, lefts)[1] is lefts


def test_box_formats():
    for format, values in (("xywh", [10, 5, 30, 25]), ("cxcywh", [25, 17.5, 30, 25])):
        assert T.Boxes([values], format).tolist() == [[10, 5, 40, 30]]
    assert T.Resize(9)(IMAGE, T.Boxes([]))[1].shape == (0, 4)
    alone = T.Boxes(BOXES, canvas_size=(60, 80))
    assert T.Resize((30, 20))(alone).tolist() == [[2.5, 2.5, 10, 15], [17.5, 25, 20, 30]]


def cropped(*inputs, **options):
    return T.Compose([T.CenterCrop((40, 60)), T.SanitizeBoundingBoxes(**options)])(*inputs)


def test_empty_boxes_are_dropped_with_their_labels_and_masks():
    target = {
        "boxes": T.Boxes(BOXES),
        "Labels": np.array([4, 5]),
        "masks": T.Mask(np.stack([PLACES, -PLACES])),
        "scene": T.Mask(PLACES),
        "names": ["cat", "dog"],
    }
    _, result = cropped(IMAGE, target)
    assert (result["boxes"].tolist(), result["Labels"].tolist()) == ([[0, 0, 30, 20]], [4])
    assert np.array_equal(result["masks"], [result["scene"]])
    assert (result["names"], len(target["Labels"])) == (["cat", "dog"], 2)
    _, result = cropped(IMAGE, target, labels_getter=lambda s: (s[1]["Labels"], s[1]["names"]))
    assert (result["names"], result["Labels"].tolist()) == (["cat"], [4])
    assert cropped(IMAGE, T.Boxes(BOXES), [4, 5], "id")[2:] == ([4], "id")
    assert not cropped(IMAGE, T.Boxes(BOXES), min_size=21, labels_getter=None)[1].size
    assert not cropped(IMAGE, T.Boxes(BOXES), min_area=601, labels_getter=None)[1].size


class Shift(T.Transform):
    """Cuts some columns off the left."""

    def draw(self, size, rng):
        return int(rng.integers(1, size[1] // 8))

    def apply(self, value, columns):
        if isinstance(value, T.Boxes):
            return value - np.float32([columns, 0, columns, 0])
        if isinstance(value, T.Mask):
            return value[..., columns:]
        value[..., 0] = 0
        return value[..., columns:, :]


@pytest.mark.parametrize("floats", [[], [T.ToTensor()]])
def test_a_users_transform_shares_its_draw(floats):
    chain = T.Compose([*floats, Shift(), T.RandomHorizontalFlip(1)])
    image, mask, boxes = drawn(chain, IMAGE, T.Mask(PLACES), T.Boxes(BOXES))
    columns = 80 - mask.shape[1]
    expected = IMAGE[:, columns:][:, ::-1] * np.uint8([0, 1, 1])
    assert columns
    assert np.array_equal(image, T.Compose(floats)(expected))
    assert np.array_equal(mask, PLACES[:, columns:][:, ::-1])
    assert boxes.tolist() == [[40, 5, 70, 30], [0, 50, 10, 60]]


def test_a_draw_can_be_applied_by_hand_or_changed_by_a_subclass():
    class TopLeft(T.RandomCrop):
        def draw(self, size, rng):
            return 0, 0

    class Inverting(T.RandomCrop):
        def apply(self, value, corner):
            value = super().apply(value, corner)
            return value if isinstance(value, T.Mask | T.Boxes) else ~value

    crop = T.RandomCrop(20)
    top, left = corner = crop.draw((60, 80), np.random.default_rng(0))
    assert np.array_equal(crop.apply(IMAGE, corner), IMAGE[top : top + 20, left : left + 20])
    assert crop.apply(T.Mask(PLACES), corner)[0, 0] == PLACES[top, left]
    assert np.array_equal(T.Compose([TopLeft(20)])(IMAGE), IMAGE[:20, :20])
    sample = IMAGE, T.Mask(PLACES), T.Boxes(BOXES)
    plain, inverted = drawn(crop, sample), drawn(T.Compose([Inverting(20)]), sample)
    assert all(map(np.array_equal, inverted, (~plain[0], *plain[1:])))


def test_views_are_each_transforms_result():
    def blacken(image):
        image[:] = 0
        return image

    for steps in ([AUGMENT, AUGMENT], [AUGMENT, T.Compose([np.invert, AUGMENT])]):
        expected = drawn(lambda image, steps=steps: [step(image) for step in steps], IMAGE)
        assert np.array_equal(drawn(T.Views(steps), IMAGE), expected)
    black, same = T.Views([blacken, T.Compose([])])(IMAGE)
    assert (black.any(), np.array_equal(same, IMAGE)) == (False, True)
    assert not np.shares_memory(*T.Views([T.Compose([])] * 2)(IMAGE.copy()))
    views = T.Views([T.CenterCrop(8), T.Resize(6)])(IMAGE, T.Mask(PLACES), 3)
    assert [(mask.shape, label) for _, mask, label in views] == [((8, 8), 3), ((6, 8), 3)]


async def test_a_view_may_be_async():
    async def shape(image):
        return image.shape

    assert await T.Views([shape, np.ndim, shape])(IMAGE) == ((60, 80, 3), 3, (60, 80, 3))


class Applies(T.Transform):
    def __init__(self, function):
        self.function = function

    def apply(self, value, drawn):
        return self.function(value)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: AUGMENT(IMAGE, T.Mask(PLACES[1:])), ValueError, r"sample\[1\].*\(59, 80\)"),
        (lambda: AUGMENT(IMAGE, PLACES), TypeError, r"transforms.Mask\(array\)"),
        (lambda: AUGMENT({"label": 3}), TypeError, "expected an image"),
        (lambda: AUGMENT(T.Boxes(BOXES)), ValueError, "canvas_size"),
        (lambda: T.Boxes(np.ones((2, 5))), ValueError, r"\(N, 4\)"),
        (lambda: T.Boxes(BOXES, "yxyx"), ValueError, "format must be"),
        (lambda: T.Mask([1, 2]), ValueError, "height and a width"),
        (lambda: T.RandomCrop(8, 1, fill=[1, 2, 3])(IMAGE, T.Mask(PLACES)), ValueError, "Mask: 0"),
        (lambda: T.RandomCrop(8, fill={"mask": 1}), ValueError, "fill takes"),
        (
            lambda: T.RandomCrop(8, 1, padding_mode="edge")(IMAGE, T.Boxes(BOXES)),
            ValueError,
            "without their boxes",
        ),
        (lambda: cropped(IMAGE, {"boxes": T.Boxes(BOXES), "y": [1, 2]}), ValueError, "_getter="),
        (lambda: cropped(IMAGE, T.Boxes(BOXES), [1, 2], [3, 4]), ValueError, "_getter="),
        (lambda: cropped(IMAGE, T.Boxes(BOXES), [1, 2, 3]), ValueError, "each of the 2 boxes"),
        (
            lambda: cropped(IMAGE, T.Boxes(BOXES), labels_getter=lambda _: np.ones(2)),
            ValueError,
            "sample's own",
        ),
        (lambda: cropped(IMAGE), ValueError, "one Boxes"),
        (lambda: T.SanitizeBoundingBoxes(0), ValueError, "min_size"),
        (lambda: Applies(lambda it: it / 2)(IMAGE, T.Mask(PLACES)), TypeError, "into float64"),
        (lambda: Applies(lambda it: None)(IMAGE), TypeError, "returned nothing"),
        (
            lambda: Applies(lambda it: it[1:] if it.ndim > 2 else it)(IMAGE, T.Mask(PLACES)),
            ValueError,
            "image's height and width",
        ),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
