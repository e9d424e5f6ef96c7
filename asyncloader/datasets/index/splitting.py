"""Splitting delimited text into columns, with no Python step for a row."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from asyncloader.datasets.index.arrays import from_bytes, from_numpy, from_offsets
from asyncloader.datasets.index.strings import matching

_LINE_END, _SPACE, _QUOTE = b'\n "'


def split_columns(lines: bytes, delimiter: str, width: int) -> list[pa.Array] | None:
    """The columns, if each line is empty or one well-formed row of `width` cells."""
    plain = _QUOTE not in lines and _split_plain(lines, delimiter, width)
    return plain or _split_any(lines, delimiter, width)


def _split_plain(lines: bytes, delimiter: str, width: int) -> list[pa.Array] | None:
    """Without quotes and empty lines, finding the marks is all there is to it, in half the time."""
    data = np.frombuffer(lines, np.uint8)
    marks = data == _LINE_END
    rows = np.count_nonzero(marks)
    marks |= data == ord(delimiter)
    ends = np.flatnonzero(marks)
    if len(ends) != rows * width or (data.take(ends[width - 1 :: width]) != _LINE_END).any():
        return None
    offsets = np.zeros(2 * len(ends) + 1, np.int32)
    offsets[1::2], offsets[2::2] = ends, ends + 1
    pieces = from_offsets(pa.string(), offsets, lines)  # a cell, its mark, a cell, and so on
    return [pieces.take(from_numpy(np.arange(2 * i, len(pieces), 2 * width))) for i in range(width)]


def _split_any(lines: bytes, delimiter: str, width: int) -> list[pa.Array] | None:
    data = np.frombuffer(lines + b"\n", np.uint8)  # a quote left open swallows this empty line
    if ((data[:-1] == _SPACE) & (data[1:] == _QUOTE)).any() and matching(
        from_bytes([lines]), rf'(^|[\n\x{ord(delimiter):02x}]) +"'
    ).any():
        return None  # pyarrow would keep these quotes as text
    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != np.count_nonzero(data == _LINE_END):
        return None
    return [column.chunk(0)[:-1] for column in table.columns]
