"""Image files whose pixels are class numbers or ids."""

from typing import Any

import numpy as np

from asyncloader.media.images import jpeg2000
from asyncloader.media.images.decode import MAX_PIXELS, as_bytes, decode
from asyncloader.media.images.jpeg import JPEG_START
from asyncloader.media.images.pillow import load, open_with_pillow, to_pixels
from asyncloader.media.images.png import png_samples
from asyncloader.media.images.png_chunks import PNG_START
from asyncloader.media.images.tiff import tiff_samples
from asyncloader.media.images.tiff_tags import TIFF_STARTS
from asyncloader.media.images.webp import is_webp
from asyncloader.media.pixels import Pixels

# In its other formats, Pillow may scale values in ways that leave no trace.
_PILLOW_FORMATS = ("BMP", "DIB", "GIF", "JPEG2000", "PCX", "PPM", "QOI", "TGA")


def decode_mask(
    data: bytes | bytearray | memoryview, *, max_pixels: int | None = MAX_PIXELS
) -> Pixels:
    """Decode a mask file's content to integers `(H, W)`, in the type that it stores them in.

    A palette gives its indices, and greys of any depth are not scaled. Nor is the mask turned:
    it needs the turn that its image got, which is `Decoded.orientation`. Raises ValueError as
    `decode_image` does, and for a mask in colour.
    """
    data = as_bytes(data)
    if data.startswith(TIFF_STARTS):
        return _one_channel(*tiff_samples(data, max_pixels))
    if data.startswith(PNG_START):
        samples = png_samples(data, max_pixels)
    elif data.startswith(JPEG_START) or is_webp(data):
        samples = decode(data, "RGBA", False, max_pixels).pixels
    else:
        samples = _with_pillow(data, max_pixels)
    return _one_channel(samples, has_alpha=samples.shape[-1] in (2, 4))


def _one_channel(samples: Pixels, has_alpha: bool) -> Pixels:
    mask = samples[..., 0]
    others = range(1, samples.shape[-1] - has_alpha)
    if not all(np.array_equal(mask, samples[..., channel]) for channel in others):
        raise ValueError(
            "the mask is in colour, and nothing says which class a colour stands for; "
            "save it with a palette or in grey"
        )
    if has_alpha and np.ptp(samples[..., -1]) and not np.ptp(mask):
        raise ValueError("the mask is drawn in its alpha channel; save that channel in grey")
    return np.require(mask, requirements=["C_CONTIGUOUS", "WRITEABLE"])


def _with_pillow(data: bytes, max_pixels: int | None) -> Pixels:
    image = open_with_pillow(data)
    # Pillow stretches the largest value that the file can hold to that of its own type.
    dtype, largest = ("u2", 0xFFFF) if image.mode.startswith("I") else ("u1", 0xFF)
    stored_largest = _largest_stored(image, data)
    if image.format not in _PILLOW_FORMATS or not 0 < stored_largest <= largest:
        raise ValueError(f"a mask cannot be read exactly from this {image.format}; save it as PNG")
    load(image, max_pixels)
    if len(image.getbands()) > 2:
        samples = to_pixels(image, "RGBA")
    else:
        samples = np.atleast_3d(np.asarray(image)).astype(dtype)
    if stored_largest == largest:
        return samples
    if image.format == "JPEG2000":
        return samples >> largest.bit_length() - stored_largest.bit_length()
    return np.rint(samples * (stored_largest / largest)).astype(dtype)


def _largest_stored(image: Any, data: bytes) -> int:
    """The largest value that the file can hold; 0 if its values are not unsigned integers."""
    if image.mode == "F":
        return 0
    if image.format == "JPEG2000":
        return (1 << (jpeg2000.unsigned_depth(data) or 0)) - 1
    if image.format == "PPM" and image.mode != "1" and isinstance(image.tile[0].args, tuple):
        return int(image.tile[0].args[-1])
    return 0xFFFF if image.mode.startswith("I") else 0xFF
