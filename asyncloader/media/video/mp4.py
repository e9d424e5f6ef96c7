"""The boxes of an MP4 or QuickTime file, as far as FFmpeg does not tell of them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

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


def showing_delays(data: Bytes, track: int, count: int) -> NDArray[np.int64] | None:
    """How long after its decoding each packet is shown.

    None unless the track's one table lists just `count` packets, under one set of decoder settings.
    """

    def find(kind: bytes, within: range | None, number: int = 0) -> range:
        found = (box.content for box in boxes(data, within) if box.kind == kind)
        return next(itertools.islice(found, number, None), range(0))

    def number_at(box: range, offset: int) -> int:
        return int.from_bytes(data[box.start + offset : min(box.start + offset + 4, box.stop)])

    movie = find(b"moov", None)
    table = find(b"stbl", find(b"minf", find(b"mdia", find(b"trak", movie, track))))
    if find(b"mvex", movie) or number_at(find(b"stsd", table), 4) != 1:
        return None
    if number_at(find(b"stsz", table), 8) != count:
        return None
    if not (box := find(b"ctts", table)):
        return np.zeros(count, np.int64)
    length = 8 * min(number_at(box, 4), count)
    rows = data[box.start + 8 : min(box.start + 8 + length, box.stop)]
    if len(rows) != length:
        return None
    repeats, delays = np.frombuffer(rows, ">i4").astype(np.int64).reshape(-1, 2).T
    return delays.repeat(repeats) if repeats.sum() == count and repeats.min() >= 0 else None
