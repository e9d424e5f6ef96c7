"""What the numbers in a TIFF file mean. Pillow misreads some layouts without an error."""

import numpy as np
from PIL import Image

from asyncloader.media.images.jpeg import Jpeg
from asyncloader.media.images.metadata import read_orientation
from asyncloader.media.images.pillow import converted, no_fixed_range, to_pixels
from asyncloader.media.images.tiff_samples import FAX_CODECS, Compression, read_samples
from asyncloader.media.images.tiff_tags import (
    NumberFormat,
    Photometric,
    Tag,
    Tags,
    damaged,
    unsupported,
)
from asyncloader.media.orientation import Orientation
from asyncloader.media.pixels import Pixels, check_size

_MODES: dict[int, str] = {
    Photometric.WHITE_IS_ZERO: "L",
    Photometric.BLACK_IS_ZERO: "L",
    Photometric.RGB: "RGB",
    Photometric.PALETTE: "P",
    Photometric.CMYK: "CMYK",
    Photometric.YCBCR: "YCbCr",
    Photometric.LAB: "LAB",
}
_NOT_ALPHA, _PREMULTIPLIED_ALPHA, _ALPHA = 0, 1, 2
_USUAL_YCBCR = {
    Tag.LUMA_WEIGHTS: (0.299, 0.587, 0.114),
    Tag.BLACK_AND_WHITE: (0, 255, 128, 255, 128, 255),
}


def decode_tiff(data: bytes, mode: str, max_pixels: int | None) -> tuple[Pixels, Orientation]:
    """The first page as it is stored, and the turn that it needs."""
    tags = Tags(data)
    check_size(tags.height, tags.width, max_pixels)
    if Tag.ORIENTATION in tags:
        orientation = Orientation.from_exif(tags.number(Tag.ORIENTATION, 1))
    else:
        orientation = read_orientation(xmp=tags.array(Tag.XMP).tobytes())
    if tags.number(Tag.COMPRESSION, 1) == Compression.OLD_JPEG:
        return _embedded_jpeg(data, tags, mode), orientation
    if tags.number_format != NumberFormat.UNSIGNED or tags.bits > 16:
        raise no_fixed_range("TIFF")
    photometric = _photometric(tags)
    count = Image.getmodebands(_MODES[photometric])
    extra = _extra_channel(tags, photometric, count)
    samples = read_samples(data, tags)
    pixels = _grey_or_rgb(samples[..., :count], tags, photometric)
    if extra == _PREMULTIPLIED_ALPHA or (extra != _NOT_ALPHA and mode == "RGBA"):
        pixels = np.dstack([converted(pixels, "RGB"), _as_8_bits(samples[..., count], tags.bits)])
    if extra == _PREMULTIPLIED_ALPHA:
        return to_pixels(_image("RGBa", pixels).convert("RGBA"), mode), orientation
    return converted(pixels, mode), orientation


def tiff_samples(data: bytes, max_pixels: int | None) -> tuple[Pixels, bool]:
    """The integers in the file, `(H, W, C)`, and whether the last channel is alpha."""
    tags = Tags(data)
    check_size(tags.height, tags.width, max_pixels)
    if tags.number_format not in (NumberFormat.UNSIGNED, NumberFormat.SIGNED):
        raise ValueError("the TIFF holds floating-point values; save a mask as integers")
    extras = tags.array(Tag.EXTRA_CHANNELS).tolist()
    return read_samples(data, tags), extras in ([_PREMULTIPLIED_ALPHA], [_ALPHA])


