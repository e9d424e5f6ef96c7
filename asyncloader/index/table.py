"""A table in files or in memory, whose columns are read when they are asked for."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa

from asyncloader.index.blocks import Chunks, TableFormat, map_ahead
from asyncloader.index.cells import Cells, Places, values_of
from asyncloader.index.columns import Column
from asyncloader.index.delimited import CsvFormat
from asyncloader.index.formats import find_format
from asyncloader.index.globs import expand_globs
from asyncloader.index.members import MemberPath, check_member, member_of
from asyncloader.index.memory import MemoryFormat
from asyncloader.index.parquet import ParquetFormat
from asyncloader.index.source import IndexFile, IndexFileError, Origin, TextOptions, absolute
from asyncloader.index.stored import StoredColumn
from asyncloader.storage import Reader, is_remote, parent
from asyncloader.storage.uris import Location

T = TypeVar("T")

_REMOTE_FILES_AT_ONCE = 16

TableSource: TypeAlias = Any
"""A path, URI or glob, a list of those, a data frame, a dict of columns or a list of dicts."""


def locations_of(source: TableSource) -> list[Location]:
    """The paths, URIs and globs in `source`: none if it is a table in memory."""
    given = source if isinstance(source, list | tuple) else [source]
    return list(given) if all(isinstance(one, str | os.PathLike) for one in given) else []


@contextlib.contextmanager
def open_table(
    source: TableSource,
    base: Location | None = None,
    *,
    reader: Reader | None = None,
    options: TextOptions | None = None,
    known_names: Sequence[str] = (),
) -> Iterator["Table"]:
    """Look at a table's first rows, blocking. Within the block, no file is fetched twice.

    Args:
        base: What its paths are relative to: by default its folder, else the working directory.
        known_names: Names that the user has given for columns, which help to tell a header.
    """
    reader, options = reader or Reader(), options or TextOptions()
    uris = expand_globs(locations_of(source), reader)
    files = [IndexFile(uri, reader, options.encoding) for uri in uris]
    folders = {absolute(base)} if base is not None else set(map(parent, uris)) or {os.getcwd()}
    if not files:
        whole = MemoryFormat(Origin("the table", unit="row"), source)
        yield Table(whole, files, folders, options, known_names)
        return
    with files[0].fetched() as file:
        head = find_format(file, options, known_names, min(folders))
        table = Table(head, files, folders, options, known_names)
        yield table
        table.forget_head()


class Table:
    """It keeps no cells of a file, so it pickles small. Callers keep those that they need."""

    def __init__(
        self,
        first: TableFormat,
        files: Sequence[IndexFile],
        folders: set[str],
        options: TextOptions,
        known_names: Sequence[str],
    ) -> None:
        self.files = files
        self.options = options
        self.base = min(folders)
        self.has_one_base = len(folders) == 1
        self.names = [name.strip() for name in first.names]
        self.head = first.head
        self.columns = [i for i, n in enumerate(self.names) if n or any(r[i] for r in self.head)]
        """The columns that count for positions: those that have a name or a cell."""
        self._members: dict[int, tuple[int, MemberPath]] = {}
        """Those that `find` was asked for. They follow the real columns in `names`."""
        self._may_have_members = not isinstance(first, CsvFormat)
        self._first: TableFormat | None = first
        self._origin = Origin(first.file.uri)
        self._known_names = known_names
        self._versions: dict[int, object] = {}
        self._places: Places | None = None
        self._is_parquet = isinstance(first, ParquetFormat)
        self._parquet: dict[int, ParquetFormat] = {}
        """Kept for their footers."""
        self._stored: dict[int, StoredColumn | None] = {}

    def __len__(self) -> int:
        return sum(map(len, self.places.lines))

    @property
    def places(self) -> Places:
        if self._places is None:
            self.read([] if self._is_parquet else self.columns[:1])
        assert self._places
        return self._places

    @property
    def name(self) -> str | None:
        """That of its first file, without secrets."""
        return self._origin.place() if self.files else None

    def error(self, problem: str) -> IndexFileError:
        return self._origin.error(None, problem)

    def titles(self, columns: Iterable[int]) -> str:
        return ", ".join(repr(self.names[i] or self.columns.index(i)) for i in columns)

    def matches(self, wanted: Column) -> list[int]:
        """The columns of that position or name. A name in the same letter case goes first."""
        if not isinstance(wanted, str):
            return self.columns[wanted:][:1] if wanted >= -len(self.columns) else []
        return _named(self.names, wanted.strip())

    def find(self, wanted: Column, setting: str) -> int:
        """The column that the argument called `setting` names."""
        if len(found := self.matches(wanted) or self._add_member(wanted)) != 1:
            raise self.error(
                f"{setting}={wanted!r} matches {len(found) or 'none'} of the columns, "
                f"which are {self.titles(self.columns)}"
            )
        return found[0]

    def read(self, columns: Iterable[int]) -> dict[int, Cells]:
        """The cells of some columns, in one pass over the files. It blocks."""
        columns = list(dict.fromkeys(columns))
        origins, parts, delimiters = [], [], set()
        for format, part in self._in_each_file(lambda f: (f, self._read_part(f, columns))):
            origins.append(Origin(format.file.uri, unit=format.file.unit))
            parts.append(part)
            delimiters.add(format.delimiter if isinstance(format, CsvFormat) else None)
        if not any(len(part.lines) for part in parts):
            raise self.error("the table has no rows")
        if self.options.decimal == "," and None in delimiters:
            raise self.error("decimal=',' is for CSV files only")
        self._places = self._places or Places(origins, [part.lines for part in parts])
        pa.default_memory_pool().release_unused()
        found = [
            Cells(
                [chunk for part in parts for chunk in part.columns[number]],
                self._places,
                column,
                self.names[column],
                role=f"{self.titles([column])} cell",
                is_csv=None not in delimiters,
                decimal=self.options.decimal,
                usual_decimal="," if delimiters == {";"} else ".",
                class_names=self._class_names(column),
            )
            for number, column in enumerate(columns)
        ]
        return dict(zip(columns, map_ahead(_shareable, map(_of_one_type, found)), strict=True))

    def holds_files(self, column: int) -> bool:
        """Whether the column is one for `stored`, as far as the first file tells."""
        first = self._parquet.get(0) or self._first
        if not isinstance(first, ParquetFormat):
            return False
        return first.file_leaf(*self._own_columns(first, [column])) is not None

    def is_from_the_hub(self, column: int) -> bool:
        """Whether its cells are `{"bytes", "path"}`, in Parquet."""
        first = self._parquet.get(0) or self._first
        if not isinstance(first, ParquetFormat):
            return False
        return first.path_leaf(*self._own_columns(first, [column])) is not None

    def stored(self, column: int) -> StoredColumn | None:
        """A Parquet column whose cells are whole files, and so are left where they lie."""

        def find(format: TableFormat) -> tuple[ParquetFormat, int]:
            (own,) = self._own_columns(format, [column])
            if not isinstance(format, ParquetFormat) or format.file_leaf(own) is None:
                problem = (
                    f"its column {self.titles([column])} must hold files, as in the first file"
                )
                raise format.file.error(None, problem)
            if format.file.is_copy:
                raise format.file.error(None, "its rows cannot be read one by one; unpack it")
            return format, own

        if column not in self._stored and self.holds_files(column):
            stored = StoredColumn(list(self._in_each_file(find)), self.places, self.base)
            self._stored[column] = stored if stored.has_bytes else None
        return self._stored.get(column)

    def format_of(self, file: IndexFile) -> TableFormat:
        return find_format(file, self.options, self._known_names, self.base)

    def forget_head(self) -> None:
        self.head, self._first = [], None

    def _add_member(self, wanted: Column) -> list[int]:
        """A new column for a name such as "objects.bbox", if its beginning names one."""
        parts = wanted.strip().split(".") if isinstance(wanted, str) else []
        names = self.names[: len(self.names) - len(self._members)]
        for count in range(len(parts) - 1, 0, -1) if self._may_have_members else ():
            if len(found := _named(names, ".".join(parts[:count]))) == 1:
                self._members[len(self.names)] = found[0], tuple(parts[count:])
                self.names.append(".".join(parts))
                self.head = [[*row, "?"] for row in self.head]
                return [len(self.names) - 1]
        return []

    def _in_each_file(self, function: Callable[[TableFormat], T]) -> Iterator[T]:
        def call(number: int) -> T:
            format = self._parquet.get(number) or (self._first if number == 0 else None)
            known = format.file if format else None
            with (known if isinstance(known, IndexFile) else self.files[number]).fetched() as file:
                if self._versions.setdefault(number, file.version()) != file.version():
                    raise file.error(None, "the file has changed since it was read; open it again")
                format = format or self.format_of(file)
                if isinstance(format, ParquetFormat) and not file.is_copy:
                    self._parquet[number] = format
                return function(format)

        if not self.files and self._first:
            return iter([function(self._first)])
        side_by_side = self._is_parquet and is_remote(self.files[0].uri)
        return map_ahead(call, range(len(self.files)), _REMOTE_FILES_AT_ONCE if side_by_side else 1)

    def _read_part(self, format: TableFormat, columns: Sequence[int]) -> Chunks:
        if not columns and not isinstance(format, ParquetFormat):
            columns = self.columns[:1]  # its rows can only be counted by reading them
        own = self._own_columns(format, columns)
        if isinstance(format, ParquetFormat) or self._members.keys().isdisjoint(columns):
            return format.read(own)
        distinct = list(dict.fromkeys(own))
        lines, read = format.read(distinct)
        found = []
        for column, number in zip(columns, own, strict=True):
            chunks, (_, path) = read[distinct.index(number)], self._members.get(column, (0, ()))
            if path:
                check_member(format.file, format.names[number], (c.type for c in chunks), path)
            found.append([member_of(chunk, path) for chunk in chunks])
        return Chunks(lines, found)

    def _own_columns(self, format: TableFormat, columns: Sequence[int]) -> Sequence[int]:
        """Only Parquet reads a member by itself. For other formats, this is its struct."""
        members = [self._members.get(column, (column, ())) for column in columns]
        own = self._in_own_order(format, [column for column, _ in members])
        if not isinstance(format, ParquetFormat):
            return own
        return [format.member(column, path) for column, (_, path) in zip(own, members, strict=True)]

    def _in_own_order(self, format: TableFormat, columns: Sequence[int]) -> Sequence[int]:
        """Each file may have the columns in an order of its own."""
        names = [name.strip() for name in format.names]
        if names == self.names[: len(self.names) - len(self._members)]:
            return columns
        found = [_named(names, self.names[column]) for column in columns]
        for column, matches in zip(columns, found, strict=True):
            if len(matches) != 1:
                problem = f"it must have one column {self.titles([column])}, as the first file does"
                raise format.file.error(None, f"{problem}, but its columns are {names}")
        return [matches[0] for matches in found]

    def _class_names(self, column: int) -> Sequence[str] | None:
        """If the files' names differ, then so does what their numbers mean."""
        first = None
        for _, format in sorted(self._parquet.items()):
            names = format.class_names(*self._own_columns(format, [column]))
            if first and names and names != first:
                problem = (
                    f"column {self.titles([column])} has other class names than in earlier files"
                )
                raise format.file.error(None, problem)
            first = first or names
        return first


def _named(names: Sequence[str], wanted: str) -> list[int]:
    exact = [i for i, name in enumerate(names) if name and name == wanted]
    return exact or [i for i, n in enumerate(names) if n and n.casefold() == wanted.casefold()]


def _shareable(cells: Cells) -> Cells:
    """As one array, a CSV's integers serve all the fields that use them without a copy."""
    return cells.joined() if cells.is_csv and cells.are_integers else cells


def _of_one_type(cells: Cells) -> Cells:
    """Files, and blocks of JSON, may differ in a column's type. Text holds what no other can."""
    kinds = {values_of(chunk).type for chunk in cells.chunks}
    if len(kinds) == 1:
        return cells
    # A block in which the column is missing has a type all the same.
    cells = cells.convert(lambda v: pa.nulls(len(v)) if v.null_count == len(v) else v)
    try:
        schemas = [pa.schema([("cells", values_of(chunk).type)]) for chunk in cells.chunks]
        (common,) = pa.unify_schemas(schemas, promote_options="permissive").types
        return cells.convert(lambda values: values.cast(common))  # it refuses to round
    except pa.ArrowException:
        return cells.text().convert(lambda text: text.cast(pa.large_string()))
