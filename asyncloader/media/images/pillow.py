"""The formats that Pillow decodes."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from asyncloader.media.orientation import (
    ORIENTATION_TAG,
    UPRIGHT,
    inverse,
    read_orientation,
    turned,
)
from asyncloader.media.pixels import Decoded, Pixels, check_size

# Not `Image.open`: it has a pixel limit of its own, and tries decoders that run other programs.
_READERS = (
    (b"\x89PNG", PngImagePlugin.PngImageFile),
    (b"RIFF", WebPImagePlugin.WebPImageFile),
    (b"\xff\xd8", JpegImagePlugin.JpegImageFile),
    (b"GIF8", GifImagePlugin.GifImageFile),
    (b"BM", BmpImagePlugin.BmpImageFile),
    ((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), TiffImagePlugin.TiffImageFile),
    (tuple(b"P%d" % kind for kind in range(1, 7)), PpmImagePlugin.PpmImageFile),
)


class _StrictFile(io.BytesIO):
    """For when some library has told Pillow, process-wide, to fill up truncated images."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._length = len(data)

    def read(self, size: int | None = -1, /) -> bytes:
        # Whatever the size: Pillow asks for no more than is left, which may be nothing.
        if self.tell() >= self._length:
            raise OSError("the file ends early")
        return super().read(size)


def decode_with_pillow(data: bytes, mode: str, apply_exif: bool, max_pixels: int | None) -> Decoded:
    reader = next((reader for start, reader in _READERS if data.startswith(start)), None)
    if reader is None:
        raise ValueError(
            "not a JPEG, PNG, WebP, BMP, TIFF, GIF or PPM image: "
            + (f"it starts with {data[:16]!r}" if data else "it is empty")
        )
    with _reporting_damage(reader.format):
        image = reader(_StrictFile(data) if ImageFile.LOAD_TRUNCATED_IMAGES else io.BytesIO(data))
    check_size(image.height, image.width, max_pixels)
    with _reporting_damage(reader.format):
        orientation = _load(image, apply_exif)
    pixels = to_pixels(image, mode)
    return turned(Decoded(pixels, (image.height, image.width)), orientation)


@contextlib.contextmanager
def _reporting_damage(name: str | None) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise ValueError(f"{error} Pillow's own limit is PIL.Image.MAX_IMAGE_PIXELS.") from None
    except Exception as error:  # Pillow's parsers raise nearly any type
        raise ValueError(f"truncated or damaged {name}: {error}") from error


def _load(image: Image.Image, apply_exif: bool) -> int:
    """Decode the first frame, and return the turn that is still to be made."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # Pillow turns these by itself
        applied = image.tag_v2.get(ORIENTATION_TAG, UPRIGHT)
        image.load()
        return UPRIGHT if apply_exif else inverse(applied)
    image.load()
    exif = image.info.get("exif")
    return read_orientation(exif) if apply_exif and isinstance(exif, bytes) else UPRIGHT


def converted(pixels: Pixels, mode: str) -> Pixels:
    """Grey, RGB or RGBA pixels in another mode, where RGBX may have three channels or four."""
    channels = pixels.shape[-1]
    if channels == len(mode) or (mode == "RGBX" and channels == 3):
        return pixels
    return to_pixels(Image.fromarray(pixels[..., 0] if channels == 1 else pixels), mode)


def to_pixels(image: Image.Image, mode: str) -> Pixels:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        bits = getattr(image, "tag_v2", {}).get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
        image = Image.fromarray((np.asarray(image) >> bits - 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError(
            f"the {image.format} image holds signed, 32-bit or floating-point values, which have "
            "no fixed black and white; save it with 8 or 16 unsigned bits"
        )
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns about any other way
    wanted = "RGB" if mode == "RGBX" else mode
    data = (image if image.mode == wanted else image.convert(wanted)).tobytes("raw", mode)
    return np.frombuffer(data, np.uint8).reshape(image.height, image.width, len(mode))
