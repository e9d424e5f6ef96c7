"""The list of a tar file's members, which only a walk from header to header gives."""

import posixpath

import numpy as np

from asyncloader.storage.archives.directory import (
    ROW,
    ROW_TYPE,
    Directory,
    Kind,
    Parsing,
    check_limits,
)
from asyncloader.storage.archives.tar_headers import (
    BLOCK,
    EXTENSIONS,
    FILES,
    FOLDER,
    HARD_LINK,
    SYMBOLIC_LINK,
    ZEROS,
    TarHeaders,
)

COMPRESSED = (
    "a compressed tar file can only be read from start to end; unpack it to a plain .tar, "
    "repack it as a .zip, or stream it with TarDataset"
)

_COMPRESSED_STARTS = (b"\x1f\x8b\x08", b"\xfd7zXZ\0", b"BZh91AY&SY", b"\x28\xb5\x2f\xfd")
_SMALLEST_READ = 4 * BLOCK  # a header with its usual extension
_MOST_GAPS_IN_A_READ = 32


class TarWalk(TarHeaders):
    """Reads through files that are shorter than `longest_gap`, many at once, and skips the rest."""

    def __init__(self, size: int, longest_gap: int) -> None:
        super().__init__()
        self._size = size
        self._longest_gap = longest_gap
        self._longest_read = _MOST_GAPS_IN_A_READ * longest_gap
        self._names: list[str] = []
        self._name_bytes = 0
        self._rows = bytearray()
        self._links: dict[int, str] = {}
        self._usual_gap = 0.0
        self._needed = BLOCK
        self._has_ended = False

    def parse(self) -> Parsing:
        data = yield range(min(length := _SMALLEST_READ, self._size))
        if data.startswith(_COMPRESSED_STARTS):
            raise ValueError(COMPRESSED)
        while True:
            self._offset += self._walk(data)
            check_limits(len(self._names), self._name_bytes)
            if self._has_ended or self._offset + self._needed > self._size:
                break
            length = min(4 * max(length, int(self._usual_gap)), self._longest_read)
            if self._usual_gap > self._longest_gap:
                length = _SMALLEST_READ
            stop = min(self._offset + max(length, self._needed), self._size)
            data = yield range(self._offset, stop)
        if self._has_ended:
            self._check_end((yield range(self._offset, min(self._offset + (16 << 10), self._size))))
        self._check_whole(self._size)
        return Directory.of(self._names, np.frombuffer(self._rows, ROW_TYPE), self._links)

    def _walk(self, data: bytes) -> int:
        """Take in the headers that are whole in `data`, and say where the next one starts."""
        position, self._needed = 0, BLOCK
        while (start := position + BLOCK) <= len(data):
            header = data[position:start]
            if header == ZEROS and not self._extended:
                self._has_ended = True
                break
            size = self._checked_size(header, position)
            if self._offset + start + size > self._size:
                self._check_whole(self._size)
            if header[156] not in EXTENSIONS:
                self._add(header, self._offset + start, size)
            elif start + size <= len(data):
                self._extend(header[156], data[start : start + size], position)
            else:
                self._needed = BLOCK + size
                break
            position = start + size + -size % BLOCK
        return position

    def _add(self, header: bytes, start: int, size: int) -> None:
        name, kind = self._name(header).partition("\0")[0], header[156]
        if kind == FOLDER:
            name += "/" * (not name.endswith("/"))
        elif kind == HARD_LINK:
            self._links[len(self._names)] = self._target(header)
        elif kind == SYMBOLIC_LINK and not (target := self._target(header)).startswith("/"):
            target = posixpath.join(posixpath.dirname(name), target)
            self._links[len(self._names)] = posixpath.normpath(target)
        self._names.append(name)
        self._name_bytes += len(name) + len(self._next_target or b"")
        stored = Kind.IN_TAR if kind in FILES else Kind.SPECIAL
        self._rows += ROW.pack(start, start + size, size, size, 0, stored)
        # One huge file among small ones must not end the reading through.
        self._usual_gap += (min(size, 4 * self._longest_gap) - self._usual_gap) / 8
        self._end_entry()
