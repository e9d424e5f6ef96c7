"""The numbers in a TIFF file, from its strips or tiles.

Not through libtiff: it prints its errors, and carries on past some of them with pixels missing.
"""

import contextlib
import enum
import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from simplejpeg import decode_jpeg

from asyncloader.media.images.jpeg_header import read_header, with_tidy_header
from asyncloader.media.images.tiff_tags import (
    NumberFormat,
    Photometric,
    Tag,
    Tags,
    damaged,
    unsupported,
)
from asyncloader.media.images.webp import webp_size
from asyncloader.media.pixels import Pixels


class Compression(enum.IntEnum):
    NONE = 1
    FAX_RUNS = 2
    FAX_3 = 3
    FAX_4 = 4
    LZW = 5
    OLD_JPEG = 6
    JPEG = 7
    DEFLATE = 8
    PACKBITS = 32773
    OLD_DEFLATE = 32946
    LZMA = 34925
    ZSTD = 50000
    WEBP = 50001


# The names of imagecodecs' functions.
_BYTE_CODECS: dict[int, str] = {
    Compression.LZW: "lzw_decode",
    Compression.DEFLATE: "deflate_decode",
    Compression.OLD_DEFLATE: "deflate_decode",
    Compression.LZMA: "lzma_decode",
    Compression.ZSTD: "zstd_decode",
    Compression.PACKBITS: "packbits_decode",
}
FAX_CODECS: dict[int, str] = {
    Compression.FAX_RUNS: "ccittrle_decode",
    Compression.FAX_3: "ccittfax3_decode",
    Compression.FAX_4: "ccittfax4_decode",
}
_JPEG_COLORSPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_WHOLE_BYTES = (8, 16, 32, 64)
_SEPARATE_PLANES = _LOW_BIT_FIRST = _DIFFERENCES = 2
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_MOST_PADDING = 1 << 24  # pixels by which tiles may overhang a small image

Decompress = Callable[[memoryview, Pixels], int]
"""Fills a segment's rows of bytes from the top, and returns how many bytes it wrote."""


class _Grid(NamedTuple):
    """How an image is cut into segments, which are strips or tiles."""

    planes: int
    down: int
    across: int
    height: int
    width: int
    channels: int


def read_samples(data: bytes, tags: Tags) -> Pixels:
    """Integers `(H, W, C)`, as stored. Only a JPEG's YCbCr comes as RGB."""
    grid = _grid(tags)
    compression = tags.number(Tag.COMPRESSION, Compression.NONE)
    decompress = _decompressor(compression, tags, grid)
    has_differences = _has_differences(compression, tags)
    if tags.number(Tag.FILL_ORDER, 1) == _LOW_BIT_FIRST and compression != Compression.JPEG:
        data = data.translate(_REVERSED_BITS)
    segments = _segments(memoryview(data), tags, grid, compression)
    row_size = (grid.width * grid.channels * tags.bits + 7) // 8
    packed = np.zeros((len(segments), grid.height, row_size), np.uint8)
    for number, (segment, rows) in enumerate(zip(segments, packed, strict=True)):
        top, written = number // grid.across % grid.down * grid.height, 0
        with contextlib.suppress(RuntimeError, ValueError):  # imagecodecs' are the first kind
            written = decompress(segment, rows)
        if written < min(grid.height, tags.height - top) * row_size:
            raise damaged("some of its pixels cannot be decoded")
    samples = _unpacked(packed, tags, grid).reshape(grid)
    if has_differences:
        np.cumsum(samples, axis=4, dtype=samples.dtype, out=samples)
    whole = samples.transpose(1, 3, 2, 4, 0, 5).reshape(grid.down * grid.height, -1, tags.channels)
    return whole[: tags.height, : tags.width]


