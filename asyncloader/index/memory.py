"""Tables in memory: pandas, polars, Arrow, a dict of columns or a list of dicts.

A library that has made the table is loaded already, so none is imported here.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from asyncloader.index import source
from asyncloader.index.arrays import columns_of, from_numpy, from_values
from asyncloader.index.blocks import Block, Chunks, compact, gather
from asyncloader.index.source import Origin
from asyncloader.index.strings import as_text, is_text


class MemoryFormat:
    """A copy in Arrow, which later changes to the user's table leave alone."""

    def __init__(self, file: Origin, table: Any, first_row: int = 0) -> None:
        named = _columns_in(file, table)
        self.file = file
        self.names = [str(name) for name, _ in named]
        lengths = [len(values) for _, values in named]
        if len(set(lengths)) > 1:
            shown = ", ".join(map("{!r} has {:,}".format, self.names, lengths))
            raise file.error(None, f"the columns differ in their numbers of rows: {shown[:200]}")
        if not any(lengths):
            raise file.error(None, "the table has no rows")
        self._lines = range(first_row, first_row + lengths[0])
        self._columns = [_chunks_or_reason(values) for _, values in named]
        count = min(lengths[0], max(source.HEAD_ROWS, 1))
        self.head = head_of([None if isinstance(c, str) else c[0] for c in self._columns], count)

    def read(self, columns: Sequence[int]) -> Chunks:
        found = []
        for i in columns:
            if isinstance(chunks := self._columns[i], str):
                raise self.file.error(None, f"column {self.names[i]!r} cannot be used: {chunks}")
            found.append(chunks)
        return Chunks(self._lines, found)


def head_of(columns: Sequence[pa.Array | None], count: int) -> list[list[str]]:
    """The first `count` rows of typed columns. Only text can look like a file."""
    head = [["?"] * len(columns) for _ in range(count)]
    for i, cells in enumerate(columns):
        first = None if cells is None else compact(cells[:count], repeating=False)
        if first is not None and (is_text(first.type) or pa.types.is_null(first.type)):
            for row, cell in zip(head, as_text(first).to_pylist(), strict=False):
                row[i] = cell
    return head


def _columns_in(file: Origin, table: Any) -> list[tuple[Any, Any]]:
    if _is_pandas(table, "DataFrame"):
        # Rows count by position. An index is data only if it has a name, as after `set_index`.
        levels = [name for name in table.index.names if name is not None and name not in table]
        return [*table.items(), *((name, table.index.get_level_values(name)) for name in levels)]
    if hasattr(table, "__arrow_c_stream__"):
        # polars' own stream is of view types, for which Arrow lacks many functions.
        arrow = table.to_arrow() if hasattr(table, "to_arrow") else table
        arrow = pa.RecordBatchReader.from_stream(arrow).read_all()
        return list(zip(arrow.column_names, arrow.columns, strict=True))
    if isinstance(table, Mapping):
        return [(name, _in_order(file, name, table)) for name in table]
    if isinstance(table, list | tuple):
        if (
            odd := next((row for row in table if not isinstance(row, Mapping)), table)
        ) is not table:
            raise file.error(
                None, f"each row must map names to cells, not be a {type(odd).__name__}"
            )
        return list(columns_of(table).items())
    raise TypeError(
        "a table must be a path, a URL, a DataFrame, an Arrow table, a dict of columns or a list "
        f"of dicts, not a {type(table).__name__}"
    )


def _in_order(file: Origin, name: Any, table: Mapping[Any, Any]) -> Any:
    values, first = table[name], next(iter(table.values()))
    if isinstance(values, Mapping) and isinstance(first, Mapping) and values.keys() == first.keys():
        return [values[key] for key in first]  # as pandas' `to_dict` and `to_json` give columns
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
        raise file.error(None, f"{name!r} must be a list of cells, not a {type(values).__name__}")
    return values


def _chunks_or_reason(values: Any) -> list[pa.Array] | str:
    """A column that Arrow cannot hold is a fault only if it is asked for."""
    try:
        cells = _to_arrow(values)
        arrays: Iterable[pa.Array] = getattr(cells, "chunks", [cells])
        blocks = (Block(range(len(array)), [compact(array, repeating=False)]) for array in arrays)
        return gather(blocks, 1).columns[0]
    except (TypeError, ValueError, RecursionError, pa.ArrowException) as error:
        return str(error)


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if _is_pandas(values, "Series") or _is_pandas(values, "Index"):
        # Among other objects, Arrow would round integers, or turn text into bytes.
        if (
            values.dtype != object
            or sys.modules["pandas"].api.types.infer_dtype(values) == "string"
        ):
            return pa.array(values.copy(deep=True), from_pandas=True)
        values = [None if gap else v for v, gap in zip(values, values.isna(), strict=True)]
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biuf":
        return from_numpy(values.astype(values.dtype.newbyteorder("=")))
    return values.to_arrow() if hasattr(values, "to_arrow") else from_values(list(values))


def _is_pandas(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))
