"""The tags that describe a TIFF file's first image."""

import enum
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"II\0*", b"MM*\0")

_BIG_TIFF = b"+"
_MOST_TAGS = 0xFFFF
_MOST_BITS = 64
_MOST_CHANNELS = 8
# By a tag's type: bytes, text, integers of each width, and fractions.
_DTYPES = {1: "u1", 2: "u1", 7: "u1", 3: "u2", 4: "u4", 16: "u8", 6: "u1", 8: "u2", 9: "u4"}
_FRACTION = 5


class Tag(enum.IntEnum):
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    CHANNELS = 277
    ROWS_PER_STRIP = 278
    STRIP_SIZES = 279
    PLANAR = 284
    FAX_OPTIONS = 292
    PREDICTOR = 317
    PALETTE = 320
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_SIZES = 325
    INK_SET = 332
    EXTRA_CHANNELS = 338
    NUMBER_FORMAT = 339
    JPEG_TABLES = 347
    OLD_JPEG_OFFSET = 513
    LUMA_WEIGHTS = 529
    SUBSAMPLING = 530
    BLACK_AND_WHITE = 532
    XMP = 700
    VOLUME_DEPTH = 32997


class Photometric(enum.IntEnum):
    WHITE_IS_ZERO = 0
    BLACK_IS_ZERO = 1
    RGB = 2
    PALETTE = 3
    CMYK = 5
    YCBCR = 6
    LAB = 8


class NumberFormat(enum.IntEnum):
    UNSIGNED = 1
    SIGNED = 2


_KNOWN_TAGS = frozenset(Tag)


class Tags:
    """Damage to a tag that is not among `Tag` does no harm, since it is never read."""

    def __init__(self, data: bytes) -> None:
        self.byte_order = "<" if data.startswith(b"II") else ">"
        self._values = _read_values(data, self.byte_order)
        self.height, self.width = self.number(Tag.HEIGHT, 0), self.number(Tag.WIDTH, 0)
        self.channels = self.number(Tag.CHANNELS, 1)
        self.bits = self._for_all_channels(Tag.BITS)
        self.number_format = self._for_all_channels(Tag.NUMBER_FORMAT)
        if not all((self.height, self.width, self.channels, 0 < self.bits <= _MOST_BITS)):
            raise damaged("its tags give no size")
        if self.channels > _MOST_CHANNELS:
            raise unsupported(f"more than {_MOST_CHANNELS} channels")
        if self.number(Tag.VOLUME_DEPTH, 1) != 1:
            raise unsupported("a volume in the place of an image")

    def __contains__(self, tag: Tag) -> bool:
        return tag in self._values

    def number(self, tag: Tag, default: int) -> int:
        return int(self._values[tag][0]) if tag in self._values else default

    def array(self, tag: Tag) -> NDArray[Any]:
        """Empty if the file has no such tag."""
        return self._values.get(tag, np.empty(0, np.uint8))

    def _for_all_channels(self, tag: Tag) -> int:
        if (self.array(tag)[: self.channels] != (first := self.number(tag, 1))).any():
            raise unsupported("channels of different depths or types")
        return first


def _read_values(data: bytes, order: str) -> dict[int, NDArray[Any]]:
    is_big = _BIG_TIFF in data[2:4]
    word, count_code = ("Q", "Q") if is_big else ("I", "H")
    word_size, entry = struct.calcsize(order + word), struct.Struct(f"{order}HH{word}{word}")
    values = {}
    try:
        (table,) = struct.unpack_from(order + word, data, word_size)
        (count,) = struct.unpack_from(order + count_code, data, table)
        first = table + struct.calcsize(order + count_code)
        for at in range(first, first + min(count, _MOST_TAGS) * entry.size, entry.size):
            tag, kind, length, offset = entry.unpack_from(data, at)
            if tag not in _KNOWN_TAGS or not length:
                continue
            is_fraction = kind == _FRACTION
            dtype = np.dtype(order + ("u4" if is_fraction else _DTYPES[kind]))
            length *= 1 + is_fraction
            if length * dtype.itemsize <= word_size:  # it stands in the place of its offset
                offset = at + entry.size - word_size
            numbers = np.frombuffer(data, dtype, length, offset)
            values[tag] = numbers[::2] / numbers[1::2].clip(1) if is_fraction else numbers
    except (struct.error, KeyError, ValueError, OverflowError):
        values.clear()
    if not values:
        raise damaged("its tags cannot be read")
    return values


def damaged(reason: str) -> ValueError:
    return ValueError(f"truncated or damaged TIFF: {reason}")


def unsupported(feature: str) -> ValueError:
    return ValueError(f"the TIFF has {feature}, which is not supported")