def _grid(tags: Tags) -> _Grid:
    if Tag.TILE_WIDTH in tags:
        height, width = tags.number(Tag.TILE_HEIGHT, 0), tags.number(Tag.TILE_WIDTH, 0)
    else:
        height, width = (
            min(tags.number(Tag.ROWS_PER_STRIP, 0) or tags.height, tags.height),
            tags.width,
        )
    if not height or not width:
        raise damaged("its tiles have no size")
    down, across = -(-tags.height // height), -(-tags.width // width)
    if down * height * across * width > 4 * tags.height * tags.width + _MOST_PADDING:
        raise damaged("its tiles are far larger than its image")
    planes = tags.channels if tags.number(Tag.PLANAR, 1) == _SEPARATE_PLANES else 1
    return _Grid(planes, down, across, height, width, tags.channels // planes)


def _segments(data: memoryview, tags: Tags, grid: _Grid, compression: int) -> list[memoryview]:
    count, is_tiled = grid.planes * grid.down * grid.across, Tag.TILE_OFFSETS in tags
    offsets = tags.array(Tag.TILE_OFFSETS if is_tiled else Tag.STRIP_OFFSETS)[:count]
    sizes = tags.array(Tag.TILE_SIZES if is_tiled else Tag.STRIP_SIZES)[:count]
    if len(offsets) < count or not offsets.all() or offsets.dtype.kind + sizes.dtype.kind != "uu":
        raise damaged("some of its strips or tiles are missing")
    # Simple writers leave the sizes out, or get that of an only, uncompressed strip wrong.
    if not sizes.any() or (count == 1 and compression == Compression.NONE):
        return [data[offset:] for offset in offsets.tolist()]
    spans = list(zip(offsets.tolist(), sizes.tolist(), strict=False))
    if len(spans) < count or any(offset + size > len(data) for offset, size in spans):
        raise damaged("it ends early")
    return [data[offset : offset + size] for offset, size in spans]


def _has_differences(compression: int, tags: Tags) -> bool:
    """Whether each pixel is stored as its difference from the one to its left."""
    predictor = tags.number(Tag.PREDICTOR, 1)
    # Readers disagree on whether a predictor applies with any other compression.
    applies = compression in _BYTE_CODECS and compression != Compression.PACKBITS
    if predictor > 1 and not (predictor == _DIFFERENCES and applies and tags.bits in _WHOLE_BYTES):
        raise unsupported("a predictor that does not suit its compression or depth")
    return predictor == _DIFFERENCES


def _unpacked(packed: Pixels, tags: Tags, grid: _Grid) -> Pixels:
    from imagecodecs import packints_decode

    kind = "i" if tags.number_format == NumberFormat.SIGNED else "u"
    if tags.bits in _WHOLE_BYTES:
        dtype = np.dtype(f"{kind}{tags.bits // 8}")
        return packed.view(dtype.newbyteorder(tags.byte_order)).astype(dtype, copy=False)  # type: ignore[arg-type]
    if tags.bits > 16 or kind == "i":
        raise unsupported("an unusual depth that is signed or above 16 bits")
    dtype, count = np.dtype("u1" if tags.bits < 8 else "u2"), grid.width * grid.channels
    return packints_decode(packed.tobytes(), dtype, tags.bits, runlen=count)


def _decompressor(compression: int, tags: Tags, grid: _Grid) -> Decompress:
    import imagecodecs

    if compression == Compression.NONE:
        return _copy
    if compression in _BYTE_CODECS:
        codec = getattr(imagecodecs, _BYTE_CODECS[compression])
        return lambda segment, rows: len(codec(segment, out=rows.reshape(-1).data))
    if compression in FAX_CODECS and (tags.bits, grid.channels) == (1, 1):
        if not hasattr(imagecodecs, FAX_CODECS[compression]):
            raise ValueError("the TIFF has fax compression, which needs imagecodecs 2026.3")
        codec = getattr(imagecodecs, FAX_CODECS[compression])
        if compression == Compression.FAX_3:
            codec = functools.partial(codec, t4options=tags.number(Tag.FAX_OPTIONS, 0) & 0b111)
        return lambda segment, rows: _copy(
            np.packbits(codec(segment, grid.height, grid.width), axis=1).reshape(-1).data, rows
        )
    if compression == Compression.JPEG and tags.bits == 8 and grid.channels in _JPEG_COLORSPACES:
        return functools.partial(_decompress_jpeg, _jpeg_start(tags, grid), grid)
    if compression == Compression.WEBP and tags.bits == 8 and grid.channels in (3, 4):
        return functools.partial(_decompress_webp, grid)
    raise unsupported("an unusual compression for its depth and channels")


def _copy(source: Any, rows: Pixels) -> int:
    size = min(len(source), rows.size)
    rows.reshape(-1)[:size] = np.frombuffer(source, np.uint8, size)
    return size


def _jpeg_start(tags: Tags, grid: _Grid) -> bytes:
    """The shared tables, and Adobe's marker, without which libjpeg would guess the colour space."""
    is_ycbcr = tags.number(Tag.PHOTOMETRIC, -1) == Photometric.YCBCR and grid.channels == 3
    adobe = b"\xff\xee\0\x0eAdobe" + struct.pack(">HHHB", 100, 0, 0, is_ycbcr)
    return b"\xff\xd8" + adobe + tags.array(Tag.JPEG_TABLES)[2:-2].tobytes()


def _decompress_jpeg(start: bytes, grid: _Grid, segment: memoryview, rows: Pixels) -> int:
    jpeg = with_tidy_header(start + segment[2:])
    height, width, channels, _ = read_header(jpeg)
    if height > grid.height or (width, channels) != (grid.width, grid.channels):
        return 0
    return _copy(decode_jpeg(jpeg, _JPEG_COLORSPACES[channels]).reshape(-1), rows)


def _decompress_webp(grid: _Grid, segment: memoryview, rows: Pixels) -> int:
    from imagecodecs import webp_decode

    height, width = webp_size(bytes(segment[:30]))
    if height > grid.height or width != grid.width:
        return 0
    return _copy(webp_decode(bytes(segment), hasalpha=grid.channels == 4).reshape(-1), rows)
