"""From a table to an `Index` of paths and labels."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.index.advice import advising, for_labels, for_paths
from asyncloader.index.arrays import from_numpy
from asyncloader.index.cells import Cells
from asyncloader.index.columns import Column, looks_like_file
from asyncloader.index.guessing import guess_label, guess_path, refuse_running_number
from asyncloader.index.index import Index
from asyncloader.index.labels import Labels, to_labels
from asyncloader.index.numbers import numbers_or_text, parse_numbers, refuse_past_float, to_numbers
from asyncloader.index.paths import index_of
from asyncloader.index.source import TextOptions
from asyncloader.index.table import Table, TableSource, open_table
from asyncloader.index.templates import Template, names_in
from asyncloader.storage import Reader
from asyncloader.storage.uris import Location

Classes = Sequence[Any] | Mapping[Column, Sequence[Any]]


def read_index(
    source: TableSource,
    base: Location | None = None,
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
    if isinstance(classes, str | set | frozenset):
        raise TypeError(f"classes must be a list of names, not a {type(classes).__name__}")
    options = TextOptions(header, skip_rows, delimiter, decimal, encoding)
    several = isinstance(label_column, Iterable) and not isinstance(label_column, str)
    wanted = _label_columns(label_column)
    known = [n for given in (path_column, frame_count_column, *wanted) for n in names_in(given)]
    with open_table(source, base, reader=reader, options=options, known_names=known) as table:
        labels = [table.find(label, "label_column") for label in wanted]
        counts = [] if frame_count_column is None else [frame_count_column]
        taken = [table.find(count, "frame_count_column") for count in counts]
        if path_column is None:
            path_column = table.columns.index(guess_path(table, labels + taken))
        template = Template(table, path_column, "path_column")
        only_paths = template.columns if template.is_one_column else []
        if set(only_paths) & set(labels):
            raise table.error(f"column {table.titles(only_paths)} cannot be both path and label")
        if label_column is None:
            labels = guess_label(table, template.columns, taken + only_paths)
        stored = table.stored(only_paths[0]) if only_paths else None
        stored = None if stored and stored.seems_to_be_text() else stored
        cells = table.read([*([] if stored else template.columns), *labels, *taken])

    if stored:
        index = Index.of_stored(table, stored)
    else:
        with advising(lambda: for_paths(table, cells[template.columns[0]])):
            index = index_of(table, template, cells)
    _refuse_total(index)
    if taken:
        index.frame_counts = _frame_counts(cells[taken[0]])
    if several and labels:
        index.labels, index.classes = _stacked(table, [cells[i] for i in labels], wanted, classes)
    elif labels:
        if isinstance(classes, Mapping):
            raise TypeError("classes must be a list of names for one label column, not a mapping")
        index.labels, index.classes = _labels(table, cells[labels[0]], classes)
        if label_column is None and index.classes is None:
            refuse_running_number(table, min(template.columns), labels[0], index.labels)
    else:
        index.classes = classes
    return index


def _label_columns(given: Column | Iterable[Column] | None) -> list[Column]:
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        return [given]
    return [] if given is None else list(given)


def _labels(table: Table, cells: Cells, classes: Sequence[Any] | None) -> Labels:
    hint = " (label_column=[] loads without labels)"
    with advising(lambda: for_labels(table, cells)):
        return to_labels(replace(cells, role="label"), classes, if_empty=hint)


def _stacked(
    table: Table, columns: Sequence[Cells], keys: Sequence[Column], classes: Classes | None
) -> tuple[NDArray[Any], dict[Column, list[Any]] | None]:
    given = [classes.get(key) if isinstance(classes, Mapping) else classes for key in keys]
    found = [_labels(table, *pair) for pair in zip(columns, given, strict=True)]
    dtype = np.result_type(*(values for values, _ in found))
    for cells, (values, _) in zip(columns, found, strict=True):
        if dtype.kind == "f" and values.dtype == np.int64:
            integers = replace(cells, chunks=[from_numpy(values)], role="label")
            refuse_past_float(integers, "in one array with the floats of another label column")
    by_column = {key: names for key, (_, names) in zip(keys, found, strict=True) if names}
    return np.stack([values for values, _ in found], axis=1, dtype=dtype), by_column or None


def _frame_counts(cells: Cells) -> NDArray[Any]:
    cells = numbers_or_text(cells)
    if parse_numbers(cells) is None or (counts := to_numbers(cells)).dtype.kind != "i":
        raise cells.places.files[0].error(None, "frame_count_column must hold whole numbers")
    return counts


def _refuse_total(index: Index) -> None:
    first, last = index.names(index.rows([0, -1]))
    if looks_like_file(first) and re.fullmatch(r"(?i)(grand )?(total|sum|count|average):?", last):
        assert index.places
        raise index.places.error(len(index) - 1, f"the row {last!r} names no file; delete it")
