import functools
import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from asyncloader.media.images import jpeg_part
from asyncloader.media.images.jpeg import Jpeg
from asyncloader.media.images.jpeg_part import decode_part
from tests.support.images import encoded, picture

pytestmark = pytest.mark.timeout(90)  # the first may have to compile

photo = functools.cache(picture)
TOP_LEFT = range(40), range(40)


@pytest.fixture(autouse=True)
def always_cutting(monkeypatch):
    jpeg_part.cutter.load()
    monkeypatch.setattr(jpeg_part, "_FIXED_COST", -np.inf)


def opened(data, mode="RGBX", reduction=1):
    return Jpeg(data, mode, True, None, lambda height, width: reduction)


def assert_parts_are_those_of_the_whole(jpeg, count=25):
    whole, rng = jpeg.decode().pixels, random.Random(0)

    def some_of(side):
        start = rng.choice([0, side - 1, rng.randrange(side), rng.randrange(side)])
        return range(start, rng.choice([start + 1, side, rng.randint(start + 1, side)]))

    for _ in range(count):
        rows, columns = map(some_of, whole.shape[:2])
        pixels, (top, left) = decode_part(jpeg, rows, columns)
        assert len(pixels) < len(rows) + 64
        np.testing.assert_array_equal(
            pixels[rows.start - top :, columns.start - left :][: len(rows), : len(columns)],
            whole[rows.start : rows.stop, columns.start : columns.stop],
        )


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("size", [(160, 192), (161, 193), (175, 130), (3, 200), (200, 3)])
@pytest.mark.parametrize(
    "options",
    [
        {"quality": 20},
        {"quality": 100, "optimize": True},
        {"restart_marker_blocks": 1},
        {"restart_marker_blocks": 7, "optimize": True},
        {"restart_marker_rows": 1},
    ],
    ids=str,
)
def test_a_part_has_the_pixels_of_the_whole(subsampling, size, options):
    data = encoded(photo(*size), subsampling=subsampling, **options)
    assert_parts_are_those_of_the_whole(opened(data))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("stored", ["L", "YCbCr", "RGB", "4:4:0"])
def test_in_every_mode(mode, stored):
    image = Image.fromarray(photo(161, 193))
    data = {
        "L": encoded(image.convert("L")),
        "YCbCr": encoded(image),
        "RGB": encoded(image, keep_rgb=True),
        "4:4:0": imagecodecs.jpeg8_encode(photo(161, 193), subsampling="440"),
    }[stored]
    assert_parts_are_those_of_the_whole(opened(data, mode))


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_at_a_smaller_scale(subsampling, reduction):
    jpeg = opened(encoded(photo(785, 771), subsampling=subsampling), reduction=reduction)
    assert jpeg.reduction == reduction
    assert_parts_are_those_of_the_whole(jpeg)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("reduction", [1, 2])
def test_turned_upright(orientation, reduction):
    jpeg = opened(encoded(photo(202, 266), orientation=orientation), reduction=reduction)
    assert jpeg.reduction == reduction
    assert_parts_are_those_of_the_whole(jpeg)


def test_a_difference_of_a_size_that_the_file_has_no_code_for():
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[None, :, None], (8, 256, 3)).copy()
    assert_parts_are_those_of_the_whole(opened(encoded(ramp, quality=100, optimize=True)))


def test_a_pattern_in_which_walks_that_start_at_a_guess_stay_out_of_step():
    tiles = np.tile(photo(16, 16), (20, 20, 1))
    for pixels in (tiles, np.full_like(tiles, 128)):
        assert_parts_are_those_of_the_whole(opened(encoded(pixels, optimize=True)))


def test_unusual_files_are_left_to_the_whole_decode():
    image = Image.fromarray(photo(160, 192))
    sound = encoded(image)
    too_wide = bytearray(encoded(np.zeros((8, 65500), np.uint8)))
    too_wide[too_wide.index(b"\xff\xc0") + 8] += 1
    for data in (
        encoded(image, progressive=True),
        encoded(image.convert("CMYK")),
        imagecodecs.jpeg8_encode(photo(160, 192), subsampling="411"),
        imagecodecs.jpeg8_encode(photo(160, 192), lossless=True),
        sound.replace(b"\xff\xc0", b"\xff\xc9", 1),  # arithmetic coding
        sound[:-2] + bytes(20) + sound[-2:],
        bytes(too_wide),
    ):
        assert decode_part(opened(data), range(8), range(8)) is None


@pytest.mark.parametrize("restart", [0, 5])
def test_damage_far_from_the_part_is_left_to_the_whole_decode(restart):
    data = encoded(photo(160, 192), restart_marker_blocks=restart)
    assert decode_part(opened(data), *TOP_LEFT)
    for broken in (
        data[:-100],
        data[:-100] + data[-2:],
        data[:-2000] + data[-1000:],
        data[:-1000] + b"\xff\xd3" + data[-1000:],
    ):
        assert decode_part(opened(broken), *TOP_LEFT) is None
        with pytest.raises(ValueError, match="JPEG"):
            opened(broken).decode()


def test_a_part_is_cut_only_where_that_saves_time(monkeypatch):
    monkeypatch.undo()
    jpeg = opened(encoded(photo(375, 500), quality=95))
    assert decode_part(jpeg, range(250), range(300))
    assert decode_part(jpeg, range(370), range(490)) is None
    assert decode_part(opened(encoded(photo(64, 64))), range(8), range(8)) is None


def test_nothing_waits_for_the_kernel(monkeypatch):
    cutter, may_load = jpeg_part.BackgroundKernels("jpeg_cut", "cut"), threading.Event()
    load = cutter.load
    monkeypatch.setattr(cutter, "load", lambda: may_load.wait() and load())
    monkeypatch.setattr(jpeg_part, "cutter", cutter)
    jpeg, before = opened(encoded(photo(160, 192))), set(threading.enumerate())
    assert not any(decode_part(jpeg, *TOP_LEFT) for _ in range(10))
    (thread,) = (t for t in set(threading.enumerate()) - before if "compile" in t.name)
    may_load.set()
    thread.join()
    assert decode_part(jpeg, *TOP_LEFT)


def test_no_damage_takes_an_index_out_of_bounds_or_goes_unnoticed():
    files = 20_000
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.jpeg_fuzz", "0", str(files)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert files / 50 < int(done.stdout) < files / 2  # some damage only changes pixels
