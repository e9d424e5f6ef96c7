"""Writing CSV in which a spreadsheet finds no formula, and the index reader the same cells.

A cell that would start a formula gets a space in front, which the index reader strips.
"""

import csv
import gzip
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader.index import IndexFile
from asyncloader.index.layout import split_rows
from asyncloader.index.reading import find_delimiter_and_path

_KEEP, _DROP = 1, 2
_BOM = "\ufeff"
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_NUMBER = re.compile(r"[-+][\d.,]+([eE][-+]?\d+)?")


class Layout(NamedTuple):
    delimiter: str
    path_column: int
    skip_rows: int


def find_layout(file: IndexFile, base: str, options: dict[str, Any]) -> Layout | None:
    """None for the formats that spreadsheets do not open."""
    found = find_delimiter_and_path(file, base, options)
    return found and Layout(*found, options.get("skip_rows", 0))


def write_rows(path: Path, rows: Iterable[list[str]]) -> None:
    # Without the mark, Excel would take UTF-8 for a legacy encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as text:
        _write(text, rows, ",")


def copy_rows(
    file: IndexFile,
    layout: Layout,
    starts: NDArray[np.uint32],
    kept: NDArray[np.intp],
    moved: Callable[[str], str],
    path: Path,
) -> None:
    """Copy a file with its title, columns, delimiter, encoding and line ends.

    `starts` holds each sample's line. The `kept` ones are copied, with their paths `moved`.
    """

    def rows(lines: Iterator[str]) -> Iterator[list[str]]:
        for line in itertools.islice(lines, layout.skip_rows):  # their quotes need not be closed
            yield next(split_rows([line.rstrip("\n")], layout.delimiter, 1)).cells
        for number, _, cells in split_rows(lines, layout.delimiter, layout.skip_rows + 1):
            fate = by_line[number] if number < len(by_line) else None
            if fate == _KEEP:
                cells[layout.path_column] = moved(cells[layout.path_column])
            if fate != _DROP:
                yield cells

    fates = np.zeros(starts[-1] + 1, np.int8)
    fates[starts] = _DROP
    fates[starts[kept]] = _KEEP
    by_line = fates.tobytes()
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with file.open() as data, file.as_text(data) as text:
        first = text.readline()
        seen = getattr(text, "newlines", None)
        ending = seen if isinstance(seen, str) else "\n"
        with opener(path, "wt", encoding=file.encoding, newline=ending) as copy:
            copy.write(_BOM * first.startswith(_BOM))
            _write(copy, rows(itertools.chain([first.removeprefix(_BOM)], text)), layout.delimiter)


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
