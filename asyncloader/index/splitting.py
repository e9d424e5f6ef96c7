"""Splitting delimited text into columns, with no Python step for a row."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from asyncloader.index.arrays import from_bytes
from asyncloader.index.strings import matching

_LINE_END, _SPACE, _QUOTE = b'\n "'


def split_columns(lines: bytes, delimiter: str, width: int) -> list[pa.Array] | None:
    """The columns, if each line is empty or one well-formed row of `width` cells."""
    data = np.frombuffer(lines + b"\n", np.uint8)  # a quote left open swallows this empty line
    spaced = _QUOTE in lines and ((data[:-1] == _SPACE) & (data[1:] == _QUOTE)).any()
    if spaced and matching(from_bytes([lines]), rf'(^|[\n\x{ord(delimiter):02x}]) +"').any():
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
