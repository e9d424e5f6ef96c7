import contextlib
import io
import re
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from asyncloader.media.images.decode import decode_image
from asyncloader.media.images.jpeg import decode_plain_jpeg
from asyncloader.transforms.pipeline import ImagePipeline
from tests.support.images import encoded, mean_error, opened, picture

PIXELS = picture(40, 56)
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM"]
JPEG = encoded(PIXELS, quality=90)
END = b"\xff\xd9"


def after(data, marker, offset, replacement):
    at = data.index(marker) + offset
    return data[:at] + replacement + data[at + len(replacement) :]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_gives_what_pillow_does(format, mode):
    data = encoded(PIXELS, format)
    pixels = decode_image(data, mode)
    assert (pixels.dtype, pixels.shape) == (np.uint8, (40, 56, len(mode)))
    assert pixels.flags.c_contiguous
    assert pixels.flags.writeable
    assert mean_error(pixels, opened(data, mode)) <= (0.1 if (format, mode) == ("JPEG", "L") else 0)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"progressive": True}),
        ("RGB", {"keep_rgb": True}),
        ("RGB", {"subsampling": "4:2:2", "restart_marker_rows": 1}),
    ],
)
def test_kinds_of_jpeg(stored, options, mode):
    data = encoded(Image.fromarray(PIXELS).convert(stored), **options)
    assert mean_error(decode_image(data, mode), opened(data, mode)) < 0.1


def test_cmyk_with_black_ink():
    inks = np.dstack([PIXELS, picture(40, 56, seed=1)[..., 0]])
    data = encoded(Image.frombytes("CMYK", (56, 40), inks.tobytes()))
    assert mean_error(decode_image(data), opened(data)) == 0


def rarely_subsampled(**options):
    """With one set of tables for all channels, any layout of as many blocks parses."""
    data = encoded(picture(32, 32), keep_rgb=True, **options)  # 48 blocks
    frame = struct.pack(">HHB", 48, 32, 3) + b"R\x11\0G\x12\0B\x11\0"  # 12 units of 4
    return after(data, b"\xff\xc0", 5, frame)


def test_a_jpeg_with_rare_subsampling():
    # Only the layout matters here: 3 x 1 luma blocks in one flat unit parse as 2 x 2 less one.
    flat = encoded(np.full((8, 24, 3), 128, np.uint8), subsampling="4:2:0")
    scan = flat.index(b"\xff\xda") + 14
    bits = ("00" + "1010") * 3 + ("00" + "00") * 2 + "111111"
    data = after(flat[:scan], b"\xff\xc0", 11, b"\x31") + int(bits, 2).to_bytes(4) + END
    assert np.array_equal(decode_image(data), np.full((8, 24, 3), 128))


def test_a_cut_jpeg_with_rare_subsampling_raises_even_with_its_end_marker():
    whole = rarely_subsampled()
    # In the 4-block units, 3 of them take the place of 4 of the encoder's.
    restarting = after(rarely_subsampled(restart_marker_blocks=4), b"\xff\xdd", 4, b"\0\3")
    for data in (whole, restarting):
        assert np.array_equal(decode_image(data + b"a trailer" + END), opened(data))
    for data in (whole[:-100], whole[:-8], restarting[: restarting.index(b"\xff\xd1")]):
        with pytest.raises(ValueError, match="last scan ends early"):
            decode_image(data + END)


@pytest.mark.parametrize("stored", ["RGB", "L", "CMYK"])
def test_a_progressive_jpeg_that_is_cut_between_scans_raises(stored):
    data = encoded(Image.fromarray(PIXELS).convert(stored), progressive=True)
    assert np.array_equal(decode_image(data + data), opened(data))
    for scan in list(re.finditer(b"\xff\xda", data))[1:]:
        with pytest.raises(ValueError, match="before its last scan"):
            decode_image(data[: scan.start()] + END + data)


def test_a_progressive_jpeg_may_leave_out_the_last_bits_of_fine_detail():
    data = encoded(PIXELS, progressive=True)
    data = data[: data.rindex(b"\xff\xc4")]
    assert mean_error(decode_image(data + END), opened(data + END)) < 0.1
    for ending in (b"", bytes(64)):
        with pytest.raises(ValueError, match="before its last scan"):
            decode_image(data + ending)


@pytest.mark.parametrize("padding", [bytes(2), bytes(5000), b"\xff" * 64], ids=len)
def test_padding_may_stand_for_the_end_marker_but_not_for_pixels(padding):
    assert np.array_equal(decode_image(JPEG[:-2] + padding), decode_image(JPEG))
    for lost in range(3, 200):
        with pytest.raises(ValueError, match="truncated"):
            decode_image(JPEG[:-lost] + padding)


def test_a_jpeg_with_an_unknown_colour_transform():
    data = after(encoded(PIXELS, keep_rgb=True), b"Adobe", 11, b"\7")
    assert np.array_equal(decode_image(data), opened(data))
    with pytest.raises(ValueError, match="truncated"):
        decode_image(data[:-40] + END)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0].copy()], ids=["colour", "grey"])
