"""The formats whose cells have types: Parquet and JSON Lines."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from asyncloader.index.arrays import from_strings, to_numpy
from asyncloader.index.blocks import Block, in_parallel
from asyncloader.index.columns import looks_like_file
from asyncloader.index.labels import EXACT_IN_FLOAT
from asyncloader.index.source import HEAD_ROWS, IndexFile, text_blocks

_BLOCK_ROWS = 65_535
_JSON_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}


class ParquetSheet:
    def __init__(self, file: IndexFile, data: IO[bytes]) -> None:
        self._file = file
        self._table = pyarrow.parquet.ParquetFile(data, buffer_size=1 << 20, pre_buffer=False)
        self.names: list[str] = self._table.schema_arrow.names
        # Only text can look like a file, and other columns, such as embeddings, may be huge.
        text = [field.name for field in self._table.schema_arrow if "string" in str(field.type)]
        first = next(self._table.iter_batches(HEAD_ROWS, columns=text, use_threads=False), None)
        self.head = [
            [_cell(row.get(name, "?")) for name in self.names]
            for row in ((first.to_pylist() or [{}]) if first else [{}])
        ]

    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        names = [self.names[i] for i in columns]
        for name in names:
            kind = self._table.schema_arrow.field(name).type
            if pa.types.is_nested(kind):
                raise self._file.error(None, f"column {name!r} holds {kind}, not single values")

        def read(batch: pa.RecordBatch) -> Block:
            batch.validate(full=True)
            return Block.of(np.arange(len(batch)), [batch[name] for name in names])

        row = 1
        batches = self._table.iter_batches(_BLOCK_ROWS, columns=names, use_threads=False)
        for block in in_parallel(read, batches):
            yield block.moved(row)
            row += len(block.lines)


class JsonLinesSheet:
    def __init__(self, file: IndexFile, text: IO[str], lines: list[str], skip_rows: int) -> None:
        self._file = file
        self._text = text
        self._start = "".join(lines)
        self._line = skip_rows + 1
        self._first_rows = [row for _, row in self._parse(lines)]
        self.names = list(dict.fromkeys(itertools.chain.from_iterable(self._first_rows)))
        if any(map(looks_like_file, self.names)):
            raise file.error(
                None, 'its keys are files; write one {"path": ..., "label": ...} on each line'
            )
        self.head = [[_cell(row.get(name)) for name in self.names] for row in self._first_rows]

    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        names = [self.names[i] for i in columns]
        schema = pa.schema((name, self._usual_type(name)) for name in names)
        texts = text_blocks(self._text, self._start)
        for text, block in in_parallel(lambda text: (text, _read_regular(text, schema)), texts):
            yield block.moved(self._line) if block else self._read_any(text, names)
            self._line += len(block.lines) if block else text.count("\n")

    def _usual_type(self, name: str) -> pa.DataType:
        kinds = {type(row.get(name)) for row in self._first_rows}
        return pa.float64() if float in kinds else _JSON_TYPES.get(kinds.pop(), pa.string())

    def _read_any(self, block: str, names: Sequence[str]) -> Block:
        rows = list(self._parse(block.split("\n")))
        for (line, row), name in itertools.product(rows, names):
            if name not in row:
                raise self._file.error(line, f"the object has no {name!r}")
            if isinstance(row[name], list | dict):
                raise self._file.error(line, f"{name!r} is not a single value")
        columns = [from_strings([_cell(row[name]) for _, row in rows]) for name in names]
        return Block.of(np.array([line for line, _ in rows], np.int64), columns)

    def _parse(self, lines: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(lines, self._line):
            if line.strip():
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError) as error:
                    reason = getattr(error, "msg", error)
                    raise self._file.error(number, f"not one JSON object ({reason})") from None
                if not isinstance(row, dict):
                    raise self._file.error(number, "not a JSON object")
                yield number, row


def _read_regular(text: str, schema: pa.Schema) -> Block | None:
    """The block, if each line is an object with values of the usual types."""
    data = np.frombuffer(text.encode(), np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    if (data[ends - 1] != ord("}")).any() or (data[np.r_[0, ends[:-1] + 1]] != ord("{")).any():
        return None
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if len(table) != len(ends) or any(column.null_count for column in table.columns):
        return None
    floats = (column.chunk(0) for column in table.columns if column.type == pa.float64())
    if any((np.abs(to_numpy(column)) >= EXACT_IN_FLOAT).any() for column in floats):
        return None  # an integer may have been rounded
    return Block.of(np.arange(len(ends)), [column.chunk(0) for column in table.columns])


def _cell(value: Any) -> str:
    return "" if value is None else str(int(value) if isinstance(value, bool) else value).strip()
