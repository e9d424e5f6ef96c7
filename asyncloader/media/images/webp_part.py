"""Decoding only a part of a WebP photo, to the very pixels that the whole has there.

libwebp then stops at the part's last row, and filters and converts less. No wheel wraps that
setting, so this calls the libwebp that comes with Pillow.
"""

import contextlib
import ctypes
import functools
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from asyncloader.media.images.decode import decode
from asyncloader.media.images.webp import is_plain_webp, is_webp, webp_size
from asyncloader.media.orientation import UPRIGHT, Size
from asyncloader.media.pixels import Decoded, Pixels, check_size

_ABI_VERSION = 0x0200  # libwebp refuses it once its structures are others
_COLORSPACES = {"RGB": 0, "RGBX": 1}
_MARGIN = 2  # a pixel's colour is blended with its neighbours', which must be there too


class _Config(ctypes.Structure):
    """libwebp's WebPDecoderConfig. What is not named stays as libwebp sets it."""

    _fields_ = (
        ("features", c_int * 10),
        ("colorspace", c_int),
        ("output_size", c_int * 2),
        ("is_external_memory", c_int),
        ("address", c_void_p),
        ("stride", c_int),
        ("size", c_size_t),
        ("rest_of_output", c_size_t * 10),
        ("filtering", c_int * 2),
        ("use_cropping", c_int),
        ("crop", c_int * 4),
        ("other_options", c_int * 12),
    )


class Webp:
    """A lossy file without alpha or metadata, which is yet to be decoded. Compare `Jpeg`."""

    reduction = 1

    def __init__(self, data: bytes, mode: str, max_pixels: int | None) -> None:
        self.data, self.mode, self.stored_size = data, mode, webp_size(data)
        self.orientation = UPRIGHT
        check_size(*self.stored_size, max_pixels)

    @staticmethod
    def suits(data: bytes, mode: str) -> bool:
        is_lossy = type(data) is bytes and data.startswith(b"VP8 ", 12) and is_webp(data)
        return is_lossy and mode in _COLORSPACES and is_plain_webp(data) and all(webp_size(data))

    @property
    def full_size(self) -> Size:
        return self.stored_size

    def decode(self) -> Decoded:
        pixels = decode(self.data, self.mode, False, None).pixels
        return Decoded.from_stored(pixels, self.stored_size, self.orientation)


def decode_webp_part(
    webp: Webp, rows: range, columns: range
) -> tuple[Pixels, tuple[int, int]] | None:
    """As `decode_part` does for a JPEG."""
    if webp.orientation is not UPRIGHT or not (library := _libwebp()):
        return None
    (top, height), (left, width) = map(_with_margin, (rows, columns), webp.stored_size)
    pixels, config = np.empty((height, width, len(webp.mode)), np.uint8), _Config()
    if not library.WebPInitDecoderConfigInternal(ctypes.byref(config), _ABI_VERSION):
        return None
    config.colorspace, config.is_external_memory = _COLORSPACES[webp.mode], True
    config.address, config.stride, config.size = pixels.ctypes.data, pixels.strides[0], pixels.size
    config.use_cropping, config.crop = True, (left, top, width, height)
    failed = library.WebPDecode(webp.data, c_size_t(len(webp.data)), ctypes.byref(config))
    return None if failed else (pixels, (top, left))


def _with_margin(wanted: range, side: int) -> tuple[int, int]:
    """A start and a length. Two pixels share a colour, so the start is even."""
    start = max(wanted.start - _MARGIN, 0) & ~1
    return start, min(wanted.stop + _MARGIN, side) - start


@functools.cache
def _libwebp() -> Any:
    """None where Pillow keeps its libwebp to itself, as on Windows."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        from PIL import _webp

        library = ctypes.CDLL(_webp.__file__)
        if ctypes.sizeof(c_void_p) == 8 and library.WebPDecode:
            return library
    return None
