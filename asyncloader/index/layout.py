"""What the first lines of a delimited file tell: its delimiter, its header, where data starts."""

import contextlib
import csv
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from asyncloader.index.columns import (
    has_extension,
    is_label_name,
    is_path_name,
    looks_like_file,
)
from asyncloader.index.source import IndexFile, TextOptions
from asyncloader.storage import is_remote

_DELIMITERS = "\t;,"  # rarest first: a comma may well be part of a cell
_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")


class Record(NamedTuple):
    """A row that is not empty, and the lines that it lies on, counted from 1."""

    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Layout(NamedTuple):
    delimiter: str
    header: Record | None
    rows: list[Record]


def split_rows(lines: Iterable[str], delimiter: str, first_line: int) -> Iterator[Record]:
    """Every row, also the empty ones, with its cells stripped."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    for cells in reader:
        following = first_line + reader.line_num
        yield Record(line, following - 1, [cell.strip() for cell in cells])
        line = following


def find_layout(
    file: IndexFile,
    lines: Sequence[str],
    options: TextOptions,
    known_names: Sequence[str],
    base: str,
) -> Layout:
    delimiter, header, first_line = options.delimiter, options.header, options.skip_rows + 1
    known = {name.strip().casefold() for name in known_names}
    splits = {mark: _records(lines, mark, first_line) for mark in delimiter or _DELIMITERS}
    if delimiter is None:
        fitness = {mark: _fitness(records, known) for mark, records in splits.items()}
        delimiter = (
            max(fitness, key=fitness.__getitem__) if any(map(any, fitness.values())) else ","
        )
    records = splits[delimiter]
    if not records:
        raise file.error(None, "the file has no rows")
    if len(splits) > 1:
        _refuse_other_delimiter(file, records, known, base)
    position = _find_header(file, records, known) if header is None else 0 if header else None
    if position is None:
        return Layout(delimiter, None, records)
    return Layout(delimiter, records[position], records[position + 1 :])


def _refuse_other_delimiter(
    file: IndexFile, records: Sequence[Record], known: set[str], base: str
) -> None:
    """Rows such as `a.jpg 3` or `3 a.jpg` would otherwise pass for paths that have no label."""

    def exists(name: str) -> bool:
        return not is_remote(base) and os.path.exists(os.path.join(base, name))

    top, rows = records[0].cells[0], records[1:] or records
    mark = "|" if "|" in rows[0].cells[0] else " "

    def words(cell: str) -> list[str]:
        return cell.replace(mark, " ").split()

    def is_split(row: Record) -> bool:
        cell, parts = row.cells[0], words(row.cells[0])
        if len(parts) < 2 or exists(cell) or any(map(looks_like_file, row.cells[1:])):
            return False
        if any(map(has_extension, parts)) and not has_extension(cell):
            return True
        if len(row.cells) > 1 or _is_usual_name(top, known):
            return False
        # A file's name may have spaces too, so it takes another sign.
        return (
            mark == "|"
            or sum(not _NUMBER.fullmatch(part) for part in parts) <= 1
            or any(map(exists, parts))
            or any(map(is_remote, parts[1:]))
            or all(_is_usual_name(word, known) for word in words(top))
        )

    if all(map(is_split, rows)):
        raise file.error(
            None,
            f"its cells seem to be split by {mark!r}; pass delimiter={mark!r}, or delimiter=',' "
            "if they are not",
        )


def _records(lines: Sequence[str], delimiter: str, first_line: int) -> list[Record]:
    records: list[Record] = []
    with contextlib.suppress(csv.Error):  # reported, with its line, when the rows are read
        records.extend(row for row in split_rows(lines, delimiter, first_line) if any(row.cells))
    return records


def _fitness(records: Sequence[Record], known: set[str]) -> tuple[int, int]:
    """How many rows a delimiter splits into telling cells, and how many it splits alike."""
    split = [record for record in records if len(record.cells) > 1]
    headers = sum(_is_usual_header(record, known) for record in split)
    if not split or (not headers and len(split) * 2 < len(records)):
        return 0, 0
    widths = Counter(len(record.cells) for record in split)
    return headers + sum(map(_names_file, split)), max(widths.values())


def _names_file(record: Record) -> bool:
    return any(map(looks_like_file, record.cells))


def _is_usual_header(record: Record, known: set[str]) -> bool:
    return not _names_file(record) and any(_is_usual_name(cell, known) for cell in record.filled)


def _is_usual_name(cell: str, known: set[str]) -> bool:
    return is_path_name(cell) or is_label_name(cell) or cell.casefold() in known | {"y"}


def _find_header(file: IndexFile, records: Sequence[Record], known: set[str]) -> int | None:
    usual_width = Counter(len(record.filled) for record in records[::-1]).most_common(1)[0][0]
    first_file = next((i for i, record in enumerate(records) if _names_file(record)), None)
    # Where no cell looks like a file, data starts no later than after the first full row.
    first_full = next(i for i, record in enumerate(records) if len(record.filled) >= usual_width)
    above = records[: first_full + 1 if first_file is None else first_file]
    headers = [i for i, record in enumerate(above) if _is_usual_header(record, known)]
    if headers and (first_file is not None or not _recurs(records, headers[-1], known)):
        position = max(headers, key=lambda i: (len(above[i].filled), i))
        if len(above[position].filled) == 1 < len(above[-1].filled) and above[position].cells[0]:
            raise _title_error(file, above[-1])  # a title such as "Labels"
        return position
    if (lower := _header_under_files(file, records, known)) is not None:
        return lower
    if first_file == 0:
        return None
    first, below = records[0], records[1:]
    padded = first.cells[0] and not first.cells[-1]  # as a spreadsheet saves a title
    if len(first.filled) * 2 <= usual_width and (padded or len(first.cells) != usual_width):
        raise _title_error(file, records[first_full])
    is_header = _heads(first, below)
    if is_header is False:
        return None
    if len(above) > 1:
        raise _title_error(file, above[-1] if len(above[-1].filled) >= usual_width else below[0])
    if is_header or first_file == 1:
        return 0
    raise file.error(
        first.line,
        f"cannot tell whether {', '.join(first.filled)[:80]!r} is a header; pass header=True or "
        "header=False (and delimiter=, if that is not a comma, a semicolon or a tab)",
    )


def _recurs(records: Sequence[Record], position: int, known: set[str]) -> bool:
    """Whether a row's usual names are also values below it, as for classes called `y` and `n`."""
    row = records[position]
    below = [record.cells for record in records[position + 1 :] if record.cells != row.cells]
    return all(
        any(cell in cells[column : column + 1] for cells in below)
        for column, cell in enumerate(row.cells)
        if _is_usual_name(cell, known)
    )


