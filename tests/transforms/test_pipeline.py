import functools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from asyncloader import kernels
from asyncloader import transforms as T
from asyncloader.media.images.decode import decode_image
from asyncloader.runtime.deferred import Deferred
from asyncloader.transforms.image_types import to_pillow
from asyncloader.transforms.pipeline import Decoded
from asyncloader.transforms.resample import resampling
from tests.support.draws import as_sample
from tests.support.images import encoded, mean_error, picture
from tests.support.pipelines import WholePipeline as ImagePipeline

FLOATS = [T.ToTensor(), T.Normalize(0.45, 0.22)]
STEPS = [
    T.Resize(12),
    T.Resize((150, 170)),
    T.Resize(20, T.InterpolationMode.NEAREST),
    T.RandomResizedCrop(9, scale=(0.5, 1)),
    T.RandomResizedCrop(40, interpolation=T.InterpolationMode.BICUBIC),
    T.CenterCrop(30),
    T.RandomCrop(16, padding=4, pad_if_needed=True, fill=9),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.ColorJitter(0.3, 0.3, 0.3, 0.1),
    np.invert,
]
SMALL = picture(150, 170)
FILES = [
    encoded(SMALL),
    encoded(picture(200, 240), orientation=8),
    encoded(picture(203, 241)),
    encoded(SMALL[:144, :160], orientation=6),
    encoded(SMALL, orientation=3),
    encoded(SMALL[..., 0]),
    encoded(Image.fromarray(SMALL).convert("CMYK")),
    encoded(np.dstack([SMALL, SMALL[..., 1]]), "PNG", orientation=5),
]


@functools.cache
def large_picture():
    return picture(1203, 1605)


def computed(make_sample, source, position=0):
    with as_sample(position):
        sample = make_sample(source)
    return sample.compute() if isinstance(sample, Deferred) else sample


def read_only(pixels):
    return np.frombuffer(pixels.tobytes(), np.uint8).reshape(pixels.shape)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    steps=st.lists(st.sampled_from(STEPS), max_size=3),
    floats=st.integers(0, 2),
    last=st.lists(st.sampled_from([STEPS[0], STEPS[6], STEPS[7]]), max_size=1),
    file=st.integers(0, len(FILES) - 1),
    mode=st.sampled_from(["RGB", "RGB", "L", "RGBA"]),
    position=st.integers(0, 100),
)
def test_fused_plain_and_cached_agree_to_the_bit(steps, floats, last, file, mode, position):
    transform, data = T.Compose(steps + FLOATS[:floats] + last), FILES[file]
    plain, fused = (ImagePipeline(transform, fused=fused, mode=mode) for fused in (False, True))
    pixels, full_size, _ = fused.decode(data)
    assert pixels.flags.c_contiguous
    cached = Decoded(read_only(pixels), full_size)
    with as_sample(position):
        expected = plain.from_bytes(data)
    results = [
        expected,
        computed(fused.from_bytes, data, position),
        computed(fused.from_decoded, cached, position),
        computed(plain.from_decoded, cached, position),
    ]
    if pixels.shape[:2] == full_size:
        whole = decode_image(data, mode)
        results.append(computed(fused.from_array, read_only(whole), position))
        results.append(computed(transform, whole, position))
    for result in results:
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert result.tobytes() == expected.tobytes()
        assert result.flags.c_contiguous
        assert result.flags.writeable


@pytest.mark.parametrize("size", [8, 200])
def test_a_batch_is_written_as_its_samples_would_be(size):
    pipelines = [
        ImagePipeline(T.Compose([T.RandomResizedCrop(size), STEPS[7], *floats]), fused=True)
        for floats in (FLOATS, FLOATS[:1])
    ]
    for mix in (pipelines[:1] * 5, pipelines[1:] * 5, pipelines * 2):
        samples = [pipeline.from_bytes(FILES[0]) for pipeline in mix]
        samples += [pipeline.from_array(SMALL[:20, :20]) for pipeline in mix]
        samples.append(ImagePipeline(T.Compose(FLOATS), fused=True).from_array(picture(size, size)))
        assert np.array_equal(samples[0].stack(samples), [sample.compute() for sample in samples])


