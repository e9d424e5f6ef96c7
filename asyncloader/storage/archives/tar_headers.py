"""The headers of ustar, pax and GNU archives.

`tarfile` needs a thread to block, holds the GIL many times longer for each header, and takes a
damaged header or a cut between two files for the end of the archive.
"""

from zlib import adler32

BLOCK = 512
ZEROS = bytes(BLOCK)
FILES = b"0\x007"
HARD_LINK, SYMBOLIC_LINK, FOLDER = b"125"
EXTENSIONS = b"xLgKV"  # headers that describe the next file, or the archive

_PAX, _LONG_NAME, _LONG_TARGET = b"xLK"
_MOST_EXTENSION_BYTES = 1 << 20
_MOST_SIZE_DIGITS = 32
# Tar programs end with two empty blocks, and pad to a multiple of twenty.
_MOST_END_BYTES = 22 * BLOCK


class TarHeaders:
    """The base of the parsers that walk from header to header. Any damage is a ValueError.

    A `position` counts from `_offset`.
    """

    def __init__(self) -> None:
        self._offset = 0
        self._next_name: bytes | None = None
        self._next_target: bytes | None = None
        self._next_size: int | None = None
        self._extended = False  # the next header's extension has come, so this is not the end
        self._end_bytes = 0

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
        if header[156] in EXTENSIONS:
            if size > _MOST_EXTENSION_BYTES:
                raise self._damage(position)
            return size
        return size if self._next_size is None else self._next_size

    def _extend(self, kind: int, content: bytes, position: int) -> None:
        """Take in the content of a header that is among `EXTENSIONS`."""
        self._extended = kind in (_PAX, _LONG_NAME)
        if kind == _PAX:
            self._read_pax(content, position)
        elif kind == _LONG_NAME:
            self._next_name = content.rstrip(b"\0")
        elif kind == _LONG_TARGET:
            self._next_target = content.rstrip(b"\0")

    def _end_entry(self) -> None:
        self._next_name = self._next_target = self._next_size = None
        self._extended = False

    def _name(self, header: bytes) -> str:
        name = self._next_name
        if name is None:
            name = header[:100].partition(b"\0")[0]
            if header[345] and header[257:263] == b"ustar\0":
                name = header[345:500].partition(b"\0")[0] + b"/" + name
        return name.decode("utf-8", "surrogateescape")

    def _target(self, header: bytes) -> str:
        """Where a link leads."""
        target = self._next_target or header[157:257].partition(b"\0")[0]
        return target.decode("utf-8", "surrogateescape")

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
            elif key == b"linkpath":
                self._next_target = value[:-1]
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

    def _check_whole(self, size: int) -> None:
        if self._end_bytes < 2 * BLOCK:
            raise ValueError(f"the archive is truncated: it has no end marker after {size:,} bytes")

    def _damage(self, position: int) -> ValueError:
        if offset := self._offset + position:
            return ValueError(f"the tar header at byte {offset:,} is damaged")
        return ValueError("it is not a tar archive, plain or compressed with gzip, bzip2 or xz")
