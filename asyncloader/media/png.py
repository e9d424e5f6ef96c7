"""Taking the inflating out of a PNG file, since ISA-L does it twice as fast as Pillow."""

import math
import struct

from isal import isal_zlib

_SMALLEST_FILE = 8 << 10  # below this, the detour costs more than it saves
_MOST_PIXELS_A_BYTE = 4  # and so it does for a picture that is mostly flat
_MOST_INFLATED = 64 << 20
_MOST_CHUNKS = 20_000
_BLOCK = 0xFFFF
_CHUNK_HEADER = struct.Struct(">I4s")
_BLOCK_HEADER = struct.Struct("<?HH")


def png_size(data: bytes) -> tuple[int, int]:
    header = data[16:24] if data[12:16] == b"IHDR" else b""
    return int.from_bytes(header[4:]), int.from_bytes(header[:4])


def with_stored_pixels(data: bytes) -> bytes:
    """The same file with its pixels uncompressed. An odd or damaged one comes back as it is."""
    pixel_count = math.prod(png_size(data))
    most_pixels = min(len(data) * _MOST_PIXELS_A_BYTE, _MOST_INFLATED // 4)
    if len(data) < _SMALLEST_FILE or pixel_count > most_pixels:
        return data
    inflater = isal_zlib.decompressobj()
    try:
        start, end, packed = _pixel_chunks(data)
        # At most eight bytes a pixel, and a filter's number for each row.
        rows = memoryview(inflater.decompress(packed, min(pixel_count * 9 + 1, _MOST_INFLATED)))
    except (struct.error, isal_zlib.error):  # type: ignore[misc]
        return data
    if not inflater.eof or inflater.unused_data:
        return data
    stream: list[bytes | memoryview] = [packed[:2]]
    for at in range(0, len(rows), _BLOCK):
        block = rows[at : at + _BLOCK]
        is_last = at + _BLOCK >= len(rows)
        stream += _BLOCK_HEADER.pack(is_last, len(block), len(block) ^ 0xFFFF), block
    stream.append(packed[-4:])
    header = _CHUNK_HEADER.pack(sum(map(len, stream)), b"IDAT")
    return b"".join([data[:start], header, *stream, data[end - 4 :]])  # Pillow skips this CRC


def _pixel_chunks(data: bytes) -> tuple[int, int, bytes]:
    """Where the run of IDAT chunks starts and ends, and their joined content."""
    view, start, at = memoryview(data), 8, 8
    parts = []
    for _ in range(_MOST_CHUNKS):
        size, kind = _CHUNK_HEADER.unpack_from(data, at)
        if kind == b"IDAT":
            parts.append(view[at + 8 : at + 8 + size])
        elif parts:
            break
        else:
            start = at + 12 + size
        at += 12 + size
    return start, at, b"".join(parts)
