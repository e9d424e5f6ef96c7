import contextlib
import io
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from asyncloader.media.images.decode import decode_image
from asyncloader.media.images.png import decode_plain_png
from tests.support.images import encoded, mean_error, picture

PIXELS = picture(200, 240)
IMAGE = Image.fromarray(PIXELS)
WITH_ALPHA = np.dstack([PIXELS, picture(200, 240, seed=1)[..., 0]])


def chunk(kind, content):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def interlaced(pixels):
    height, width, _ = pixels.shape
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    rows = [row for y, x, dy, dx in [*passes, (1, 0, 2, 1)] for row in pixels[y::dy, x::dx]]
    header = chunk(b"IHDR", width.to_bytes(4) + height.to_bytes(4) + bytes([8, 2, 0, 0, 1]))
    stream = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", stream) + chunk(b"IEND", b"")


def with_exif_as_text():
    exif, info = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 6
    info.add(b"tEXt", b"exif\0" + exif.tobytes())
    return encoded(IMAGE, "PNG", pnginfo=info)


PLAIN = {
    "colour": encoded(IMAGE, "PNG"),
    "alpha": encoded(WITH_ALPHA, "PNG"),
    "grey": encoded(PIXELS[..., 0], "PNG"),
    "small": encoded(PIXELS[:9, :7], "PNG"),
    "one pixel": encoded(PIXELS[:1, :1], "PNG"),
    "flat": encoded(PIXELS // 128 * 255, "PNG"),
    "interlaced": interlaced(PIXELS),
    "with a profile": encoded(IMAGE, "PNG", icc_profile=b"not really", dpi=(72, 72)),
    "exactly one block": encoded(picture(255, 256)[..., 0], "PNG"),
}
ODD = {
    "palette": encoded(IMAGE.quantize(200), "PNG", transparency=3),
    "a transparent colour": encoded(IMAGE, "PNG", transparency=tuple(PIXELS[0, 0].tolist())),
    "turned": encoded(IMAGE, "PNG", orientation=6),
    "turned by a text": with_exif_as_text(),
    "animated": encoded(IMAGE, "PNG", save_all=True, append_images=[IMAGE.rotate(9)]),
    "no end chunk": PLAIN["colour"][:-12],
}


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("name", PLAIN | ODD)
def test_the_shortcut_changes_no_pixel(name, mode):
    data = (PLAIN | ODD)[name]
    assert (decode_plain_png(data) is not None) == (name in PLAIN)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA").convert(mode)
    assert mean_error(decode_image(data, mode), expected) == 0


@settings(max_examples=300)
@given(
    st.sampled_from(["colour", "small", "flat", "palette"]), st.floats(0, 1), st.integers(0, 255)
)
def test_damage_never_gives_other_pixels(name, place, value):
    data = (PLAIN | ODD)[name]
    position = int(place * (len(data) - 30))
    with pytest.raises(ValueError, match=r"truncated|not a JPEG"):
        decode_image(data[:position])
    with contextlib.suppress(ValueError):
        changed = decode_image(data[:position] + bytes([value]) + data[position + 1 :])
        assert np.array_equal(changed, decode_image(data))


def test_a_stream_far_longer_than_the_image_is_not_inflated():
    stream = zlib.compress(bytes(20 << 20), 1)
    data = PLAIN["colour"][:33] + chunk(b"IDAT", stream) + PLAIN["colour"][-12:]
    tracemalloc.start()
    try:
        assert not decode_image(data).any()
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
