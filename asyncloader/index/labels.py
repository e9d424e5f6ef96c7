"""A label column: whether it holds numbers or class names, and its values."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.arrays import from_numpy, to_numpy
from asyncloader.index.cells import Cells
from asyncloader.index.lists import holds_lists
from asyncloader.index.numbers import (
    ANY_NUMBER,
    INTEGER,
    numbers_or_text,
    parse_numbers,
    refuse_other_mark,
)
from asyncloader.index.strings import is_missing, matching

_WITH_UNIT = r"^[-+]?(\p{Sc}\pZ?[-+]?[\d.,]+|[\d.,]+\pZ?[%\p{Sc}])$"
_MISSING = r"(?i)^(#?n/?a|nan|null|none|[-+]?inf|-+|\?|#[a-z/0]+[!?])$"
_NAMES_HINT = "; if the labels are names, pass them as classes="


class Labels(NamedTuple):
    values: NDArray[Any]
    """float64, or integers in the smallest type that holds them all."""

    classes: list[Any] | None


def to_labels(cells: Cells, classes: Sequence[Any] | None = None, if_empty: str = "") -> Labels:
    """Numbers stay as they are, unless there are `classes`. Names become their classes' numbers."""
    if cells.class_names and pa.types.is_integer(cells.type):
        known = {_composed(name) for name in cells.class_names}
        if classes is None or any(_composed(str(name)) in known for name in classes):
            return _declared(cells, cells.class_names, classes, if_empty)
    cells = numbers_or_text(cells) if classes is None else cells.text()
    lacking = f", so the row has no {cells.name!r}" if cells.name else ""
    cells.refuse(is_missing, f"{{cell}} is empty{lacking}{if_empty}")
    if classes is not None:
        return to_classes(cells, classes)
    if numbers := parse_numbers(cells, _NAMES_HINT):
        return Labels(narrowed(numbers), None)
    refuse_spoilt_numbers(cells, cells.distinct())
    if holds_lists(cells):  # names such as "[UNK]" have no quotes
        problem = f"{{cell}} is a list, and each combination would be a class{_NAMES_HINT}"
        cells.refuse(lambda text: matching(text, r"""^[\[(]\s*['"]"""), problem)
    return to_classes(cells)


def to_classes(text: Cells, classes: Sequence[Any] | None = None) -> Labels:
    """Each cell's position in `classes`, which are by default the sorted names."""
    names = text.distinct()
    if classes is None:
        # A name keeps its spelling, and so its place in the order, unless it has several.
        spellings: dict[str, str] = {}
        for name in names.to_pylist():
            composed = _composed(name)
            spellings[composed] = composed if composed in spellings else name
        classes = sorted(spellings.values())
    return Labels(narrowed(_number_classes(text, names, classes)), list(classes))


def _declared(
    cells: Cells, names: Sequence[str], classes: Sequence[Any] | None, if_empty: str
) -> Labels:
    """Numbers for which the file has names. On the Hugging Face Hub, -1 stands for no label."""
    values = to_labels(replace(cells, class_names=None), if_empty=if_empty).values
    problem = f"{{cell}} is not the number of one of the file's {len(names)} classes"
    cells.refuse(lambda part: (to_numpy(part) < -1) | (to_numpy(part) >= len(names)), problem)
    if classes is None or list(classes) == list(names):
        return Labels(values, list(names))
    numbers = _numbered(classes)
    found = np.array([*(numbers.get(_composed(name), -2) for name in names), -1])
    if (labels := found.astype(np.min_scalar_type(-len(classes)))[values]).min() == -2:
        row = int(labels.argmin())
        raise cells.places.error(row, f"the {cells.role} {names[values[row]]!r} is not in classes=")
    return Labels(labels, list(classes))


def refuse_spoilt_numbers(text: Cells, names: pa.Array) -> None:
    """One stray cell must not turn a column of numbers into classes."""
    numeric = matching(names, ANY_NUMBER)
    fractions = numeric & ~matching(names, INTEGER)
    mistyped = ~numeric & matching(names, r"\pN") & ~matching(names, r"^\d+$")
    if numeric.all():
        refuse_other_mark(text, _NAMES_HINT)
    if (numeric | matching(names, _WITH_UNIT)).all():
        problem = f"{{cell}} is a number with a unit; save plain numbers{_NAMES_HINT}"
        text.refuse(lambda cells: matching(cells, _WITH_UNIT), problem)
    gaps = numeric.any() and (numeric | matching(names, _MISSING)).all()
    if gaps or ((fractions | mistyped).any() and numeric.mean() > 0.5):
        problem = f"{{cell}} stands among numbers and needs correcting{_NAMES_HINT}"
        text.refuse(lambda cells: ~matching(cells, ANY_NUMBER), problem)
    if text.is_csv and matching(names, "\n").any():
        problem = "{cell} holds a line break; is a quote not closed?"
        text.refuse(lambda cells: matching(cells, "\n"), problem)


def _numbered(classes: Sequence[Any]) -> dict[str, int]:
    numbers = {_composed(str(name)): number for number, name in enumerate(classes)}
    if len(numbers) != len(classes):
        raise ValueError("classes holds a name more than once")
    return numbers


def _number_classes(text: Cells, names: pa.Array, classes: Sequence[Any]) -> Cells:
    numbers = _numbered(classes)
    found = np.array([numbers.get(_composed(name), -1) for name in names.to_pylist()], np.int64)

    def number(cells: pa.Array) -> NDArray[Any]:
        return found.take(to_numpy(pc.index_in(cells, names)))

    if found.min(initial=0) < 0:
        shown = ", ".join(map(repr, list(numbers)[:5])) + ", ..." * (len(numbers) > 5)
        text.refuse(lambda cells: number(cells) < 0, f"{{cell}} is not in classes=[{shown}]")
    return text.convert(lambda cells: from_numpy(number(cells)))


def narrowed(numbers: Cells) -> NDArray[Any]:
    """float64, or integers in the smallest type that holds them all."""
    if numbers.type == pa.float64():
        return numbers.to_numpy(np.float64)
    return numbers.to_numpy(np.min_scalar_type(-min(numbers.largest() + 1, 2**63)))


def _composed(name: str) -> str:
    """macOS writes é as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", name)
