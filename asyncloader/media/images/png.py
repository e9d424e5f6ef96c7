"""Plain PNG files, through ISA-L and libspng, which together take two thirds of Pillow's time."""

import functools
import struct

from isal import isal_zlib

from asyncloader.media.pixels import Pixels

PNG_START = b"\x89PNG\r\n\x1a\n"

_PLAIN_KINDS = (b"\x08\x00", b"\x08\x02", b"\x08\x06")  # 8 bits of grey, RGB or RGBA
_NOT_PLAIN = frozenset({b"eXIf", b"tRNS", b"acTL"})
_HEADER_END = 33
_END = b"\0\0\0\0IEND\xaeB`\x82"
_SMALLEST_INFLATED = 8 << 10  # below this, the detour costs more than it saves
_MOST_PIXELS_A_BYTE = 4  # and so it does for a picture that is mostly flat
_MOST_PIXELS = 16 << 20  # it holds the image three times over
_MOST_CHUNKS = 20_000
_BLOCK = 0xFFFF
_BLOCK_HEADER = struct.Struct("<?HH")


def png_size(data: bytes) -> tuple[int, int]:
    header = data[16:24] if data[12:16] == b"IHDR" else b""
    return int.from_bytes(header[4:]), int.from_bytes(header[:4])


def decode_plain_png(data: bytes) -> Pixels | None:
    """Grey, RGB or RGBA pixels, as stored; None for an odd file.

    Raises ValueError for a wrong checksum, which both libspng and Pillow can overlook.
    """
    from imagecodecs import SpngError, spng_decode

    chunks, is_plain = _pixel_chunks(data)
    height, width = png_size(data)
    stored = _uncompressed(chunks, height * width) if is_plain else None
    if not stored and not all(map(_is_sound, chunks)):
        raise ValueError("truncated or damaged PNG: its pixels do not match their checksum")
    if not is_plain:
        return None
    try:
        # Without the other chunks, which may be compressed and have no bound.
        pixels: Pixels = spng_decode(b"".join([data[:_HEADER_END], *(stored or chunks), _END]))
    except SpngError:
        return None
    return pixels.reshape(height, width, -1)


def _pixel_chunks(data: bytes) -> tuple[list[memoryview], bool]:
    """The IDAT chunks, and whether the file is whole and no other chunk bears on its pixels."""
    view, at = memoryview(data), _HEADER_END
    chunks, is_plain = [], data.startswith(_PLAIN_KINDS, 24)
    for _ in range(_MOST_CHUNKS):
        size, kind = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        chunk = view[at : at + 12 + size]
        if kind == b"IEND" or not chunk:
            break
        if kind == b"IDAT":
            chunks.append(chunk)
        elif kind in _NOT_PLAIN or data.startswith(b"exif\0", at + 8) or not _is_sound(chunk):
            is_plain = False
        at += len(chunk)
    return chunks, is_plain and kind == b"IEND"


def _is_sound(chunk: memoryview) -> bool:
    return isal_zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def _uncompressed(chunks: list[memoryview], pixel_count: int) -> list[bytes | memoryview] | None:
    """The parts of one IDAT chunk with the same rows in stored blocks, if sound and worth it."""
    size = sum(map(len, chunks))
    if size < _SMALLEST_INFLATED or pixel_count > min(size * _MOST_PIXELS_A_BYTE, _MOST_PIXELS):
        return None
    packed, inflater = b"".join([chunk[8:-4] for chunk in chunks]), isal_zlib.decompressobj()
    try:
        # At most four bytes a pixel, and a filter's number for each row.
        rows = memoryview(inflater.decompress(packed, pixel_count * 5 + 1))
    except isal_zlib.error:  # type: ignore[misc]
        return None
    if not inflater.eof or inflater.unused_data:
        return None
    stream: list[bytes | memoryview] = [b"IDAT", packed[:2]]
    for at in range(0, len(rows), _BLOCK):
        block = rows[at : at + _BLOCK]
        is_last = at + _BLOCK >= len(rows)
        stream += _BLOCK_HEADER.pack(is_last, len(block), len(block) ^ 0xFFFF), block
    stream.append(packed[-4:])
    checksum = functools.reduce(lambda so_far, part: isal_zlib.crc32(part, so_far), stream, 0)
    return [(sum(map(len, stream)) - 4).to_bytes(4), *stream, checksum.to_bytes(4)]
