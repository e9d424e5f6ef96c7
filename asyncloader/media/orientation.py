"""EXIF orientation: which way up a camera was held."""

import struct

from asyncloader.media.pixels import Decoded

UPRIGHT = 1
ORIENTATION_TAG = 0x0112
EXIF_PREFIX = b"Exif\0\0"

# Whether to swap the axes, and then the steps along rows and columns.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def read_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block. Damaged metadata leaves the image as it is stored."""
    exif = exif.removeprefix(EXIF_PREFIX)
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (table,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, table)
        for entry in range(table + 2, table + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == ORIENTATION_TAG:
                value: int
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)
                return value if value in _TURNS else UPRIGHT
    except struct.error:
        pass
    return UPRIGHT


def inverse(orientation: int) -> int:
    return {6: 8, 8: 6}.get(orientation, orientation)


def turned(image: Decoded, orientation: int) -> Decoded:
    """A view of `image` the right way up."""
    if orientation not in _TURNS:
        return image
    swap, down, across = _TURNS[orientation]
    pixels, (height, width) = image
    if swap:
        pixels, height, width = pixels.swapaxes(0, 1), width, height
    return Decoded(pixels[::down, ::across], (height, width))
