"""What the transforms of training recipes do without torchvision: types, fields and errors."""

import pickle

import numpy as np
import pytest
from PIL import Image

from asyncloader import DataLoader, ImageFolder, decode_image, default_collate
from asyncloader import transforms as T
from asyncloader.runtime.deferred import Deferred
from asyncloader.transforms.pipeline import ImagePipeline
from tests.support.draws import as_sample
from tests.support.images import encoded, mean_error, picture

IMAGE = picture(40, 56)
IMAGE.flags.writeable = False
BILINEAR, BICUBIC = T.InterpolationMode.BILINEAR, T.InterpolationMode.BICUBIC
FLOATS = [T.ToTensor(), T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))]
GEOMETRY = [
    T.RandomRotation(40),
    T.RandomRotation(180, BICUBIC, expand=True),
    T.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), (-9, 9, -9, 9), BILINEAR),
    T.Pad((3, -2, 5, 4)),
    T.ScaleJitter((48, 48), (0.7, 2)),
]
COLOURS = [
    T.GaussianBlur((9, 5)),
    T.RandomAdjustSharpness(2, p=1),
    T.RandomAutocontrast(p=1),
    T.RandomEqualize(p=1),
    T.RandomErasing(p=1),
    T.RandomGrayscale(p=1),
    T.RandomPosterize(3, p=1),
    T.RandomSolarize(1, p=1),
]
POLICIES = [T.TrivialAugmentWide(interpolation=BILINEAR), T.RandAugment(4), T.AutoAugment("svhn")]
CONTAINERS = [T.RandomApply(COLOURS[:2]), T.RandomChoice([GEOMETRY[0], T.Compose(COLOURS[2:4])])]
ALL = [*GEOMETRY, *COLOURS, *POLICIES, *CONTAINERS]


def name(transform):
    return type(transform).__name__


def drawn(transform, *inputs, position=0):
    with as_sample(position):
        return transform(*inputs)


