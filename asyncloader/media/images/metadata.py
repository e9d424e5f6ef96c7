"""The orientation in an image's EXIF or XMP, found as Pillow's `exif_transpose` finds it."""

import contextlib
import re
import struct

from asyncloader.media.orientation import UPRIGHT, Orientation

EXIF_PREFIX = b"Exif\0\0"
ORIENTATION_TAG = 0x0112

_EXIF_PREFIXES = re.compile(rb"\A(?:Exif\0\0)+")  # some writers add a second
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
_LONG = 4


def read_orientation(exif: bytes = b"", xmp: bytes = b"") -> Orientation:
    """EXIF has the last word. Damaged metadata leaves the image as it is stored."""
    if exif and (number := _exif_orientation(exif)) is not None:
        return Orientation.from_exif(number)
    if xmp and (found := _XMP_ORIENTATION.search(xmp)):
        return Orientation.from_exif(int(found[1]))
    return UPRIGHT


def _exif_orientation(exif: bytes) -> int | None:
    exif = _EXIF_PREFIXES.sub(b"", exif, count=1)
    order = "<" if exif.startswith(b"II") else ">"
    with contextlib.suppress(struct.error):
        (table,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, table)
        for entry in range(table + 2, table + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == ORIENTATION_TAG:
                layout = order + ("I" if kind == _LONG else "H")
                return int(struct.unpack_from(layout, exif, entry + 8)[0])
    return None
