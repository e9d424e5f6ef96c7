import contextlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from asyncloader.media.images.mask import decode_mask
from tests.support.images import encoded, picture, png_chunk, png_file, tiff_file


def numbers(bits, dtype=None, shape=(19, 21)):
    dtype = dtype or ("u1" if bits <= 8 else "u2")
    return np.random.default_rng(bits).integers(0, 1 << bits, shape, dtype)


IDS = numbers(8)
EQUAL = np.dstack([IDS] * 3)
PALETTE = picture(1, 256).tobytes()


def check(data, expected):
    mask = decode_mask(data)
    np.testing.assert_array_equal(mask, expected, strict=True)
    assert mask.flags.carray


def with_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(PALETTE)
    return image


@pytest.mark.parametrize("shape", [(1, 1), (19, 21), (150, 170)])
@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("depth", "colour_type"),
    [(depth, kind) for kind in (0, 3) for depth in (1, 2, 4, 8)]
    + [(depth, kind) for kind in (2, 4, 6) for depth in (8, 16)]
    + [(16, 0)],
)
def test_every_kind_of_png(depth, colour_type, interlaced, shape, capfd, caplog):
    ids = numbers(depth, shape=shape)
    opaque = np.full_like(ids, (1 << depth) - 1)
    channels = {2: [ids] * 3, 4: [ids, opaque], 6: [ids] * 3 + [opaque]}.get(colour_type, [ids])
    before = b""
    if colour_type == 3:
        before = png_chunk(b"PLTE", PALETTE[: 3 << depth]) + png_chunk(b"tRNS", b"\0")
    data = png_file(np.dstack(channels), depth, colour_type, interlaced=interlaced, before=before)
    check(data, ids)
    check(data[:-16] + bytes(4) + data[-12:], ids)  # the stream's own checksum vouches for it
    taller = png_chunk(b"IHDR", data[16:20] + (len(ids) + 1).to_bytes(4) + data[24:29])
    with pytest.raises(ValueError, match="rows are missing"):
        decode_mask(data[:8] + taller + data[33:])
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_every_integer_type_in_a_tiff(dtype, order):
    limits = np.iinfo(dtype)
    ids = np.random.default_rng(0).integers(limits.min, limits.max, (19, 21), dtype)
    check(tiff_file(ids, byteorder=order), ids)
    check(tiff_file(ids, byteorder=order, compression="lzw", tile=(16, 16)), ids)


MASKS = {
    **{
        f"{name} palette": (encoded(with_palette(IDS), name, optimize=False), IDS)
        for name in ("PNG", "TIFF", "GIF", "BMP", "PCX", "TGA")
    },
    **{f"{name} grey": (encoded(IDS, name), IDS) for name in ("BMP", "PPM", "JPEG2000")},
    **{
        f"{name} RGB": (encoded(EQUAL, name, lossless=True), IDS)
        for name in ("PNG", "TIFF", "BMP", "PPM", "WEBP")
    },
    **{
        f"{name} 1 bit": (encoded(numbers(1).astype(bool), name), numbers(1))
        for name in ("PNG", "TIFF", "BMP", "PPM")
    },
    **{f"TIFF {b} bits": (tiff_file(numbers(b), bitspersample=b), numbers(b)) for b in (2, 4, 12)},
    "TIFF of booleans": (tiff_file(numbers(1).astype(bool)), numbers(1)),
    "JPEG": (encoded(np.full((8, 8, 3), 7, "u1"), quality=100), np.full((8, 8), 7, "u1")),
    "PGM up to 31": (b"P5 21 19 31\n" + numbers(5).tobytes(), numbers(5)),
    "PGM up to 1023": (b"P5 21 19 1023\n" + numbers(10).astype(">u2").tobytes(), numbers(10)),
    "PGM 16 bits": (encoded(numbers(16), "PPM"), numbers(16)),
    **{
        f"JPEG2000 {b} bits": (imagecodecs.jpeg2k_encode(numbers(b), bitspersample=b), numbers(b))
        for b in (4, 12, 16)
    },
    "not turned": (encoded(IDS, "PNG", orientation=6), IDS),
}


@pytest.mark.parametrize("name", MASKS)
def test_values_come_as_stored_and_whole(name):
    data, expected = MASKS[name]
    check(data, expected)
    with pytest.raises(ValueError, match="max_pixels"):
        decode_mask(data, max_pixels=expected.size - 1)
    with pytest.raises(ValueError, match=r"truncated|no known format"):
        decode_mask(data[: len(data) // 2])
    for length in range(0, len(data), len(data) // 40):
        with contextlib.suppress(ValueError):
            check(data[:length], expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        *[(encoded(picture(8, 8), name), "in colour") for name in ("PNG", "TIFF", "BMP", "JPEG")],
        (encoded(np.dstack([EQUAL * 0, IDS]), "PNG"), "alpha channel"),
        (tiff_file(IDS.astype("f4")), "floating-point"),
        (encoded(IDS, "AVIF"), "save it as PNG"),
        (b"P6 1 1 65535\n" + bytes(6), "save it as PNG"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_mask_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        decode_mask(data)
