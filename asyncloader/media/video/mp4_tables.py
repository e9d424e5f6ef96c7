"""A track's packets, as an MP4 or QuickTime file's own tables list them."""

import itertools

import numpy as np
from numpy.typing import NDArray

from asyncloader.media.video.mp4 import Bytes, boxes
from asyncloader.media.video.timeline import Listing

_Numbers = NDArray[np.int64]


class TrackTables:
    """Each method gives None unless the tables list just `count` packets, in the usual way."""

    def __init__(self, data: Bytes, track: int, count: int) -> None:
        self._data, self._count = data, count
        self._movie = self._find(b"moov", None)
        self._track = self._find(b"trak", self._movie, track)
        self._tables = self._find(b"stbl", self._find(b"minf", self._find(b"mdia", self._track)))

    def showing_delays(self) -> _Numbers | None:
        """How long after its decoding each packet is shown, if all have one decoder's settings."""
        if self._find(b"mvex", self._movie) or self._number(self._table(b"stsd"), 4) != 1:
            return None
        if self._number(self._table(b"stsz"), 8) != self._count:
            return None
        if not self._table(b"ctts"):
            return np.zeros(self._count, np.int64)
        return self._for_each_packet(*self._columns(b"ctts", 2))

    def listing(self) -> Listing | None:
        """With times of decoding, from 0, and before the edit list is applied."""
        edits = self._number(self._find(b"elst", self._find(b"edts", self._track)), 4)
        has_other_keyframes = self._table(b"stps") or self._table(b"sbgp")
        (sizes,) = self._columns(b"stsz", 1, count_at=8)
        if edits > 1 or has_other_keyframes or len(sizes) != self._count:
            return None
        durations, starts = self._for_each_packet(*self._columns(b"stts", 2)), self._starts(sizes)
        if durations is None or starts is None:
            return None
        (keyframes,) = self._columns(b"stss", 1)
        is_keyframe = np.isin(np.arange(1, self._count + 1), keyframes)
        times = durations.cumsum() - durations
        return Listing(times, starts, sizes, is_keyframe, np.zeros(self._count, bool))

    def _starts(self, sizes: _Numbers) -> _Numbers | None:
        """Packets lie side by side in chunks, and the tables say where each chunk begins."""
        kind, number_type = (b"co64", ">i8") if self._table(b"co64") else (b"stco", ">u4")
        (chunk_starts,) = self._columns(kind, 1, number_type)
        first_chunks, lengths, _ = self._columns(b"stsc", 3)
        repeats = np.diff(first_chunks, append=len(chunk_starts) + 1)
        if first_chunks[:1].tolist() != [1] or repeats.min() < 1 or lengths.min() < 1:
            return None
        lengths = lengths.repeat(repeats)
        if (chunks := self._for_each_packet(lengths, np.arange(len(lengths)))) is None:
            return None
        before, first_packets = sizes.cumsum() - sizes, lengths.cumsum() - lengths
        starts: _Numbers = (chunk_starts - before[first_packets])[chunks] + before
        return starts

    def _for_each_packet(self, repeats: _Numbers, values: _Numbers) -> _Numbers | None:
        is_sound = repeats.sum() == self._count and repeats.min() >= 0
        return values.repeat(repeats) if is_sound else None

    def _columns(
        self, kind: bytes, width: int, number_type: str = ">i4", count_at: int = 4
    ) -> _Numbers:
        """A table's columns, which are empty if it is missing or cut short."""
        box = self._table(kind)
        length = min(self._number(box, count_at), self._count) * width
        length *= np.dtype(number_type).itemsize
        rows = self._content(box, count_at + 4, length)
        numbers = np.frombuffer(rows if len(rows) == length else b"", number_type)
        return numbers.astype(np.int64).reshape(-1, width).T

    def _table(self, kind: bytes) -> range:
        return self._find(kind, self._tables)

    def _find(self, kind: bytes, within: range | None, number: int = 0) -> range:
        found = (box.content for box in boxes(self._data, within) if box.kind == kind)
        return next(itertools.islice(found, number, None), range(0))

    def _number(self, box: range, offset: int) -> int:
        return int.from_bytes(self._content(box, offset, 4))

    def _content(self, box: range, offset: int, length: int) -> bytes:
        return self._data[box.start + offset : min(box.start + offset + length, box.stop)]
