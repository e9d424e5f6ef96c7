"""JSON Lines, read a block at a time, and JSON documents, which are read whole."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from asyncloader.index.arrays import EXACT_IN_FLOAT, from_values
from asyncloader.index.blocks import Block, Chunks, compact, gather, map_ahead, repeating_columns
from asyncloader.index.columns import looks_like_file
from asyncloader.index.memory import MemoryFormat
from asyncloader.index.source import (
    BOM,
    IndexFile,
    checked_utf8,
    decoded,
    line_blocks,
    with_plain_line_ends,
)

_STARTS_WITH_COLUMN = re.compile(r'\{\s*"[^"]*"\s*:\s*[\[{]')
_SIMPLE_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def is_json_lines(lines: Sequence[str]) -> bool:
    first, *others = filter(None, map(str.strip, lines))
    whole_object = first.startswith("{") and first.endswith("}")
    return whole_object and bool(others or not _STARTS_WITH_COLUMN.match(first))


def read_document(file: IndexFile, skip_rows: int) -> Any:
    """A list of rows, or a dict of columns."""
    with file.open_text() as text:
        content = "".join(itertools.islice(text, skip_rows, None)).removeprefix(BOM)
    document = _parse(file, content, skip_rows + 1)
    if isinstance(document, dict):
        _refuse_files_as_keys(file, document)
        if not all(isinstance(value, list | dict) for value in document.values()):
            return [document]
    return document


class JsonLinesFormat:
    def __init__(self, file: IndexFile, lines: list[str], skip_rows: int) -> None:
        self.file = file
        self._skip_rows = skip_rows
        self._first_rows = [row for _, row in self._rows(lines, skip_rows + 1)]
        first = MemoryFormat(file, self._first_rows)
        self.names, self.head = first.names, first.head
        self._repeating = repeating_columns(self.head)
        _refuse_files_as_keys(file, self.names)

    def read(self, columns: Sequence[int]) -> Chunks:
        with self.file.open() as data:
            texts = line_blocks(data, self.file.encoding, self._skip_rows)
            return gather(self._blocks(texts, columns), len(columns))

    def _blocks(self, texts: Iterable[bytes], columns: Sequence[int]) -> Iterator[Block]:
        names = [self.names[i] for i in columns]
        schema = pa.schema((name, self._usual_type(name)) for name in names)
        line = self._skip_rows + 1
        for text, cells in map_ahead(lambda text: (text, _read_regular(text, schema)), texts):
            if cells:
                block, count = Block(range(line, line + len(cells[0])), cells), len(cells[0])
            else:
                lines = decoded(text).split("\n")[:-1]
                block, count = self._read_any(lines, line, names), len(lines)
            block.cells[:] = map(compact, block.cells, (i in self._repeating for i in columns))
            yield block
            line += count

    def _usual_type(self, name: str) -> pa.DataType:
        kinds = {type(row.get(name)) for row in self._first_rows} - {type(None)}
        kind = float if float in kinds else next(iter(kinds), str)
        return _SIMPLE_TYPES.get(kind, pa.string())

    def _read_any(self, lines: Sequence[str], first_line: int, names: Sequence[str]) -> Block:
        rows = dict(self._rows(lines, first_line))
        cells = []
        for name in names:
            try:
                cells.append(from_values([row.get(name) for row in rows.values()]))
            except (TypeError, RecursionError) as error:
                nested = (n for n, row in rows.items() if isinstance(row.get(name), list | dict))
                problem = f"column {name!r} is not a single value in every row: {error}"
                raise self.file.error(next(nested), problem) from None
        return Block(np.fromiter(rows, np.int64), cells)

    def _rows(self, lines: Sequence[str], first_line: int) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(lines, first_line):
            if line.strip():
                if not isinstance(row := _parse(self.file, line.rstrip(), number), dict):
                    raise self.file.error(number, "not a JSON object")
                yield number, row


def _parse(file: IndexFile, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise file.error(line, f"not one JSON value ({getattr(error, 'msg', error)})") from None


def _refuse_files_as_keys(file: IndexFile, keys: Iterable[str]) -> None:
    if any(map(looks_like_file, keys)):
        problem = 'its keys are files; write one {"path": ..., "label": ...} on each line'
        raise file.error(None, problem)


def _read_regular(text: bytes, schema: pa.Schema) -> list[pa.Array] | None:
    """The columns, if each line is an object with single values of the usual types."""
    data = np.frombuffer(with_plain_line_ends(checked_utf8(text)), np.uint8)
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
    floats = (column for column in table.columns if column.type == pa.float64())
    maybe_rounded = any((pc.max(pc.abs(c)).as_py() or 0) >= EXACT_IN_FLOAT for c in floats)
    if maybe_rounded or len(table) != len(ends):
        return None
    return [column.chunk(0) for column in table.columns]
