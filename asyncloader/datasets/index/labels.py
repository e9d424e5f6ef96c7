"""A label column: whether it holds integers, other numbers or class names, and its values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.datasets.index.source import IndexFile, Lines
from asyncloader.datasets.index.strings import as_text, is_empty, matching

# A leading zero makes a name of a number, and so does a length that int64 may not hold.
_WHOLE = r"(0|[1-9]\d{0,17})"
_MINUS = "\u2212"  # as spreadsheets write it in some languages
_INTEGER = f"^[-+{_MINUS}]?{_WHOLE}$"
_NUMBER = {
    mark: rf"^[-+{_MINUS}]?"
    rf"(({_WHOLE}|[1-9]\d{{0,2}}([{group} '\xa0\x{{202f}}]\d{{3}})+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, group in (".,", ",.")
}
_WITH_UNIT = r"^[-+]?(\p{Sc}\pZ?[-+]?[\d.,]+|[\d.,]+\pZ?[%\p{Sc}])$"
_MISSING = r"(?i)^(#?n/?a|nan|null|none|[-+]?inf|-+|\?|#[a-z/0]+[!?])$"
_NAMES_HINT = "if the labels are names, pass them as classes="


class Labels(NamedTuple):
    values: NDArray[Any]
    classes: list[Any] | None


class _Part(NamedTuple):
    """A block's labels. Holding each distinct one once saves both memory and parsing."""

    first_row: int
    distinct: pa.Array
    codes: NDArray[Any]


class LabelColumn:
    def __init__(self, file: IndexFile, line_of: Callable[[int], int], *, quoted: bool) -> None:
        self._quoted = quoted
        self._file = file
        self._line_of = line_of
        self._parts: list[_Part] = []
        self._rows = 0

    def add(self, lines: Lines, cells: pa.Array) -> None:
        if pa.types.is_boolean(cells.type):
            cells = cells.cast(pa.int8())
        elif pa.types.is_uint64(cells.type):  # may not fit int64
            cells = as_text(cells)
        if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
            cells = as_text(cells)
            empty = is_empty(cells)
        else:
            empty = cells.is_null(nan_is_null=True).to_numpy(False)
        if empty.any():
            raise self._file.error(
                lines[empty.argmax()], "the label is empty (label_column=[] loads without labels)"
            )
        encoded = cells.dictionary_encode()
        codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
        self._parts.append(_Part(self._rows, encoded.dictionary, codes))
        self._rows += len(cells)

    def finish(self, classes: Sequence[Any] | None, decimal: str | None, usual: str) -> Labels:
        """`usual` is the decimal mark that goes with the file's delimiter."""
        types = {part.distinct.type for part in self._parts}
        if classes is None and pa.string() not in types:
            kind = pa.int64() if all(map(pa.types.is_integer, types)) else pa.float64()
            return Labels(self._expand(lambda distinct: distinct.cast(kind)), None)
        self._parts = [part._replace(distinct=as_text(part.distinct)) for part in self._parts]
        if classes is None:
            if self._all_match(_INTEGER):
                return Labels(self._expand(_to_integers), None)
            marks = [decimal] if decimal else [usual, *set(".,") - {usual}]
            for mark in marks:
                if self._all_match(_NUMBER[mark]):
                    if not decimal:
                        self._check_mark(mark, usual)
                    return Labels(self._expand(lambda text: _to_floats(text, mark)), None)  # noqa: B023
            classes = self._find_classes(marks)
        return Labels(self._number_classes(classes), list(classes))

    def _all_match(self, pattern: str) -> bool:
        return all(matching(part.distinct, pattern).all() for part in self._parts)

    def _check_mark(self, mark: str, usual: str) -> None:
        """A mark that is unusual for the file must not also be readable as one of thousands."""
        thousands = rf"^[-+{_MINUS}]?[1-9]\d{{0,2}}[{',' if mark == '.' else '.'}]\d{{3}}$"
        if mark == usual and self._all_match(f"{_INTEGER}|{thousands}"):
            problem = "may be a fraction or thousands; pass decimal='.' or decimal=','"
            self._refuse(lambda text: matching(text, thousands), problem)

    def _find_classes(self, marks: Sequence[str]) -> list[str]:
        names = self._distinct()
        number = "|".join(_NUMBER.values())
        numeric = matching(names, number)
        fractions = numeric & ~matching(names, _INTEGER)
        mistyped = ~numeric & matching(names, r"\pN") & ~matching(names, r"^\d+$")
        if numeric.all():
            problem = f"is not a number with the decimal mark {marks[0]!r}; {_NAMES_HINT}"
            self._refuse(lambda text: ~matching(text, _NUMBER[marks[0]]), problem)
        if (numeric | matching(names, _WITH_UNIT)).all():
            problem = f"is a number with a unit; save plain numbers or, {_NAMES_HINT}"
            self._refuse(lambda text: matching(text, _WITH_UNIT), problem)
        gaps = numeric.any() and (numeric | matching(names, _MISSING)).all()
        if gaps or ((fractions | mistyped).any() and numeric.mean() > 0.5):
            problem = f"stands among numbers; correct it or, {_NAMES_HINT}"
            self._refuse(lambda text: ~matching(text, number), problem)
        if self._quoted:
            problem = "holds a line break; is a quote not closed?"
            self._refuse(lambda text: matching(text, "\n"), problem)
        return sorted(names.to_pylist())

    def _number_classes(self, classes: Sequence[Any]) -> NDArray[Any]:
        numbers = {str(name): number for number, name in enumerate(classes)}
        if len(numbers) != len(classes):
            raise ValueError("classes holds a name more than once")
        if not numbers.keys() >= set(self._distinct().to_pylist()):
            shown = ", ".join(map(repr, list(numbers)[:5])) + ", ..." * (len(numbers) > 5)
            self._refuse(
                lambda text: np.array([name not in numbers for name in text.to_pylist()]),
                f"is not in classes=[{shown}]",
            )
        return self._expand(lambda text: pa.array([numbers[name] for name in text.to_numpy(False)]))

    def _distinct(self) -> pa.Array:
        return pa.chunked_array([part.distinct for part in self._parts]).unique()

    def _expand(self, convert: Callable[[pa.Array], pa.Array]) -> NDArray[Any]:
        """Every row's value, in the smallest type that holds them all."""
        dtype = convert(self._parts[0].distinct).to_numpy().dtype
        if dtype.kind == "i":
            tables = (convert(part.distinct).to_numpy() for part in self._parts)
            largest = max(max(int(table.max()), -int(table.min())) for table in tables)
            dtype = np.min_scalar_type(-min(largest + 1, 1 << 63))
        values = np.empty(self._rows, dtype)
        for first_row, distinct, codes in self._parts:
            values[first_row : first_row + len(codes)] = convert(distinct).to_numpy()[codes]
        self._parts.clear()
        return values

    def _refuse(self, find: Callable[[pa.Array], NDArray[np.bool_]], problem: str) -> None:
        for first_row, distinct, codes in self._parts:
            if (faulty := find(distinct)).any():
                row = int(faulty[codes].argmax())
                label = distinct[int(codes[row])].as_py()[:80]
                raise self._file.error(
                    self._line_of(first_row + row), f"the label {label!r} {problem}"
                )


def _to_integers(text: pa.Array) -> pa.Array:
    return pc.ascii_ltrim(pc.replace_substring(text, _MINUS, "-"), "+").cast(pa.int64())


def _to_floats(text: pa.Array, mark: str) -> pa.Array:
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.replace_substring(text, _MINUS, "-")
        return pc.replace_substring_regex(text, r"[^-+.eE\d]", "").cast(pa.float64())
