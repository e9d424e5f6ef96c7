"""A tar parser that is fed bytes as they arrive.

`tarfile` would need a blocked thread for each shard, holds the GIL many times longer for each
header, and takes a damaged header or a cut between two files for the end of the archive.
"""

from collections.abc import Iterator
from zlib import adler32

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_MOST_EXTENSION_BYTES = 1 << 20
_MOST_SIZE_DIGITS = 32
# Tar programs end with two empty blocks, and pad to a multiple of twenty.
_MOST_END_BYTES = 22 * _BLOCK

_FILES = b"0\x007"
_PAX, _LONG_NAME = b"xL"
_EXTENSIONS = b"xLgKV"  # headers that describe the next file, or the archive
_FOLDER = ord("5")


class Archive:
    """Finds the files in a ustar, pax or GNU archive. Any damage is a ValueError."""

    def __init__(self, max_file_bytes: int) -> None:
        self._max_file_bytes = max_file_bytes
        self._parts: list[bytes] = []  # not parsed yet; starts at a header
        self._missing = _BLOCK  # how much more it takes to get any further
        self._offset = 0
        self._next_name: bytes | None = None
        self._next_size: int | None = None
        self._extended = False  # the next header's extension has come, so this is not the end
        self._end_bytes = 0

    def feed(self, data: bytes) -> Iterator[tuple[str, bytes | None]]:
        """The name and content of each file that `data` completes. Links have no content."""
        if self._end_bytes:
            self._check_end(data)
            return
        self._parts.append(data)
        self._missing -= len(data)
        if self._missing > 0:
            return
        data = b"".join(self._parts)
        position, length = 0, len(data)
        while (end := position + _BLOCK) <= length:
            header = data[position:end]
            if header == _ZEROS and not self._extended:
                self._offset += position
                self._parts = []
                self._check_end(data[position:])
                return
            size = self._checked_size(header, position)
            start = end
            end += size + -size % _BLOCK
            if end > length:
                break
            kind = header[156]
            self._extended = kind in (_PAX, _LONG_NAME)
            if kind == _PAX:
                self._read_pax(data[start : start + size], position)
            elif kind == _LONG_NAME:
                self._next_name = data[start : start + size].rstrip(b"\0")
            elif kind not in _EXTENSIONS:
                name = self._name(header)
                self._next_name = self._next_size = None
                if kind != _FOLDER:
                    yield name, data[start : start + size] if kind in _FILES else None
            position = end
        self._offset += position
        self._parts = [data[position:]]
        self._missing = end - length

    def finish(self) -> None:
        if self._end_bytes < 2 * _BLOCK:
            size = self._offset + sum(map(len, self._parts)) + self._end_bytes
            raise ValueError(f"the archive is truncated: it has no end marker after {size:,} bytes")

    def _checked_size(self, header: bytes, position: int) -> int:
        try:
            # The low half of Adler-32 is 1 plus the sum of the bytes, and far quicker than sum().
            field = header[148:156]
            total = adler32(header) - adler32(field) + 8 * ord(" ") & 0xFFFF
            stated = int(field.rstrip(b"\0 "), 8)
            if total != stated and sum(header) - sum(field) + 8 * ord(" ") != stated:
                raise ValueError
            if header[124] == 0x80:
                size = int.from_bytes(header[125:136])
            elif (size := int(header[124:136].rstrip(b"\0 ") or b"0", 8)) < 0:
                raise ValueError
        except ValueError:
            raise self._damage(position) from None
        if header[156] in _EXTENSIONS:
            if size > _MOST_EXTENSION_BYTES:
                raise self._damage(position)
            return size
        if self._next_size is not None:
            size = self._next_size
        if size > self._max_file_bytes:
            raise too_large(self._name(header), size, self._max_file_bytes)
        return size

    def _name(self, header: bytes) -> str:
        name = self._next_name
        if name is None:
            name = header[:100].partition(b"\0")[0]
            if header[345] and header[257:263] == b"ustar\0":
                name = header[345:500].partition(b"\0")[0] + b"/" + name
        return name.decode("utf-8", "surrogateescape")

    def _read_pax(self, records: bytes, position: int) -> None:
        """Each record is `LENGTH KEY=VALUE` and a newline."""
        start = 0
        while start < len(records):
            digits = records[start : start + 8].partition(b" ")[0]
            end = start + int(digits) if digits.isdigit() else start
            key, equals, value = records[start + len(digits) + 1 : end].partition(b"=")
            if not equals or value[-1:] != b"\n" or end > len(records):
                raise self._damage(position)
            if key == b"path":
                self._next_name = value[:-1]
            elif key.startswith(b"GNU.sparse"):
                raise ValueError("it holds a sparse file; pack it without tar's --sparse")
            elif key == b"size":
                self._next_size = self._pax_size(value[:-1], position)
            start = end

    def _pax_size(self, digits: bytes, position: int) -> int | None:
        """It overrides the size in the file's own header, unless it is empty."""
        if not digits:
            return None
        if not digits.isdigit() or len(digits) > _MOST_SIZE_DIGITS:
            raise self._damage(position)
        if int(digits) >= 8 << 30:
            raise ValueError("it holds a file of 8 GiB or more, which is not supported")
        return int(digits)

    def _check_end(self, data: bytes) -> None:
        self._end_bytes += len(data)
        if data.count(0) != len(data):
            raise ValueError(
                f"data follows the end marker at byte {self._offset:,}: "
                "the archive is damaged, or is several archives joined together"
            )
        if self._end_bytes > _MOST_END_BYTES:
            raise ValueError(
                f"there are only zeros from byte {self._offset:,} on: the archive is an "
                "unfinished download, or was packed with a --blocking-factor above 20"
            )

    def _damage(self, position: int) -> ValueError:
        if offset := self._offset + position:
            return ValueError(f"the tar header at byte {offset:,} is damaged")
        return ValueError("it is not a tar archive, plain or compressed with gzip, bzip2 or xz")


def too_large(name: str, size: int, limit: int) -> ValueError:
    return ValueError(f"{name!r} takes at least {size:,} bytes, but max_sample_bytes is {limit:,}")
