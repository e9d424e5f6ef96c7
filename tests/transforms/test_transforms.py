import pickle

import numpy as np
import pytest
from PIL import Image

from asyncloader import transforms as T
from tests.support.draws import as_sample
from tests.support.images import mean_error, picture

IMAGE = picture(60, 80)
IMAGE.flags.writeable = False
GEOMETRY = [
    T.Resize(24),
    T.Resize((90, 33), T.InterpolationMode.NEAREST),
    T.CenterCrop((20, 100)),
    T.RandomCrop(20, padding=3, fill=1),
    T.RandomCrop(70, pad_if_needed=True, padding_mode="reflect"),
    T.RandomResizedCrop(32),
    T.RandomHorizontalFlip(1),
    T.RandomVerticalFlip(1),
]
KEEPING_TYPE = [*GEOMETRY, T.ColorJitter(0.4, 0.4, 0.4, 0.1)]
FLOATS = T.Compose([T.ToTensor(), T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))])


def drawn(transform, image, position=0):
    with as_sample(position):
        return transform(image)


@pytest.mark.parametrize("transform", [*KEEPING_TYPE, FLOATS], ids=repr)
def test_a_clip_gets_one_draw_for_all_its_frames(transform):
    clip = np.stack([picture(60, 80, seed) for seed in range(3)])
    result = drawn(transform, clip)
    assert np.array_equal(result, [drawn(transform, frame) for frame in clip])
    assert result.flags.c_contiguous
    assert result.flags.writeable


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("transform", KEEPING_TYPE, ids=repr)
def test_a_pillow_image_stays_one(transform, mode):
    image = Image.fromarray(IMAGE).convert(mode)
    result = drawn(transform, image)
    assert result.mode == mode
    assert np.array_equal(result, drawn(transform, np.asarray(image)))


@pytest.mark.parametrize("transform", GEOMETRY, ids=repr)
def test_geometry_works_after_to_tensor_too(transform):
    before = drawn(T.Compose([transform, T.ToTensor()]), IMAGE)
    after = drawn(T.Compose([T.ToTensor(), transform]), IMAGE)
    assert np.array_equal(after, drawn(transform, T.ToTensor()(IMAGE)))
    if getattr(transform, "fill", 0):  # it is a value of whichever type is padded
        after[before == np.float32(1 / 255)] = 1 / 255
    assert mean_error(after, before) < 0.5 / 255


def test_colours_change_alike_as_floats():
    jitter = T.ColorJitter(0.4, 0.4, 0.4, 0.2)
    for position in range(5):
        floats = drawn(jitter, T.ToTensor()(IMAGE), position)
        assert mean_error(floats, T.ToTensor()(drawn(jitter, IMAGE, position))) < 3 / 255


@pytest.mark.parametrize("second", KEEPING_TYPE, ids=repr)
@pytest.mark.parametrize("first", KEEPING_TYPE, ids=repr)
def test_composing_is_calling_in_turn(first, second):
    composed = drawn(T.Compose([first, second, FLOATS]), IMAGE)
    assert np.array_equal(composed, drawn(lambda image: FLOATS(second(first(image))), IMAGE))


@pytest.mark.parametrize("mode", list(T.InterpolationMode))
@pytest.mark.parametrize("size", [(17, 23), (60, 31), (130, 170), (1, 1)])
def test_resizing_matches_pillow(size, mode):
    method = Image.Resampling[mode.name.removesuffix("_EXACT")]
    expected = Image.fromarray(IMAGE).resize(size[::-1], method)
    assert mean_error(T.Resize(size, method)(IMAGE), expected) < 0.7


@pytest.mark.parametrize("channels", [1, 4])
def test_a_crop_is_resized_alike_in_place_and_from_a_copy(channels):
    image = np.ascontiguousarray(np.dstack([IMAGE, IMAGE])[:9, :7, :channels])
    frozen = np.broadcast_to(image, image.shape)
    crop = T.RandomResizedCrop((5, 6))
    for position in range(100):
        assert np.array_equal(drawn(crop, image, position), drawn(crop, frozen, position))


def test_transparent_pixels_lend_no_colour():
    rgba = np.zeros((8, 8, 4), np.uint8)
    rgba[:, ::2], rgba[:, 1::2] = (255, 0, 0, 255), (0, 255, 0, 0)
    assert not T.Resize(3)(rgba)[..., 1].any()


