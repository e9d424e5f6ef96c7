import os
import random
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from asyncloader import decode_image
from asyncloader.media.images import small_jpegs
from asyncloader.media.images.small_jpegs import SmallJpegs
from tests.support.thumbnails import jpegs


@pytest.fixture(scope="module", autouse=True)
def kernels():
    small_jpegs.stacking.load()


def decoded_together(files, mode="RGB", max_pixels=None):
    """Which files were decoded, after checking that each has the pixels that it has alone."""
    images = SmallJpegs(mode, max_pixels).decode(files)
    for file, image in zip(files, images, strict=True):
        if image is not None:
            np.testing.assert_array_equal(image, decode_image(file, mode), strict=True)
            assert image.flags.carray
    return [image is not None for image in images]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("stored", [("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", -1)])
@pytest.mark.parametrize("size", [(32, 32), (28, 28), (8, 9), (17, 31), (33, 18), (64, 50)])
def test_each_image_has_the_pixels_that_it_has_alone(size, stored, mode):
    files = jpegs(19, size, stored[0], subsampling=stored[1], quality=90)
    assert all(decoded_together(files, mode))


def test_files_of_several_kinds_are_sorted_by_their_headers():
    files = [*jpegs(5), *jpegs(5, mode="L"), *jpegs(5, quality=50), *jpegs(5, (16, 40))]
    random.Random(0).shuffle(files)
    assert all(decoded_together(files))


def turned():
    exif = Image.Exif()
    exif[0x112] = 6
    return exif


@pytest.mark.parametrize(
    "options",
    [
        {"exif": turned()},
        {"progressive": True},
        {"mode": "CMYK"},
        {"keep_rgb": True},
        {"restart_marker_blocks": 1},
        {"size": (4, 4)},
        {"size": (8, 300)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_unusual_files_are_left_alone(options):
    odd = jpegs(2, **options)
    assert decoded_together([*odd, *jpegs(3), b"", None]) == [0, 0, 1, 1, 1, 0, 0]


def test_max_pixels_holds():
    assert not any(decoded_together(jpegs(3), max_pixels=32 * 32 - 1))


def test_a_damaged_file_never_passes_for_whole_or_spoils_another():
    rng, sound, outcomes = random.Random(0), jpegs(4, (24, 32)), set()
    for _ in range(600):
        place = rng.randrange(len(sound))
        file = bytearray(sound[place])
        at = rng.randrange(len(file) - 2)
        new = rng.choice([b"", rng.randbytes(1), rng.randbytes(9), b"\xff\xd0", b"\xff\xd9"])
        file[at : rng.choice([at, at + 1, at + 30, -2])] = new
        files = [*sound[:place], bytes(file), *sound[place + 1 :]]
        outcomes.add(sum(decoded_together(files if rng.random() < 0.7 else [bytes(file)] * 3)))
    assert outcomes >= {0, 3, 4}


@pytest.mark.skipif("NUMBA_BOUNDSCHECK" in os.environ, reason="this is that run")
def test_no_index_is_out_of_bounds():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
