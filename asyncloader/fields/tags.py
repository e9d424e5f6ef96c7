"""The field for several labels in one cell."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from asyncloader.fields.base import CellField, Values, checked_classes, checked_column
from asyncloader.fields.classes import settled
from asyncloader.index import Cells, Rows
from asyncloader.index.columns import Column
from asyncloader.index.labels import refuse_spoilt_numbers, to_classes, to_labels
from asyncloader.index.lists import holds_lists, items_of, split_cells
from asyncloader.index.numbers import to_numbers
from asyncloader.index.strings import matching

_NUMBER = r"^(0|[1-9]\d*)(\.0)?$"
_SIGNED_NUMBER = r"^-?\d+(\.0)?$"
_LARGEST_NUMBER = 100_000
_SEPARATORS = ",;|"


class Tags(CellField):
    """Several labels in one cell, as a float32 vector with 1 for each of them and 0 elsewhere.

    Args:
        column: The column's name or position.
        separator: The text between two tags.
        classes: The tags in the vector's order. By default they are the Hub's class names, if the
            file has them. Otherwise names are sorted, and whole numbers are their own positions.
    """

    def __init__(
        self, column: Column, separator: str = " ", classes: Iterable[Any] | None = None
    ) -> None:
        super().__init__(checked_column(column))
        if not isinstance(separator, str) or not separator:
            raise ValueError(f"separator must be the text between two tags, not {separator!r}")
        self.separator = separator
        self.classes = checked_classes(classes)

    def convert(self, cells: Sequence[Cells]) -> Values:
        tags, starts = split_cells(cells[0], self.separator)
        _refuse_vectors(cells[0], tags.text(), starts)
        if tags.class_names and pa.types.is_integer(tags.type) and len(tags):
            numbers, classes = to_labels(tags, self.classes)
            if (numbers < 0).any():  # the Hub's mark for no label
                raise tags.error(int(numbers.argmin()), "{cell} is no tag; leave it out")
            return _TagValues(numbers, classes, starts)
        if tags.class_names and not len(tags):
            return _TagValues(np.empty(0, np.int32), self.classes or list(tags.class_names), starts)
        tags = tags.text()
        if self.classes is not None:
            return _TagValues(*to_classes(tags, self.classes), starts)
        if not len(tags):
            raise cells[0].error(0, "no row has a tag; pass classes=")
        if tags.all_match(_NUMBER):
            numbers = to_numbers(tags)
            problem = "{cell} is too large to be a place among the classes; pass classes="
            tags.refuse_rows(numbers > _LARGEST_NUMBER, problem)
            return _TagValues(numbers.astype(np.int32), list(range(int(numbers.max()) + 1)), starts)
        if not (holds_lists(cells[0]) or self._splits_for_sure(starts)):
            for mark in _SEPARATORS.replace(self.separator.strip(), ""):
                fix = f"pass separator={mark!r}, or classes= if it is one tag"
                holds_mark = functools.partial(matching, pattern=f"[{mark}]")
                tags.refuse(holds_mark, f"{{cell}} holds {mark!r}; {fix}")
        if tags.all_match(_SIGNED_NUMBER):
            problem = "{cell} is no place among the classes; leave it out, or pass classes="
            tags.refuse(functools.partial(matching, pattern="^-"), problem)
        refuse_spoilt_numbers(tags, tags.distinct())
        return _TagValues(*settled(to_classes(tags), tags), starts)

    def _splits_for_sure(self, starts: NDArray[Any]) -> bool:
        """Spaces also follow commas, and stand inside names."""
        return self.separator != " " and bool(np.diff(starts).max() > 1)


def _refuse_vectors(cells: Cells, tags: Cells, starts: NDArray[Any]) -> None:
    """`[0, 1, 0]` would mark the classes 0 and 1. Two tags cannot fill three places."""
    counts = np.diff(starts)
    if len(counts) and counts.min() == counts.max() > 1 and tags.all_match(r"^[01](\.0?)?$"):
        marks = to_numbers(tags).reshape(len(counts), -1)
        problem = "{cell} has a 0 or a 1 for each class, rather than tags; use Numbers"
        cells.refuse_rows((marks[:, 0] == marks[:, 1]) | (counts > 2), problem)


class _TagValues(Values):
    def __init__(self, numbers: NDArray[Any], classes: Any, starts: NDArray[Any]) -> None:
        self._numbers = numbers
        self._starts = starts
        self.classes = classes

    def take(self, rows: Rows) -> Sequence[Any]:
        return list(self.together(rows))

    def together(self, rows: Rows) -> NDArray[np.float32]:
        counts, places = self._starts[rows + 1] - self._starts[rows], items_of(self._starts, rows)
        marks = np.zeros((len(rows), len(self.classes)), np.float32)
        marks[np.repeat(np.arange(len(rows)), counts), self._numbers[places]] = 1
        return marks
