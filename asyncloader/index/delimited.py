"""CSV and its kin, read a block at a time.

A block in which every line is one well-formed row is split as a whole, on any thread. Any other
goes through the `csv` module, which can name the line of a fault.
"""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from asyncloader.index.arrays import from_numpy, from_strings
from asyncloader.index.blocks import (
    Block,
    Chunks,
    compact,
    gather,
    map_ahead,
    repeating_columns,
    to_pool,
)
from asyncloader.index.integers import as_integers
from asyncloader.index.layout import Layout, Record, split_rows
from asyncloader.index.source import IndexFile, checked_utf8, decoded, line_blocks
from asyncloader.index.splitting import split_columns
from asyncloader.index.strings import equal_to, is_empty, is_text, offsets_of


class CsvFormat:
    def __init__(self, file: IndexFile, layout: Layout, lines: list[str], skip_rows: int) -> None:
        self.file = file
        self.delimiter, top, rows = layout
        self.names = top.cells if top else [""] * len(rows[0].cells)
        self.head = [(row.cells + [""] * len(self.names))[: len(self.names)] for row in rows]
        self._repeating = repeating_columns(self.head)
        self._integers = {
            i
            for i, cells in enumerate(zip(*self.head, strict=True))
            if as_integers(from_strings(cells))
        }
        self._lines_above = top.last_line if top else skip_rows
        # Empty columns at the right edge may be missing from a row.
        self._fewest_cells = max(i + 1 for i, cell in enumerate((top or rows[0]).cells) if cell)
        if top and top.last_line > top.line:
            self._check_quotes(top, lines[top.line - 1 - skip_rows : top.last_line - skip_rows])

    def read(self, columns: Sequence[int]) -> Chunks:
        with self.file.open() as data:
            texts = line_blocks(data, self.file.encoding, self._lines_above)
            return gather(self._blocks(texts, columns), len(columns))

    def _blocks(self, texts: Iterable[bytes], columns: Sequence[int]) -> Iterator[Block]:
        self._line = self._lines_above + 1
        tried = map_ahead(lambda text: (text, self._read_regular(text, columns)), texts, queued=2)
        for text, found in tried:
            if found:
                yield found[0].moved(self._line)
                self._line += found[1]
            else:
                rest = decoded(text)
                while rest:
                    block, rest = self._read_any(rest, (decoded(t) for t, _ in tried), columns)
                    yield block

    def _read_regular(self, text: bytes, columns: Sequence[int]) -> tuple[Block, int] | None:
        """The rows, with lines counted from 0, and the number of lines."""
        text, width = checked_utf8(text), len(self.names)
        name = self.names[columns[0]]
        # A repeated header is found as text, so its name must be no integer.
        integers = () if name.lstrip("-").isdecimal() else self._integers
        cells = split_columns(text, self.delimiter, width, columns, integers)
        if cells is None:
            return None
        count = len(cells[0])
        block = Block(range(count), cells)
        if is_text(cells[0].type) and _holds_gap_or(name, cells[0]):
            # Only the whole row tells whether it is empty or a header.
            row = split_columns(text, self.delimiter, width, range(width)) or []
            empty = np.all(list(map(is_empty, row)), axis=0)
            header = np.all(list(map(equal_to, row, self.names)), axis=0)
            kept = np.flatnonzero(~(empty | header))
            block = Block(kept, [column.take(from_numpy(kept)) for column in cells])
        block.cells[:] = map(self._compact, block.cells, columns)
        return block, count

    def _read_any(
        self, text: str, following: Iterator[str], columns: Sequence[int]
    ) -> tuple[Block, str]:
        """A quoted cell may reach into the `following` blocks. Also returns the rest of those."""
        first_line = self._line
        lines = io.StringIO(text, newline="\n").readlines()
        rest = io.StringIO()
        end = first_line + len(lines)

        def overflow() -> Iterator[str]:
            nonlocal rest
            for more in following:
                rest = io.StringIO(more, newline="\n")
                for line in iter(rest.readline, ""):
                    lines.append(line)
                    yield line
            lines.append("\n")
            yield "\n"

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
                    if cells != self.names:  # files joined end to end repeat the header
                        starts.append(line)
                        rows.append(cells)
                self._line = last_line + 1
                if self._line >= end:
                    break
        except csv.Error:
            raise self.file.error(
                self._line,
                f"a quote is not closed, or a cell has more than {csv.field_size_limit():,} "
                "characters (csv.field_size_limit() raises that limit)",
            ) from None
        arrays = [self._compact(from_strings(row[i] for row in rows), i) for i in columns]
        return Block(np.array(starts, np.int64), arrays), rest.read()

    def _compact(self, cells: pa.Array, column: int) -> pa.Array:
        integers = is_text(cells.type) and column in self._integers and as_integers(cells)
        return integers or to_pool(compact(cells, column in self._repeating))

    def _fit(self, row: Record) -> list[str]:
        width = len(self.names)
        if len(row.cells) < self._fewest_cells or any(row.cells[width:]):
            hint = (
                f"a cell that holds {self.delimiter!r} needs quotes around it"
                if len(row.cells) > width
                else "complete or delete the row"
            )
            raise self.file.error(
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
            raise self.file.error(row.line, "a quote is not closed") from None


def _holds_gap_or(name: str, text: pa.Array) -> bool:
    lengths = np.diff(offsets_of(text))
    return not lengths.all() or (len(name.encode()) in lengths and bool(equal_to(text, name).any()))
