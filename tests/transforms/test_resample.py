"""The resizing kernels, against Pillow and against themselves."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from asyncloader import transforms as T
from asyncloader.transforms.normalization import UNIT_RANGE
from asyncloader.transforms.resample import resampling
from tests.support.images import mean_error, picture

MODES = list(T.InterpolationMode)
SIDES = st.sampled_from([1, 2, 3, 5, 15, 16, 17, 40, 67])
NORMALIZATIONS = [UNIT_RANGE, UNIT_RANGE.normalized(0.4, 0.2)]


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def pillows(mode):
    return Image.Resampling[mode.name.removesuffix("_EXACT")]


@st.composite
def parts(draw, length):
    """A start and a length."""
    start = draw(st.integers(0, length - 1))
    return start, draw(st.integers(1, length - start))


@settings(max_examples=300)
@given(size=st.tuples(SIDES, SIDES, SIDES, SIDES), mode=st.sampled_from(MODES))
def test_floats_get_pillows_values(size, mode):
    plane = noise(size[:2], np.float32)
    expected = Image.fromarray(plane).resize((size[3], size[2]), pillows(mode))
    np.testing.assert_allclose(T.Resize(size[2:], mode)(plane), expected, atol=1e-3)


@given(size=st.tuples(SIDES, SIDES), mode=st.sampled_from(MODES), channels=st.integers(1, 9))
def test_bytes_get_the_floats_values_rounded(size, mode, channels):
    image = noise((2, 21, 34, channels + (channels >= 4)))  # four would have alpha
    resize, depth = resampling((1, 2, 20, 31), size, mode), image.shape[-1]
    floats = resize.apply(image.astype(np.float32), depth, depth)
    assert np.abs(resize.apply(image, depth, depth) - floats.clip(0, 255)).max() < 0.501


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(17, 23), (130, 170)])
def test_rgba_is_resized_as_pillow_does(size, mode):
    rgba = np.dstack([picture(60, 80), picture(60, 80, 1)[..., 0]])
    rgba[:20, :, 3], rgba[40:, :, 3] = 0, 255
    expected = Image.fromarray(rgba).resize(size[::-1], pillows(mode))
    assert mean_error(T.Resize(size, mode)(rgba), expected) < 0.7


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">u2", "i4", "i8", "f2", "f4", "f8", "?"])
@pytest.mark.parametrize("mode", MODES)
def test_a_flat_image_keeps_its_value_and_type(mode, dtype):
    value = min(np.iinfo(dtype).max, 1 << 24) - 1 if np.dtype(dtype).kind in "iu" else 1
    result = T.Resize((7, 50), mode)(np.full((20, 30, 3), value, dtype))
    assert (result.dtype, result.shape) == (dtype, (7, 50, 3))
    assert (result == value).all()


def test_a_missing_value_spreads_only_as_far_as_the_filter():
    depths = np.ones((40, 40), np.float32)
    depths[20, 20] = np.nan
    expected = Image.fromarray(depths).resize((17, 17), Image.Resampling.BILINEAR)
    assert np.array_equal(np.isnan(T.Resize(17)(depths)), np.isnan(expected))


@settings(max_examples=300)
@given(
    data=st.data(),
    mode=st.sampled_from(MODES),
    size=st.tuples(SIDES, SIDES),
    layout=st.sampled_from([(1, 1, "u1"), (3, 3, "u1"), (3, 4, "u1"), (4, 4, "u1"), (3, 3, "f4")]),
    factor=st.sampled_from([1, 1, 2, 8]),
    flips=st.lists(st.booleans(), max_size=2),
)
def test_a_window_needs_only_its_region(data, mode, size, layout, factor, flips):
    channels, depth, dtype = layout
    image = noise((50, 70, depth), dtype)
    (top, height), (left, width) = data.draw(parts(50 * factor)), data.draw(parts(70 * factor))
    resize = resampling([n / factor for n in (top, left, height, width)], size, mode)
    expected = resize.apply(image, channels, depth)[..., :channels]

    for horizontally in flips:
        resize.flip(horizontally)
        expected = np.flip(expected, int(horizontally))
    (top, height), (left, width) = data.draw(parts(size[0])), data.draw(parts(size[1]))
    resize.crop(top, left, height, width)
    expected = expected[top : top + height, left : left + width]

    rows, columns = resize.region()
    resize.corner = rows.start, columns.start
    region = image[rows.start : rows.stop, columns.start : columns.stop]
    floats = np.empty((2, channels, height, width), np.float32)
    UNIT_RANGE.write(expected, floats[0])
    for source in region, region.copy():
        assert np.array_equal(resize.apply(source, channels, depth)[..., :channels], expected)
        resize.write_floats(source, channels, UNIT_RANGE, floats[1])
        assert np.array_equal(*floats)


@pytest.mark.parametrize("mode", [T.InterpolationMode.BILINEAR, T.InterpolationMode.NEAREST])
@pytest.mark.parametrize(("corner", "shape"), [((0, 0), (5, 20)), ((0, 4), (20, 20))])
def test_too_small_a_region_is_refused(mode, corner, shape):
    resize = resampling((0, 0, 20, 20), (8, 8), mode)
    resize.corner = corner
    with pytest.raises(ValueError, match="do not cover"):
        resize.apply(noise((*shape, 3)), 3, 3)


@given(
    width=SIDES,
    depth=st.integers(1, 5),
    steps=st.tuples(*[st.sampled_from([1, -1, 2])] * 2),
    normalization=st.sampled_from(NORMALIZATIONS),
)
def test_bytes_and_floats_are_normalised_alike(width, depth, steps, normalization):
    pixels = noise((2, 3, width, depth))[:, :: steps[0], :: steps[1]]
    results = np.empty((2, 2, depth, *pixels.shape[1:3]), np.float32)
    normalization.write(pixels, results[0])
    normalization.write(pixels.astype(np.float32), results[1])
    assert np.array_equal(*results)


@pytest.mark.full  # it compiles every kernel a second time
def test_no_index_is_out_of_bounds():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "not full", __file__],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