def test_a_lossless_jpeg(pixels, mode):
    data = imagecodecs.jpeg8_encode(pixels, lossless=True)
    assert mean_error(decode_image(data, mode), Image.fromarray(pixels).convert(mode)) == 0


def test_a_jpeg_with_a_scan_for_each_channel_needs_them_all():
    grey = encoded(PIXELS[..., 0])
    frame, scan = grey.index(b"\xff\xc0"), grey.index(b"\xff\xda")
    colour = b"\xff\xc0\0\x11" + grey[frame + 4 : frame + 9] + b"\3\1\x11\0\2\x11\0\3\x11\0"
    header = grey[:frame] + colour + grey[frame + 13 : scan]
    scans = [after(grey[scan:-2], b"\xff\xda", 5, bytes([number])) for number in (1, 2, 3)]
    whole = header + b"".join(scans) + END
    for decode in (decode_image, ImagePipeline(None, fused=False).from_bytes):
        assert np.array_equal(decode(whole), opened(whole))
        with pytest.raises(ValueError, match="before its last scan"):
            decode(header + scans[0] + scans[1] + END)


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0], picture(255, 255)])
def test_files_without_metadata_take_the_shortcut(pixels, options):
    data = encoded(pixels, **options)
    assert np.array_equal(decode_plain_jpeg(data, "RGB", None), opened(data))


def test_alpha_is_dropped_or_kept():
    rgba = np.dstack([PIXELS, PIXELS[..., 0]])
    assert np.array_equal(decode_image(encoded(rgba, "PNG")), PIXELS)
    assert np.array_equal(decode_image(encoded(rgba, "PNG"), "RGBA"), rgba)


def test_a_palette_with_transparency():
    image = Image.fromarray(PIXELS).quantize(16)
    data = encoded(image, "PNG", transparency=bytes(range(0, 256, 16)))
    assert np.array_equal(decode_image(data), image.convert("RGB"))
    assert np.array_equal(decode_image(data, "RGBA")[..., 3], np.asarray(image) * 16)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled(format):
    grey = PIXELS[..., 0]
    data = encoded(grey.astype(np.uint16) * 257, format)
    assert np.array_equal(decode_image(data), np.dstack([grey] * 3))


def test_values_without_a_fixed_range_are_refused():
    with pytest.raises(ValueError, match="floating-point"):
        decode_image(encoded(np.ones((4, 4), np.float32), "TIFF"))


def test_an_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = encoded(first, "GIF", save_all=True, append_images=[second])
    assert np.array_equal(decode_image(data), first)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation(format, orientation):
    data = encoded(PIXELS, format, orientation=orientation)
    upright = decode_image(data)
    assert np.array_equal(upright, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.shape[:2] == ((56, 40) if 5 <= orientation <= 8 else (40, 56))
    assert upright.flags.c_contiguous
    assert np.array_equal(decode_image(data, apply_exif=False), opened(encoded(PIXELS, format)))


@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (b"II*\0" + struct.pack("<IHHHIHxx", 8, 1, 0x0112, 3, 1, 6), -1),
        (b"MM\0*" + struct.pack(">IHHHII", 8, 1, 0x0112, 4, 1, 8), 1),
        (b"MM\0*\xff\xff\xff\xff", 0),
        (b"", 0),
        (b"Exif\0\0II*\0" + struct.pack("<IHHHIHxx", 8, 1, 0x0112, 3, 1, 6), -1),
    ],
    ids=["little-endian", "long", "bad offset", "empty", "two prefixes"],
)
def test_exif_as_cameras_write_it(exif, turns):
    data = encoded(PIXELS, quality=90, exif=b"Exif\0\0" + exif)
    assert np.array_equal(decode_image(data), np.rot90(decode_image(JPEG), turns))


ODD_JPEGS = {
    "stray bytes": JPEG.replace(b"\xff\xdb", b"\0\1\xff\0\xff\xdb", 1),
    "fill bytes": JPEG.replace(b"\xff\xc4", b"\xff\xff\xff\xc4", 1),
    "unknown JFIF version": after(JPEG, b"JFIF\0", 5, b"\0"),
    "zeros in the scan header": after(JPEG, b"\xff\xda", 11, b"\0\0\0"),
    "broken colour profile": JPEG[:2] + b"\xff\xe2\0\x11ICC_PROFILE\0\5\1x" + JPEG[2:],
    "a thumbnail": JPEG[:2] + b"\xff\xe1\x04\x02" + encoded(PIXELS[:8, :8]).ljust(1024) + JPEG[2:],
    "padding before the end": JPEG[:-2] + bytes(40) + END,
    "a trailer": JPEG + b"a phone's video",
}


