"""Splitting delimited text into columns, with no Python step for a row."""

from collections.abc import Container, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from asyncloader.index.arrays import from_bytes, from_numpy
from asyncloader.index.integers import integers_in
from asyncloader.index.source import with_plain_line_ends
from asyncloader.index.strings import matching, stripped

_LINE_END, _SPACE, _QUOTE = b'\n "'


def split_columns(
    lines: bytes, delimiter: str, width: int, columns: Sequence[int], integers: Container[int] = ()
) -> list[pa.Array] | None:
    """The stripped `columns`, if each line is empty or one well-formed row of `width` cells.

    Those among `integers` may come as integers.
    """
    if delimiter == " " and (b"  " in lines or b"\n " in lines or lines.startswith(b" ")):
        return None  # several spaces are one delimiter
    if _QUOTE not in lines:
        cells = _cut(lines, delimiter, width, columns, integers)
        return cells or _parse(lines, delimiter, width, columns, quote=False)
    lines = with_plain_line_ends(lines) + b"\n"  # a quote left open swallows this empty line
    data = np.frombuffer(lines, np.uint8)
    spaced = ((data[:-1] == _SPACE) & (data[1:] == _QUOTE)).any()
    if spaced and matching(from_bytes([lines]), rf'(^|[\n\x{ord(delimiter):02x}]) +"').any():
        return None  # pyarrow would keep these quotes as text
    cells = _parse(lines, delimiter, width, columns, quote='"')
    if cells is None or len(cells[0]) != np.count_nonzero(data == _LINE_END):
        return None
    return [column[:-1] for column in cells]


def _cut(
    lines: bytes, delimiter: str, width: int, columns: Sequence[int], integers: Container[int]
) -> list[pa.Array] | None:
    """Twice as fast as pyarrow's parser, for lines that all have the same marks in one order."""
    line_end = b"\r\n" if b"\r" in lines else b"\n"
    marks, data = delimiter.encode() * (width - 1) + line_end, np.frombuffer(lines, np.uint8)
    is_mark = data == ord(delimiter)
    for mark in line_end:
        is_mark |= data == mark
    found = np.flatnonzero(is_mark)
    rows = len(found) // len(marks)
    if len(data) >= 2**31 or data.take(found, mode="clip").tobytes() != marks * rows:
        return None
    ends = found.reshape(rows, len(marks)).T
    if (ends[width:] - ends[width - 1] != 1).any():
        return None  # a carriage return by itself ends a line too

    def column(i: int) -> pa.Array:
        starts = ends[i - 1] + 1 if i else np.append(-1, ends[-1, :-1]) + 1
        if i in integers and (numbers := integers_in(data, starts, ends[i])):
            return numbers
        # The lines are seen as strings that are by turns a cell and all up to the next one.
        offsets = np.stack([starts, ends[i]], axis=1, dtype=np.int32)
        pieces = pa.StringArray.from_buffers(2 * rows - 1, *map(pa.py_buffer, (offsets, lines)))
        every_other = from_numpy(np.arange(0, 2 * rows, 2, dtype=np.int32))
        return stripped(pc.take(pieces, every_other, boundscheck=False))

    return list(map(column, columns))


def _parse(
    lines: bytes, delimiter: str, width: int, columns: Sequence[int], quote: str | bool
) -> list[pa.Array] | None:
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
        )
    except pa.ArrowInvalid:
        return None
    return [stripped(column.chunk(0)) for column in table.columns]
