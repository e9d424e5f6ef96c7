"""Joining the scans of small JPEGs into one, and giving each of its images its own colours."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, borrowing, kernel
from asyncloader.kernels.jpeg_bits import EOI, RST0, signed, unsigned

Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 1)]
Sizes = Annotated[NDArray[np.int64], array(np.int64, 1)]
Words = Annotated[NDArray[np.uint32], array(np.uint32, 3)]
Images = Annotated[NDArray[np.uint8], array(np.uint8, 2, writable=True)]

_narrow: Any = np.int32
"""numba would compute in 64 bits, of which half as many fit in a vector."""


@kernel
def join(files: Bytes, sizes: Sizes, scan_at: int, header: Bytes) -> tuple[Bytes, Sizes]:
    """`header`, and a restart interval for each file that equals the first up to `scan_at`.

    Also gives the numbers of those files. It leaves out any with a marker before its end.
    """
    out = np.empty(len(header) + len(files), np.uint8)
    joined, count, start = np.empty(len(sizes), np.int64), 0, 0
    to = _copy(header, out, 0)
    for number, size in enumerate(sizes):
        file = files[start : start + size]
        start += size
        if size > scan_at + 2 and _are_equal(file[:scan_at], files) and _is_scan(file[scan_at:]):
            to = _copy(file[scan_at:], out, to)
            out[to - 1] = RST0 + count % 8
            joined[count], count = number, count + 1
    if count:
        out[to - 1] = EOI
    return out[:to], joined[:count]


@kernel
def to_rgb(samples: Words, height: int, out: Images) -> None:
    """From `(N, H, W)` of Y, Cb and Cr bytes in which each 2 x 2 pixels repeat one Cb and Cr.

    This is libjpeg's arithmetic. A pixel's colour is blended with the nearest other one, 3 to 1,
    down and then across. At an image's edge there is no other, so it is blended with itself.
    """
    width = samples.shape[2]
    sides, rounding = np.empty(height * width, np.int8), np.empty(height * width, np.uint32)
    for y in range(height):
        for x in range(width):
            sides[y * width + x] = _side(x, width)
            rounding[y * width + x] = 0x70007 if x % 2 else 0x80008
    blended = np.zeros(height * width + 2, np.uint32)  # Cb in the low half, and Cr in the high one
    for number in range(len(samples)):
        image = samples[number, :height]
        _blend_rows(image, blended)
        _convert(image.reshape(-1), blended, sides, rounding, out[number])


@borrowing
def _side(place: int, length: int) -> int:
    """For a pixel of a line, whether the nearest other colour is before it or after it."""
    side = 2 * (place & 1) - 1
    return side if 0 <= place + side < length else 0


@borrowing
def _blend_rows(image: Words, out: Words) -> None:
    height, width = image.shape
    for y in range(height):
        other = unsigned(y + _side(y, height))
        for x in range(width):
            out[unsigned(1 + y * width + x)] = 3 * _colours(image[y, x]) + _colours(image[other, x])


@borrowing
def _colours(word: int) -> int:
    return signed(word) >> 8 & 0xFF | signed(word) & 0xFF0000


@borrowing
def _convert(
    image: Words, blended: Words, sides: NDArray[np.int8], rounding: Words, out: Bytes
) -> None:
    for at in range(len(rounding)):
        before, own, after = blended[at], blended[unsigned(at + 1)], blended[unsigned(at + 2)]
        other = before if sides[at] < 0 else own
        other = after if sides[at] > 0 else other
        both = _narrow(3 * _narrow(own) + _narrow(other) + _narrow(rounding[at]))
        y, cb, cr = _narrow(image[at]) & 0xFF, (both >> 4 & 0xFF) - 128, (both >> 20 & 0xFF) - 128
        out[unsigned(3 * at)] = _level(y, 91881 * cr)
        out[unsigned(3 * at + 1)] = _level(y, -22554 * cb - 46802 * cr)
        out[unsigned(3 * at + 2)] = _level(y, 116130 * cb)


@borrowing
def _level(y: int, difference: int) -> int:
    """The difference has 16 bits after the point."""
    level = _narrow(y + (_narrow(difference + (1 << 15)) >> 16))
    clipped: int = min(max(level, _narrow(0)), _narrow(255))
    return clipped


@borrowing
def _copy(source: Bytes, out: Bytes, to: int) -> int:
    for at in range(len(source)):
        out[unsigned(to + at)] = source[at]
    return to + len(source)


@borrowing
def _are_equal(first: Bytes, second: Bytes) -> bool:
    differs = False
    for at in range(len(first)):
        differs |= first[at] != second[at]
    return not differs


@borrowing
def _is_scan(data: Bytes) -> bool:
    """Whether its only marker is the end of the image, in its last two bytes."""
    has_marker = False
    for at in range(len(data) - 2):
        has_marker |= (data[at] == 0xFF) & (data[unsigned(at + 1)] != 0)
    return not has_marker and data[-2] == 0xFF and data[-1] == EOI
