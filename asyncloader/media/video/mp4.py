"""The boxes of an MP4 or QuickTime file, as far as FFmpeg does not tell of them."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

BOX_HEADER = 8


class Bytes(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


class Box(NamedTuple):
    kind: bytes
    content: range
    """As it is stated, which may go past the file's end."""


def boxes(data: Bytes, within: range | None = None) -> Iterator[Box]:
    """Those of one level, by default the outermost, as far as they make sense."""
    at, end = (0, len(data)) if within is None else (within.start, min(within.stop, len(data)))
    while at + BOX_HEADER <= end:
        header = data[at : at + 2 * BOX_HEADER]
        start, size = at + BOX_HEADER, int.from_bytes(header[:4])
        if size == 1:
            start, size = start + 8, min(int.from_bytes(header[8:]), 1 << 62)
        elif size == 0 and header[4:8] == b"mdat":
            size = end - at
        if at + size < start:
            return
        yield Box(header[4:8], range(start, at := at + size))


def index_span(data: Bytes) -> range:
    """Where the index is. If little follows the frames, that is it, with no need to look first."""
    for kind, content in boxes(data):
        if kind == b"moov":
            return content
        if kind == b"mdat" and len(data) - content.stop < len(content) // 16:
            return range(content.stop, len(data))
    return range(0)
