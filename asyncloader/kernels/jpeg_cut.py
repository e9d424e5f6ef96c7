"""Cutting a rectangle out of a baseline JPEG, as a smaller JPEG, without decoding either.

A block's bits stand for the same coefficients wherever they are, but for its first: that, the DC
coefficient, is stored as the difference from the one before. So whole rows of blocks are copied,
and only the first difference of each component in a row is coded anew.

The bytes may come from anyone. Every array is made for the most that any file could need.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, borrowing, kernel
from asyncloader.kernels.jpeg_bits import (
    EOI,
    GAP_BITS,
    Bytes,
    Positions,
    append,
    append_range,
    peek,
    signed,
    stuff,
    unsigned,
    unstuff,
)
from asyncloader.kernels.jpeg_huffman import (
    BLOCK,
    DC_SIZES,
    ONE_AC,
    ONE_DC,
    Tables,
    build_tables,
    code_length,
    look_up,
    passed_coefficients,
    skipped_bits,
    tables_of,
)
from asyncloader.kernels.jpeg_segments import (
    APP0,
    APP14,
    DHT,
    DQT,
    SOF0,
    Header,
    component_of,
    read_header,
    segment_end,
)
from asyncloader.kernels.jpeg_walk import find_blocks

File = Annotated[Bytes, array(np.uint8, 1)]

_MOST_BYTES = 1 << 27  # so that a position in bits fits in 32
_DC_SEGMENT = 21 + DC_SIZES  # bytes
_NEW_DIFFERENCES = 11  # bytes: three, of 16 + 11 bits


class _Source(NamedTuple):
    header: Header
    bits: Bytes
    tables: Tables
    blocks: Positions


@kernel
def cut(
    data: File, top: int, left: int, bottom: int, right: int, margin: int
) -> tuple[Bytes, tuple[int, int, int, int]]:
    """A JPEG of the MCUs that cover a rectangle, and their top, left, bottom and right.

    Along an axis whose colours are subsampled, they cover `margin` pixels more on both sides.
    It is empty if the file is unusual in any way, or if any part of its scan is damaged.
    """
    nothing = np.empty(0, np.uint8), (0, 0, 0, 0)
    header = read_header(data)
    if not header.is_usual or len(data) > _MOST_BYTES:
        return nothing
    rows = _covering(top, bottom, margin, header.mcu_height, header.mcu_rows)
    columns = _covering(left, right, margin, header.mcu_width, header.mcu_columns)
    mcus = header.mcu_rows * header.mcu_columns
    interval_count = -(-mcus // header.restart_interval)
    # A block takes two bits at least, and a marker two bytes: nothing below outgrows the file much.
    if mcus * header.mcu_blocks > 4 * len(data) or 2 * interval_count > len(data):
        return nothing
    if rows[0] >= rows[1] or columns[0] >= columns[1]:
        return nothing

    tables = build_tables(data, header)
    bits = np.empty(len(data) + (interval_count + 1) * GAP_BITS // 8, np.uint8)
    intervals = np.empty(interval_count + 1, np.uint32)
    if not len(tables) or not unstuff(data, segment_end(data, header.scan), bits, intervals):
        return nothing
    blocks = find_blocks(header, bits, intervals, tables)
    if not len(blocks):
        return nothing

    top, bottom = rows[0] * header.mcu_height, min(rows[1] * header.mcu_height, header.height)
    left, right = columns[0] * header.mcu_width, min(columns[1] * header.mcu_width, header.width)
    kept = np.empty(len(bits) + (header.mcu_rows + interval_count) * _NEW_DIFFERENCES, np.uint8)
    out = np.empty(len(data) + 3 * _DC_SEGMENT + 2 * len(kept), np.uint8)
    dc_codes, last_dc = np.zeros(3 * DC_SIZES, np.int64), np.zeros(2 * 3, np.int64)
    start = _write_header(data, header, bottom - top, right - left, out, dc_codes)
    size = _copy_mcus(_Source(header, bits, tables, blocks), rows, columns, dc_codes, last_dc, kept)
    if not start or not size:
        return nothing
    end = stuff(kept, size, out, start)
    out[end], out[end + 1] = 0xFF, EOI
    return out[: end + 2], (top, left, bottom, right)


@borrowing
def _covering(start: int, stop: int, margin: int, mcu_side: int, mcus: int) -> tuple[int, int]:
    if mcu_side > 8:
        start, stop = start - margin, stop + margin
    return max(start // mcu_side, 0), min(-(-stop // mcu_side), mcus)


@borrowing
def _write_header(
    data: Bytes, header: Header, height: int, width: int, out: Bytes, dc_codes: NDArray[np.int64]
) -> int:
    """All that libjpeg heeds, so that it has the same complaints. Its size, or 0 on failure."""
    out[0], out[1] = data[0], data[1]
    at = to = 2
    while at <= header.scan:
        marker, size = data[at + 1], segment_end(data, at) - at
        if at == header.scan:
            for component in range(header.components):
                codes = dc_codes[DC_SIZES * component :]
                if not _write_dc_table(data, header.dc_tables[component], out, to, codes):
                    return 0
                to += _DC_SEGMENT
        if at == header.scan or marker in (SOF0, DHT, DQT, APP0, APP14):
            for byte in range(size):
                out[unsigned(to + byte)] = data[unsigned(at + byte)]
            if marker == SOF0:
                out[to + 5], out[to + 6] = height >> 8, height & 0xFF
                out[to + 7], out[to + 8] = width >> 8, width & 0xFF
            to += size
        at += size
    return to


@borrowing
def _write_dc_table(data: Bytes, at: int, out: Bytes, to: int, codes: NDArray[np.int64]) -> bool:
    """Define a table again, with a code of 16 bits for each size that the file had no use for.

    `codes` gets each size's code, times 32, plus its length.
    """
    out[to], out[to + 1], out[to + 2], out[to + 3] = 0xFF, DHT, 0, _DC_SEGMENT - 2
    for byte in range(17):
        out[to + 4 + byte] = data[at + byte]
    code = symbols = 0
    for length in range(1, 17):
        code <<= 1
        for _ in range(data[at + length]):
            size = data[at + 17 + symbols]  # below `DC_SIZES`, as `build_tables` saw
            if codes[size]:
                return False
            codes[size], out[to + 21 + symbols] = code << 5 | length, size
            code, symbols = code + 1, symbols + 1
    for unused in range(DC_SIZES):
        if not codes[unused]:
            codes[unused], out[to + 21 + symbols] = code << 5 | 16, unused
            code, symbols = code + 1, symbols + 1
            out[to + 20] += 1
    return code <= 0xFFFF


@borrowing
def _copy_mcus(
    source: _Source,
    rows: tuple[int, int],
    columns: tuple[int, int],
    dc_codes: NDArray[np.int64],
    last_dc: NDArray[np.int64],
    kept: Bytes,
) -> int:
    """Fill `kept` with a scan that has no restarts. Its size in bytes, or 0 on failure."""
    header = source.header
    interval, mcu_blocks = header.restart_interval, header.mcu_blocks
    # F.1.1.5.1: each component's last DC coefficient, in the source and in the new scan.
    last_read, last_written = last_dc[:3], last_dc[3:]
    end = read_until = 0
    for row in range(rows[0], rows[1]):
        mcu, row_end = row * header.mcu_columns + columns[0], row * header.mcu_columns + columns[1]
        while mcu < row_end:  # once for each restart interval that the row meets
            restart = mcu - mcu % interval
            stop = min(row_end, restart + interval)
            if restart >= read_until:
                read_until = restart
                last_read[0] = last_read[1] = last_read[2] = 0
            _add_differences(source, read_until, mcu, last_read)

            position = signed(source.blocks[mcu * mcu_blocks])
            for component in range(header.components):
                first_block = mcu_blocks - header.components + component if component else 0
                block = signed(source.blocks[mcu * mcu_blocks + first_block])
                end = append_range(kept, end, source.bits, position, block)
                difference, position = _read_difference(source, tables_of(header, component), block)
                difference += last_read[component] - last_written[component]
                if abs(difference) >> (DC_SIZES - 1):
                    return 0
                end = _append_difference(kept, end, difference, dc_codes[DC_SIZES * component :])
            last_end = _end_of_mcu(source, stop - 1)
            end = append_range(kept, end, source.bits, position, last_end)

            _add_differences(source, mcu, stop, last_read)
            for component in range(3):
                last_written[component] = last_read[component]
            mcu = read_until = stop
    return append(kept, end, (1 << (-end & 7)) - 1, -end & 7) >> 3  # F.1.2.3


@borrowing
def _add_differences(source: _Source, mcu: int, stop: int, sums: NDArray[np.int64]) -> None:
    header = source.header
    for place in range(header.mcu_blocks):
        component = component_of(header, place)
        own, total = tables_of(header, component), 0
        for each in range(mcu, stop):
            position = signed(source.blocks[unsigned(each * header.mcu_blocks + place)])
            total += _read_difference(source, own, position)[0]
        sums[component] += total


@borrowing
def _read_difference(source: _Source, own_tables: int, position: int) -> tuple[int, int]:
    """F.2.2.1: the DC difference of the block at `position`, and where its AC codes begin."""
    entry = look_up(source.tables, own_tables + ONE_DC, peek(source.bits, position, 16))
    size = skipped_bits(entry) - code_length(entry)
    value = peek(source.bits, position + code_length(entry), 16) >> (16 - size)
    is_negative = 2 * value < 1 << size  # Figure F.12
    return value - is_negative * ((1 << size) - 1), position + skipped_bits(entry)


@borrowing
def _append_difference(kept: Bytes, end: int, difference: int, codes: NDArray[np.int64]) -> int:
    """F.1.2.1.1: the code of its size, and then that many low bits, less one if it is negative."""
    size = 0
    while abs(difference) >> size:
        size += 1
    value = (difference - (difference < 0)) & ((1 << size) - 1)
    return append(kept, end, codes[size] >> 5 << size | value, (codes[size] & 31) + size)


@borrowing
def _end_of_mcu(source: _Source, mcu: int) -> int:
    header = source.header
    next_block = (mcu + 1) * header.mcu_blocks
    if next_block < len(source.blocks) and (mcu + 1) % header.restart_interval:
        return signed(source.blocks[next_block])
    # What follows is filling, so walk the last block again: Figure F.13.
    own = tables_of(header, header.components - 1)
    position, k = signed(source.blocks[next_block - 1]), 0
    while k < BLOCK:
        entry = look_up(
            source.tables, own + (ONE_AC if k else ONE_DC), peek(source.bits, position, 16)
        )
        position, k = position + skipped_bits(entry), k + passed_coefficients(entry)
    return position
