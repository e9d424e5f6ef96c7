"""CSV and its kin, read a block at a time.

A block in which every line is one well-formed row is split as a whole, on any thread. Any other
goes through the `csv` module, which can name the line of a fault.
"""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from asyncloader.index.arrays import from_numpy, from_strings
from asyncloader.index.blocks import Block, Coded, in_parallel
from asyncloader.index.layout import Record, find_layout, split_rows
from asyncloader.index.source import IndexFile, text_blocks
from asyncloader.index.splitting import split_columns
from asyncloader.index.strings import equal_to, is_empty, offsets_of, stripped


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
        base: str,
    ) -> None:
        self.delimiter, top, rows = find_layout(
            file,
            lines,
            skip_rows + 1,
            delimiter=delimiter,
            header=header,
            known_names=known_names,
            base=base,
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
        regular = in_parallel(
            lambda text: (text, self._read_regular(text, columns)),
            text_blocks(self._text, self._start),
        )
        for text, found in regular:
            if found:
                yield found[0].moved(self._line)
                self._line += found[1]
            else:
                rest = text
                while rest:
                    block, rest = self._read_any(rest, (text for text, _ in regular), columns)
                    yield block

    def _read_regular(self, text: str, columns: Sequence[int]) -> tuple[Block, int] | None:
        """The rows, with lines counted from 0, and the number of lines."""
        cells = split_columns(text.encode(), self.delimiter, len(self.names))
        if cells is None:
            return None
        paths, labels = stripped(cells[columns[0]]), [cells[i] for i in columns[1:]]
        lines, lengths = np.arange(len(paths)), np.diff(offsets_of(paths))
        ignored = lengths == 0
        if ignored.any():
            ignored &= np.all([is_empty(stripped(column)) for column in cells], axis=0)
        if (name := self.names[columns[0]]) and (lengths == len(name.encode())).any():
            ignored |= np.all([equal_to(stripped(cells[i]), self.names[i]) for i in columns], 0)
        if ignored.any():
            lines = lines[~ignored]
            paths, *labels = (column.take(from_numpy(lines)) for column in (paths, *labels))
        return Block(lines, paths, list(map(Coded.of, labels))), len(lengths)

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
        arrays = [from_strings([row[i] for row in rows]) for i in range(len(columns))]
        return Block.of(np.array(starts, np.int64), arrays), rest.read()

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
