"""A JPEG's entropy-coded data as a plain string of bits, and back."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import borrowing
from asyncloader.kernels.words import leading_zeros, load_word, store_word

Bytes = NDArray[np.uint8]
Positions = NDArray[np.uint32]
"""In bits, from the start of a string."""

signed = cast(Callable[[Any], int], np.int64)
"""For a number from an array. numba's `int` would leave it unsigned, and mixing makes floats."""
unsigned: Any = np.uint64
"""Spares an index numba's test for counting from the end, which would slow a tight loop."""

GAP_BITS = 96
"""The ones that stand for a marker. No Huffman code is all ones, and no symbol has over 31 bits,
so a walk stops in the first 31 of them, where `peek` still reads no further than the gap."""

RST0, EOI = 0xD0, 0xD9  # Table B.1
_LOW_BITS = np.uint64(0x7F7F7F7F7F7F7F7F)
_HIGH_BITS = np.uint64(0x8080808080808080)
_ONES = np.uint64(0x0101010101010101)


@borrowing
def peek(bits: Bytes, position: int, count: int) -> int:
    """The next bits, 1 to 57 of them. It reads 8 bytes."""
    return signed(load_word(bits, position >> 3) << unsigned(position & 7) >> unsigned(64 - count))


@borrowing
def append(bits: Bytes, end: int, value: int, count: int) -> int:
    """Write up to 56 bits, and return the new end. It writes 8 bytes."""
    at, used = end >> 3, end & 7
    before = signed(bits[unsigned(at)]) >> (8 - used)
    store_word(bits, at, (before << count | value) << 1 << (63 - used - count))
    return end + count


@borrowing
def append_range(bits: Bytes, end: int, source: Bytes, start: int, stop: int) -> int:
    head = min(-end & 7, stop - start)  # up to the start of a byte
    end = append(bits, end, peek(source, start, 8) >> (8 - head), head)
    start += head
    while start < stop:
        count = min(stop - start, 56)
        store_word(bits, end >> 3, peek(source, start, 56) << 8)
        start, end = start + count, end + count
    return end


@borrowing
def unstuff(data: Bytes, at: int, bits: Bytes, intervals: Positions) -> bool:
    """Copy a scan without the zero that follows each 0xFF (B.1.1.5), and with gaps for markers.

    `intervals` gets the start of each restart interval, and last of a gap that ends `bits`.
    False unless the markers are just those restarts, in order, and the end of the image.
    """
    to, interval, last = 0, 0, len(intervals) - 1
    intervals[0] = 0
    while interval < last:
        count = _copy_until_ff(data, at, len(data), bits, to)
        at, to = at + count + 2, to + count
        if at > len(data):
            return False
        if data[at - 1] == 0:
            bits[to] = 0xFF
            to += 1
            continue
        if data[at - 1] != (EOI if interval == last - 1 else RST0 + interval % 8):
            return False
        for byte in range(2 * GAP_BITS // 8):  # the next interval overwrites the second gap
            bits[to + byte] = 0xFF
        to += GAP_BITS // 8
        interval += 1
        intervals[interval] = 8 * to
    return True


@borrowing
def stuff(bits: Bytes, size: int, out: Bytes, to: int) -> int:
    """Copy `size` bytes, with a zero after each 0xFF, and return their end in `out`."""
    at = 0
    while True:
        count = _copy_until_ff(bits, at, size, out, to)
        at, to = at + count, to + count
        if at == size:
            return to
        out[to], out[to + 1] = 0xFF, 0
        at, to = at + 1, to + 2


@borrowing
def _copy_until_ff(source: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    """The number of bytes before it. `out` needs room for all up to `end`."""
    count = 0
    while at + count + 8 <= end:
        word = load_word(source, at + count)
        store_word(out, to + count, word)
        marks = ((word & _LOW_BITS) + _ONES) & word & _HIGH_BITS  # the top bit of each 0xFF
        if marks:
            return count + (signed(leading_zeros(marks)) >> 3)
        count += 8
    while at + count < end and source[at + count] != 0xFF:
        out[to + count] = source[at + count]
        count += 1
    return count