def _photometric(tags: Tags) -> int:
    """How to take the channels that `read_samples` gives."""
    compression = tags.number(Tag.COMPRESSION, 1)
    default = Photometric.WHITE_IS_ZERO if compression in FAX_CODECS else -1
    photometric = tags.number(Tag.PHOTOMETRIC, default)
    if photometric not in _MODES or tags.number(Tag.INK_SET, 1) != 1:
        raise unsupported("a colour space other than grey, RGB, a palette, CMYK, YCbCr or Lab")
    if photometric == Photometric.YCBCR and tags.channels == 1:
        return Photometric.BLACK_IS_ZERO
    if photometric in (Photometric.YCBCR, Photometric.LAB) and tags.bits != 8:
        raise unsupported("YCbCr or Lab with a depth other than 8 bits")
    if photometric == Photometric.YCBCR:
        if (compression, tags.channels, tags.number(Tag.PLANAR, 1)) == (Compression.JPEG, 3, 1):
            return Photometric.RGB
        if tags.array(Tag.SUBSAMPLING).tolist() != [1, 1]:
            raise unsupported("subsampled YCbCr outside a JPEG")
        for tag, usual in _USUAL_YCBCR.items():
            if tag in tags and tuple(tags.array(tag).round(3).tolist()) != usual:
                raise unsupported("YCbCr with weights or a range of its own")
    return photometric


def _extra_channel(tags: Tags, photometric: int, count: int) -> int:
    """What the channel after the `count` colours is."""
    if tags.channels < count:
        raise damaged("it has too few channels for its colour space")
    if tags.channels == count:
        return _NOT_ALPHA
    is_rgba = (photometric, tags.channels) == (Photometric.RGB, 4)
    extra = tags.number(Tag.EXTRA_CHANNELS, _ALPHA if is_rgba else _NOT_ALPHA)
    if _MODES[photometric] == "L" and (extra == _NOT_ALPHA or tags.channels > 2):
        raise ValueError(
            f"the TIFF has {tags.channels} bands and does not say that they are colours; "
            "save it as RGB, or read the bands with a TIFF library"
        )
    if extra == _PREMULTIPLIED_ALPHA and photometric not in (
        Photometric.BLACK_IS_ZERO,
        Photometric.RGB,
    ):
        raise unsupported("premultiplied alpha in its colour space")
    return extra


def _grey_or_rgb(colours: Pixels, tags: Tags, photometric: int) -> Pixels:
    if photometric == Photometric.PALETTE:
        return np.take(_palette(tags), colours[..., 0], axis=0)
    pixels = _as_8_bits(colours, tags.bits)
    if photometric == Photometric.WHITE_IS_ZERO:
        return 255 - pixels
    mode = _MODES[photometric]
    return pixels if mode in ("L", "RGB") else to_pixels(_image(mode, pixels), "RGB")


def _palette(tags: Tags) -> Pixels:
    levels = tags.array(Tag.PALETTE)
    if len(levels) % 3 or len(levels) < 3 << tags.bits or levels.dtype.kind != "u":
        raise damaged("its palette is incomplete")
    # Levels should have 16 bits. Some writers use 8, which libtiff allows for in the same way.
    return (levels >> 8 if levels.max() > 255 else levels).astype(np.uint8).reshape(3, -1).T


def _as_8_bits(samples: Pixels, bits: int) -> Pixels:
    if bits < 8:
        return np.linspace(0, 255, 1 << bits).round().astype(np.uint8)[samples]
    return samples if bits == 8 else (samples >> bits - 8).astype(np.uint8)


def _image(mode: str, pixels: Pixels) -> Image.Image:
    return Image.frombytes(mode, pixels.shape[1::-1], np.ascontiguousarray(pixels))


def _embedded_jpeg(data: bytes, tags: Tags, mode: str) -> Pixels:
    """The first way of putting a JPEG into a TIFF, which scanners used, points to a whole one."""
    jpeg = data[tags.number(Tag.OLD_JPEG_OFFSET, len(data)) :]
    if jpeg.startswith(b"\xff\xd8"):
        pixels = Jpeg(jpeg, mode, False, tags.height * tags.width, None).decode().pixels
        if pixels.shape[:2] == (tags.height, tags.width):
            return pixels
    raise unsupported("the obsolete JPEG compression, without a whole JPEG file inside")