@pytest.mark.parametrize("data", ODD_JPEGS.values(), ids=ODD_JPEGS)
def test_harmless_oddities_change_nothing_and_hide_no_truncation(data):
    assert np.array_equal(decode_image(data), decode_image(JPEG))
    for ending in (b"", END):
        with pytest.raises(ValueError, match="truncated"):
            decode_image(data[:-200] + ending)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.9])
def test_truncated_files_raise(format, kept):
    data = encoded(PIXELS, format)
    with pytest.raises(ValueError, match="truncated"):
        decode_image(data[: int(len(data) * kept)])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_no_cut_changes_the_pixels_silently(format, lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    data = encoded(PIXELS[:12, :12], format)
    whole = decode_image(data)
    for length in range(len(data)):
        with contextlib.suppress(ValueError):
            assert np.array_equal(decode_image(data[:length]), whole), length


def test_padding_after_a_scan_hides_no_later_damage():
    data = encoded(PIXELS, progressive=True)
    table = data.index(b"\xff\xc4", data.index(b"\xff\xda"))
    padded = data[:table] + bytes(40) + data[table:]
    assert np.array_equal(decode_image(padded), opened(data))
    for damaged in (after(padded, bytes(40) + b"\xff\xc4", 44, b"\x7f"), padded[:-40] + END):
        with pytest.raises(ValueError, match="truncated"):
            decode_image(damaged)


def test_pillows_own_limit_is_named(monkeypatch):
    data = encoded(PIXELS, "ICO", sizes=[(32, 32)])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ValueError, match="MAX_IMAGE_PIXELS"):
        decode_image(data, max_pixels=None)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_truncated_jpeg_raises_even_with_its_end_marker(options):
    data = encoded(PIXELS, **options)
    with pytest.raises(ValueError, match="truncated"):
        decode_image(data[:-40] + END)


@pytest.mark.parametrize("format", FORMATS)
def test_the_pixel_limit_is_exact(format):
    data = encoded(PIXELS, format)
    assert decode_image(data, max_pixels=40 * 56).shape == decode_image(data, max_pixels=None).shape
    with pytest.raises(ValueError, match="56 x 40 = 2,240 pixels, more than max_pixels=2,239"):
        decode_image(data, max_pixels=40 * 56 - 1)


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    return after(encoded(PIXELS, "PNG"), b"IHDR", 0, header + zlib.crc32(header).to_bytes(4))


@pytest.mark.parametrize(
    "data",
    [
        after(JPEG, b"\xff\xc0", 5, struct.pack(">HH", 60_000, 60_000)),
        huge_png(),
        after(encoded(PIXELS, "WEBP", lossless=True), b"VP8L", 9, b"\xff\xff\xff\x0f"),
        after(encoded(PIXELS, "WEBP", orientation=1), b"VP8X", 12, b"\xff\xff\0\xff\x7f\0"),
        after(encoded(PIXELS, "GIF"), b"GIF8", 6, struct.pack("<HH", 60_000, 60_000)),
    ],
    ids=["JPEG", "PNG", "lossless WebP", "extended WebP", "GIF"],
)
def test_a_huge_size_is_refused_before_allocating(data):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="max_pixels"):
            decode_image(data)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_endless_scans_and_segments_are_refused():
    data = encoded(PIXELS, progressive=True)
    with pytest.raises(ValueError, match="1,000 scans"):
        decode_image(data[:-2] + data[data.rindex(b"\xff\xda") : -2] * 1000 + END)
    with pytest.raises(ValueError, match="10,000 segments"):
        decode_image(JPEG[:2] + b"\xff\xfe\0\2" * 10_000 + JPEG[2:])


def test_what_is_not_an_image_is_named():
    with pytest.raises(ValueError, match="22 bytes are in no known format"):
        decode_image(b"<html>Not found</html>")
    with pytest.raises(ValueError, match="empty"):
        decode_image(b"")
    with pytest.raises(TypeError, match="read_bytes"):
        decode_image("cat.jpg")
    with pytest.raises(ValueError, match="not 'BGR'"):
        decode_image(JPEG, "BGR")


@pytest.mark.parametrize("kind", [bytearray, memoryview, lambda data: np.frombuffer(data, "u1")])
def test_any_buffer_will_do(kind):
    assert np.array_equal(decode_image(kind(JPEG)), decode_image(JPEG))


FILES = [encoded(PIXELS[:16, :16], format, orientation=6) for format in FORMATS]
FILES += [encoded(PIXELS[:16, :16], progressive=True), rarely_subsampled()]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(FILES), st.dictionaries(st.integers(0, 700), st.integers(0, 255)))
def test_a_damaged_file_gives_an_image_or_a_value_error(file, changes):
    data = bytearray(file)
    for position, value in changes.items():
        data[position % len(data)] = value
    try:
        pixels = decode_image(data, max_pixels=10_000)
    except ValueError:
        return
    assert (pixels.dtype, pixels.shape[2:]) == (np.uint8, (3,))
    assert pixels.size <= 30_000
