"""CSV and its kin, read a block at a time.

pyarrow takes the blocks in which every line is one well-formed row. It cannot name lines and it
lets an unclosed quote swallow rows, so any other block goes through the `csv` module.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from asyncloader.datasets.index.layout import Record, find_layout, split_rows
from asyncloader.datasets.index.source import Block, IndexFile, text_blocks
from asyncloader.datasets.index.strings import is_empty, stripped


class DelimitedSheet:
    def __init__(
        self,
        file: IndexFile,
        text: IO[str],
        lines: list[str],
        *,
        skip_rows: int,
        delimiter: str | None,
        header: bool | None,
        known_names: Sequence[str],
    ) -> None:
        self.delimiter, top, rows = find_layout(
            file, lines, skip_rows + 1, delimiter=delimiter, header=header, known_names=known_names
        )
        self.names = top.cells if top else [""] * len(rows[0].cells)
        self.head = [(row.cells + [""] * len(self.names))[: len(self.names)] for row in rows]
        self._file = file
        self._text = text
        self._line = top.last_line + 1 if top else skip_rows + 1
        self._start = "".join(lines[self._line - 1 - skip_rows :])
        # Empty columns at the right edge may be missing from a row.
        self._fewest_cells = max(i + 1 for i, cell in enumerate((top or rows[0]).cells) if cell)
        if top and top.last_line > top.line:
            self._check_quotes(top, lines[top.line - 1 - skip_rows : top.last_line - skip_rows])

    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        for block in text_blocks(self._text, self._start):
            yield self._read_regular(block, columns) or self._read_any(block, columns)

    def _read_regular(self, block: str, columns: Sequence[int]) -> Block | None:
        if '"' in block and " " in block and re.search(f'[\n{self.delimiter}] +"', "\n" + block):
            return None  # pyarrow would keep these quotes as text
        data = f"{block}\n".encode()  # a quote left open in the last row swallows this line
        names = [str(i) for i in range(len(self.names))]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        count = len(table) - 1
        if count != np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")) - 1:
            return None
        cells = [column.chunk(0)[:count] for column in table.columns]
        chosen = [stripped(cells[i]) for i in columns]
        lines = np.arange(self._line, self._line + count)
        self._line += count
        ignored = is_empty(chosen[0])
        if ignored.any():
            ignored &= np.logical_and.reduce([is_empty(stripped(column)) for column in cells])
        if (name := self.names[columns[0]]) and pc.equal(chosen[0], name).true_count:
            ignored |= np.logical_and.reduce(
                [
                    pc.equal(column, self.names[i]).to_numpy(False)
                    for i, column in zip(columns, chosen, strict=True)
                ]
            )
        if ignored.any():
            return Block(lines[~ignored], [column.filter(~ignored) for column in chosen])
        return Block(lines, chosen)

    def _read_any(self, block: str, columns: Sequence[int]) -> Block:
        first_line = self._line
        lines = io.StringIO(block, newline="\n").readlines()
        end = first_line + len(lines)

        def overflow() -> Iterator[str]:  # a quoted cell may reach past the block
            for line in iter(self._text.readline, ""):
                lines.append(line)
                yield line
            lines.append("\n")
            yield "\n"

        header = [self.names[i] for i in columns]
        width = len(self.names)
        starts, rows = [], []
        try:
            for row in split_rows(
                itertools.chain(lines[:], overflow()), self.delimiter, first_line
            ):
                line, last_line, cells = row
                if last_line > line:
                    self._check_quotes(row, lines[line - first_line : last_line - first_line + 1])
                if any(cells):
                    if len(cells) != width:
                        cells = self._fit(row)
                    chosen = [cells[i] for i in columns]
                    if chosen != header or not chosen[0]:  # files joined end to end repeat it
                        starts.append(line)
                        rows.append(chosen)
                self._line = last_line + 1
                if self._line >= end:
                    break
        except csv.Error:
            raise self._file.error(
                self._line,
                f"a quote is not closed, or a cell has more than {csv.field_size_limit():,} "
                "characters (csv.field_size_limit() raises that limit)",
            ) from None
        arrays = [pa.array([row[i] for row in rows], pa.string()) for i in range(len(columns))]
        return Block(np.array(starts, np.int64), arrays)

    def _fit(self, row: Record) -> list[str]:
        width = len(self.names)
        if len(row.cells) < self._fewest_cells or any(row.cells[width:]):
            hint = (
                f"a cell that holds {self.delimiter!r} needs quotes around it"
                if len(row.cells) > width
                else "complete or delete the row"
            )
            raise self._file.error(
                row.line,
                f"the row has {len(row.cells)} cell(s), but the table has {width} column(s); "
                f"{hint} (skip_rows= skips a title above the table)",
            )
        return (row.cells + [""] * width)[:width]

    def _check_quotes(self, row: Record, lines: Sequence[str]) -> None:
        """A row may span lines only inside quotes that end where a cell does."""
        try:
            next(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            raise self._file.error(row.line, "a quote is not closed") from None
