"""PNG files. ISA-L inflates their rows, and libspng, libpng or Pillow undoes the filters."""

import contextlib
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from isal import isal_zlib
from PIL import Image

from asyncloader.media.images.pillow import converted, load_with_pillow, to_pixels
from asyncloader.media.images.png_chunks import (
    GREY,
    GREY_ALPHA,
    PALETTE,
    PNG_END,
    PNG_START,
    Header,
    chunk_parts,
    damaged,
    is_sound,
    read_png,
)
from asyncloader.media.orientation import Orientation
from asyncloader.media.pixels import Pixels, check_size

_SMALLEST_INFLATED = 8 << 10  # below this, the detour through ISA-L costs more than it saves
_MOST_PIXELS_A_BYTE = 4  # and so it does for a picture that is mostly flat
_MOST_PIXELS = 16 << 20  # it holds the image three times over
_STREAM_START = b"\x78\x01"
_BLOCK = 0xFFFF
_BLOCK_HEADER = struct.Struct("<?HH")
# By depth: Pillow's mode, its name for the packing, and the array's type.
_ONE_CHANNEL = {
    1: ("P", "P;1", "u1"),
    2: ("P", "P;2", "u1"),
    4: ("P", "P;4", "u1"),
    8: ("P", "P", "u1"),
    16: ("I;16", "I;16B", "<u2"),
}
# Each pass's first row and column, and its steps down and across.
_ONE_PASS = ((0, 0, 1, 1),)
_INTERLACED_PASSES = (
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
)


def decode_png(data: bytes, mode: str, max_pixels: int | None) -> tuple[Pixels, Orientation]:
    """The pixels as they are stored, and the turn that they need."""
    header, colour_chunks, pixel_chunks, orientation = read_png(data)
    check_size(header.height, header.width, max_pixels)
    if _suits_spng(header) and b"tRNS" not in colour_chunks:
        return converted(_with_spng(header, pixel_chunks), mode), orientation
    if header.colour_type == PALETTE and b"PLTE" not in colour_chunks:
        raise damaged("it has no palette")
    file = _file(header, [*colour_chunks.values(), *_stored(_inflate(header, pixel_chunks))])
    return to_pixels(load_with_pillow(file, None), mode), orientation


def png_samples(data: bytes, max_pixels: int | None) -> Pixels:
    """The numbers in the file, `(H, W, C)`: neither scaled nor looked up in a palette."""
    header, _, chunks, _ = read_png(data)
    check_size(header.height, header.width, max_pixels)
    if header.channels == 1 and (plane := _with_pillows_decoder(header, chunks)) is not None:
        return plane
    if header.colour_type == PALETTE:
        header = header._replace(colour_type=GREY)
    samples = (_with_spng if _suits_spng(header) else _with_libpng)(header, chunks)
    if header.depth < 8:
        samples >>= 8 - header.depth  # libspng repeats the bits to fill a byte
    return samples


def _with_pillows_decoder(header: Header, chunks: list[memoryview]) -> Pixels | None:
    """One channel, straight into its array in a single call; None for an odd or damaged file.

    On masks, which are mostly flat, this is the quickest way.
    """
    if not all(map(is_sound, chunks)):
        return None
    mode, packing, dtype = _ONE_CHANNEL[header.depth]
    plane = np.zeros((header.height, header.width, 1), dtype)
    image = Image.frombuffer(mode, header[:2], plane, "raw", mode, 0, 1)
    decoder = Image._getdecoder(mode, "zip", packing, (bool(header.interlaced),))
    decoder.setimage(image.im, (0, 0, *image.size))
    # Pillow takes the stream's end for the image's, so it must not get to see the last byte.
    consumed, status = decoder.decode(b"".join([chunk[8:-4] for chunk in chunks])[:-1])
    decoder.cleanup()
    return plane if consumed < 0 and status == 0 else None


def _suits_spng(header: Header) -> bool:
    return header.depth <= 8 and header.colour_type not in (PALETTE, GREY_ALPHA)


def _with_spng(header: Header, chunks: list[memoryview]) -> Pixels:
    from imagecodecs import SpngError, spng_decode

    shape, size = (header.height, header.width, header.channels), sum(map(len, chunks))
    most_pixels = min(size * _MOST_PIXELS_A_BYTE, _MOST_PIXELS)
    is_worth_inflating = size >= _SMALLEST_INFLATED and shape[0] * shape[1] <= most_pixels
    # libspng can overlook a wrong checksum.
    if not is_worth_inflating and all(map(is_sound, chunks)):
        with contextlib.suppress(SpngError):
            return spng_decode(_file(header, chunks)).reshape(shape)
    with contextlib.suppress(SpngError):
        return spng_decode(_file(header, _stored(_inflate(header, chunks)))).reshape(shape)
    raise damaged("its rows cannot be decoded")


def _with_libpng(header: Header, chunks: list[memoryview]) -> Pixels:
    """One pass at a time, since imagecodecs logs a warning for each interlaced file."""
    from imagecodecs import PngError, png_decode

    rows = _inflate(header, chunks)
    samples = np.empty((header.height, header.width, header.channels), f"u{header.depth // 8}")
    with contextlib.suppress(PngError):
        for place, height, width, size in _passes(header):
            file = _file(Header(width, height, *header[2:4], 0, 0, 0), _stored(rows[:size]))
            samples[place], rows = png_decode(file).reshape(height, width, -1), rows[size:]
        return samples
    raise damaged("its rows cannot be decoded")


def _passes(header: Header) -> Iterator[tuple[tuple[slice, slice], int, int, int]]:
    """The place in the image, the height, the width and the bytes of each pass that has pixels."""
    for top, left, down, across in _INTERLACED_PASSES if header.interlaced else _ONE_PASS:
        height, width = len(range(top, header.height, down)), len(range(left, header.width, across))
        if height and width:
            row_size = 1 + (width * header.channels * header.depth + 7) // 8
            yield np.s_[top::down, left::across], height, width, height * row_size


def _inflate(header: Header, chunks: list[memoryview]) -> memoryview:
    """All the rows, still filtered, and held against the stream's checksum or else the chunks'."""
    size, inflater = sum(size for *_, size in _passes(header)), isal_zlib.decompressobj()
    with contextlib.suppress(isal_zlib.error):  # type: ignore[arg-type]
        rows = inflater.decompress(b"".join([chunk[8:-4] for chunk in chunks]), size + 1)
        if len(rows) < size:
            raise damaged("some of its rows are missing")
        if inflater.eof or all(map(is_sound, chunks)):
            return memoryview(rows)[:size]
    raise damaged("its pixels do not match their checksum")


def _stored(rows: memoryview) -> list[bytes | memoryview]:
    """The pieces of a pixel chunk that holds `rows` without compression."""
    stream: list[bytes | memoryview] = [_STREAM_START]
    for at in range(0, len(rows), _BLOCK):
        block, is_last = rows[at : at + _BLOCK], at + _BLOCK >= len(rows)
        stream += _BLOCK_HEADER.pack(is_last, len(block), len(block) ^ 0xFFFF), block
    return chunk_parts(b"IDAT", [*stream, isal_zlib.adler32(rows).to_bytes(4)])


def _file(header: Header, chunks: Sequence[bytes | memoryview]) -> bytes:
    return b"".join([PNG_START, header.as_chunk(), *chunks, PNG_END])