def test_a_palette_mask_keeps_its_classes():
    mask = Image.fromarray(IMAGE[..., 0] // 128 * 7)
    mask.putpalette(list(range(24)))
    result = T.Compose([T.Resize(25), T.RandomHorizontalFlip()])(mask)
    assert (result.mode, result.getpalette()) == ("P", list(range(24)))
    assert set(np.unique(result)) == {0, 7}


def test_other_types_and_channel_counts():
    bands = np.dstack([IMAGE, IMAGE]).astype(np.uint16) * 257
    result = T.Resize(30)(bands)
    assert result.dtype == np.uint16
    assert mean_error(result[..., 3:] / 257, T.Resize(30)(IMAGE)) < 0.5


def test_the_shape_overrules_the_type_about_the_layout():
    flip = T.RandomHorizontalFlip(1)
    floats, planes = IMAGE / 255, IMAGE.transpose(2, 0, 1)
    assert np.array_equal(flip(floats), floats[:, ::-1])
    assert np.array_equal(flip(planes), planes[..., ::-1])


def test_a_random_crop_reaches_every_place():
    places = np.arange(16, dtype=np.uint8).reshape(4, 4)
    corners = {int(drawn(T.RandomCrop(2), places, position)[0, 0]) for position in range(100)}
    assert corners == set(places[:3, :3].flat)


def test_flips_follow_their_probability():
    flip = T.RandomVerticalFlip(0.25)
    column = np.array([[0], [1]], np.uint8)
    assert 200 < sum(int(drawn(flip, column, position)[0, 0]) for position in range(1000)) < 300


def test_to_tensor_and_normalize():
    floats = T.ToTensor()(IMAGE)
    assert np.array_equal(floats, IMAGE.transpose(2, 0, 1) / np.float32(255))
    expected = (floats - np.reshape([0.4, 0.5, 0.6], (3, 1, 1))) / [[[0.2]], [[0.3]], [[0.4]]]
    for result in (FLOATS(IMAGE), FLOATS.transforms[1](floats)):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, expected, atol=1e-6)
    assert T.ToTensor()(IMAGE[..., 0]).shape == (1, 60, 80)


def test_a_seed_gives_the_draws_of_the_first_release():
    steps = [
        T.RandomCrop(70, padding=2, pad_if_needed=True),
        T.RandomHorizontalFlip(),
        T.ColorJitter(0.4, 0, 0.4),
        T.RandomResizedCrop(2, interpolation=T.InterpolationMode.NEAREST),
        T.RandomVerticalFlip(),
    ]
    ramp = np.arange(60 * 80).reshape(60, 80, 1).astype(np.float32) / 4800
    results = [drawn(T.Compose(steps), ramp, position).ravel() for position in range(3)]
    np.testing.assert_allclose(
        results,
        [
            [1.0, 1.0, 0.48426, 0.49108],
            [0.97849, 0.98622, 0.27168, 0.27941],
            [0.56298, 0.55815, 0.15049, 0.14566],
        ],
        atol=1e-5,
    )


def test_transforms_pickle():
    transform = T.Compose([*KEEPING_TYPE[2:], FLOATS])
    copy = pickle.loads(pickle.dumps(transform))
    assert np.array_equal(drawn(copy, IMAGE), drawn(transform, IMAGE))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: T.Resize(0), ValueError, "size must be"),
        (lambda: T.Resize(22.5), ValueError, "not 22.5"),
        (lambda: T.Resize(224, 224), ValueError, r"size=\(height, width\)"),
        (lambda: T.Resize((8, 8), max_size=20), ValueError, "max_size"),
        (lambda: T.CenterCrop((1, 2, 3)), ValueError, "size must be"),
        (lambda: T.RandomCrop(8, padding=-1), ValueError, "padding must be"),
        (lambda: T.RandomCrop(8, padding_mode="wrap"), ValueError, "padding_mode"),
        (lambda: T.RandomCrop(70)(IMAGE), ValueError, "pad_if_needed"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), ValueError, "scale must be"),
        (lambda: T.RandomResizedCrop(8, 8), ValueError, "scale must be"),
        (lambda: T.RandomHorizontalFlip(2), ValueError, "probability"),
        (lambda: T.ColorJitter(hue=0.6), ValueError, "hue must be"),
        (lambda: T.ColorJitter(contrast=(-1, 1)), ValueError, "contrast must be"),
        (lambda: T.Normalize(0.5, (1, 0, 1)), ValueError, "zero"),
        (lambda: T.Normalize(0.5, 0.5)(IMAGE), TypeError, "ToTensor"),
        (lambda: FLOATS(IMAGE[..., :1]), ValueError, "1 channel"),
        (lambda: T.ToTensor()("cat.jpg"), TypeError, "not str"),
        (lambda: T.ToTensor()(np.zeros(5)), ValueError, r"\(5,\)"),
        (lambda: T.Compose([T.ToTensor]), TypeError, r"ToTensor\(...\)"),
        (lambda: T.Compose([None]), TypeError, "callables"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize("shape", [(20, 30, 13), (3, 30, 3), (2, 20, 30, 13)])
def test_to_tensor_moves_the_channels_of_floats_too(shape):
    bands = np.random.default_rng(0).random(shape, np.float32)
    expected = np.moveaxis(bands, -1, -3)
    assert np.array_equal(T.ToTensor()(bands), expected)
    flipped = T.Compose([T.RandomHorizontalFlip(1), T.ToTensor()])(bands)
    assert np.array_equal(flipped, expected[..., ::-1])


def test_arguments_may_be_arrays():
    assert T.Resize(np.array([8, 9]))(IMAGE).shape == (8, 9, 3)
    padded = T.RandomCrop((62, 84), padding=np.array([2, 1]), fill=np.array([1, 2, 3]))(IMAGE)
    assert padded[0, 0].tolist() == [1, 2, 3]


def test_a_fill_must_fit_the_channels():
    with pytest.raises(ValueError, match=r"fill=\(1, 2, 3\) does not fit an image of 1 channel"):
        T.RandomCrop(8, padding=2, fill=[1, 2, 3])(IMAGE[..., 0])
