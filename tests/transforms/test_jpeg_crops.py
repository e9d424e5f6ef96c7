"""A pipeline decodes only the part of a JPEG that it needs, and nobody can tell."""

import functools

import numpy as np
import pytest

from asyncloader import transforms as T
from asyncloader.media.images import jpeg_part
from asyncloader.media.images.jpeg import Jpeg
from asyncloader.runtime.deferred import Deferred
from asyncloader.transforms.pipeline import Decoding, ImagePipeline, Kind, SamplePipeline
from tests.support.draws import as_sample
from tests.support.images import encoded, picture

pytestmark = pytest.mark.timeout(90)  # the first may have to compile

FLOATS = [T.ToTensor(), T.Normalize(0.45, 0.22)]
CROPS = {
    "training": [T.RandomResizedCrop(48, (0.05, 0.4)), T.RandomHorizontalFlip(), *FLOATS],
    "enlarged": [T.RandomResizedCrop(90, (0.001, 0.01))],
    "smaller scale": [T.RandomResizedCrop(12, (0.2, 0.4))],
    "bicubic": [T.RandomResizedCrop(48, (0.05, 0.4), interpolation="bicubic"), *FLOATS],
    "lanczos": [T.Resize(60, "lanczos"), T.RandomVerticalFlip(), T.RandomCrop(20)],
    "nearest": [T.Resize(100, "nearest"), T.RandomHorizontalFlip(), T.RandomCrop(40)],
    "evaluation": [T.Resize(128), T.CenterCrop(80), *FLOATS],
    "evaluation at a smaller scale": [T.Resize(30), T.RandomCrop(17), T.Resize(9)],
    "plain": [T.RandomCrop((70, 101)), T.RandomHorizontalFlip()],
    "flips first": [T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomCrop((70, 101))],
    "a flip first": [T.RandomHorizontalFlip(), T.RandomResizedCrop(48, (0.05, 0.4)), *FLOATS],
    "floats first": [*FLOATS, T.CenterCrop(70), T.Resize(30)],
    "then colours": [T.RandomResizedCrop(48, (0.05, 0.4)), T.TrivialAugmentWide(), *FLOATS],
    "a choice": [T.RandomChoice([T.CenterCrop(50), T.RandomResizedCrop(50, (0.1, 0.3))])],
}
FILES = {
    "4:2:0": lambda: encoded(picture(301, 403), quality=90),
    "4:2:2": lambda: encoded(picture(301, 403), subsampling=1, restart_marker_rows=1),
    "4:4:4": lambda: encoded(picture(301, 403), subsampling=0, optimize=True),
    "grey": lambda: encoded(picture(301, 403)[..., 0], quality=90),
    "clockwise": lambda: encoded(picture(302, 406), quality=90, orientation=6),
    "half turn": lambda: encoded(picture(301, 403), quality=90, orientation=3),
}
FILES = {name: functools.cache(make) for name, make in FILES.items()}


@pytest.fixture(autouse=True)
def whole_decodes(monkeypatch):
    jpeg_part.cutter.load()
    calls, decode = [], Jpeg.decode
    monkeypatch.setattr(Jpeg, "decode", lambda jpeg: calls.append(jpeg) or decode(jpeg))
    return calls


def computed(make_sample, source, position=0):
    with as_sample(position):
        sample = make_sample(source)
    return sample.compute() if isinstance(sample, Deferred) else sample


def assert_same_as_from_a_cache(steps, data, draws, **options):
    pipeline = ImagePipeline(T.Compose(steps), fused=True, **options)
    whole = pipeline.decode(data)
    for position in range(draws):
        np.testing.assert_array_equal(
            computed(pipeline.from_bytes, data, position),
            computed(pipeline.from_decoded, whole, position),
            strict=True,
        )


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("crop", CROPS)
def test_a_crop_is_decoded_alone_and_is_the_same_as_from_a_cache(crop, file, whole_decodes):
    assert_same_as_from_a_cache(CROPS[crop], FILES[file](), draws=12)
    assert len(whole_decodes) == 1  # for the cache


@pytest.mark.parametrize("mode", ["L", "RGBA"])
@pytest.mark.parametrize("crop", ["training", "smaller scale", "plain"])
def test_in_other_modes(crop, mode, whole_decodes):
    assert_same_as_from_a_cache(CROPS[crop], FILES["4:2:0"](), draws=4, mode=mode)
    assert len(whole_decodes) == 1


@pytest.mark.parametrize("crop", CROPS)
def test_files_that_cannot_be_cut(crop):
    assert_same_as_from_a_cache(CROPS[crop], encoded(picture(301, 403), progressive=True), draws=2)
    # Pillow decodes this one, and never at a smaller scale.
    stray_bytes = FILES["4:2:2"]().replace(b"\xff\xd3", bytes(30) + b"\xff\xd3", 1)
    assert Jpeg(stray_bytes, "RGB", True, None, lambda *size: 2).decode().pixels.shape[0] == 301
    assert_same_as_from_a_cache(CROPS[crop], stray_bytes, draws=2)


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomHorizontalFlip(1)],
        [T.RandomCrop(50, padding=3)],
        [T.RandomRotation(20), T.CenterCrop(50)],
        [T.ToTensor(), T.RandomErasing(1), T.CenterCrop(150)],
        [T.ToTensor(), T.Resize(50)],
        [T.Resize(301)],
        FLOATS,
    ],
    ids=repr,
)
def test_steps_that_need_the_whole(steps):
    assert_same_as_from_a_cache(steps, FILES["4:2:0"](), draws=2)


def test_views_share_one_decode(whole_decodes):
    views = T.Views([T.RandomResizedCrop(32), T.RandomResizedCrop(32)])
    pipeline, data = ImagePipeline(views, fused=False), FILES["4:2:0"]()
    actual = computed(pipeline.from_bytes, data)
    assert len(whole_decodes) == 1
    np.testing.assert_array_equal(actual, computed(pipeline.from_decoded, pipeline.decode(data)))


@pytest.mark.parametrize("crop", ["training", "evaluation", "plain"])
def test_an_image_with_a_mask(crop, whole_decodes):
    pipeline = SamplePipeline(T.Compose(CROPS[crop]), (Decoding(), Kind.MASK), fused=False)
    decoder, data, mask = pipeline.decoders[0], FILES["4:2:0"](), picture(301, 403)[..., 0]
    actual = computed(pipeline.from_values, (decoder.open(data), mask))
    assert not whole_decodes
    expected = computed(pipeline.from_values, (decoder.decode(data), mask))
    for field in range(2):
        np.testing.assert_array_equal(actual[field], expected[field], strict=True)


@pytest.mark.parametrize("crop", CROPS)
def test_damage_outside_the_crop_raises_before_the_batch_is_made(crop):
    data = FILES["4:2:0"]()
    pipeline = ImagePipeline(T.Compose(CROPS[crop]), fused=True)
    with as_sample(0), pytest.raises(ValueError, match="truncated or damaged JPEG"):
        pipeline.from_bytes(data[:-200] + data[-2:])
