"""From an index file to an `Index`."""

import contextlib
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from asyncloader.index.blocks import Sheet
from asyncloader.index.columns import Column, choose_columns, looks_like_file, refuse_running_number
from asyncloader.index.delimited import DelimitedSheet
from asyncloader.index.labels import EXACT_IN_FLOAT, LabelColumn
from asyncloader.index.paths import PathColumn
from asyncloader.index.source import (
    IndexFile,
    Lines,
    absolute,
    head_lines,
    starts_with,
)
from asyncloader.index.table import Index
from asyncloader.storage import Reader, parent

Classes = Sequence[Any] | Mapping[Column, Sequence[Any]]

_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89PNG": "a PNG image",
    b"ARROW1": "a Feather file",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"version https://git-lfs": "a Git LFS pointer",
}


def read_index(
    location: str | os.PathLike[str],
    base: str | os.PathLike[str] | None = None,
    *,
    reader: Reader | None = None,
    path_column: Column | None = None,
    label_column: Column | Sequence[Column] | None = None,
    frame_count_column: Column | None = None,
    classes: Classes | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Index:
    """Read an index, blocking. Its paths are relative to `base`, else to the index itself."""
    _check_options(classes, header, skip_rows, delimiter, decimal)
    file = IndexFile(absolute(location), reader or Reader(), encoding)
    base = parent(file.uri) if base is None else absolute(base)
    several = isinstance(label_column, Iterable) and not isinstance(label_column, str)
    wanted = _label_columns(label_column)
    named = [path_column, frame_count_column, *(wanted or ())]
    with _open_sheet(file, base, named, header, skip_rows, delimiter) as sheet:
        is_delimited = isinstance(sheet, DelimitedSheet)
        if decimal == "," and not is_delimited:
            raise file.error(None, "decimal=',' is for CSV files only")
        columns = choose_columns(file, sheet, path_column, wanted, frame_count_column)
        lines = _LineNumbers()
        paths = PathColumn(file, base)
        labels = [
            LabelColumn(file, lambda row: int(lines.finish()[row]), quoted=is_delimited)
            for _ in columns[1:]
        ]
        for block in sheet.blocks(columns):
            if len(block.lines):
                lines.add(block.lines)
                paths.add(block.lines, block.paths)
                for label, coded in zip(labels, block.labels, strict=True):
                    label.add(coded)

    index = Index(paths.finish(), base, file=file, lines=lines.finish(), local=paths.local)
    if not len(index):
        raise file.error(None, "the table has no rows")
    _refuse_total(file, index)
    mark = "," if isinstance(sheet, DelimitedSheet) and sheet.delimiter == ";" else "."
    if frame_count_column is not None:
        index.frame_counts, names = labels.pop().finish(None, decimal, mark)
        if names or index.frame_counts.dtype.kind != "i":
            raise file.error(None, "frame_count_column must hold whole numbers")
    if several and wanted:
        found = [
            label.finish(
                classes.get(key) if isinstance(classes, Mapping) else classes, decimal, mark
            )
            for key, label in zip(wanted, labels, strict=True)
        ]
        dtype = np.result_type(*(values for values, _ in found))
        for values, _ in found:
            large = (values > EXACT_IN_FLOAT) | (values < -EXACT_IN_FLOAT)
            if dtype.kind == "f" != values.dtype.kind and large.any():
                problem = "would lose digits in one array with the floats of another label column"
                row = int(large.argmax())
                raise file.error(index.lines[row], f"the label {values[row]} {problem}")
        index.labels = np.stack([values for values, _ in found], axis=1, dtype=dtype)
        by_column = {key: names for key, (_, names) in zip(wanted, found, strict=True) if names}
        index.classes = by_column or None
    elif labels:
        if isinstance(classes, Mapping):
            raise TypeError("classes must be a list of names for one label column, not a mapping")
        index.labels, index.classes = labels[0].finish(classes, decimal, mark)
        if wanted is None and index.classes is None:
            refuse_running_number(file, sheet, columns[0], columns[1], index.labels)
    else:
        index.classes = classes
    pa.default_memory_pool().release_unused()
    return index


def find_delimiter_and_path(
    file: IndexFile, base: str, options: Mapping[str, Any]
) -> tuple[str, int] | None:
    """The delimiter and the path's position that `read_index` finds; None unless it is CSV."""
    path, labels = options.get("path_column"), _label_columns(options.get("label_column"))
    layout = options.get("header"), options.get("skip_rows", 0), options.get("delimiter")
    with _open_sheet(file, base, [path, *(labels or ())], *layout) as sheet:
        if not isinstance(sheet, DelimitedSheet):
            return None
        return sheet.delimiter, choose_columns(file, sheet, path, labels)[0]


def _label_columns(given: Column | Iterable[Column] | None) -> list[Column] | None:
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        return [given]
    return None if given is None else list(given)


def _refuse_total(file: IndexFile, index: Index) -> None:
    first, last = index.names(index.rows([0, -1]))
    if looks_like_file(first) and re.fullmatch(r"(?i)(grand )?(total|sum|count|average):?", last):
        raise file.error(index.lines[-1], f"the row {last!r} names no file; delete it")


def _check_options(
    classes: object, header: object, skip_rows: int, delimiter: str | None, decimal: str | None
) -> None:
    if isinstance(classes, str | set | frozenset):
        raise TypeError(f"classes must be a list of names, not a {type(classes).__name__}")
    if not isinstance(header, bool | None):
        raise TypeError(f"header must be True, False or None, not {header!r}; see also skip_rows=")
    if skip_rows < 0:
        raise ValueError(f"skip_rows must not be negative, got {skip_rows}")
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")


@contextlib.contextmanager
def _open_sheet(
    file: IndexFile,
    base: str,
    columns: Sequence[Column | None],
    header: bool | None,
    skip_rows: int,
    delimiter: str | None,
) -> Iterator[Sheet]:
    """Tell the format by the content: URLs and temporary files often have no extension."""
    try:
        with file.open() as data:
            if starts_with(data, b"PAR1"):
                from asyncloader.index.typed import ParquetSheet

                file.unit = "row"
                try:
                    yield ParquetSheet(file, data)
                except (OSError, UnicodeError) as error:
                    raise pa.ArrowInvalid(str(error).strip()) from error
                return
            for magic, kind in _OTHER_FORMATS.items():
                if starts_with(data, magic):
                    raise file.error(None, f"this is {kind}, not CSV, Parquet or JSON Lines")
            with file.as_text(data) as text:
                lines = head_lines(text, skip_rows)
                start = "".join("".join(lines)[:4096].split())
                if "\0" in start:
                    raise UnicodeError("it holds zero bytes")
                if start.startswith(("[{", '[["')):
                    raise file.error(None, "this is a JSON array; write one object on each line")
                if start.startswith('{"'):
                    from asyncloader.index.typed import JsonLinesSheet

                    yield JsonLinesSheet(file, text, lines, skip_rows)
                else:
                    yield DelimitedSheet(
                        file,
                        text,
                        lines,
                        skip_rows=skip_rows,
                        delimiter=delimiter,
                        header=header,
                        known_names=[name for name in columns if isinstance(name, str)],
                        base=base,
                    )
    except (pa.ArrowException, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise file.error(None, f"the file is damaged ({error})") from error


class _LineNumbers:
    """A range for as long as every row follows on the next line, which costs no memory."""

    def __init__(self) -> None:
        self._regular = range(0)
        self._irregular = bytearray()

    def add(self, lines: Lines) -> None:
        start = self._regular.start if self._regular else int(lines[0])
        extended = range(start, int(lines[-1]) + 1)
        if not self._irregular and len(extended) == len(self._regular) + len(lines):
            self._regular = extended
            return
        if not self._irregular:
            self._irregular += np.arange(start, start + len(self._regular), dtype=np.uint32).data
        self._irregular += lines.astype(np.uint32).data

    def finish(self) -> range | NDArray[np.uint32]:
        return np.frombuffer(self._irregular, np.uint32) if self._irregular else self._regular
