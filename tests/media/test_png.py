import contextlib
import io
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from asyncloader.media.images.decode import decode_image
from tests.support.images import encoded, mean_error, picture, png_chunk, png_file, xmp_turning

PIXELS = picture(200, 240)
IMAGE = Image.fromarray(PIXELS)
WITH_ALPHA = np.dstack([PIXELS, picture(200, 240, seed=1)[..., 0]])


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
    "interlaced": png_file(PIXELS, 8, 2, interlaced=True),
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
def test_the_pixels_are_pillows(name, mode):
    data = (PLAIN | ODD)[name]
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
    data = PLAIN["colour"][:33] + png_chunk(b"IDAT", stream) + PLAIN["colour"][-12:]
    tracemalloc.start()
    try:
        assert not decode_image(data).any()
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


KINDS = [(depth, kind) for kind in (0, 3) for depth in (1, 2, 4, 8)]
KINDS += [(depth, kind) for kind in (2, 4, 6) for depth in (8, 16)] + [(16, 0)]


def of_kind(depth, colour_type, before=b"", **options):
    channels = {2: 3, 4: 2, 6: 4}.get(colour_type, 1)
    samples = np.random.default_rng(0).integers(0, 1 << depth, (9, 11, channels))
    if colour_type == 3:
        before += png_chunk(b"PLTE", PIXELS.tobytes()[: 3 << depth])
    return png_file(samples, depth, colour_type, before=before, **options)


LARGE_METADATA = png_chunk(b"iCCP", b"profile\0\0" + zlib.compress(bytes(2_000_000)))
LARGE_METADATA += png_chunk(b"zTXt", b"notes\0\0" + zlib.compress(bytes(2_000_000)))


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("depth", "colour_type"), KINDS)
def test_every_kind_is_read_whatever_its_metadata_weighs(depth, colour_type, interlaced):
    image = Image.open(io.BytesIO(of_kind(depth, colour_type)))
    if (depth, colour_type) == (16, 0):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    data = of_kind(depth, colour_type, LARGE_METADATA, interlaced=interlaced, after=LARGE_METADATA)
    assert np.array_equal(decode_image(data, "RGBA"), image.convert("RGBA"))


@pytest.mark.parametrize(("depth", "colour_type"), KINDS)
def test_a_sound_stream_with_too_few_rows_raises(depth, colour_type, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = of_kind(depth, colour_type)
    taller = png_chunk(b"IHDR", data[16:20] + (10).to_bytes(4) + data[24:29])
    with pytest.raises(ValueError, match="rows are missing"):
        decode_image(data[:8] + taller + data[33:])


def raw_profile():
    exif = Image.Exif()
    exif[0x0112] = 6
    digits = exif.tobytes().hex().encode()
    return b"\nexif\n%8d\n%s\n%s\n" % (len(digits) // 2, digits[:35], digits[35:])


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize(
    ("kind", "pack"),
    [
        (b"tEXt", bytes),
        (b"zTXt", lambda text: b"\0" + zlib.compress(text)),
        (b"iTXt", lambda text: b"\0\0en\0\0" + text),
        (b"iTXt", lambda text: b"\1\0\0\0" + zlib.compress(text)),
    ],
)
@pytest.mark.parametrize(
    ("key", "text"),
    [(b"Raw profile type exif", raw_profile()), (b"XML:com.adobe.xmp", xmp_turning(6))],
    ids=["profile", "XMP"],
)
def test_orientation_in_a_text(key, text, kind, pack, place):
    data = png_file(PIXELS[:9], 8, 2, **{place: png_chunk(kind, key + b"\0" + pack(text))})
    assert np.array_equal(decode_image(data), np.rot90(PIXELS[:9], -1))
    assert np.array_equal(decode_image(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    with pytest.raises(ValueError, match="ends early"):
        decode_image(data[:-20])
