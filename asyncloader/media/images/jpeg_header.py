"""The segments of a JPEG file that describe its pixels."""

import re
from collections.abc import Iterator

from asyncloader.media.images.metadata import EXIF_PREFIX, read_orientation
from asyncloader.media.orientation import Orientation

_JFIF, _EXIF_OR_XMP, _ADOBE, _SCAN, _END = 0xE0, 0xE1, 0xEE, 0xDA, 0xD9
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_FRAMES = frozenset({0xC0, 0xC1})
_PROGRESSIVE_FRAMES = frozenset({0xC2, 0xCA})
_METADATA = frozenset(range(0xE1, 0xF0)) - {_ADOBE}
_WITH_LENGTH = frozenset(range(0xC0, 0xFF)) - frozenset(range(0xD0, 0xDA))
_SEGMENT = re.compile(b"\xff[%s]" % bytes(sorted(_WITH_LENGTH)))
_SEGMENT_OR_END = re.compile(b"\xff[%s]" % bytes(sorted(_WITH_LENGTH | {_END})))
_ALL_COEFFICIENTS = (1 << 64) - 1
_BLOCK_AVERAGE = 1  # the first coefficient
_MOST_SEGMENTS = 10_000
_MOST_SCANS = 1_000  # encoders write about ten; a dozen bytes can cost a pass over the image

# No group is possessive, since Python before 3.11.5 gets those wrong. Each can match only one way.
PLAIN_HEADER = re.compile(
    rb"""\xff\xd8
    (?: \xff\xe0\x00\x10 .{14} )?                        # JFIF
    (?: \xff\xdb\x00 (?: \x43 .{65} | \x84 .{130} ) )+   # quantisation tables
    \xff\xc0 .{3} (.{4}) ([\x01\x03])                    # a baseline frame: size; grey or colour
    (?> (?: [^\xff]*+ \xff (?!\xda) ){0,16} ) [^\xff]*+  # Huffman tables
    \xff\xda .{2} \2                                     # one scan of all components
    """,
    re.DOTALL | re.VERBOSE,
)
"""How most encoders start a file that has no metadata."""


def read_header(data: bytes) -> tuple[int, int, int, Orientation]:
    """The height, width, number of colour components and orientation.

    libjpeg knows no EXIF, and asking it for the size would hand the GIL over once more.
    """
    frame = exif = xmp = b""
    for marker, start, end in header_segments(data):
        if marker in _FRAMES:
            frame = frame or data[start:end]
        elif marker == _EXIF_OR_XMP:
            if data.startswith(EXIF_PREFIX, start + 4):
                exif = exif or data[start + 4 : end]
            elif data.startswith(_XMP_PREFIX, start + 4):
                xmp = data[start + 4 : end]
    if len(frame) < 10:
        raise ValueError("truncated or damaged JPEG: its header gives no size")
    if frame[1] not in _SEQUENTIAL_FRAMES or data[start + 4 : start + 5] != frame[9:10]:
        _check_scans(data, frame, start)
    height, width = frame[5] << 8 | frame[6], frame[7] << 8 | frame[8]
    return height, width, frame[9], read_orientation(exif, xmp)


def _check_scans(data: bytes, frame: bytes, first_scan: int) -> None:
    """libjpeg takes a file that ends between two scans for a whole one, blurred or colourless.

    An encoder may leave out the last bits of the fine detail, but then it ends the file properly.
    """
    unsent = dict.fromkeys(frame[10::3], _ALL_COEFFICIENTS)
    unfinished = dict(unsent)
    markers = []
    for marker, start, end in _body(data, first_scan):
        markers.append(marker)
        if marker != _SCAN:
            continue
        scan = data[start + 4 : end]
        first, last, precision = (
            scan[-3:].ljust(3) if frame[1] in _PROGRESSIVE_FRAMES else (0, 63, 0)
        )
        others = ~((2 << last) - (1 << first))
        for component in unsent.keys() & scan[1:9:2][: (len(scan) - 4) // 2]:
            unsent[component] &= others
            if precision & 0xF == 0:  # down to the last bit
                unfinished[component] &= others
    if markers.count(_SCAN) > _MOST_SCANS:
        raise ValueError(f"damaged JPEG: it has more than {_MOST_SCANS:,} scans")
    required = _BLOCK_AVERAGE if markers[-2:] == [_SCAN, _END] else _ALL_COEFFICIENTS
    if any(unsent.values()) or any(lacking & required for lacking in unfinished.values()):
        raise ValueError("truncated JPEG: it ends before its last scan")


def with_end_marker(data: bytes) -> bytes | None:
    """A file that ends in padding, with an end marker in its place; None for any other.

    libjpeg would take the padding for pixels, and so overlook a cut before it.
    """
    unpadded = data.rstrip(data[-1:])
    if len(data) - len(unpadded) < 2 or end_of_scans(data) < len(data):
        return None
    # In a scan, a zero follows each 0xFF.
    return unpadded + b"\0" * unpadded.endswith(b"\xff") + b"\xff\xd9"


def end_of_scans(data: bytes) -> int:
    """Where the end marker is, or else the file's length."""
    *_, (marker, start, _) = _body(data, 2)
    return start if marker == _END else len(data)


def with_tidy_header(data: bytes) -> bytes:
    """The same image without the harmless oddities that libjpeg warns of.

    It reports only a file's first warning, so one about the header would hide a truncation.
    """
    parts, sequential = [data[:2]], False
    for marker, start, end in header_segments(data):
        segment = data[start:end]
        sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _JFIF and segment.startswith(b"JFIF\0", 4):
            segment = segment[:9] + b"\1" + segment[10:]  # the only major version there is
        elif marker == _SCAN and sequential:
            segment = segment[:-3] + b"\0\x3f\0"  # all coefficients; some phones write zeros
        if marker not in _METADATA:
            parts.append(segment)
    return b"".join([*parts, data[end:]])


def header_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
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


def _body(data: bytes, start: int) -> Iterator[tuple[int, int, int]]:
    """Marker, start and end of each segment from `start` on, and last of the end marker."""
    for _ in range(_MOST_SEGMENTS):
        if not (found := _SEGMENT_OR_END.search(data, start)):
            return
        marker, length_at = found[0][1], found.end()
        start = length_at + int.from_bytes(data[length_at : length_at + 2])
        yield marker, found.start(), start
        if marker == _END:
            return
    raise ValueError(f"damaged JPEG: it has more than {_MOST_SEGMENTS:,} segments")
