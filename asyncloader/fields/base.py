"""A field declares one value of a sample: a file to read, or cells to convert."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asyncloader.index import Cells, Rows
from asyncloader.index.columns import Column
from asyncloader.runtime.steps import Step
from asyncloader.storage import redact

FileKind = Literal["image", "mask"]

Frame = Literal["stored", "upright"]
"""What an annotation was drawn on: a photo's pixels as its file stores them, or after its turn."""


class Field:
    """The base class for a kind of file that has no field yet.

    Subclass it and define `decode`, which may be async.

    Args:
        source: The column that names or holds the file, by name or position, or a template such as
            `"{class}/{id}.wav"`.
    """

    kind: FileKind | None = None
    """What the transforms take the value for. They pass it through by default."""

    frame: Frame | None = None
    """For a mask, whether it was drawn before or after its photo's EXIF turn."""

    def __init__(self, source: Column) -> None:
        self.source: Any = checked_column(source)

    def decode(self, data: bytes) -> Any:
        """The sample's value, from the file's bytes. It is called on several threads at once."""
        return data

    def __repr__(self) -> str:
        source = redact(self.source) if isinstance(self.source, str) else self.source
        return f"{type(self).__name__}({source!r})"


class Values(ABC):
    """A field's value for each row of one table."""

    classes: Any = None

    for_each_box = False
    """A value has an entry for each of its sample's boxes, and loses it with that box."""

    steps: tuple[Step, ...] = ()
    """What is left to do to a value from `take`, if that is too slow for a look-up."""

    @abstractmethod
    def take(self, rows: Rows) -> Sequence[Any]:
        """A value for each row, which the caller may change."""

    def together(self, rows: Rows) -> Any:
        """The value of a sample that is made of several rows."""
        return self.take(rows)


class CellField(Field, ABC):
    """A value that is written in the table itself."""

    def __init__(self, columns: Column | Iterable[Column]) -> None:
        several = isinstance(columns, Iterable) and not isinstance(columns, str)
        self.source = _checked_columns(columns) if several else checked_column(columns)

    @property
    def columns(self) -> list[Column]:
        return self.source if isinstance(self.source, list) else [self.source]

    @abstractmethod
    def convert(self, cells: Sequence[Cells]) -> Values:
        """From the cells of `columns`. A fault raises, and names its line."""


class ArrayValues(Values):
    """The rows of an array, which may be held in a smaller type than the `dtype` of samples."""

    def __init__(self, array: NDArray[Any], dtype: DTypeLike | None = None) -> None:
        self._array = array
        self._dtype = array.dtype if dtype is None else dtype

    def take(self, rows: Rows) -> Sequence[Any]:
        return list(self.together(rows))

    def together(self, rows: Rows) -> NDArray[Any]:
        return self._array[rows].astype(self._dtype, copy=False)


class PlainValues(ArrayValues):
    """A single row's value is one of Python's own, rather than numpy's."""

    def take(self, rows: Rows) -> Sequence[Any]:
        numbers: list[Any] = self._array[rows].tolist()
        return numbers


def checked_column(column: Any) -> Column:
    if isinstance(column, bool) or not isinstance(column, str | int | np.integer):
        raise TypeError(f"a field takes a column's name or position, not a {type(column).__name__}")
    return str(column) if isinstance(column, str) else int(column)


def checked_classes(classes: Iterable[Any] | None) -> list[Any] | None:
    if isinstance(classes, str | set | frozenset):  # a set would renumber them from run to run
        raise TypeError(f"classes must be a list of names, not a {type(classes).__name__}")
    return None if classes is None else list(classes)


def checked_frame(frame: Frame | None) -> Frame | None:
    if frame not in (None, "stored", "upright"):
        raise ValueError(f'frame must be "stored" or "upright", not {frame!r}')
    return frame


def _checked_columns(columns: Any) -> list[Column]:
    if isinstance(columns, set | frozenset):
        raise TypeError("columns must be a list, since a set has no order")
    if not (checked := list(map(checked_column, columns))):
        raise ValueError("the list of columns is empty")
    return checked
