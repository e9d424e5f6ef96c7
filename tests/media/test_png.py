import io
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from asyncloader.media.image import decode_image
from asyncloader.media.png import with_stored_pixels
from tests.support.images import encoded, picture

PIXELS = picture(200, 240)
IMAGE = Image.fromarray(PIXELS)
FILES = {
    "colour": encoded(IMAGE, "PNG"),
    "alpha": encoded(IMAGE.convert("RGBA"), "PNG"),
    "palette": encoded(IMAGE.quantize(200), "PNG", transparency=3),
    "turned": encoded(IMAGE, "PNG", orientation=6),
    "animated": encoded(IMAGE, "PNG", save_all=True, append_images=[IMAGE.rotate(9)]),
    "exactly one block": encoded(picture(255, 256)[..., 0], "PNG"),
}


@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
def test_inflating_beforehand_changes_no_pixel(data):
    assert with_stored_pixels(data) != data
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    assert np.array_equal(decode_image(data, "RGBA"), expected)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, len(FILES["colour"]) - 30), st.integers(0, 255))
def test_damage_is_left_for_pillow_to_report(position, value):
    data = FILES["colour"]
    with pytest.raises(ValueError, match=r"truncated|not a JPEG"):
        decode_image(data[:position])
    changed = data[:position] + bytes([value]) + data[position + 1 :]
    if (stored := with_stored_pixels(changed)) is not changed:
        assert stored[41:] == with_stored_pixels(data)[41:]


def test_a_stream_far_longer_than_the_image_is_not_inflated():
    stream = zlib.compress(bytes(20 << 20), 1)
    data = FILES["colour"][:33] + len(stream).to_bytes(4) + b"IDAT" + stream + bytes(4)
    data += FILES["colour"][-12:]
    tracemalloc.start()
    try:
        assert with_stored_pixels(data) is data
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
