"""JPEG, through libjpeg-turbo."""

import struct
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from simplejpeg import decode_jpeg as _libjpeg

from asyncloader.media.images.jpeg_header import (
    PLAIN_HEADER,
    end_of_scans,
    read_header,
    with_end_marker,
    with_tidy_header,
)
from asyncloader.media.images.pillow import load_with_pillow, to_pixels
from asyncloader.media.orientation import UPRIGHT, Orientation, Size
from asyncloader.media.pixels import Decoded, Pixels, check_size

JPEG_START = b"\xff\xd8"
REDUCTIONS = (8, 4, 2, 1)
"""The factors by which libjpeg can shrink an image while decoding, and save time by it."""

MostReduction = Callable[[int, int], float]
"""From an upright height and width, the factor by which that image may be shrunk."""

_COLORSPACES = {"RGB": "RGB", "RGBX": "RGBX", "RGBA": "RGBA", "L": "GRAY"}
_unpack_size = struct.Struct(">HH").unpack
# Not zeros, which libjpeg makes up by itself; and with each restart marker that it may wait for.
_FILLER = b"U" * 64 + b"".join(b"\xff%c" % marker + b"U" * 64 for marker in range(0xD0, 0xD8))
_PADDED_END = "extraneous bytes before marker 0xd9"
_HARMLESS_COMPLAINTS = ("subsampling", "extraneous bytes", "Adobe color", "color conversion")
_PHRASES_TO_SHOW = (
    "Premature end of JPEG file",
    "premature end of data segment",
    "bad Huffman code",
    "Unsupported JPEG data precision",
)
_SMALLEST_REDUCED = 96  # on a shorter side, the error of partly covered edge pixels would show


def decode_plain_jpeg(data: bytes, mode: str, max_pixels: int | None) -> Pixels | None:
    """A shortcut for sound JPEG files with no metadata; None for all else.

    On thumbnails, each microsecond under the GIL costs several in other threads' waiting.
    """
    if header := PLAIN_HEADER.match(data):
        height, width = _unpack_size(header[1])
        if max_pixels is None or height * width <= max_pixels:
            try:
                pixels: Pixels = _libjpeg(data, _COLORSPACES[mode])
            except ValueError:
                return None
            return pixels
    return None


class Jpeg:
    """A file whose header is read, and how it is to be decoded."""

    __slots__ = ("components", "data", "mode", "orientation", "reduction", "stored_size")

    def __init__(
        self,
        data: bytes,
        mode: str,
        apply_exif: bool,
        max_pixels: int | None,
        most_reduction: MostReduction | None,
    ) -> None:
        height, width, self.components, orientation = read_header(data)
        check_size(height, width, max_pixels)
        self.data, self.mode, self.stored_size = data, mode, (height, width)
        self.orientation = orientation if apply_exif else UPRIGHT
        self.reduction = (
            _reduction(height, width, self.orientation, most_reduction) if most_reduction else 1
        )

    @property
    def full_size(self) -> Size:
        """The upright height and width, without `reduction`."""
        return self.orientation.turn_size(self.stored_size)

    def decode(self) -> Decoded:
        """The whole image. A rare few are decoded at their full size, whatever `reduction` is."""
        data, options = self.data, self.options(*self.stored_size)
        pixels = decode_or_complain(data, options)
        if isinstance(pixels, str):
            tidy = with_tidy_header(with_end_marker(data) or data)
            odd = _decode_odd(tidy, options)
            if odd is None:
                rare = _decode_rare(tidy, self.mode)
                return Decoded.from_stored(rare, self.stored_size, self.orientation)
            pixels = odd
        if self.components == 4:  # simplejpeg's own conversion is a grey level too bright
            inks = Image.frombuffer("CMYK", pixels.shape[1::-1], pixels, "raw", "CMYK;I", 0, 1)
            pixels = to_pixels(inks, self.mode)
        return Decoded.from_stored(pixels, self.stored_size, self.orientation)

    def options(self, height: int, width: int) -> tuple[object, ...]:
        """simplejpeg's arguments for this file, or for a part of it with this size."""
        colorspace = "CMYK" if self.components == 4 else _COLORSPACES[self.mode]
        return colorspace, False, False, -(-height // self.reduction), -(-width // self.reduction)


def _reduction(
    height: int, width: int, orientation: Orientation, most_reduction: MostReduction
) -> int:
    most = most_reduction(*orientation.turn_size((height, width)))
    most = min(most, min(height, width) / _SMALLEST_REDUCED)
    if most < 2:
        return 1
    # Turning would move a partly covered last row or column to the front, and shift the picture.
    return next(
        factor
        for factor in REDUCTIONS
        if factor <= most and (orientation == UPRIGHT or height % factor == width % factor == 0)
    )


def decode_or_complain(
    data: bytes | NDArray[np.uint8], options: tuple[object, ...], strict: bool = True
) -> Pixels | str:
    """The pixels, or libjpeg's message, which may quote the file and so is never shown whole."""
    try:
        pixels: Pixels = _libjpeg(data, *options, strict=strict)
    except ValueError as error:
        return str(error)
    return pixels


def _decode_odd(data: bytes, options: tuple[object, ...]) -> Pixels | None:
    """Decode a file that libjpeg complained of, unless pixels are missing from it.

    None leaves it to `_decode_rare`: simplejpeg does not know its layout, or a harmless warning
    would hide one of a truncation.
    """
    outcome = decode_or_complain(data, options)
    if isinstance(outcome, str) and _PADDED_END in outcome and b"\xff\xd9" in data:
        outcome = decode_or_complain(data, options, strict=False)
    if not isinstance(outcome, str):
        return outcome
    if any(complaint in outcome for complaint in _HARMLESS_COMPLAINTS):
        return None
    reason = next((f": {phrase}" for phrase in _PHRASES_TO_SHOW if phrase in outcome), "")
    raise ValueError(f"truncated or damaged JPEG{reason}")


def _decode_rare(data: bytes, mode: str) -> Pixels:
    """Decode with Pillow, which silently fills a scan that ends early with grey.

    More bytes at the end of the scan change the picture only if the decoder was short of some.
    """
    end = end_of_scans(data)
    pixels, extended = (
        to_pixels(load_with_pillow(file, None), mode)
        for file in (data, data[:end] + _FILLER + data[end:])
    )
    if not np.array_equal(pixels, extended):
        raise ValueError("truncated JPEG: its last scan ends early")
    return pixels