def _header_under_files(file: IndexFile, records: Sequence[Record], known: set[str]) -> int | None:
    """A title may name a file or a URL. With as many cells as a row, it may also be a row."""
    for position, record in enumerate(records[:_TITLE_ROWS]):
        if not _names_file(record) and sum(_is_usual_name(c, known) for c in record.filled) > 1:
            if any(len(title.filled) >= len(record.filled) for title in records[:position]):
                raise file.error(
                    record.line,
                    f"this looks like a header; pass skip_rows={record.line - 1} if the lines "
                    "above are a title, or header=False if it is a row",
                )
            return position
    return None


def _heads(first: Record, below: Sequence[Record]) -> bool | None:
    """Whether a row of unknown words is a header, if the columns under it tell."""
    if len(first.filled) > 1 and first.filled == [str(i) for i in range(len(first.filled))]:
        return True  # what pandas calls columns that have no names
    verdict = None
    for position, cell in enumerate(first.cells):
        under = [value for row in below for value in row.cells[position : position + 1] if value]
        if cell in under or _NUMBER.fullmatch(cell):
            return False
        if cell and under and all(map(_NUMBER.fullmatch, under)):
            verdict = True
    return verdict


def _title_error(file: IndexFile, start: Record) -> ValueError:
    return file.error(
        None,
        f"the table seems to start on line {start.line}, with no header of the usual names; "
        f"if the lines above are a title, pass skip_rows={start.line - 1}",
    )
