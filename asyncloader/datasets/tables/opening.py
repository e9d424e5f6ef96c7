"""From a table and the fields that are declared for it to a dataset's contents."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.datasets.tables.contents import Contents, FieldFiles
from asyncloader.datasets.tables.files import files_in
from asyncloader.datasets.tables.stored_files import StoredFiles
from asyncloader.fields import Boxes, Field, Label, Tags, Video
from asyncloader.fields.base import CellField, Values
from asyncloader.fields.boxes import BoxValues
from asyncloader.index import (
    Cells,
    IndexFileError,
    Rows,
    Table,
    TableSource,
    TextOptions,
    open_table,
)
from asyncloader.index.columns import Column
from asyncloader.index.groups import Groups
from asyncloader.index.lists import holds_lists, split_cells
from asyncloader.index.numbers import to_numbers
from asyncloader.index.stored import StoredColumn
from asyncloader.index.templates import Template, names_in
from asyncloader.storage import Reader
from asyncloader.storage.uris import Location


def read_contents(
    source: TableSource,
    fields: Mapping[Any, Field],
    root: Location | None,
    group_by: Column | None,
    reader: Reader,
    options: TextOptions,
) -> Contents:
    """Read the columns that the fields use, in one pass. It blocks."""
    mentioned = [group_by, *(column for field in fields.values() for column in _mentioned(field))]
    known = [name for column in mentioned for name in names_in(column)]
    with open_table(
        source, root, reader=reader.uncached(), options=options, known_names=known
    ) as table:
        grouping = None if group_by is None else _grouping(table, group_by)
        uses = {}
        for key, field in fields.items():
            with _naming(key):
                uses[key] = _Use(table, field)
        wanted = [column for use in uses.values() for column in use.columns]
        cells = table.read(wanted if grouping is None else [*wanted, grouping])

    groups = None if grouping is None else Groups(cells[grouping])
    of_cells = {key: use for key, use in uses.items() if use.template is None}
    data: dict[Any, Any] = (
        _row_values(of_cells, cells) if groups is None else _grouped_values(of_cells, cells, groups)
    )
    for key, use in uses.items():
        if use.template:
            with _naming(key):
                own = {c: groups.shared(cells[c]) if groups else cells[c] for c in use.columns}
                files = (
                    StoredFiles(use.stored, reader, groups.firsts if groups else None)
                    if use.stored
                    else files_in(table, use.template, own, reader)
                )
                if groups and use.stored:
                    groups.check_shared(use.stored)
                data[key] = FieldFiles(files, use.spans(own))
    size = len(table) if groups is None else len(groups)
    places = table.places if groups is None else table.places.of_rows(groups.firsts)
    return Contents(size, fields, {key: data[key] for key in fields}, places, table, grouping)


def _grouping(table: Table, group_by: Column) -> int:
    column = table.find(group_by, "group_by")
    if (stored := table.stored(column)) and not stored.seems_to_be_text():
        paths = f", or {table.names[column] + '.path'!r}" * table.is_from_the_hub(column)
        raise table.error(f"group_by={group_by!r} holds files; name a column of ids{paths}")
    return column


class _Use:
    """The columns that one field uses, by their numbers in a table."""

    def __init__(self, table: Table, field: Field) -> None:
        self.field: Any = field
        self.template: Template | None = None
        self.stored: StoredColumn | None = None
        self._times: dict[int, int] = {}
        if isinstance(field, CellField):
            self.columns = [table.find(column, "column") for column in field.columns]
            return
        self.template = Template(table, field.source, "source")
        for side, name in enumerate(("start", "end") if isinstance(field, Video) else ()):
            if (column := getattr(field, name)) is not None:
                self._times[side] = table.find(column, name)
        read = self.template.columns
        if self.template.is_one_column and (stored := table.stored(read[0])):
            self.stored, read = stored, []
        self.columns = [*read, *self._times.values()]

    def spans(self, cells: Mapping[int, Cells]) -> NDArray[np.float64] | None:
        if not self._times:
            return None
        spans = np.full((len(cells[self.columns[0]]), 2), np.nan)
        for side, column in self._times.items():
            spans[:, side] = to_numbers(cells[column], fill=np.nan)
        return spans


def _mentioned(field: Field) -> Sequence[Column | None]:
    if isinstance(field, CellField):
        return field.columns
    return [field.source, field.start, field.end] if isinstance(field, Video) else [field.source]


def _values(uses: Mapping[Any, _Use], cells: Mapping[int, Cells]) -> dict[Any, Values]:
    values = {}
    for key, use in uses.items():
        with _naming(key):
            values[key] = use.field.convert([cells[column] for column in use.columns])
    return values


def _row_values(uses: Mapping[Any, _Use], cells: Mapping[int, Cells]) -> dict[Any, Values]:
    """Beside lists of boxes, lists that are as long in every row have an entry for each box."""
    values = _values({k: use for k, use in uses.items() if isinstance(use.field, Boxes)}, cells)
    listed = [v.starts for v in values.values() if isinstance(v, BoxValues) and v.are_listed]
    for key, use in uses.items() if listed else ():
        column = cells[use.columns[0]]
        if isinstance(use.field, Boxes | Tags) or len(use.columns) > 1 or not holds_lists(column):
            continue
        with _naming(key):
            items, starts = split_cells(column, " ")
            if any(np.array_equal(starts, of_boxes) for of_boxes in listed):
                values[key] = _Grouped(use.field.convert([items]), np.arange(len(items)), starts)
            elif isinstance(use.field, Label):
                differ = np.diff(starts) != np.diff(listed[0])
                column.refuse_rows(differ, "{cell} does not hold one label for each box")
    return values | _values({key: use for key, use in uses.items() if key not in values}, cells)


def _grouped_values(
    uses: Mapping[Any, _Use], cells: Mapping[int, Cells], groups: Groups
) -> dict[Any, Values]:
    """A row without a box only says that its image exists, so it has no entry in any field."""
    values = _values({k: use for k, use in uses.items() if isinstance(use.field, Boxes)}, cells)
    counts = {key: np.diff(v.starts) for key, v in values.items() if isinstance(v, BoxValues)}
    has_box = np.logical_or.reduce(list(counts.values())) if counts else np.True_
    for key, own in counts.items():
        problem = (
            "the row has a box in another field but none in this one, so a sample's boxes would "
            "not line up with its labels; give each box a row of its own, or use Numbers with fill="
        )
        with _naming(key):
            column = cells[uses[key].columns[0]]
            column.refuse_rows(own > 1, "{cell} holds several boxes, so leave out group_by=")
            column.refuse_rows(own != has_box, problem)
    owners = groups.of_rows
    if not has_box.all():
        kept = np.flatnonzero(has_box)
        used = {column for use in uses.values() for column in use.columns}
        cells, owners, values = {c: cells[c].select(kept) for c in used}, owners[kept], {}
    values |= _values({key: use for key, use in uses.items() if key not in values}, cells)
    order = owners.argsort(kind="stable")
    starts = np.concatenate([[0], np.bincount(owners, minlength=len(groups)).cumsum()])
    return {key: _Grouped(of_rows, order, starts) for key, of_rows in values.items()}


class _Grouped(Values):
    """Sample `i` has the rows `order[starts[i] : starts[i + 1]]`."""

    for_each_box = True

    def __init__(self, of_rows: Values, order: Rows, starts: Rows) -> None:
        self._of_rows = of_rows
        self._order = order
        self._starts = starts
        self.classes = of_rows.classes

    def take(self, rows: Rows) -> Sequence[Any]:
        bounds = zip(self._starts[rows].tolist(), self._starts[rows + 1].tolist(), strict=True)
        return [self._of_rows.together(self._order[start:stop]) for start, stop in bounds]


@contextlib.contextmanager
def _naming(key: Any) -> Iterator[None]:
    try:
        yield
    except IndexFileError as error:
        raise IndexFileError(f"{error} (in the field {key!r})") from None
