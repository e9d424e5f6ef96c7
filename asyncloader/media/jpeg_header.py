"""The segments at the start of a JPEG file."""

import re
from collections.abc import Iterator

from asyncloader.media.orientation import EXIF_PREFIX, UPRIGHT, read_orientation

_JFIF, _EXIF, _ADOBE, _SCAN = 0xE0, 0xE1, 0xEE, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_FRAMES = frozenset({0xC0, 0xC1})
_METADATA = frozenset(range(0xE1, 0xF0)) - {_ADOBE}
_WITH_LENGTH = frozenset(range(0xC0, 0xFF)) - frozenset(range(0xD0, 0xDA))
_SEGMENT = re.compile(b"\xff[%s]" % bytes(sorted(_WITH_LENGTH)))
_MOST_SEGMENTS = 10_000
_MOST_SCANS = 1_000  # encoders write about ten; a dozen bytes can cost a pass over the image

PLAIN_HEADER = re.compile(
    rb"""\xff\xd8
    (?: \xff\xe0\x00\x10 .{14} )?+                      # JFIF
    (?: \xff\xdb\x00 (?: \x43 .{65} | \x84 .{130} ) )++  # quantisation tables
    \xff\xc0 .{3} (.{4}) [\x01\x03]                     # a baseline frame: size; grey or colour
    """,
    re.DOTALL | re.VERBOSE,
)
"""How most encoders start a file that has no metadata."""


def read_header(data: bytes) -> tuple[int, int, int, int]:
    """The height, width, number of colour components and orientation.

    libjpeg knows no EXIF, and asking it for the size would hand the GIL over once more.
    """
    size, orientation = b"", None
    for marker, start, end in _segments(data):
        if marker in _FRAMES:
            size = data[start + 5 : start + 10]
            if marker not in _SEQUENTIAL_FRAMES and data.count(b"\xff\xda", end) > _MOST_SCANS:
                raise ValueError(f"damaged JPEG: it has more than {_MOST_SCANS:,} scans")
            break
        if marker == _EXIF and not orientation and data.startswith(EXIF_PREFIX, start + 4):
            orientation = read_orientation(data[start + 4 : end])
    if len(size) < 5:
        raise ValueError("truncated or damaged JPEG: its header gives no size")
    return size[0] << 8 | size[1], size[2] << 8 | size[3], size[4], orientation or UPRIGHT


def with_tidy_header(data: bytes) -> bytes:
    """The same image without the harmless oddities that libjpeg warns of.

    It reports only a file's first warning, so one about the header would hide a truncation.
    """
    parts, sequential = [data[:2]], False
    for marker, start, end in _segments(data):
        segment = data[start:end]
        sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _JFIF and segment.startswith(b"JFIF\0", 4):
            segment = segment[:9] + b"\1" + segment[10:]  # the only major version there is
        elif marker == _SCAN and sequential:
            segment = segment[:-3] + b"\0\x3f\0"  # all coefficients; some phones write zeros
        if marker not in _METADATA:
            parts.append(segment)
    return b"".join([*parts, data[end:]])


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Marker, start and end of each segment up to the first scan's, skipping stray bytes."""
    start = 2
    try:
        for _ in range(_MOST_SEGMENTS):
            marker = data[start + 1]
            if data[start] != 0xFF or marker not in _WITH_LENGTH:
                found = _SEGMENT.search(data, start)
                start = found.start() if found else len(data)
                continue
            end = start + 2 + (data[start + 2] << 8 | data[start + 3])
            yield marker, start, end
            if marker == _SCAN:
                return
            start = end
    except IndexError:
        raise ValueError("truncated JPEG: it ends inside its header") from None
    raise ValueError(f"damaged JPEG: its header has more than {_MOST_SEGMENTS:,} segments")
