import contextlib
import io
import re
import struct
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from asyncloader.media.images.decode import decode_image
from asyncloader.media.images.formats import FORMATS
from tests.support.images import all_that_is_said, encoded, mean_error, picture, xmp_turning

PIXELS = picture(32, 32)
IMAGE = Image.fromarray(PIXELS)
RGBA = Image.fromarray(np.dstack([PIXELS, picture(32, 32, seed=1)[..., 0]]))
FRAMES = {"save_all": True, "append_images": [IMAGE.rotate(9)]}
PLANES = np.moveaxis(PIXELS, -1, 0).tobytes()
ICON = encoded(RGBA, "PNG")


def icns(png):
    return b"icns" + (len(png) + 16).to_bytes(4) + b"icp5" + (len(png) + 8).to_bytes(4) + png


def fits(bits, content):
    cards = {"SIMPLE": "T", "BITPIX": bits, "NAXIS": 2, "NAXIS1": 32, "NAXIS2": 32}
    header = "".join(f"{key:8}= {value}".ljust(80) for key, value in cards.items()) + "END"
    return header.ljust(2880).encode() + content


FILES = {
    **{name: encoded(IMAGE, name) for name in ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM"]},
    **{name: encoded(IMAGE, name) for name in ["AVIF", "JPEG2000", "DDS", "DIB", "PCX"]},
    **{name: encoded(IMAGE, name) for name in ["SGI", "TGA"]},
    **{name: encoded(IMAGE.convert("1"), name) for name in ["MSP", "XBM"]},
    **{f"{name} palette": encoded(IMAGE.quantize(40), name) for name in ["PNG", "PCX", "BLP"]},
    **{f"{name} alpha": encoded(RGBA, name) for name in ["AVIF", "JPEG2000", "QOI", "TGA", "ICO"]},
    **{f"{name} frames": encoded(IMAGE, name, **FRAMES) for name in ["MPO", "PNG", "WEBP", "AVIF"]},
    "JPEG progressive": encoded(IMAGE, progressive=True),
    "TIFF lzw": encoded(IMAGE, "TIFF", compression="tiff_lzw", strip_size=1000),
    "TIFF fax": encoded(IMAGE.convert("1"), "TIFF", compression="group4"),
    "JPEG2000 tiles": encoded(IMAGE, "JPEG2000", tile_size=(16, 16), no_jp2=True),
    "JPEG2000 layers": encoded(IMAGE, "JPEG2000", quality_layers=[20, 5], irreversible=True),
    "TGA runs": encoded(IMAGE, "TGA", rle=True),
    "ICO bitmap": encoded(RGBA, "ICO", bitmap_format="bmp"),
    "ICNS": icns(ICON),
    "PSD": b"8BPS" + struct.pack(">H6xHIIHH14x", 1, 3, 32, 32, 8, 3) + PLANES,
    "SUN": struct.pack(">8I", 0x59A66A95, 32, 32, 24, 3072, 1, 0, 0) + PIXELS.tobytes(),
    "FITS": fits(8, PLANES[:1024]),
}


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("name", FILES)
def test_whole_files_give_what_pillow_does(name, mode):
    expected = Image.open(io.BytesIO(FILES[name])).convert(mode)
    assert mean_error(decode_image(FILES[name], mode), expected) == 0


def test_the_table_has_pillows_names_and_extensions():
    Image.init()
    known = Image.registered_extensions() | {".mpo": "JPEG"}
    for name, extensions in FORMATS.items():
        assert name in Image.OPEN
        assert all(known[extension] == name for extension in extensions)


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_a_cut_raises_unless_it_spares_every_pixel(name, lenient, monkeypatch, capfd):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    data = FILES[name]
    whole, size = decode_image(data, "RGBA"), len(data)
    tiles = [found.end() + n for found in re.finditer(b"\xff\x90\0\x0a", data) for n in (-4, 10)]
    for length in {*range(0, size, size // 100), *range(size - 30, size), *range(300), *tiles}:
        with contextlib.suppress(ValueError):
            assert np.array_equal(decode_image(data[:length], "RGBA"), whole), length
            assert length > size - 30 or name == "MPO frames", length
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", FILES)
def test_damage_has_one_outcome_whatever_pillow_is_told(name, monkeypatch):
    def outcome(data, lenient):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
        with contextlib.suppress(ValueError):
            return decode_image(data, max_pixels=10_000).tobytes()

    data = FILES[name]
    for at in range(len(data) // 4, len(data) - 40, len(data) // 8):
        for filler in b"\0", b"\xff":
            damaged = data[:at] + filler * 40 + data[at + 40 :]
            assert outcome(damaged, True) == outcome(damaged, False), at


@pytest.mark.parametrize("name", FILES)
def test_the_pixel_limit_holds(name):
    assert decode_image(FILES[name], max_pixels=1024).shape == (32, 32, 3)
    with pytest.raises(ValueError, match="max_pixels=1,023"):
        decode_image(FILES[name], max_pixels=1023)


def test_an_icon_cannot_hide_a_larger_image():
    with pytest.raises(ValueError, match="64 x 64"):
        decode_image(icns(encoded(picture(64, 64), "PNG")), max_pixels=1024)


def test_postscript_starts_no_program(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("started a program"))
    with pytest.raises(ValueError, match="no known format"):
        decode_image(encoded(IMAGE, "EPS"))


def test_signed_values_are_refused():
    with pytest.raises(ValueError, match="signed"):
        decode_image(fits(16, PLANES[:2048]))


@pytest.mark.parametrize("name", FILES)
def test_errors_quote_nothing_from_the_file(name):
    errors = []
    for kept in 0, 2, 3, 4, 8, 12, 16, 20, 33, 40:
        try:
            decode_image(FILES[name][:kept] + b"SECRET" * 20, max_pixels=10_000)
        except ValueError as error:
            errors.append(error)
    assert errors
    for error in errors:
        assert not any(part in all_that_is_said(error) for part in ("SEC", "RET", "0x"))


@pytest.mark.parametrize("exif", [None, 1, 3])
@pytest.mark.parametrize("xmp", [xmp_turning(6), b"<tiff:Orientation>8</tiff:Orientation>"])
@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
def test_orientation_in_xmp_counts_where_exif_has_none(format, xmp, exif):
    data = encoded(PIXELS[:20], format, orientation=exif, xmp=xmp)
    assert np.array_equal(decode_image(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert decode_image(data, apply_exif=False).shape == (20, 32, 3)
    if exif is None:
        assert decode_image(data).shape == (32, 20, 3)
