"""The chunks of a PNG file that bear on its pixels."""

import contextlib
import struct
from typing import NamedTuple

from isal import isal_zlib

from asyncloader.media.images.metadata import read_orientation
from asyncloader.media.orientation import Orientation

PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6

_HEADER = struct.Struct(">IIBBBBB")
_HEADER_START = b"\0\0\0\x0dIHDR"
_HEADER_END = 33
_CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
_DEPTHS = {GREY: (1, 2, 4, 8, 16), PALETTE: (1, 2, 4, 8)}
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_EXIF_KEY, _PROFILE_KEY, _XMP_KEY = b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp"
_MOST_CHUNKS = 1_000_000
_MOST_TEXT_BYTES = 16 << 20  # of a compressed text, only so much is searched for the orientation


class Header(NamedTuple):
    width: int
    height: int
    depth: int
    colour_type: int
    compression: int
    filtering: int
    interlaced: int

    @property
    def channels(self) -> int:
        return _CHANNELS[self.colour_type]

    def as_chunk(self) -> bytes:
        return b"".join(chunk_parts(b"IHDR", [_HEADER.pack(*self)]))


class Png(NamedTuple):
    header: Header
    colour_chunks: dict[bytes, memoryview]
    """The palette and the transparency, if there are any, by name."""
    pixel_chunks: list[memoryview]
    orientation: Orientation


def read_png(data: bytes) -> Png:
    """Other metadata is passed over, since it may be compressed and has no bound."""
    header, view, at = _read_header(data), memoryview(data), _HEADER_END
    pixel_chunks: list[memoryview] = []
    colour_chunks, metadata = {}, {}
    last_kind, is_animated = b"", False
    for _ in range(_MOST_CHUNKS):
        size, kind = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if kind == b"IEND":
            break
        if len(kind) < 4 or not kind.isalnum():
            if last_kind != b"IDAT" or is_animated:  # else it may lack no more than its end chunk
                raise damaged("it ends early")
            break
        chunk = view[at : at + 12 + size]
        if len(chunk) < 12 + size:
            raise damaged("it ends early")
        if kind == b"IDAT":
            pixel_chunks.append(chunk)
        elif not pixel_chunks and not is_sound(chunk):
            raise damaged("a chunk does not match its checksum")
        elif kind in (b"PLTE", b"tRNS"):
            colour_chunks[kind] = chunk
        elif kind == b"eXIf":
            metadata[_EXIF_KEY] = chunk
        elif kind in _TEXTS:
            metadata[bytes(chunk[8:-4][:80]).partition(b"\0")[0]] = chunk
        is_animated |= kind == b"acTL"
        last_kind, at = kind, at + len(chunk)
    else:
        raise damaged(f"it has more than {_MOST_CHUNKS:,} chunks")
    return Png(header, colour_chunks, pixel_chunks, _orientation(metadata))


def _read_header(data: bytes) -> Header:
    chunk = memoryview(data)[len(PNG_START) : _HEADER_END]
    if len(data) >= _HEADER_END and chunk[:8] == _HEADER_START and is_sound(chunk):
        header = Header(*_HEADER.unpack(chunk[8:-4]))
        depths = _DEPTHS.get(header.colour_type, (8, 16))
        if header.colour_type in _CHANNELS and header.depth in depths and all(header[:2]):
            return header
    raise damaged("its header is unusable")


def _orientation(metadata: dict[bytes, memoryview]) -> Orientation:
    exif = _content(metadata.get(_EXIF_KEY))
    if not exif and (profile := _content(metadata.get(_PROFILE_KEY))):
        with contextlib.suppress(ValueError):  # ImageMagick's: three lines, then hexadecimal
            exif = bytes.fromhex(profile.split(b"\n", 3)[-1].replace(b"\n", b"").decode())
    return read_orientation(exif, _content(metadata.get(_XMP_KEY)))


def _content(chunk: memoryview | None) -> bytes:
    """What an EXIF chunk holds, or a text chunk after its key."""
    if chunk is None:
        return b""
    kind, content = bytes(chunk[4:8]), bytes(chunk[8:-4])
    if kind == b"eXIf":
        return content
    text, is_compressed = content.partition(b"\0")[2], kind == b"zTXt"
    if kind == b"zTXt":
        text = text[1:]
    elif kind == b"iTXt":  # two flags, a language and a translated key come first
        text, is_compressed = text[2:].split(b"\0", 2)[-1], text[:1] != b"\0"
    with contextlib.suppress(isal_zlib.error):  # type: ignore[arg-type]
        return (
            isal_zlib.decompressobj().decompress(text, _MOST_TEXT_BYTES) if is_compressed else text
        )
    return b""


def is_sound(chunk: memoryview) -> bool:
    return isal_zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def chunk_parts(kind: bytes, parts: list[bytes | memoryview]) -> list[bytes | memoryview]:
    """The pieces of a chunk whose content is `parts`, for joining once."""
    checksum = isal_zlib.crc32(kind)
    for part in parts:
        checksum = isal_zlib.crc32(part, checksum)
    return [sum(map(len, parts)).to_bytes(4), kind, *parts, checksum.to_bytes(4)]


def damaged(reason: str) -> ValueError:
    return ValueError(f"truncated or damaged PNG: {reason}")
