"""Fields for a label, for numbers, and for a cell as it is."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from asyncloader.fields.base import (
    ArrayValues,
    CellField,
    PlainValues,
    Values,
    checked_classes,
    checked_column,
)
from asyncloader.fields.classes import settled
from asyncloader.index import Cells, Rows
from asyncloader.index.columns import Column as ColumnName
from asyncloader.index.labels import narrowed, to_labels
from asyncloader.index.lists import holds_lists, is_list, to_matrix
from asyncloader.index.numbers import as_it_is, is_numeric, to_array, to_numbers
from asyncloader.index.strings import is_text


class Label(CellField):
    """A class's number: an integer as it is, or a name's position in `classes`.

    Args:
        column: The column's name or position.
        classes: The names in order; by default, the column's names, sorted. Pass `train.classes`
            for another split.
    """

    def __init__(self, column: ColumnName, classes: Iterable[Any] | None = None) -> None:
        super().__init__(checked_column(column))
        self.classes = checked_classes(classes)

    def convert(self, cells: Sequence[Cells]) -> Values:
        (column,) = cells
        if is_list(column.type) or (self.classes is None and holds_lists(column)):
            fix = "for several labels in a cell, use Tags, or add the Boxes that they belong to"
            raise column.error(0, f"{{cell}} is a list; {fix}")
        hint = "; for labels with gaps, use Numbers(..., fill=)"
        found = to_labels(column, self.classes, if_empty=hint)
        numbers, classes = settled(found, column) if self.classes is None else found
        if numbers.dtype.kind == "f":  # pandas writes 1.0 in a column that once had a gap
            problem = "{cell} is not a class's number; use Numbers, or pass classes="
            column.refuse_rows(~_fits(numbers, np.dtype(np.int64)), problem)
        labels = PlainValues(
            numbers.astype(np.int64) if numbers.dtype.kind == "f" else numbers, np.int64
        )
        labels.classes = classes
        return labels


class Numbers(CellField):
    """An array of numbers from the row.

    Args:
        columns: A list of columns, each of which gives one entry. A column that is not in a list
            gives a single number, or an array if its cells are lists.
        dtype: The array's type. A number that does not fit it raises.
        fill: The value for a cell that is empty or says `NA`, `NaN` or `NULL`. Without it, such a
            cell raises.
    """

    def __init__(
        self,
        columns: ColumnName | Iterable[ColumnName],
        dtype: DTypeLike = "float32",
        fill: float | None = None,
    ) -> None:
        super().__init__(columns)
        self.dtype = np.dtype(dtype)
        self.fill = fill
        if self.dtype.kind not in "biuf":
            raise ValueError(f"dtype must be one for numbers, not {self.dtype}")
        if fill is not None and not _fits(np.array([fill]), self.dtype).all():
            raise ValueError(f"fill={fill!r} does not fit dtype={self.dtype}")

    def convert(self, cells: Sequence[Cells]) -> Values:
        if not isinstance(self.source, list):
            (column,) = cells
            as_lists = holds_lists(column)
            return ArrayValues(
                to_matrix(column, self._numbers) if as_lists else self._numbers(column)
            )
        numbers = np.empty((len(cells[0]), len(cells)), self.dtype)
        for position, column in enumerate(cells):
            numbers[:, position] = self._numbers(column)
        return ArrayValues(numbers)

    def _numbers(self, cells: Cells) -> NDArray[Any]:
        cells = _truths_as_digits(cells)
        numbers = to_numbers(cells, self.fill, if_empty="; pass fill= for such cells")
        cells.refuse_rows(~_fits(numbers, self.dtype), f"{{cell}} does not fit dtype={self.dtype}")
        return numbers.astype(self.dtype, copy=False)


class Column(CellField):
    """The cell as it is, such as an id or a caption.

    A CSV column gives numbers only if no cell would lose a digit by that, so `007` stays text.

    Args:
        column: The column's name or position.
    """

    def __init__(self, column: ColumnName) -> None:
        super().__init__(checked_column(column))

    def convert(self, cells: Sequence[Cells]) -> Values:
        column = as_it_is(cells[0])
        if column.is_csv and column.are_integers:
            return PlainValues(narrowed(column), np.int64)
        if is_numeric(column.type):
            numbers = to_array(column)
            # As Python's integers, some of a batch's hashes would be int64 and some not.
            return ArrayValues(numbers) if numbers.dtype == np.uint64 else PlainValues(numbers)
        return _PythonValues(column.joined())


class _PythonValues(Values):
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def take(self, rows: Rows) -> Sequence[Any]:
        return self._cells.take(rows)


def _truths_as_digits(cells: Cells) -> Cells:
    """pandas and spreadsheets write booleans, such as those of `get_dummies`, as words."""

    def as_digits(text: pa.Array) -> pa.Array:
        ones = pc.replace_substring(pc.ascii_lower(text), "true", "1")
        return pc.replace_substring(ones, "false", "0")

    are_truths = cells.is_csv and is_text(cells.type) and cells.all_match("(?i)^(true|false)?$")
    return cells.convert(as_digits) if are_truths else cells


def _fits(numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.bool_]:
    """Floats may round, but not overflow. Other types must hold a number exactly."""
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype)
    return np.asarray(np.isinf(cast) == np.isinf(numbers) if dtype.kind == "f" else cast == numbers)
