"""Cells as numbers. Text is a number only if its whole column has no other reading."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.arrays import EXACT_IN_FLOAT, from_numpy, from_strings, to_numpy
from asyncloader.index.cells import Cells, values_of
from asyncloader.index.source import IndexFileError
from asyncloader.index.strings import is_missing, is_text, matching, missing_as_null

_WHOLE = r"(0|[1-9]\d*)"  # a leading zero makes a name of a number
_MINUS = "\u2212"  # as spreadsheets write it in some languages
INTEGER = f"^[-+{_MINUS}]?{_WHOLE}$"
NUMBER = {
    mark: rf"^[-+{_MINUS}]?"
    rf"(({_WHOLE}|[1-9]\d{{0,2}}([{group} '\xa0\x{{202f}}]\d{{3}})+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, group in (".,", ",.")
}
ANY_NUMBER = "|".join(NUMBER.values())

# `147 616` and `3,10` may be lists and `1e3` an id, unless another cell can only be a fraction.
_DOUBTFUL = r"[ ,.]|\d[eE]\d"
_FRACTION = {".": r"\.|[eE][-+]", ",": r",|[eE][-+]"}
_FRACTION_AMONG_COMMAS = r"\..*,|,0\d|[eE][-+]"
_GAP = r"(?i)^(#?n/?a|nan|null|none)$"  # as R, numpy, databases and spreadsheets write one
_TOO_MANY_DIGITS = r"^[^eE]*[1-9]([^\deE]?\d){16,}[^\deE]?[1-9]"  # a float64 needs 17 at most
_LOSES_A_DIGIT = {
    mark: rf"[{mark}]\d+0([eE]|$)|{_TOO_MANY_DIGITS}" for mark in ".,"
}  # 1.10, not 1.0


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def numbers_or_text(cells: Cells) -> Cells:
    """Typed numbers as signed integers or float64, and all else, uint64 included, as text."""
    if pa.types.is_signed_integer(cells.type):
        return cells
    if not is_numeric(cells.type) or cells.type == pa.uint64():
        return cells.text()
    kind = pa.float64() if pa.types.is_floating(cells.type) else pa.int64()
    return cells.convert(lambda numbers: numbers.cast(kind))


def parse_numbers(cells: Cells, hint: str = "", keep_digits: bool = False) -> Cells | None:
    """From `numbers_or_text` to integers or floats, with empty cells null. None if one is a word.

    Numbers that may mean something else, or that would lose a digit, raise with the `hint`.
    With `keep_digits`, 1.10 is a word too, since as a number it would be 1.1.
    """
    if is_numeric(cells.type):
        return cells
    if cells.all_match(_or_empty(INTEGER)):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.convert(_to_integers)
        cells.refuse(_is_past_int64, f"{{cell}} does not fit in 64 bits{hint}")
    for mark in cells.decimal or (",." if cells.usual_decimal == "," else ".,"):
        if cells.all_match(_or_empty(NUMBER[mark])):
            if keep_digits and cells.any_match(_LOSES_A_DIGIT[mark]):
                return None
            if not cells.decimal:
                _refuse_doubtful(cells, mark, hint)
            return _exact_floats(cells, mark, hint)
    return None


def refuse_other_mark(text: Cells, hint: str = "") -> None:
    mark = text.decimal or text.usual_decimal
    problem = f"{{cell}} is not a number with the decimal mark {mark!r}{hint}"
    text.refuse(lambda cells: ~matching(cells, _or_empty(NUMBER[mark])), problem)


def to_numbers(cells: Cells, fill: float | None = None, if_empty: str = "") -> NDArray[Any]:
    """int64 or float64. An empty cell, or one such as "NA", takes `fill`, and raises without it."""
    cells = numbers_or_text(cells)
    if fill is None:
        cells.refuse(is_missing, f"{{cell}} is empty{if_empty}")
    numbers = parse_numbers(cells)
    if numbers is None and fill is not None:
        cells = cells.convert(lambda text: pc.replace_substring_regex(text, _GAP, ""))
        numbers = parse_numbers(cells)
    if numbers is None:
        cells.refuse(lambda text: ~matching(text, _or_empty(ANY_NUMBER)), "{cell} is not a number")
        refuse_other_mark(cells)
    assert numbers is not None
    dtype = np.dtype(np.float64 if numbers.type == pa.float64() else np.int64)
    if fill is not None and numbers.find(is_missing) is not None:
        if dtype.kind == "i" and not float(fill).is_integer():
            refuse_past_float(numbers, f"among floats such as fill={fill}")
            dtype = np.dtype(np.float64)
        filler = from_numpy(np.array([fill], dtype))[0]
        numbers = numbers.convert(
            lambda n: pc.coalesce(missing_as_null(n).cast(filler.type), filler)
        )
    return numbers.to_numpy(dtype)


def refuse_past_float(integers: Cells, where: str) -> None:
    def is_rounded(values: pa.Array) -> NDArray[np.bool_]:
        return _sizes(values.cast(pa.float64(), safe=False)) >= EXACT_IN_FLOAT

    if integers.largest() >= EXACT_IN_FLOAT:
        integers.refuse(is_rounded, f"{{cell}} would lose digits {where}")


def as_it_is(cells: Cells) -> Cells:
    """Typed cells unchanged. A CSV column is numbers only if no cell loses a digit by that.

    Missing text is empty, as it is in a CSV: a None could not go into a batch.
    """
    if pa.types.is_null(cells.type):
        return cells.text()
    if is_text(cells.type) and any(values_of(chunk).null_count for chunk in cells.chunks):
        return cells.convert(lambda text: pc.coalesce(text, from_strings([""])[0]))
    if cells.is_csv and not is_numeric(cells.type):
        with contextlib.suppress(IndexFileError):
            numbers = parse_numbers(cells, keep_digits=True)
            # Nothing says that an empty column is one of numbers.
            if numbers and (numbers.largest() or cells.any_match(".")):
                return numbers
    return cells


def to_array(cells: Cells) -> NDArray[Any]:
    """A whole column as it is: numbers, with NaN for missing ones, or else Python's objects."""
    cells = as_it_is(cells)
    if is_numeric(cells.type):
        if cells.find(is_missing) is None:
            is_narrowed = cells.is_csv and cells.are_integers
            own = to_numpy(values_of(cells.chunks[0])).dtype
            return np.require(cells.to_numpy(np.int64 if is_narrowed else own), requirements="W")
        with contextlib.suppress(IndexFileError):  # long ids stay whole, beside None
            return to_numbers(cells, fill=np.nan)
    return np.fromiter(cells.take(np.arange(len(cells))), object, len(cells))


