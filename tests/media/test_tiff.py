import contextlib
import io
import itertools
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile

from asyncloader.media.images.decode import decode_image
from asyncloader.media.images.mask import decode_mask
from tests.support.images import encoded, mean_error, opened, picture, tiff_file, xmp_turning

PIXELS = picture(19, 21)
COLOURS = {"minisblack": 1, "miniswhite": 1, "palette": 1, "rgb": 3, "separated": 4}
EXTRAS = [(), ("unassalpha",), ("assocalpha",), ("unspecified",), ("unspecified",) * 2]
EXTRAS += [("unassalpha", "unspecified")]
DEPTHS = [1, 2, 4, 8, 12, 16]
COMPRESSIONS = [None, "lzw", "adobe_deflate", "deflate", "packbits", "lzma", "zstd"]
LAYOUTS = [
    {"planarconfig": planar, "byteorder": order, **cutting}
    for planar in ("contig", "separate")
    for order in "<>"
    for cutting in ({"rowsperstrip": 8}, {"tile": (16, 16), "bigtiff": True})
]


def with_tags(data, **values):
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def written(photometric, extras, bits, **options):
    channels = COLOURS[photometric] + len(extras)
    rng = np.random.default_rng(0)
    samples = rng.integers(0, 1 << bits, (19, 21, channels), "u1" if bits <= 8 else "u2")
    if photometric == "palette":
        # tifffile writes palettes of 8 and 16 bits only, and with no extra channel.
        options["extratags"] = [
            (320, "H", 3 << bits, rng.integers(0, 1 << 16, 3 << bits, "u2"), False)
        ]
    if channels == 1:
        samples, options["planarconfig"] = samples[..., 0], None
    elif options.get("planarconfig") == "separate":
        samples = np.moveaxis(samples, -1, 0)
    stated = "minisblack" if photometric == "palette" else photometric
    data = tiff_file(
        samples, photometric=stated, extrasamples=extras, bitspersample=bits, **options
    )
    return with_tags(data, PhotometricInterpretation=3) if photometric == "palette" else data


