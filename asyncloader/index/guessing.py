"""Which columns hold the paths and the labels, where the user does not say."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from asyncloader.index.advice import for_columns, name_of, use_field
from asyncloader.index.columns import (
    is_label_name,
    is_never_label_name,
    is_path_name,
    looks_like_file,
)
from asyncloader.index.table import Table

_OR_NO_LABELS = "pass label_column=[] to load without labels, or label_column= if"


def guess_path(table: Table, taken: Sequence[int]) -> int:
    free = [i for i in table.columns if i not in taken]
    named = [i for i in free if is_path_name(table.names[i])]
    files = [i for i in free if _holds_files(table, i)]
    # The Hub's tables may also list the paths that their images once had.
    held = [i for i in free if table.holds_files(i)]
    files = [i for i in held if table.is_from_the_hub(i)] or files or ([] if named else held)
    others = [i for i in free if table.names[i] or not any(table.names)]
    first = [i for i in others if not is_label_name(table.names[i])][:1]
    return _only(table, [i for i in named if i in files] or files or named or first, "path")


def guess_label(table: Table, paths: Sequence[int], taken: Sequence[int]) -> list[int]:
    """One column or none. `paths` are those that the paths are made of."""
    names = table.names
    others = [i for i in table.columns if i not in taken and not is_path_name(names[i])]
    # A template such as "{class}/{id}.jpg" may well use the label.
    if named := [i for i in others if is_label_name(names[i])]:
        return [_only(table, named, "label")]
    others = [i for i in others if not table.holds_files(i)]
    others = [i for i in others if i not in paths and not is_never_label_name(names[i])]
    if any(names):
        # Data frames are often saved with their row numbers, in a first column with no name.
        others = [i for i in others if names[i] or i > min(paths)]
    others = [i for i in others if any(row[i] for row in table.head)] or others
    if len(others) == 1 and _holds_files(table, others[0]):
        problem = f"column {table.titles(others)} holds files"
        advice = use_field("for masks", "Mask", name_of(table, others[0]))
        raise table.error(f"{problem}; {_OR_NO_LABELS} its cells are class names{advice}")
    return [_only(table, others, "label")] if others else []


def refuse_running_number(table: Table, path: int, label: int, values: NDArray[Any]) -> None:
    """For a column that is the label only since there is no other."""
    name = table.names[label]
    if is_label_name(name) or values.dtype.kind != "i" or len(values) < 2:
        return
    running = (values[1:] > values[:-1]).all()  # the numbers of a filtered table have gaps
    if label > path:  # where lists without a header have their labels
        first, last = int(values[0]), int(values[-1])
        running &= bool(name) and first in (0, 1) and last - first + 1 == len(values) > 2
    if running:
        problem = f"column {table.titles([label])} seems to number the rows"
        advice = use_field("to carry an id along", "Column", name_of(table, label))
        raise table.error(f"{problem}; {_OR_NO_LABELS} it holds the labels{advice}")


def _holds_files(table: Table, column: int) -> bool:
    return any(looks_like_file(row[column]) for row in table.head)


def _only(table: Table, candidates: Sequence[int], role: str) -> int:
    if len(candidates) == 1:
        return candidates[0]
    advice = ""
    if role == "label":
        advice = f" (a list for several, [] for none){for_columns(table, candidates)}"
    elif candidates:
        advice = use_field("for a mask beside the image", "Mask", name_of(table, candidates[-1]))
    raise table.error(
        f"cannot tell which of the columns {table.titles(candidates or table.columns)} "
        f"holds the {role}s; pass {role}_column={advice}"
    )
