"""The elements of a Matroska file, as far as FFmpeg does not tell of them."""

from collections.abc import Iterator
from typing import NamedTuple

from asyncloader.media.video.mp4 import Bytes

_CLUSTER, _TIME, _SIMPLE_BLOCK, _GROUP, _BLOCK = (
    b"\x1f\x43\xb6\x75",
    b"\xe7",
    b"\xa3",
    b"\xa0",
    b"\xa1",
)
SEGMENT, _INFO, _MUXER = b"\x18\x53\x80\x67", b"\x15\x49\xa9\x66", b"\x4d\x80"
_IS_LACED = 0x06
_MOST_PASSED = 16


class Element(NamedTuple):
    kind: bytes
    start: int
    size: int | None
    """Of its content, as it is stated. A live recording leaves the outer sizes open."""


def element_at(data: Bytes, at: int) -> Element | None:
    """An element is an ID, a size and content. None if these bytes are no element's."""
    size_at = at + _number_length(data, at)
    start = size_at + (size_length := _number_length(data, size_at))
    if size_at > at + 4 or size_length > 8:
        return None
    unknown = (1 << 7 * size_length) - 1
    size = int.from_bytes(data[size_at:start]) & unknown
    return Element(data[at:size_at], start, None if size == unknown else size)


def indexes_each_keyframe(data: Bytes) -> bool:
    """The format leaves that to the muxer. FFmpeg's and mkvmerge's do, and GStreamer's may not."""
    at = 0
    for _ in range(_MOST_PASSED):
        if (element := element_at(data, at)) is None or element.kind == _CLUSTER:
            break
        if element.kind == _MUXER:
            return data[element.start : element.start + 7].startswith((b"Lavf", b"libebml"))
        at = element.start + (0 if element.kind in (SEGMENT, _INFO) else element.size or 0)
    return False


def frames_at(data: Bytes, cluster: int, time: int) -> Iterator[range]:
    """Where a cluster has frames of that time, of any track."""
    if (outer := element_at(data, cluster)) is None or outer.kind != _CLUSTER:
        return
    at, base = outer.start, 0
    end = len(data) if outer.size is None else min(at + outer.size, len(data))
    while at < end and (element := element_at(data, at)) and element.size is not None:
        kind, start, size = element.kind, element.start, element.size
        at = start if kind == _GROUP else start + size
        if kind == _CLUSTER:
            return
        if kind == _TIME:
            base = int.from_bytes(data[start : start + min(size, 8)])
        elif kind in (_SIMPLE_BLOCK, _BLOCK):
            start += _number_length(data, start)  # the track
            offset = int.from_bytes(data[start : start + 2], signed=True)
            if (
                base + offset == time
                and not int.from_bytes(data[start + 2 : start + 3]) & _IS_LACED
            ):
                yield range(start + 3, at)


def _number_length(data: Bytes, at: int) -> int:
    """Past the end it is 1, so that an element that is cut among its numbers ends past the end."""
    return 9 - (data[at : at + 1] or b"\x80")[0].bit_length()
