"""A zip file's central directory.

`zipfile` takes several times the time and the memory, and needs a thread to block.
"""

import contextlib
import stat
import struct
import zlib
from collections.abc import Generator, Iterator

import numpy as np
from numpy.typing import NDArray

from asyncloader.storage.archives.directory import (
    ROW,
    ROW_TYPE,
    Directory,
    Kind,
    Parsing,
    check_limits,
)

_END = struct.Struct("<4sH4xHIIH")
_LOCATOR = struct.Struct("<4s4xQ4x")
_END_64 = struct.Struct("<4s12xI12xQQQ")
_ENTRY = struct.Struct("<4sxB2xHH4xIIIHHH6xHI")
_EXTRA = struct.Struct("<HH")

_TAIL_BYTES = _END_64.size + _LOCATOR.size + _END.size + 0xFFFF
_READ_AT_ONCE = 16 << 20
_SEE_ZIP64 = 0xFFFFFFFF
_ZIP64, _UNICODE_PATH = 0x0001, 0x7075
_IS_ENCRYPTED, _IS_UTF8 = 0x0001, 0x0800
_MADE_ON_UNIX = (3, 19)
_DAMAGED = "its list of files is damaged"


def parse_zip(size: int) -> Parsing:
    tail_start = max(size - _TAIL_BYTES, 0)
    tail = yield range(tail_start, size)
    count, span, has_wrapped = yield from _find_directory(tail, tail_start)
    check_limits(count, len(span))
    names: list[str] = []
    rows, data = bytearray(), b""
    for start in span[::_READ_AT_ONCE]:
        stop = min(start + _READ_AT_ONCE, span.stop)
        if start >= tail_start:
            data += tail[start - tail_start : stop - tail_start]
        else:
            data += yield range(start, stop)
        data = data[_read_entries(data, names, rows) :]
        check_limits(len(names), 0)
    if data or (len(names) - count) % 0x10000:  # some writers let the count run over
        raise ValueError(_DAMAGED)
    members = np.frombuffer(rows, ROW_TYPE)
    _set_bounds(members, span.start, has_wrapped)
    return Directory.of(names, members)


def _find_directory(tail: bytes, offset: int) -> Generator[range, bytes, tuple[int, range, bool]]:
    """The count of entries, where they lie, and whether offsets start anew at each 4 GiB."""
    at = _find_end(tail)
    _, disk, count, length, start, _ = _END.unpack_from(tail, at)
    end = offset + at
    if (
        at >= _LOCATOR.size
        and tail.startswith(b"PK\6\7", at - _LOCATOR.size)
        and disk in (0, 0xFFFF)
    ):
        _, end = _LOCATOR.unpack_from(tail, at - _LOCATOR.size)
        if end + _END_64.size > offset + at:
            raise ValueError(_DAMAGED)
        record = tail[end - offset :] if end >= offset else (yield range(end, end + _END_64.size))
        signature, disk, count, length, start = _END_64.unpack_from(record)
        if signature != b"PK\6\6":
            raise ValueError(_DAMAGED)
    if disk:
        raise ValueError("it is one part of a split archive; join them with `zip -s 0`")
    # Older versions of macOS write large archives without zip64, and drop the offsets' high bits.
    if (shift := end - length - start) < 0 or shift % (1 << 32):
        raise ValueError(f"{_DAMAGED}, or the file is not whole")
    return count, range(end - length, end), shift > 0


def _find_end(tail: bytes) -> int:
    """The last end record that fits. A comment may hold the signature too."""
    at, fitting = len(tail) - _END.size + 4, None
    while at > 0 and (at := tail.rfind(b"PK\5\6", 0, at)) >= 0:
        spare = len(tail) - at - _END.size - _END.unpack_from(tail, at)[-1]
        if spare == 0:
            return at
        if spare > 0 and fitting is None:
            fitting = at
    if fitting is None:
        raise ValueError("it is not a zip file, or its end is missing")
    return fitting


def _read_entries(data: bytes, names: list[str], rows: bytearray) -> int:
    """Append the entries that are whole in `data`, and say where they end."""
    at, length, unpack, pack = 0, len(data), _ENTRY.unpack_from, ROW.pack
    while (name_at := at + _ENTRY.size) <= length:
        signature, system, flags, kind, crc, packed, size, named, extended, noted, mode, start = (
            unpack(data, at)
        )
        if signature != b"PK\1\2":
            raise ValueError(_DAMAGED)
        extra_at = name_at + named
        if (end := extra_at + extended + noted) > length:
            break
        name, extra = data[name_at:extra_at], data[extra_at : extra_at + extended]
        if size == _SEE_ZIP64 or packed == _SEE_ZIP64 or start == _SEE_ZIP64:
            size, packed, start = _widened([size, packed, start], extra)
        if flags & _IS_ENCRYPTED:
            kind = Kind.ENCRYPTED
        elif mode & 0xF000 == stat.S_IFLNK and system in _MADE_ON_UNIX:
            kind = Kind.SPECIAL
        is_plain = name.isascii() and b"up" not in extra and 0 not in name
        names.append(name.decode() if is_plain else _decoded(name, flags, extra))
        rows += pack(start, 0, packed, size, crc, kind)
        at = end
    return at


def _extra_fields(extra: bytes, wanted: int) -> Iterator[bytes]:
    at = 0
    while at + _EXTRA.size <= len(extra):
        kind, length = _EXTRA.unpack_from(extra, at)
        at += _EXTRA.size + length
        if kind == wanted:
            yield extra[at - length : at]


def _widened(numbers: list[int], extra: bytes) -> list[int]:
    """The zip64 field holds, in order, those of the numbers that did not fit."""
    field, at = next(_extra_fields(extra, _ZIP64), b""), 0
    for place, number in enumerate(numbers):
        if number == _SEE_ZIP64:
            if (at := at + 8) > len(field):
                raise ValueError(_DAMAGED)
            numbers[place] = int.from_bytes(field[at - 8 : at], "little")
    return numbers


def _decoded(name: bytes, flags: int, extra: bytes) -> str:
    """Windows writes its code page, often with the true name beside it; macOS, unmarked UTF-8."""
    for field in _extra_fields(extra, _UNICODE_PATH):
        if field[5:] and field[1:5] == zlib.crc32(name).to_bytes(4, "little"):
            name, flags = field[5:], _IS_UTF8
    name = name.partition(b"\0")[0]
    with contextlib.suppress(UnicodeDecodeError):
        return name.decode(errors="surrogateescape" if flags & _IS_UTF8 else "strict")
    return name.decode("cp437")


def _set_bounds(members: NDArray[np.void], end: int, has_wrapped: bool) -> None:
    """A member ends where the next begins, so one read gets all of it."""
    starts = members["start"]
    if has_wrapped:
        starts[1:] += np.cumsum(starts[1:] < starts[:-1], dtype=np.uint64) << np.uint64(32)
    if (starts >= end).any():
        raise ValueError(_DAMAGED)
    bounds = np.append(np.sort(starts), np.uint64(end))
    members["stop"] = bounds[bounds.searchsorted(starts, side="right")]
