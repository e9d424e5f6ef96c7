"""The cells of one column, held in Arrow arrays, and where each row is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from asyncloader.index.arrays import from_numpy, to_numpy
from asyncloader.index.blocks import POOL, map_ahead
from asyncloader.index.source import IndexFileError, Lines, Origin
from asyncloader.index.strings import as_text, is_text, matching
from asyncloader.storage import redact

JOINED_BYTES = 64 << 20

Rows = NDArray[np.intp]
Test = Callable[[pa.Array], NDArray[np.bool_]]


@dataclass
class Places:
    """The files of a table, each with the line on which each of its rows starts."""

    files: Sequence[Origin]
    lines: Sequence[Lines]
    rows: Rows | None = None
    """The table's rows that are meant, if they are not all of them."""

    def of_rows(self, rows: Rows) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def find(self, row: int) -> tuple[Origin, int]:
        row = row if self.rows is None else int(self.rows[row])
        for file, lines in zip(self.files, self.lines, strict=True):
            if row < len(lines):
                return file, int(lines[row])
            row -= len(lines)
        raise IndexError("the row is out of range")

    def describe(self, row: int) -> str:
        file, line = self.find(row)
        return file.place(line)

    def error(self, row: int, problem: str) -> IndexFileError:
        file, line = self.find(row)
        return file.error(line, problem)


@dataclass(eq=False)
class Cells:
    """A chunk whose cells repeat is a dictionary, of which tests and conversions see the values."""

    chunks: list[pa.Array]
    places: Places
    column: int = 0
    name: str = ""
    role: str = "cell"
    """What errors call a cell, such as "label"."""

    is_csv: bool = False
    """The cells are stripped text, whatever they stand for, or integers that print as that text."""

    decimal: str | None = None
    """The decimal mark, if the user has named it."""

    usual_decimal: str = "."
    """The one that goes with the file's delimiter."""

    class_names: Sequence[str] | None = None
    """What the numbers stand for, if the file says so."""

    def __post_init__(self) -> None:
        self._starts = np.cumsum([0, *map(len, self.chunks)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def type(self) -> pa.DataType:
        return values_of(self.chunks[0]).type

    @property
    def are_integers(self) -> bool:
        """Whether every cell is one, by its type."""
        gaps = (values_of(chunk).null_count for chunk in self.chunks)
        return pa.types.is_integer(self.type) and not any(gaps)

    def take(self, rows: Rows) -> list[Any]:
        """Python values. `ChunkedArray.take` would join all the chunks for each call."""
        owners = self._starts.searchsorted(rows, "right") - 1
        within = rows - self._starts[owners]
        if len(rows) and owners.min() == owners.max():
            taken = self.chunks[owners[0]].take(from_numpy(within))
            return list(decoded(taken).to_pylist())
        pairs = zip(owners.tolist(), within.tolist(), strict=True)
        return [self.chunks[owner][row].as_py() for owner, row in pairs]

    def at(self, row: int) -> pa.Scalar:
        owner = int(self._starts.searchsorted(row, "right")) - 1
        return self.chunks[owner][row - int(self._starts[owner])]

    def select(self, rows: Rows) -> Self:
        """Some of the cells, which keep their places. `rows` ascend."""
        pieces = np.split(rows, rows.searchsorted(self._starts[1:-1]))
        chunks = [
            decoded(chunk.take(from_numpy(piece - start)))
            for chunk, piece, start in zip(self.chunks, pieces, self._starts, strict=False)
        ]
        chunks = list(filter(len, chunks)) or chunks[:1]
        return replace(self, chunks=chunks, places=self.places.of_rows(rows))

    def joined(self) -> Self:
        """For `take`, which is three times as fast on one chunk, if a copy costs little memory."""
        size = sum(chunk.get_total_buffer_size() for chunk in self.chunks)
        if len(self.chunks) == 1 or size > JOINED_BYTES or any(map(_is_coded, self.chunks)):
            return self
        return replace(self, chunks=[pa.concat_arrays(self.chunks, POOL)])

    def text(self) -> Self:
        """As stripped strings, with the missing ones empty."""
        try:
            return self if self.is_csv and is_text(self.type) else self.convert(as_text)
        except pa.ArrowException:
            problem = f"column {self.name!r} holds {self.type}, not single values such as text"
            raise self.places.files[0].error(None, problem) from None

    def convert(self, function: Callable[[pa.Array], pa.Array]) -> Self:
        def convert(chunk: pa.Array) -> pa.Array:
            if not _is_coded(chunk):
                return function(chunk)
            values = function(chunk.dictionary)
            return pa.DictionaryArray.from_arrays(chunk.indices, values, safe=False)

        return replace(self, chunks=list(map_ahead(convert, self.chunks)))

    def distinct(self) -> pa.Array:
        return pa.chunked_array(list(map(values_of, self.chunks))).unique()

    def largest(self) -> int | float:
        """Of numbers, the one that is furthest from zero, without its sign."""
        ends = (pc.min_max(values_of(chunk)).as_py().values() for chunk in self.chunks)
        return max((abs(end) for pair in ends for end in pair if end and end == end), default=0)

    def to_numpy(self, dtype: DTypeLike) -> NDArray[Any]:
        """Of numbers, if none is null. The array may be a read-only view of them."""
        if len(self.chunks) == 1 and not _is_coded(self.chunks[0]):
            return to_numpy(self.chunks[0]).astype(dtype, copy=False)
        numbers = np.empty(len(self), dtype)
        for start, chunk in zip(self._starts, self.chunks, strict=False):
            part = numbers[start : start + len(chunk)]
            if _is_coded(chunk):
                table = to_numpy(chunk.dictionary).astype(dtype)
                table.take(to_numpy(chunk.indices), out=part, mode="clip")
            else:
                part[:] = to_numpy(chunk)
        return numbers

    def find(self, test: Test) -> int | None:
        """The first row that passes the test."""
        results = map_ahead(lambda chunk: test(values_of(chunk)), self.chunks)
        for start, chunk, passed in zip(self._starts, self.chunks, results, strict=False):
            if passed.any():
                passed = passed[to_numpy(chunk.indices)] if _is_coded(chunk) else passed
                return int(start + passed.argmax())
        return None

    def any_match(self, pattern: str) -> bool:
        return self.find(lambda text: matching(text, pattern)) is not None

    def all_match(self, pattern: str) -> bool:
        return self.find(lambda text: ~matching(text, pattern)) is None

    def refuse(self, is_faulty: Test, problem: str) -> None:
        """Raise for the first faulty cell."""
        if (row := self.find(is_faulty)) is not None:
            raise self.error(row, problem)

    def refuse_rows(self, faulty: NDArray[np.bool_] | np.bool_, problem: str) -> None:
        if faulty.any():
            raise self.error(int(faulty.argmax()), problem)

    def error(self, row: int, problem: str) -> IndexFileError:
        """The row's cell takes the place of `{cell}` in `problem`."""
        (value,) = self.take(np.array([row]))
        is_hidden = value in (None, "") or value != value or isinstance(value, bytes | dict)
        shown = "" if is_hidden else f" {redact(str(value))[:80]!r}"
        return self.places.error(row, problem.replace("{cell}", f"the {self.role}{shown}", 1))


def decoded(chunk: pa.Array) -> pa.Array:
    return chunk.dictionary_decode() if _is_coded(chunk) else chunk


def values_of(chunk: pa.Array) -> pa.Array:
    return chunk.dictionary if _is_coded(chunk) else chunk


def _is_coded(chunk: pa.Array) -> bool:
    return isinstance(chunk, pa.DictionaryArray)
