"""A label column: whether it holds integers, other numbers or class names, and its values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.arrays import from_strings, to_numpy
from asyncloader.index.blocks import Coded, in_parallel
from asyncloader.index.source import IndexFile
from asyncloader.index.strings import as_text, is_empty, matching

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


class LabelColumn:
    def __init__(self, file: IndexFile, line_of: Callable[[int], int], *, quoted: bool) -> None:
        self._quoted = quoted
        self._file = file
        self._line_of = line_of
        self._parts: list[Coded] = []

    def add(self, part: Coded) -> None:
        self._parts.append(part)
        if _is_missing(part.distinct).any():
            self._refuse(_is_missing, "is empty (label_column=[] loads without labels)")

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
        return all(in_parallel(lambda part: matching(part.distinct, pattern).all(), self._parts))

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
        names = from_strings([str(name) for name in classes])
        if len(names.unique()) != len(names):
            raise ValueError("classes holds a name more than once")
        if pc.is_in(self._distinct(), names).false_count:
            shown = ", ".join(map(repr, names[:5].to_pylist())) + ", ..." * (len(names) > 5)
            problem = f"is not in classes=[{shown}]"
            self._refuse(lambda text: ~to_numpy(pc.is_in(text, names)), problem)
        return self._expand(lambda text: pc.index_in(text, names))

    def _distinct(self) -> pa.Array:
        return pa.chunked_array([part.distinct for part in self._parts]).unique()

    def _expand(self, convert: Callable[[pa.Array], pa.Array]) -> NDArray[Any]:
        """Every row's value, in the smallest type that holds them all."""

        def table_of(part: Coded) -> NDArray[Any]:
            return to_numpy(convert(part.distinct))

        dtype = table_of(self._parts[0]).dtype
        if dtype.kind == "i":
            tables = map(table_of, self._parts)
            largest = max(max(int(table.max()), -int(table.min())) for table in tables)
            dtype = np.min_scalar_type(-min(largest + 1, 1 << 63))
        values = np.empty(sum(len(part.codes) for part in self._parts), dtype)
        row = 0
        for block in in_parallel(lambda part: table_of(part).take(part.codes), self._parts):
            values[row : row + len(block)] = block
            row += len(block)
        self._parts.clear()
        return values

    def _refuse(self, find: Callable[[pa.Array], NDArray[np.bool_]], problem: str) -> None:
        first_row = 0
        for distinct, codes in self._parts:
            if (faulty := find(distinct)).any():
                row = int(faulty[codes].argmax())
                label = distinct[int(codes[row])].as_py()
                shown = f"{label[:80]!r} " if label and isinstance(label, str) else ""
                raise self._file.error(
                    self._line_of(first_row + row), f"the label {shown}{problem}"
                )
            first_row += len(codes)


def _is_missing(labels: pa.Array) -> NDArray[np.bool_]:
    is_text = pa.types.is_string(labels.type)
    return is_empty(labels) if is_text else to_numpy(labels.is_null(nan_is_null=True))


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