def _or_empty(pattern: str) -> str:
    return f"^(?:{pattern})?$"


def _refuse_doubtful(text: Cells, mark: str, hint: str) -> None:
    among_commas = mark == "," != text.usual_decimal
    if not text.any_match(_FRACTION_AMONG_COMMAS if among_commas else _FRACTION[mark]):
        fix = "pass decimal='.' or decimal=','" if text.is_csv else "save it as a number"
        problem = f"{{cell}} has more than one reading; if it is one number, {fix}{hint}"
        text.refuse(lambda cells: matching(cells, _DOUBTFUL), problem)


def _exact_floats(text: Cells, mark: str, hint: str) -> Cells:
    def is_rounded(cells: pa.Array) -> NDArray[np.bool_]:
        limit = np.where(matching(cells, "[eE]"), np.inf, EXACT_IN_FLOAT)
        return np.greater_equal(_sizes(_to_floats(cells, mark)), limit)

    floats = text.convert(lambda cells: _to_floats(cells, mark))
    if floats.largest() >= EXACT_IN_FLOAT:
        text.refuse(is_rounded, f"{{cell}} would lose digits in a column of floats{hint}")
    return floats


def _sizes(floats: pa.Array) -> NDArray[np.float64]:
    return to_numpy(pc.coalesce(pc.abs(floats), from_numpy(np.zeros(1))[0]))


def _is_past_int64(text: pa.Array) -> NDArray[np.bool_]:
    cells = (cell.replace(_MINUS, "-") or "0" for cell in text.to_pylist())
    return np.array([len(cell) > 20 or not -(2**63) <= int(cell) < 2**63 for cell in cells])


def _to_integers(text: pa.Array) -> pa.Array:
    text = missing_as_null(text)
    try:
        return text.cast(pa.int64())
    except pa.ArrowInvalid:
        return pc.ascii_ltrim(pc.replace_substring(text, _MINUS, "-"), "+").cast(pa.int64())


def _to_floats(text: pa.Array, mark: str) -> pa.Array:
    text = missing_as_null(text)
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.replace_substring(text, _MINUS, "-")
        return pc.replace_substring_regex(text, r"[^-+.eE\d]", "").cast(pa.float64())
