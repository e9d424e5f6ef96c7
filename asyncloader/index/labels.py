"""A label column: whether it holds integers, other numbers or class names, and its values."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.arrays import from_numpy, to_numpy
from asyncloader.index.blocks import Coded, in_parallel
from asyncloader.index.source import IndexFile
from asyncloader.index.strings import as_text, is_empty, matching

EXACT_IN_FLOAT = 2**53

_WHOLE = r"(0|[1-9]\d*)"  # a leading zero makes a name of a number
_MINUS = "\u2212"  # as spreadsheets write it in some languages
_INTEGER = f"^[-+{_MINUS}]?{_WHOLE}$"
_NUMBER = {
    mark: rf"^[-+{_MINUS}]?"
    rf"(({_WHOLE}|[1-9]\d{{0,2}}([{group} '\xa0\x{{202f}}]\d{{3}})+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, group in (".,", ",.")
}
# `147 616` and `3,10` may be lists and `1e3` an id, unless another cell can only be a fraction.
_DOUBTFUL = r"[ ,.]|\d[eE]\d"
_FRACTION = {".": r"\.|[eE][-+]", ",": r",|[eE][-+]"}
_FRACTION_AMONG_COMMAS = r"\..*,|,0\d|[eE][-+]"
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
                try:
                    return Labels(self._expand(_to_integers), None)
                except pa.ArrowInvalid:
                    self._refuse(_is_past_int64, f"does not fit in 64 bits; {_NAMES_HINT}")
                    raise
            marks = [decimal] if decimal else [usual, *set(".,") - {usual}]
            for mark in marks:
                if self._all_match(_NUMBER[mark]):
                    if not decimal:
                        self._refuse_doubtful(mark, usual)
                    return Labels(self._floats(mark), None)
            classes = self._find_classes(marks)
        return Labels(self._number_classes(classes), list(classes))

    def _all_match(self, pattern: str) -> bool:
        return all(in_parallel(lambda part: matching(part.distinct, pattern).all(), self._parts))

    def _refuse_doubtful(self, mark: str, usual: str) -> None:
        fraction = _FRACTION_AMONG_COMMAS if mark == "," != usual else _FRACTION[mark]
        if not any(matching(part.distinct, fraction).any() for part in self._parts):
            fix = "pass decimal='.' or decimal=','" if self._quoted else "save it as a number"
            problem = f"has more than one reading; if it is one number, {fix}; {_NAMES_HINT}"
            self._refuse(lambda text: matching(text, _DOUBTFUL), problem)

    def _floats(self, mark: str) -> NDArray[Any]:
        def is_rounded(text: pa.Array) -> Any:
            sizes = np.abs(to_numpy(_to_floats(text, mark)))
            return np.where(matching(text, "[eE]"), np.isinf(sizes), sizes >= EXACT_IN_FLOAT)

        self._refuse(is_rounded, f"would lose digits in a column of floats; {_NAMES_HINT}")
        return self._expand(lambda text: _to_floats(text, mark))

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
        # A name keeps its spelling, and so its place in the order, unless it has several.
        spellings: dict[str, str] = {}
        for name in names.to_pylist():
            composed = _composed(name)
            spellings[composed] = composed if composed in spellings else name
        return sorted(spellings.values())

    def _number_classes(self, classes: Sequence[Any]) -> NDArray[Any]:
        numbers = {_composed(str(name)): number for number, name in enumerate(classes)}
        if len(numbers) != len(classes):
            raise ValueError("classes holds a name more than once")
        names = self._distinct()
        found = np.array([numbers.get(_composed(name), -1) for name in names.to_pylist()])

        def number(text: pa.Array) -> NDArray[Any]:
            return found.take(to_numpy(pc.index_in(text, names)))

        if found.min() < 0:
            shown = ", ".join(map(repr, list(numbers)[:5])) + ", ..." * (len(numbers) > 5)
            self._refuse(lambda text: number(text) < 0, f"is not in classes=[{shown}]")
        return self._expand(lambda text: from_numpy(number(text)))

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


def _composed(name: str) -> str:
    """macOS writes é as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def _is_past_int64(text: pa.Array) -> NDArray[np.bool_]:
    cells = (cell.replace(_MINUS, "-") for cell in text.to_pylist())
    return np.array([len(cell) > 20 or not -(2**63) <= int(cell) < 2**63 for cell in cells])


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
