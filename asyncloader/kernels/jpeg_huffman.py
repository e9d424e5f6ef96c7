"""Tables that tell from the next bits of a JPEG's scan how many of them to skip.

A symbol is a Huffman code and then the bits of a value, which skipping never looks at. An entry
packs three numbers, and is 0 where no code begins:

    bits 0-4   the bits to skip
    bits 5-8   the length of the first code, less one
    bits 9-15  the coefficients that are passed; `BLOCK` more with an end-of-block code
"""

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import borrowing, subroutine
from asyncloader.kernels.jpeg_bits import Bytes, signed, unsigned
from asyncloader.kernels.jpeg_segments import Header

Tables = NDArray[np.uint16]

BLOCK = 64
"""The coefficients of a block."""
DC_SIZES = 12
"""Table F.1: a DC difference has 0 to 11 bits."""
MOST_PASSED = 8
"""By an entry of several symbols, whose table is thus of no use that near to a block's end."""

# A table is indexed by the next 11 bits. Longer codes are rare, and come last in the order of
# codes, so that they begin with ones. They have a second part, indexed by what follows six ones.
_WIDTH = 11
_SHORT = 1 << _WIDTH
_LONG_FROM = 0xFC00
_TABLE = _SHORT + 0x10000 - _LONG_FROM
_LENGTH_MASK = 0xF << 5

ONE_DC, ONE_AC, DC_AND_AC, SEVERAL_AC = range(0, 4 * _TABLE, _TABLE)
"""Where each of a component's tables is, from `tables_of` it."""


@borrowing
def look_up(tables: Tables, table: int, next_16_bits: int) -> int:
    entry = tables[unsigned(table + (next_16_bits >> (16 - _WIDTH)))]
    if entry == 0 and next_16_bits >= _LONG_FROM:
        entry = tables[unsigned(table + _SHORT + next_16_bits - _LONG_FROM)]
    return signed(entry)


@borrowing
def skipped_bits(entry: int) -> int:
    return entry & 0x1F


@borrowing
def code_length(entry: int) -> int:
    return (entry >> 5 & 0xF) + 1


@borrowing
def passed_coefficients(entry: int) -> int:
    return entry >> 9


@borrowing
def tables_of(header: Header, component: int) -> int:
    """Where a component's tables are. The two colour components nearly always share theirs."""
    dc, ac = header.dc_tables, header.ac_tables
    if component == 2 and dc[2] == dc[1] and ac[2] == ac[1]:
        component = 1
    return 4 * _TABLE * component


@subroutine
def build_tables(data: Bytes, header: Header) -> Tables:
    """Empty if a table of the file is not valid."""
    tables = np.zeros(tables_of(header, header.components - 1) + 4 * _TABLE, np.uint16)
    runs = np.zeros(_SHORT, np.uint16)
    for component in range(len(tables) // (4 * _TABLE)):
        own = tables_of(header, component)
        for kind in (ONE_DC, ONE_AC):
            at = (header.dc_tables if kind == ONE_DC else header.ac_tables)[component]
            if not _enter_codes(data, at, tables, own + kind):
                return tables[:0]
        # `runs[2**width + x]` is the entry for the AC codes that `x`, of `width` bits, holds whole.
        # Each is made from a narrower one.
        for width in range(1, _WIDTH):
            for x in range(1 << width):
                first = tables[unsigned(own + ONE_AC + (x << (_WIDTH - width)))]
                runs[unsigned((1 << width) + x)] = _with_followers(first, x, width, runs)
        for one, several in ((ONE_DC, DC_AND_AC), (ONE_AC, SEVERAL_AC)):
            for x in range(_SHORT):
                first = tables[unsigned(own + one + x)]
                tables[unsigned(own + several + x)] = _with_followers(first, x, _WIDTH, runs)
            for x in range(_SHORT, _TABLE):
                tables[unsigned(own + several + x)] = tables[unsigned(own + one + x)]
    return tables


@borrowing
def _enter_codes(data: Bytes, at: int, tables: Tables, table: int) -> bool:
    """Annex C: codes count upwards, from the shortest to the longest."""
    is_dc, symbol_at = data[at] >> 4 == 0, at + 17
    code = 0  # followed by zeros up to 16 bits
    for length in range(1, 17):
        for _ in range(data[at + length]):
            symbol, next_code = signed(data[symbol_at]), code + (1 << (16 - length))
            if next_code > 0xFFFF or (is_dc and symbol >= DC_SIZES):
                return False
            if length <= _WIDTH:
                start, stop = code >> (16 - _WIDTH), next_code >> (16 - _WIDTH)
            elif code >= _LONG_FROM:
                start, stop = _SHORT + code - _LONG_FROM, _SHORT + next_code - _LONG_FROM
            else:
                return False
            # F.1.2.2.1: an AC symbol is a run of zeros and a size. Without a size it ends the
            # block, but for 0xF0, which is 16 zeros.
            zeros, size = symbol >> 4, symbol & 0xF
            passed = zeros + 1 if is_dc or size or zeros == 15 else BLOCK
            for index in range(table + start, table + stop):
                tables[unsigned(index)] = passed << 9 | (length - 1) << 5 | length + size
            code, symbol_at = next_code, symbol_at + 1
    return True


@borrowing
def _with_followers(first: int, x: int, width: int, runs: Tables) -> int:
    """The entry for `x`, of `width` bits, given that for its first symbol alone."""
    if first == 0 or code_length(first) > width:
        return 0
    left = width - skipped_bits(first)
    if left <= 0 or passed_coefficients(first) == BLOCK:
        return first
    followers = signed(runs[unsigned((1 << left) + (x & (1 << left) - 1))])
    both = first + (followers & ~_LENGTH_MASK)
    return both if passed_coefficients(both) & (BLOCK - 1) <= MOST_PASSED else first
