"""The formats that Pillow decodes, and conversions between modes."""

import functools
import io
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageFile

from asyncloader.media.images import jpeg2000
from asyncloader.media.images.formats import FORMATS
from asyncloader.media.images.metadata import read_orientation
from asyncloader.media.orientation import Orientation
from asyncloader.media.pixels import Pixels, check_size

T = TypeVar("T")

_STRICT_DECODER = "asyncloader_strict"
_DDS_HEADER_BYTES = 128
_PCX_PALETTE_BYTES = 769
_PCX_PALETTE_START = b"\x0c"


def decode_with_pillow(
    data: bytes, mode: str, max_pixels: int | None
) -> tuple[Pixels, Orientation]:
    """The first frame as it is stored, and the turn that it needs."""
    image = load_with_pillow(data, max_pixels)
    blocks = (image.info.get(key) for key in ("exif", "xmp"))
    orientation = read_orientation(*(b if isinstance(b, bytes) else b"" for b in blocks))
    return to_pixels(image, mode), orientation


def load_with_pillow(data: bytes, max_pixels: int | None) -> Image.Image:
    return load(open_with_pillow(data), max_pixels)


def open_with_pillow(data: bytes) -> Image.Image:
    """Read the header. `Image.open` has a limit of its own, and tries readers that run programs."""
    suspect = None
    for name, reader, has_signature in _readers():
        if has_signature is None or _attempt(has_signature, data[:16]) is True:
            if (image := _attempt(_open, reader, data)) is not None:
                return image
            if has_signature and not suspect:
                suspect = name
    if suspect:
        raise ValueError(f"truncated or damaged {suspect}, or a kind that Pillow does not read")
    raise ValueError(
        "not a JPEG, PNG, WebP, AVIF, TIFF or other image that can be decoded: "
        + (f"its {len(data):,} bytes are in no known format" if data else "it is empty")
    )


def load(image: Image.Image, max_pixels: int | None) -> Image.Image:
    """Decode an opened image's first frame, all of it."""
    check_size(image.height, image.width, max_pixels)
    if isinstance(image, ImageFile.ImageFile):
        image.tile = [
            tile._replace(codec_name=_STRICT_DECODER, args=(tile.codec_name, tile.args))
            for tile in image.tile
        ]
    if _attempt(image.load) is None:
        raise ValueError(f"truncated or damaged {image.format}")
    return image


@functools.cache
def _readers() -> list[tuple[str, Any, Any]]:
    Image.init()
    Image.register_decoder(_STRICT_DECODER, _StrictDecoder)  # type: ignore[arg-type]
    return [(name, *Image.OPEN[name]) for name in FORMATS if name in Image.OPEN and name != "TIFF"]


def _attempt(function: Callable[..., T], *arguments: Any) -> T | None:
    """The result, or None for an error. Pillow's are of any type, and may quote the file."""
    try:
        return function(*arguments)
    except MemoryError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        pass
    except Exception:
        return None
    raise ValueError(
        "the image has more pixels than PIL.Image.MAX_IMAGE_PIXELS allows, "
        "a limit of Pillow's that max_pixels=None does not lift"
    )


def _open(reader: Any, data: bytes) -> Image.Image | None:
    """The image in the file, or None if the file is cut in a way that Pillow would overlook."""
    image = reader(io.BytesIO(data), "")
    # An icon's own header does not bind the size of the image inside it.
    if image.format == "ICO":
        if any(entry.offset + entry.size > len(data) for entry in image.ico.entry):
            return None
        image = image.ico.frame(0)
    elif image.format == "ICNS":
        image = image.icns.getimage()
    elif image.format == "JPEG2000" and not jpeg2000.is_whole(data):
        return None
    elif image.format == "DDS" and image.tile[0].codec_name == "dds_rgb":
        bits = image.tile[0].args[0]  # Pillow 11 takes missing pixels for black ones
        if len(data) < _DDS_HEADER_BYTES + image.height * image.width * bits // 8:
            return None
    elif image.format == "PCX" and image.tile[0].args[0] in ("L", "P"):
        # The palette comes last, and without it Pillow takes the indices for greys.
        if not data.startswith(_PCX_PALETTE_START, len(data) - _PCX_PALETTE_BYTES):
            return None
        image.fp.truncate(len(data) - _PCX_PALETTE_BYTES)
    opened: Image.Image = image
    return opened


class _StrictDecoder:
    """Wraps a decoder of Pillow's, and raises unless that reaches the end of its pixels.

    Pillow says nothing if any library has set the process-wide `LOAD_TRUNCATED_IMAGES`.
    """

    def __init__(self, mode: str, name: str, arguments: Any, *settings: Any) -> None:
        self._decoder = Image._getdecoder(mode, name, arguments, settings)
        self._is_complete = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)

    def decode(self, data: bytes) -> tuple[int, int]:
        consumed, status = self._decoder.decode(data)
        self._is_complete = status >= 0 and (consumed < 0 or self._decoder.pulls_fd)
        return consumed, status

    def cleanup(self) -> None:
        self._decoder.cleanup()
        if not self._is_complete:
            raise OSError("pixels are missing")


def converted(pixels: Pixels, mode: str) -> Pixels:
    """Grey or RGB pixels, with or without alpha, in a mode. RGBX may have 3 channels or 4."""
    channels = pixels.shape[-1]
    if channels == len(mode) or (mode == "RGBX" and channels == 3):
        return pixels
    return to_pixels(Image.fromarray(pixels[..., 0] if channels == 1 else pixels), mode)


def to_pixels(image: Image.Image, mode: str) -> Pixels:
    has_16_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    if has_16_bits and image.format != "FITS":  # whose are signed
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode.startswith(("I", "F")):
        raise no_fixed_range(image.format)
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns about any other way
    elif image.mode == "LAB":
        image = image.convert("RGB")  # the only mode that it converts to
    wanted = "RGB" if mode == "RGBX" else mode
    data = (image if image.mode == wanted else image.convert(wanted)).tobytes("raw", mode)
    return np.frombuffer(data, np.uint8).reshape(image.height, image.width, len(mode))


def no_fixed_range(format: str | None) -> ValueError:
    return ValueError(
        f"the {format} image holds signed, 32-bit or floating-point values, which have "
        "no fixed black and white; save it with 8 or 16 unsigned bits"
    )
