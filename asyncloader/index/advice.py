"""Endings for the errors of an index that a `TableDataset` could read, which show its field."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence

from asyncloader.index.cells import Cells
from asyncloader.index.columns import Column
from asyncloader.index.lists import holds_lists
from asyncloader.index.numbers import ANY_NUMBER
from asyncloader.index.source import IndexFileError
from asyncloader.index.strings import is_empty
from asyncloader.index.table import Table

_BOX_SIDE = re.compile(
    r"(?i)(b?box[\W_]?)?([xy][\W_]?(min|max|[012]|c|center)?|c[xy]|[wh]|width|height"
    r"|left|top|right|bottom)"
)


def use_field(purpose: str, kind: str, columns: Column | list[Column], more: str = "") -> str:
    return f"; {purpose}, use TableDataset with fields.{kind}({columns!r}{more})"


def name_of(table: Table, column: int) -> Column:
    return table.names[column] or table.columns.index(column)


@contextlib.contextmanager
def advising(advice: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except IndexFileError as error:
        raise IndexFileError(f"{error}{advice()}") from None


def for_columns(table: Table, columns: Sequence[int]) -> str:
    """For several columns of which none is plainly the label."""
    sides = [name_of(table, i) for i in columns if _BOX_SIDE.fullmatch(table.names[i])]
    if len(sides) >= 4:  # the others are the image's own width and height
        corners = [name for name in sides if str(name).lower() not in ("width", "height")]
        return use_field("for boxes", "Boxes", (corners if len(corners) >= 4 else sides)[:4])
    return use_field("to get any column as it is", "Column", name_of(table, columns[0]))


def for_labels(table: Table, cells: Cells) -> str:
    name = name_of(table, cells.column)
    if holds_lists(cells):
        return use_field("for several labels in a cell", "Tags", name)
    with contextlib.suppress(IndexFileError):
        text = cells.text()
        for mark in " ,;|":
            if text.any_match(rf"\d[{mark}] ?\d") and text.all_match(rf"^[\d {mark}]*$"):
                separator = "" if mark == " " else f", separator={mark!r}"
                return use_field("for several labels in a cell", "Tags", name, separator)
        if text.find(is_empty) is not None:
            if text.all_match(f"^$|{ANY_NUMBER}"):
                return use_field("to fill such gaps", "Numbers", [name], ", fill=0")
            return use_field("if a row may have no label", "Tags", name)
    return use_field("to get the cells as they are", "Column", name)


def for_paths(table: Table, cells: Cells) -> str:
    if "binary" not in str(cells.type):
        return ""
    return use_field("for cells that hold their files", "Image", name_of(table, cells.column))
