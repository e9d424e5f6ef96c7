"""Writing a table's file again without some of its rows.

A CSV cell that a spreadsheet would run as a formula gets a space in front, which reading strips.
"""

import csv
import gzip
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from asyncloader.index.cells import Rows
from asyncloader.index.delimited import CsvFormat
from asyncloader.index.json_files import JsonLinesFormat, read_document
from asyncloader.index.layout import split_rows
from asyncloader.index.memory import MemoryFormat
from asyncloader.index.source import BOM, IndexFile
from asyncloader.index.table import Table

Changes = Mapping[int, Callable[[str], str]]

_KEEP, _DROP = 1, 2
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_NUMBER = re.compile(r"[-+][\d.,]+([eE][-+]?\d+)?")


def write_csv(path: Path, rows: Iterable[list[str]]) -> None:
    # Without the mark, Excel would take UTF-8 for a legacy encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as text:
        _write(text, rows, ",")


def copy_rows(table: Table, kept: Rows, path: Path, changes: Changes) -> None:
    """Copy the `kept` rows of a table's one file, in its format, layout and encoding.

    In CSV, the cells of the columns in `changes` go through their functions.
    """
    (unfetched,), (lines,) = table.files, table.places.lines
    starts, skip_rows = np.fromiter(lines, np.uint32, len(lines)), table.options.skip_rows
    fates = np.zeros(starts[-1] + 1, np.int8)
    fates[starts], fates[starts[kept]] = _DROP, _KEEP
    by_line = fates.tobytes()
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with unfetched.fetched() as file:
        format = table.format_of(file)
        if isinstance(format, CsvFormat):
            with file.open_text() as text:
                first = text.readline()
                ending = seen if isinstance(seen := getattr(text, "newlines", None), str) else "\n"
                with opener(path, "wt", encoding=file.encoding, newline=ending) as copy:
                    copy.write(BOM * first.startswith(BOM))
                    source = itertools.chain([first.removeprefix(BOM)], text)
                    rows = _csv_rows(source, format.delimiter, skip_rows, by_line, changes)
                    _write(copy, rows, format.delimiter)
        elif isinstance(format, JsonLinesFormat):
            wanted = itertools.chain(
                (fate != _DROP for fate in by_line[1:]), itertools.repeat(True)
            )
            with (
                file.open_text("") as text,
                opener(path, "wt", encoding=file.encoding, newline="") as copy,
            ):
                copy.writelines(itertools.compress(text, wanted))
        elif isinstance(format, MemoryFormat):
            with opener(path, "wt", encoding=file.encoding) as copy:
                copy.write("\n" * skip_rows)
                json.dump(_json_rows(read_document(file, skip_rows), kept.tolist()), copy)
        else:
            with opener(path, "wb") as copy:
                _copy_parquet(file, fates[1:] == _KEEP, copy)


def _csv_rows(
    lines: Iterator[str], delimiter: str, skip_rows: int, fates: bytes, changes: Changes
) -> Iterator[list[str]]:
    for line in itertools.islice(lines, skip_rows):  # their quotes need not be closed
        yield next(split_rows([line.rstrip("\n")], delimiter, 1)).cells
    for number, _, cells in split_rows(lines, delimiter, skip_rows + 1):
        fate = fates[number] if number < len(fates) else None
        if fate == _KEEP:
            for column, change in changes.items():
                cells[column] = change(cells[column])
        if fate != _DROP:
            yield cells


def _json_rows(document: Any, kept: list[int]) -> Any:
    if isinstance(document, list):
        return [document[row] for row in kept]
    first = next(iter(document.values()))
    keys = list(first) if isinstance(first, dict) else range(len(first))
    return {
        name: [cells[keys[row] if isinstance(cells, dict) else row] for row in kept]
        for name, cells in document.items()
    }


def _copy_parquet(file: IndexFile, wanted: Any, target: IO[bytes]) -> None:
    import pyarrow.parquet

    with file.open() as data:
        table = pyarrow.parquet.ParquetFile(data)
        with pyarrow.parquet.ParquetWriter(target, table.schema_arrow) as writer:
            for batch in table.iter_batches(use_threads=False):
                writer.write_batch(batch.filter(wanted[: len(batch)]))
                wanted = wanted[len(batch) :]


def _write(text: IO[str], rows: Iterable[list[str]], delimiter: str) -> None:
    plain = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    # Some spreadsheets trim the space unless it is inside quotes.
    quoted = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for cells in rows:
        if any(map(_is_formula, cells)):
            quoted.writerow([f" {cell}" if _is_formula(cell) else cell for cell in cells])
        else:
            plain.writerow(cells)


def _is_formula(cell: str) -> bool:
    return cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