@pytest.mark.parametrize("transform", [*ALL, T.Grayscale(), T.Grayscale(3)], ids=name)
def test_a_clip_gets_one_draw_for_all_its_frames(transform):
    clip = np.stack([picture(40, 56, seed) // (seed + 1) for seed in range(3)])
    for position in range(6):
        result = drawn(transform, clip, position=position)
        assert np.array_equal(result, [drawn(transform, each, position=position) for each in clip])
        assert result.flags.carray


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("transform", ALL, ids=name)
def test_a_pillow_image_stays_one(transform, mode):
    image = Image.fromarray(IMAGE).convert(mode)
    result = drawn(pickle.loads(pickle.dumps(transform)), image)
    assert result.mode == mode
    assert np.array_equal(result, drawn(transform, np.asarray(image)))


@pytest.mark.parametrize("transform", [*COLOURS[1:4], *COLOURS[5:]], ids=name)
def test_changes_of_colour_leave_alpha(transform):
    image = np.dstack([IMAGE, IMAGE[..., 0] // 2])
    assert np.array_equal(
        drawn(transform, image), np.dstack([drawn(transform, IMAGE), image[..., 3]])
    )


@pytest.mark.parametrize("transform", [*ALL, T.Grayscale(3)], ids=name)
def test_the_fused_path_gives_what_the_steps_give_one_by_one(transform):
    data = encoded(IMAGE, "PNG")
    steps = [T.Resize((32, 36)), T.RandomHorizontalFlip(1), transform, *FLOATS, T.RandomErasing()]
    pipeline = ImagePipeline(T.Compose(steps), fused=True)
    for position in range(8):
        waiting = drawn(pipeline.from_bytes, data, position=position)
        assert isinstance(waiting, Deferred)
        with as_sample(position):
            expected = IMAGE
            for step in steps:
                expected = step(expected)
        for slot in default_collate([waiting, waiting]):
            np.testing.assert_allclose(slot, expected, atol=1e-5)


@pytest.mark.parametrize(
    "after",
    [FLOATS[1], T.RandomHorizontalFlip(1), T.CenterCrop(30), T.Resize(20), T.RandomErasing(1)],
    ids=name,
)
def test_later_steps_see_what_was_erased(after):
    erase = T.RandomErasing(1, value="random")
    with as_sample(0):
        expected = after(erase(T.ToTensor()(IMAGE)))
    result = drawn(T.Compose([T.ToTensor(), erase, after]), IMAGE)
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    "first",
    [
        T.ScaleJitter((60, 60), (0.5, 1)),
        T.RandomChoice([T.RandomResizedCrop(24), T.Resize(40)]),
        T.RandomApply([T.Resize(24)]),
        T.Pad((-300, -200, 4, 4)),
        T.RandomRotation(30),
    ],
    ids=name,
)
def test_a_first_step_gets_all_that_it_needs_of_a_large_jpeg(first):
    data = encoded(picture(480, 640))
    pipeline, image = ImagePipeline(first, fused=False), decode_image(data)
    for position in range(4):
        result = drawn(pipeline.from_bytes, data, position=position)
        assert mean_error(result, drawn(first, image, position=position)) < 1


def test_views_do_not_share_what_one_erased():
    plain, erased = T.Compose([T.ToTensor(), T.Views([T.Compose([]), T.RandomErasing(1)])])(IMAGE)
    assert np.array_equal(plain, T.ToTensor()(IMAGE))
    assert not np.array_equal(plain, erased)


@pytest.mark.parametrize("transform", [*GEOMETRY, *POLICIES], ids=name)
def test_masks_and_boxes_stay_on_their_object(transform):
    mask = np.zeros((40, 56), np.int64)
    mask[14:26, 20:36] = 1 << 40
    sample = IMAGE, T.Mask(mask), T.Boxes([[20, 14, 36, 26]])
    for position in range(20):
        image, moved, boxes = drawn(transform, *sample, position=position)
        assert np.array_equal(image, drawn(transform, IMAGE, position=position))
        assert (moved.shape, moved.dtype) == (image.shape[:2], np.int64)
        assert set(np.unique(moved)) <= {0, 1 << 40}
        rows, columns = np.nonzero(moved)
        if len(rows) and not (moved[[0, -1]].any() or moved[:, [0, -1]].any()):
            around = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            slack = 5 if isinstance(transform, T.RandAugment) else 2  # each warp widens a box
            np.testing.assert_allclose(boxes[0], around, atol=slack)


def test_a_mask_is_picked_where_its_image_is():
    image, mask = drawn(T.RandomAffine(30, shear=9), IMAGE, T.Mask(IMAGE[..., 0].astype(np.int16)))
    assert np.array_equal(image[..., 0], mask)


@pytest.mark.parametrize("transform", COLOURS, ids=name)
def test_changes_of_colour_leave_masks_and_boxes(transform):
    _, mask, boxes = drawn(transform, IMAGE, T.Mask(IMAGE[..., 0]), T.Boxes([[1, 2, 3, 4]]))
    assert np.array_equal(mask, IMAGE[..., 0])
    assert boxes.tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    "make", [T.Pad, lambda angle, fill: T.RandomRotation((angle, 9), fill=fill)]
)
def test_masks_take_a_fill_of_their_own(make):
    transform = make(9, {T.Mask: 255, "others": (1, 2, 3)})
    image, mask = transform(IMAGE, T.Mask(np.zeros((40, 56), np.uint8)))
    assert (image[0, 0].tolist(), mask[0, 0]) == ([1, 2, 3], 255)


@pytest.mark.parametrize("dtype", [np.uint16, np.float16, np.float64])
@pytest.mark.parametrize("transform", [*GEOMETRY[:3], COLOURS[0]], ids=name)
def test_warps_and_blurs_keep_other_types(transform, dtype):
    image = IMAGE // 2 + 60  # far from where uint8 would clip
    result = drawn(transform, image.astype(dtype))
    assert result.dtype == dtype
    assert mean_error(result, drawn(transform, image)) < 0.3


@pytest.mark.parametrize("size", [(1, 1), (1, 5), (2, 2), (3, 3)])
def test_the_smallest_images_work(size):
    for transform in [*GEOMETRY[:3], *COLOURS[1:], *POLICIES]:
        for position in range(5):
            assert drawn(transform, picture(*size), position=position).dtype == np.uint8


def test_containers_choose_as_often_as_asked():
    black = np.zeros((1, 1, 1), np.uint8)
    choice = T.RandomChoice([T.Pad(0), T.Pad(1), T.Pad(2), T.Pad(3)], p=[1, 0, 3, 0])
    both = T.Compose([choice, T.RandomApply([T.Pad(4), T.Pad(1)], p=0.2)])
    sides = np.array([len(drawn(both, black, position=position)) for position in range(1000)])
    assert set(sides) == {1, 5, 11, 15}
    assert np.mean(sides % 10 == 5) == pytest.approx(0.75, abs=0.05)
    assert np.mean(sides > 10) == pytest.approx(0.2, abs=0.05)


async def test_containers_take_any_steps():
    async def darken(image):
        return image // 2

    assert np.array_equal(T.RandomChoice([np.flipud])(IMAGE), IMAGE[::-1])
    assert np.array_equal(await T.RandomApply([darken, np.flipud], p=1)(IMAGE), IMAGE[::-1] // 2)
    assert np.array_equal(await T.RandomApply([darken], p=0)(IMAGE), IMAGE)


def test_a_loaders_seed_fixes_a_recipe_and_its_mixing(tmp_path):
    for number in range(8):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        (tmp_path / str(number % 2) / f"{number}.jpg").write_bytes(encoded(picture(40, 56, number)))
    steps = [T.RandomResizedCrop(16), *POLICIES, *FLOATS, T.RandomErasing(value="random")]
    mix = T.RandomChoice([T.MixUp(num_classes=2), T.CutMix(num_classes=2)])
    dataset = ImageFolder(tmp_path, T.Compose(steps))

    def epoch(seed):
        loader = DataLoader(dataset, 4, collate_fn=lambda b: mix(*default_collate(b)), seed=seed)
        return np.concatenate([part.ravel() for batch in loader for part in batch])

    assert np.array_equal(epoch(1), epoch(1))
    assert not np.array_equal(epoch(1), epoch(2))


@pytest.mark.parametrize("shape", [(4, 10, 12, 3), (4, 2, 10, 12, 3)])
def test_cutmix_labels_tell_the_shares_of_a_batch_with_channels_last(shape):
    images = np.empty(shape, np.uint8)
    images.T[...] = np.arange(4)
    batch = {"image": images, "label": np.arange(4), "id": np.arange(4)}
    mixed = T.CutMix(num_classes=4)(batch, rng=np.random.default_rng(0))
    shares = [np.bincount(image.ravel(), minlength=4) / image.size for image in mixed["image"]]
    assert 0 < shares[0][0] < 1
    np.testing.assert_allclose(mixed["label"], shares, atol=1e-6)
    assert mixed["id"] is batch["id"]
    assert (np.arange(4) == images.T).all()


BATCH, LABELS = np.zeros((2, 3, 8, 8), np.float32), np.array([0, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.RandAugment(magnitude=31), "magnitude must be an integer from 0 to 30"),
        (lambda: T.TrivialAugmentWide(interpolation="lanczos"), "nearest, bilinear or bicubic"),
        (lambda: T.AutoAugment("mnist"), "not a valid AutoAugmentPolicy"),
        (lambda: T.RandomRotation(-5), "degrees must be"),
        (lambda: T.Pad(1, fill=np.int64(-1))(T.Mask(IMAGE[..., 0])), "outside the range of uint8"),
        (lambda: T.RandomRotation(5, fill=(0, 0, 300))(IMAGE), "outside the range of uint8"),
        (lambda: T.RandomRotation(5, fill=(1, 2))(IMAGE), "does not fit an image of 3"),
        (lambda: T.RandomRotation(5, fill=(1, 2, 3))(T.Mask(IMAGE[..., 0])), "does not fit a mask"),
        (lambda: T.RandomAffine(0, translate=(4, 4)), "translate must be two shares"),
        (lambda: T.RandomAffine(0, shear=(1, 2, 3)), "shear must be"),
        (lambda: T.RandomErasing(value="noise"), 'numbers or "random"'),
        (lambda: T.RandomErasing(0, value="random")(IMAGE), "put ToTensor"),
        (lambda: T.RandomErasing(0, value=(1, 2))(IMAGE), "does not fit an image of 3"),
        (lambda: T.GaussianBlur(4), "must be odd"),
        (lambda: T.GaussianBlur(3, 0), "sigma must be"),
        (lambda: T.GaussianBlur(81)(IMAGE), "reaches across"),
        (lambda: T.GaussianBlur(3)(Image.new("P", (8, 8))), "palette"),
        (lambda: T.RandomEqualize(1)(IMAGE.astype(np.uint16)), "uint8 or floats"),
        (lambda: T.RandomSolarize(128, 1)(T.ToTensor()(IMAGE)), "floats end at 1"),
        (lambda: T.RandomPosterize(9), "bits must be"),
        (lambda: T.Grayscale(2), "1 or 3"),
        (lambda: T.Pad(-20)(IMAGE), "leaves nothing"),
        (lambda: T.RandomApply(T.Pad(1)), "takes a list"),
        (lambda: T.RandomChoice([T.Pad(1)], p=[1, 1]), "p must be 1 weights"),
        (lambda: T.MixUp()(BATCH, LABELS), "need num_classes"),
        (lambda: T.MixUp(num_classes=2)(BATCH, LABELS), "from 0 to 2"),
        (lambda: T.MixUp(num_classes=3)(BATCH, LABELS / 2), "class numbers"),
        (lambda: T.MixUp(num_classes=3)(BATCH.astype(np.uint8), LABELS), "blends floats"),
        (lambda: T.MixUp(num_classes=3)(BATCH[0], LABELS), "for each of its 2 labels"),
        (lambda: T.MixUp(num_classes=3)([(BATCH[0], 0), (BATCH[1], 1)]), "collate"),
        (lambda: T.CutMix(num_classes=3)({"x": BATCH, "y": LABELS}), "labels_getter"),
        (lambda: T.CutMix(num_classes=3)(BATCH, LABELS, T.Mask(BATCH[:, 0])), "without masks"),
        (lambda: T.CutMix(num_classes=3)(BATCH, LABELS, np.zeros((2, 8, 8), int)), "has the shape"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("transform", [T.GaussianBlur(3), T.Resize(3)], ids=repr)
@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.int64])
def test_the_highest_integers_do_not_wrap_around(transform, dtype):
    highest = np.iinfo(dtype).max
    assert transform(np.full((6, 6, 1), highest, dtype)).min() > 0.999 * highest
