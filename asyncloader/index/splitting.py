"""Splitting delimited text into columns, with no Python step for a row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv

from asyncloader.index.arrays import from_bytes
from asyncloader.index.blocks import POOL
from asyncloader.index.source import with_plain_line_ends
from asyncloader.index.strings import matching, stripped

_LINE_END, _SPACE, _QUOTE = b'\n "'


def split_columns(
    lines: bytes, delimiter: str, width: int, columns: Sequence[int]
) -> list[pa.Array] | None:
    """The stripped `columns`, if each line is empty or one well-formed row of `width` cells."""
    if _QUOTE not in lines:
        return _parse(lines, delimiter, width, columns, quote=False)
    lines = with_plain_line_ends(lines) + b"\n"  # a quote left open swallows this empty line
    data = np.frombuffer(lines, np.uint8)
    spaced = ((data[:-1] == _SPACE) & (data[1:] == _QUOTE)).any()
    if spaced and matching(from_bytes([lines]), rf'(^|[\n\x{ord(delimiter):02x}]) +"').any():
        return None  # pyarrow would keep these quotes as text
    cells = _parse(lines, delimiter, width, columns, quote='"')
    if cells is None or len(cells[0]) != np.count_nonzero(data == _LINE_END):
        return None
    return [column[:-1] for column in cells]


def _parse(
    lines: bytes, delimiter: str, width: int, columns: Sequence[int], quote: str | bool
) -> list[pa.Array] | None:
    if delimiter == " " and (b"  " in lines or b"\n " in lines or lines.startswith(b" ")):
        return None  # several spaces are one delimiter
    wanted = list(map(str, columns))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(lines),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(lines) + 1,
                column_names=list(map(str, range(width))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quote,
                newlines_in_values=bool(quote),
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
            ),
            POOL,
        )
    except pa.ArrowInvalid:
        return None
    return [stripped(column.chunk(0)) for column in table.columns]