def as_tifffile_reads(data):
    """RGBA by the TIFF standard's definitions, and how far rounding may move each pixel."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        page = tiff.pages[0]
        samples, palette = np.atleast_3d(page.asarray()).astype(int), page.colormap
    if page.axes[0] == "S":
        samples = np.moveaxis(samples, 0, -1)
    bits, name = page.bitspersample, page.photometric.name.lower()
    levels = samples >> bits - 8 if bits > 8 else samples * 255 / (2**bits - 1)
    rgb = {
        "minisblack": lambda: levels[..., [0, 0, 0]],
        "miniswhite": lambda: 255 - levels[..., [0, 0, 0]],
        "palette": lambda: palette.T[samples[..., 0]] >> 8,
        "rgb": lambda: levels[..., :3],
        "separated": lambda: (255 - levels[..., :3]) * (255 - levels[..., 3:4]) / 255,
    }[name]()
    extra = page.extrasamples[0] if page.extrasamples else 0
    alpha = levels[..., COLOURS[name], None] if extra else np.full((19, 21, 1), 255)
    if extra == 1:
        rgb = np.where(alpha, np.minimum(rgb * 255 / np.maximum(alpha, 1), 255), rgb)
    return np.dstack([rgb, alpha]), int(extra == 1 or name == "separated")


@pytest.mark.parametrize("extras", EXTRAS, ids="+".join)
@pytest.mark.parametrize("photometric", COLOURS)
def test_each_kind_agrees_with_tifffile_or_is_refused(photometric, extras):
    has_bands = photometric.startswith("minis") and "unspecified" in extras
    is_refused = has_bands or (
        extras == ("assocalpha",) and photometric not in ("minisblack", "rgb")
    )
    packings = [{"compression": compression} for compression in COMPRESSIONS]
    packings.append({"compression": "lzw", "predictor": True})
    for bits, packing, layout in itertools.product(DEPTHS, packings, LAYOUTS):
        if bits % 8 and packing["compression"]:
            continue  # tifffile cannot write these; Pillow's are tested below
        data = written(photometric, extras, bits, **packing, **layout)
        if is_refused:
            with pytest.raises(ValueError, match=r"bands|premultiplied"):
                decode_image(data)
            continue
        expected, rounding = as_tifffile_reads(data)
        error = np.abs(decode_image(data, "RGBA") - expected).max()
        assert error <= rounding, (bits, packing, layout)
        assert np.abs(decode_image(data) - expected[..., :3]).max() <= rounding


PILLOWS = [
    (mode, compression)
    for mode in ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "LAB")
    for compression in ("raw", "tiff_lzw", "packbits", "tiff_adobe_deflate")
]
PILLOWS += [("1", name) for name in ("group3", "group4", "tiff_ccitt")]
PILLOWS += [(mode, "jpeg") for mode in ("L", "RGB", "RGBA", "CMYK", "YCbCr")]


@pytest.mark.parametrize(("mode", "compression"), PILLOWS)
def test_what_pillow_writes_is_read_as_pillow_reads_it(mode, compression):
    image = Image.fromarray(PIXELS).convert("P" if mode == "PA" else "RGB").convert(mode)
    data = encoded(image, "TIFF", compression=compression, strip_size=600)
    expected = opened(data) if compression == "jpeg" else image.convert("RGB")
    assert mean_error(decode_image(data), expected) == 0
    assert mean_error(decode_image(data, "L"), expected.convert("L")) == 0


@pytest.mark.parametrize(
    "tags", [{266: 2}, {262: 0}, {292: 1}, {292: 5}], ids=["low bit first", "white", "2D", "filled"]
)
def test_kinds_of_fax(tags):
    image = Image.fromarray(PIXELS).convert("1")
    data = encoded(image, "TIFF", compression="group3", tiffinfo=tags)
    assert np.array_equal(decode_image(data), image.convert("RGB"))


@pytest.mark.parametrize("cutting", [{"rowsperstrip": 16}, {"tile": (16, 16)}])
@pytest.mark.parametrize(
    "options",
    [
        {"compression": "jpeg"},
        {"compression": "jpeg", "subsampling": (1, 1)},
        {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}},
        {"compression": "jpeg", "planarconfig": "separate"},
        {"compression": "webp"},
    ],
    ids=str,
)
def test_pictures_inside_a_tiff(options, cutting):
    is_planar = "planarconfig" in options
    samples = np.moveaxis(PIXELS, -1, 0) if is_planar else PIXELS
    data = tiff_file(samples, photometric="rgb", **options, **cutting)
    expected = tifffile.imread(io.BytesIO(data))
    assert (
        mean_error(decode_image(data), np.moveaxis(expected, 0, -1) if is_planar else expected) == 0
    )


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_ycbcr_and_lab_give_their_colours(planar):
    def colour(values, photometric, **options):
        samples = np.full((4, 5, 3), values, np.uint8)
        samples = samples if planar == "contig" else np.moveaxis(samples, -1, 0)
        data = tiff_file(samples, photometric=photometric, planarconfig=planar, **options)
        return decode_image(data)[0, 0]

    np.testing.assert_allclose(colour([150, 44, 21], "ycbcr"), [0, 255, 0], atol=2)
    np.testing.assert_allclose(colour([138, 81, 70], "cielab"), [255, 0, 0], atol=6)


def test_an_old_style_jpeg_is_found():
    jpeg = encoded(PIXELS)
    data = tiff_file(PIXELS, extratags=[(513, "I", 1, 0, False)])
    data = with_tags(data, Compression=6, JPEGInterchangeFormat=len(data))
    assert np.array_equal(decode_image(data + jpeg), decode_image(jpeg))
    with pytest.raises(ValueError, match="obsolete JPEG"):
        decode_image(data)


def test_a_palette_of_8_bit_levels_is_not_black():
    palette = np.arange(256, dtype=np.uint16)[None].repeat(3, 0)
    data = tiff_file(PIXELS[..., 0], photometric="palette", colormap=palette)
    assert np.array_equal(decode_image(data, "L"), PIXELS[..., :1])


REFUSED = {
    "signed": tiff_file(PIXELS[..., 0].astype("i1")),
    "32-bit": tiff_file(PIXELS[..., 0].astype("u4")),
    "floating-point": tiff_file(PIXELS.astype("f2"), photometric="rgb"),
    "colour space": tiff_file(PIXELS, photometric="icclab"),
    "subsampled": with_tags(tiff_file(PIXELS, photometric="ycbcr"), YCbCrSubSampling=(2, 2)),
    "unusual compression": tiff_file(PIXELS, compression="jpeg2000"),
    "different depths": with_tags(tiff_file(PIXELS), BitsPerSample=(5, 6, 5)),
    "volume": tiff_file(np.zeros((2, 16, 16), "u1"), volumetric=True, tile=(2, 16, 16)),
    "far larger": with_tags(tiff_file(PIXELS, tile=(32, 32)), TileWidth=1 << 30),
    "missing": with_tags(tiff_file(PIXELS, rowsperstrip=8), ImageLength=40),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_right_is_refused_by_name(message):
    with pytest.raises(ValueError, match=message):
        decode_image(REFUSED[message])


def test_orientation_in_xmp():
    xmp = xmp_turning(6)
    data = tiff_file(PIXELS, extratags=[(700, "B", len(xmp), xmp, False)])
    assert np.array_equal(decode_image(data), np.rot90(PIXELS, -1))
    assert np.array_equal(decode_image(data, apply_exif=False), PIXELS)


def test_a_damaged_tag_that_no_pixel_depends_on_does_no_harm():
    data = tiff_file(PIXELS, description="a long description", metadata=None)
    at = data.index(struct.pack("<HH", 270, 2)) + 8
    assert np.array_equal(decode_image(data[:at] + b"\xff" * 4 + data[at + 4 :]), PIXELS)


@pytest.mark.parametrize("compression", [*COMPRESSIONS, "jpeg", "webp"])
def test_a_strip_that_ends_early_raises(compression, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = tiff_file(PIXELS, compression=compression, rowsperstrip=16)
    first, second = tifffile.TiffFile(io.BytesIO(data)).pages[0].databytecounts
    with pytest.raises(ValueError, match="truncated or damaged TIFF"):
        decode_image(with_tags(data, StripByteCounts=(first * 3 // 4, second)))


def test_damage_prints_nothing_and_raises_only_value_errors(capfd, caplog):
    files = [tiff_file(PIXELS, compression=name, rowsperstrip=16) for name in COMPRESSIONS]
    files += [tiff_file(PIXELS, compression=name, tile=(16, 16)) for name in ("jpeg", "webp")]
    files.append(written("palette", ("unassalpha",), 4, planarconfig="separate"))
    if hasattr(imagecodecs, "ccittfax4_decode"):
        bits = Image.fromarray(PIXELS).convert("1")
        files += [encoded(bits, "TIFF", compression=name) for name in ("group3", "group4")]
    rng, refused = np.random.default_rng(0), 0
    for file, _ in itertools.product(files, range(150)):
        data = np.frombuffer(file, np.uint8).copy()
        data[(rng.random(3) ** 2 * len(data)).astype(int)] = rng.integers(0, 256, 3)
        with contextlib.suppress(ValueError):
            decode_mask(data, max_pixels=10_000)
        try:
            assert decode_image(data, max_pixels=10_000).dtype == np.uint8
        except ValueError:
            refused += 1
    assert refused > 500
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