@pytest.mark.parametrize(
    ("first", "factor"),
    [
        (T.Resize(201), 1),
        (T.Resize(200), 2),
        (T.Resize(100), 4),
        (T.Resize(50), 8),
        (T.Resize((50, 500)), 1),
        (T.Resize(50, T.InterpolationMode.BICUBIC), 1),
        (T.RandomResizedCrop(48), 4),
        (T.RandomResizedCrop(48, scale=(0.9, 1)), 8),
        (T.CenterCrop(50), 1),
    ],
    ids=repr,
)
def test_a_smaller_decode_stays_within_a_grey_level(first, factor):
    data = encoded(large_picture(), quality=90)
    pipeline, whole = ImagePipeline(first, fused=False), decode_image(data)
    pixels, full_size, _ = pipeline.decode(data)
    assert (len(pixels), full_size) == (-(-1203 // factor), (1203, 1605))
    errors = [
        mean_error(computed(pipeline.from_bytes, data, draw), computed(first, whole, draw))
        for draw in range(4)
    ]
    assert np.mean(errors) < 0.75


@pytest.mark.parametrize("size", [(1200, 1600), (1202, 1604), (1203, 1605)])
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_smaller_decode_of_a_turned_photo_is_not_shifted(orientation, size):
    data = encoded(large_picture()[: size[0], : size[1]], orientation=orientation)
    resize = T.Resize((50, 50))
    result = ImagePipeline(resize, fused=False).from_bytes(data)
    assert mean_error(result, resize(decode_image(data))) < 0.75


@pytest.mark.parametrize("transform", [None, T.RandomResizedCrop(8)])
def test_no_shortcut_skips_a_check(transform):
    with pytest.raises(ValueError, match="max_pixels=100"):
        ImagePipeline(transform, fused=True, max_pixels=100).from_bytes(FILES[0])
    for ending in (b"", b"\xff\xd9"):
        with pytest.raises(ValueError, match="truncated"):
            ImagePipeline(transform, fused=True).from_bytes(FILES[0][:-30] + ending)


def test_equal_keys_mean_equal_pixels():
    seen = {}
    for transform in [None, *STEPS, T.Resize(12, max_size=13), T.RandomResizedCrop(9)]:
        for options in ({}, {"mode": "L"}, {"apply_exif": False}):
            pipeline = ImagePipeline(transform, fused=False, **options)
            pixels = pipeline.decode(encoded(picture(400, 400), orientation=6)).pixels
            assert np.array_equal(seen.setdefault(pipeline.decode_key, pixels), pixels)
    assert len(seen) > 3


@pytest.mark.parametrize("steps", [[], FLOATS])
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("fused", [False, True])
def test_a_later_sample_does_not_overwrite_an_earlier_one(fused, mode, steps):
    pipeline = ImagePipeline(T.Compose([T.Resize((64, 64)), *steps]), fused=fused, mode=mode)
    expected = computed(pipeline.from_bytes, FILES[0]).copy()
    earlier = [pipeline.from_bytes(FILES[0]), pipeline.from_decoded(pipeline.decode(FILES[0]))]
    computed(pipeline.from_bytes, FILES[2])
    for sample in earlier:
        assert np.array_equal(sample.compute() if fused else sample, expected)


def test_the_first_sample_loads_the_kernel_that_collating_needs(monkeypatch):
    calls = []
    monkeypatch.setattr(kernels.floats, "normalize", lambda *arguments: calls.append(arguments))
    pipeline = ImagePipeline(T.Compose([T.Resize(8), *FLOATS]), fused=True)
    for _ in range(3):
        assert isinstance(pipeline.from_bytes(FILES[0]), Deferred)
        assert len(calls) == 1


def test_users_code_may_write_to_its_input():
    def blacken(image):
        image[:] = 0
        return image

    for steps in ([blacken], [T.RandomHorizontalFlip(0), blacken]):
        pipeline = ImagePipeline(T.Compose(steps), fused=True)
        assert not pipeline.from_decoded(Decoded(read_only(SMALL), (150, 170))).any()


def test_a_waiting_sample_does_not_hold_the_whole_photo():
    data = encoded(large_picture())
    for first in (T.CenterCrop(32), T.Resize(32, T.InterpolationMode.NEAREST)):
        pipeline = ImagePipeline(T.Compose([first, *FLOATS]), fused=True)
        tracemalloc.start()
        samples = [pipeline.from_bytes(data), pipeline.from_decoded(pipeline.decode(data))]
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert [sample.shape[:2] for sample in samples] == [(3, 32)] * 2
        assert held < 100_000


@pytest.mark.parametrize("steps", [[], FLOATS, [T.Resize(12), T.CenterCrop(9), *FLOATS]])
@pytest.mark.parametrize("channels", [1, 3])
def test_batchwise_equals_sample_by_sample(steps, channels):
    images = read_only(np.stack([picture(32, 32, seed)[..., :channels] for seed in range(5)]))
    pipeline = ImagePipeline(T.Compose(steps) if steps else None, fused=True)
    batch = pipeline.batchwise(images)
    assert np.array_equal(batch, [computed(pipeline.from_array, image) for image in images])
    assert batch.flags.writeable


@pytest.mark.parametrize("step", [T.RandomHorizontalFlip(), T.ColorJitter(0.1), np.invert])
def test_draws_and_users_code_are_never_batchwise(step):
    assert ImagePipeline(T.Compose([step, *FLOATS]), fused=True).batchwise is None


async def test_an_async_transform_gives_a_coroutine():
    async def shape(image):
        return image.shape

    assert await ImagePipeline(shape, fused=True).from_bytes(FILES[0]) == (150, 170, 3)
    chain = T.Compose([T.Resize((4, 5)), shape, list])
    assert await ImagePipeline(chain, fused=True).from_bytes(FILES[0]) == [4, 5, 3]


@pytest.mark.parametrize(
    ("transform", "advice"), [(FLOATS, "in a Compose"), (T.ToTensor, r"write ToTensor\(")]
)
def test_what_is_no_transform_is_refused_at_once(transform, advice):
    with pytest.raises(TypeError, match=advice):
        ImagePipeline(transform, fused=False)


def test_threads_resize_tiny_images_and_edges_as_pillow_does():
    def compare(seed):
        rng = np.random.default_rng(seed)
        rows, columns, *size = rng.choice([1, 2, 3, 7, 16, 33], 4).tolist()
        channels, room = [(1, 1), (3, 3), (3, 4)][seed % 3]
        memory = rng.integers(0, 256, rows * columns * room + 1, np.uint8)
        pixels = memory[1:].reshape(rows, columns, room)  # unaligned, and with nothing after it
        height, width = int(rng.integers(rows)) + 1, int(rng.integers(columns)) + 1
        top, left = (rows - height) * (seed & 1), (columns - width) * (seed >> 1 & 1)
        box = (top, left, height, width)
        resized = resampling(box, size, T.InterpolationMode.BILINEAR).apply(pixels, channels, room)
        part = to_pillow(pixels[top : top + height, left : left + width, :channels])
        return mean_error(resized[..., :channels], part.resize(size[::-1], Image.BILINEAR))

    with ThreadPoolExecutor(8) as threads:
        assert max(threads.map(compare, range(600))) <= 1
