"""The segments before a baseline JPEG's scan: Annex B of the standard, ITU-T T.81."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import borrowing, subroutine
from asyncloader.kernels.jpeg_bits import Bytes, signed

# Table B.1
SOF0, DHT, SOS, DQT, DRI, APP0, APP14, APP15, COM = b"\xc0\xc4\xda\xdb\xdd\xe0\xee\xef\xfe"
_LONGEST_SIDE = 65500  # that libjpeg decodes


class Header(NamedTuple):
    """An image is rows of minimum coded units, MCUs, and each of those a few blocks of 8 x 8."""

    is_usual: bool
    """Whether it is baseline, grey or of three components, in one scan. If not, ignore the rest."""
    height: int
    width: int
    components: int
    mcu_height: int
    mcu_width: int
    mcu_rows: int
    mcu_columns: int
    mcu_blocks: int
    """The first component's blocks, and then one of each other component."""
    restart_interval: int
    """In MCUs. All of them, in a file without restart markers."""
    dc_tables: NDArray[np.int64]
    """For each component, where its Huffman table is in the file."""
    ac_tables: NDArray[np.int64]
    scan: int
    """Where the scan's header is."""


@subroutine
def read_header(data: Bytes) -> Header:
    tables = np.zeros(4, np.int64)  # DC 0, DC 1, AC 0, AC 1
    dc_tables, ac_tables = np.zeros(3, np.int64), np.zeros(3, np.int64)
    unusual = Header(False, 0, 0, 0, 0, 0, 0, 0, 0, 0, dc_tables, ac_tables, 0)
    at, frame, interval = 2, 0, 0
    while True:
        if at + 4 > len(data) or data[at] != 0xFF:
            return unusual
        marker, end = data[at + 1], segment_end(data, at)
        if not at + 4 <= end <= len(data):
            return unusual
        if marker == SOS:
            break
        if marker == SOF0 and not frame and end >= at + 10:  # B.2.2
            frame = at
        elif marker == DRI and end == at + 6:  # B.2.4.4
            interval = _two_bytes(data, at + 4)
        elif marker == DHT:
            if not _find_tables(data, at + 4, end, tables):
                return unusual
        elif marker not in (DQT, COM) and not APP0 <= marker <= APP15:
            return unusual
        at = end
    if not frame:
        return unusual

    scan, precision, components = at, data[frame + 4], signed(data[frame + 9])
    height, width = _two_bytes(data, frame + 5), _two_bytes(data, frame + 7)
    if precision != 8 or components not in (1, 3):
        return unusual
    if min(height, width) == 0 or max(height, width) > _LONGEST_SIDE:
        return unusual
    if segment_end(data, frame) != frame + 10 + 3 * components:
        return unusual
    if end != scan + 8 + 2 * components or data[scan + 4] != components:  # B.2.3
        return unusual
    for component in range(components):
        in_frame, in_scan = frame + 10 + 3 * component, scan + 5 + 2 * component
        sampling, selectors = data[in_frame + 1], data[in_scan + 1]
        if data[in_scan] != data[in_frame] or selectors & 0xEE or (component and sampling != 0x11):
            return unusual
        dc_tables[component] = tables[selectors >> 4]
        ac_tables[component] = tables[2 + (selectors & 1)]
        if not dc_tables[component] or not ac_tables[component]:
            return unusual

    # A.2.2: a lone component's MCU is one block, whatever its sampling factors say.
    sampling = signed(data[frame + 11]) if components > 1 else 0x11
    across, down = sampling >> 4, sampling & 0xF
    if not (1 <= across <= 2 and 1 <= down <= 2):
        return unusual
    rows, columns = -(-height // (8 * down)), -(-width // (8 * across))
    blocks, interval = across * down + components - 1, interval if interval else rows * columns
    return Header(
        True,
        height,
        width,
        components,
        8 * down,
        8 * across,
        rows,
        columns,
        blocks,
        interval,
        dc_tables,
        ac_tables,
        scan,
    )


@borrowing
def component_of(header: Header, block: int) -> int:
    """For a block's place in its MCU: A.2.3."""
    return max(block - (header.mcu_blocks - header.components), 0)


@borrowing
def segment_end(data: Bytes, marker_at: int) -> int:
    return marker_at + 2 + _two_bytes(data, marker_at + 2)


@borrowing
def _find_tables(data: Bytes, at: int, end: int, tables: NDArray[np.int64]) -> bool:
    """B.2.4.2: a table is its class and number, 16 counts of codes by length, and its symbols."""
    while at + 17 <= end and not data[at] & 0xEE:
        tables[2 * (data[at] >> 4) + (data[at] & 1)] = at
        symbols = 0
        for length in range(1, 17):
            symbols += data[at + length]
        at += 17 + symbols
    return at == end


@borrowing
def _two_bytes(data: Bytes, at: int) -> int:
    return signed(data[at]) << 8 | signed(data[at + 1])
