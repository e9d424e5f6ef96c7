"""From a member's bytes in the archive to its content. Any damage is a ValueError."""

import bz2
import lzma
import struct
from collections.abc import Iterator
from typing import Any

from isal import igzip_lib, isal_zlib

from asyncloader.storage.archives.directory import Kind, Member

STORED, DEFLATED, BZIP2, LZMA = 0, 8, 12, 14
IN_TAR = int(Kind.IN_TAR)
READABLE = frozenset({IN_TAR, STORED, DEFLATED, BZIP2, LZMA})

_HEADER = struct.Struct("<4s22xHH")
HEADER_BYTES = _HEADER.size
_LONGEST_HEADER = HEADER_BYTES + 2 * 0xFFFF
_STEP = 1 << 20
_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_PROBLEMS: dict[int, str] = {
    Kind.ENCRYPTED: "it is encrypted; repack the archive without a password",
    Kind.SPECIAL: "it is a link or a special file; pack the file that it stands for",
    Kind.LINK_TO_FOLDER: "it is a link to a folder; pack the archive with tar's --dereference",
    Kind.AMBIGUOUS: "the archive holds several different files of that name",
}
_WRONG_SIZE = "it is damaged: its size is not what the archive says"


def why_unreadable(kind: int) -> str:
    method = _METHODS.get(kind, f"method {kind}")
    return _PROBLEMS.get(kind) or f"it is compressed with {method}; repack it stored or deflated"


def is_compressed(member: Member) -> bool:
    return member.kind > STORED


def end_of(member: Member) -> int:
    """From its start to here is all that it takes to read it."""
    return min(member.stop, member.start + _LONGEST_HEADER + member.packed_size)


def header_length(member: Member, data: bytes) -> int:
    """For a member of a zip, from its first `HEADER_BYTES`."""
    if len(data) >= HEADER_BYTES:
        signature, named, extended = _HEADER.unpack_from(data)
        length: int = HEADER_BYTES + named + extended
        if signature == b"PK\3\4" and member.start + length + member.packed_size <= member.stop:
            return length
    raise ValueError("it is damaged: its header is not where the archive says")


def unpack(member: Member, data: bytes) -> bytes:
    if member.kind == IN_TAR:
        return data
    start = header_length(member, data)
    if member.kind == STORED:
        content = data[start : start + member.packed_size]
        _check(member, len(content), isal_zlib.crc32(content))
        return content
    unpacker = Unpacker(member)
    content = b"".join(unpacker.feed(data[start : start + member.packed_size]))
    unpacker.finish()
    return content


class Unpacker:
    """Takes a member's packed bytes in pieces, and never makes more than its stated size."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._size = self._crc = 0
        self._decompressor: Any = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        for step in self._decompress(data) if is_compressed(self._member) else [data]:
            self._size += len(step)
            if self._size > self._member.size:
                raise ValueError(_WRONG_SIZE)
            if self._member.kind != IN_TAR:
                self._crc = isal_zlib.crc32(step, self._crc)
            yield step

    def finish(self) -> None:
        _check(self._member, self._size, self._crc)

    def _decompress(self, data: bytes) -> Iterator[bytes]:
        if self._decompressor is None:
            data = self._begin(data)
        while not self._decompressor.eof and (data or not self._decompressor.needs_input):
            try:
                step = self._decompressor.decompress(
                    data, min(_STEP, self._member.size - self._size + 1)
                )
            except Exception as error:  # each library has its own type
                raise ValueError(f"it is damaged ({error})") from None
            if not (step or data):
                return
            data = b""
            yield step

    def _begin(self, data: bytes) -> bytes:
        if self._member.kind == DEFLATED:
            self._decompressor = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
        elif self._member.kind == BZIP2:
            self._decompressor = bz2.BZ2Decompressor()
        else:  # an .lzma file has the same properties, and then the size
            self._decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=256 << 20)
            return data[4:9] + self._member.size.to_bytes(8, "little") + data[9:]
        return data


def _check(member: Member, size: int, crc: int) -> None:
    if size != member.size:
        raise ValueError(_WRONG_SIZE)
    if crc != member.crc:
        raise ValueError("it is damaged: its CRC does not match")
