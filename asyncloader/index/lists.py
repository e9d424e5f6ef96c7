"""Cells that hold several items: typed lists, lists that were printed, and separated text."""

import contextlib
import functools
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asyncloader.index.arrays import from_numpy, from_strings, to_numpy
from asyncloader.index.blocks import map_ahead
from asyncloader.index.cells import Cells, Rows, decoded
from asyncloader.index.strings import is_empty, is_text, matching, stripped

# As pandas saves a list, a tuple or an array in a CSV, and as JSON writes a list.
_PRINTED = r"(?s)^(\[.*\]|\((['\"(\[].*|[-+\d., ]*)\))?$"
_COMMA_OUTSIDE_QUOTES = r"""^[^'"]*,"""
_QUOTED = r"""(?:np\.\w+\()?(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|"""
_ITEM = re.compile(_QUOTED + r"""([^\s,'"()]+))""")
_ITEM_BETWEEN_COMMAS = re.compile(_QUOTED + r"""([^\s,'"()]+(?:[ ']+[^\s,'"()]+)*))""")
_INNER_LIST = r"\[[^][]*\]|\([^][()]*\)"
_INNER_ARRAY = r"array\(\[[^][]*\](,\s*dtype=\w+)?\)"
_PRINTED_LISTS = rf"^([\[(]\s*(({_INNER_LIST}|{_INNER_ARRAY})[\s,]*)*[\])])?$"


class Items(NamedTuple):
    cells: Cells
    """All the items end to end, each with its row's place."""

    starts: NDArray[np.int64]
    """Row `i` has the items from `starts[i]` up to `starts[i + 1]`."""


def items_of(starts: NDArray[Any], rows: Rows) -> Rows:
    """The positions of some rows' items, end to end, for `starts` as in `Items`."""
    firsts = starts[rows]
    counts = starts[rows + 1] - firsts
    places: Rows = np.arange(counts.sum()) + (firsts - (counts.cumsum() - counts)).repeat(counts)
    return places


def holds_lists(cells: Cells) -> bool:
    if not is_text(cells.type):
        return is_list(cells.type)
    first = next((cell for cell in cells.take(np.arange(min(len(cells), 64))) if cell), "[")
    return (
        first.lstrip()[:1] in "[("
        and cells.any_match(r"^\s*[\[(]")
        and cells.text().all_match(_PRINTED)
    )


def holds_lists_of_lists(cells: Cells) -> bool:
    if not is_text(cells.type):
        return is_list(cells.type) and is_list(cells.type.value_type)
    return holds_lists(cells) and cells.text().any_match(r"^[\[(]\s*([\[(]|array\()")


def split_lists(cells: Cells) -> Items:
    """The inner lists of cells that `holds_lists_of_lists`."""
    if is_list(cells.type):
        return _split(cells, items_and_counts)
    cells = cells.text()
    cells.refuse(lambda text: ~matching(text, _PRINTED_LISTS), "{cell} is not a list of lists")
    return _split(cells, functools.partial(_of_printed, find=re.compile(_INNER_LIST).findall))


def split_cells(cells: Cells, separator: str) -> Items:
    """The items of lists, or else of text that `separator` divides, without the empty ones."""
    if is_list(cells.type):
        return _split(cells, items_and_counts)
    if holds_lists(cells):
        # A printed list has Python's decimal mark, whatever its file's is.
        cells = replace(cells.text(), decimal=".")
        # Spaces divide the items of numpy's arrays, but belong to them in `[traffic light, car]`.
        item = _ITEM_BETWEEN_COMMAS if cells.any_match(_COMMA_OUTSIDE_QUOTES) else _ITEM
        return _split(cells, functools.partial(_of_printed, find=functools.partial(_items, item)))
    return _split(cells.text(), functools.partial(_of_separated, separator=separator))


def _split(cells: Cells, split: Callable[[pa.Array], tuple[pa.Array, NDArray[Any]]]) -> Items:
    items, counts = zip(*map_ahead(lambda chunk: split(decoded(chunk)), cells.chunks), strict=True)
    starts = np.concatenate([[0], *counts]).cumsum()
    places = cells.places.of_rows(np.repeat(np.arange(len(cells)), np.diff(starts)))
    return Items(
        replace(cells, chunks=list(items), places=places, role=f"{cells.role}'s item"), starts
    )


def to_matrix(
    cells: Cells,
    to_numbers: Callable[[Cells], NDArray[Any]],
    width: int | None = None,
    may_be_empty: bool = False,
) -> NDArray[Any]:
    """Lists of numbers of one length as `(rows, width)`. An empty list gives NaNs, if it may be."""
    items, starts = split_cells(cells, " ")
    counts = np.diff(starts)
    width = width or max(int(counts[(counts > 0).argmax()]) if len(counts) else 0, 1)
    fits = (counts == width) | ((counts == 0) & may_be_empty)
    cells.refuse_rows(~fits, f"{{cell}} is not a list of {width} numbers")
    numbers = to_numbers(items).reshape(-1, width)
    if len(numbers) == len(cells):
        return numbers
    matrix = np.full((len(cells), width), np.nan)
    matrix[counts > 0] = numbers
    return matrix


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def items_and_counts(lists: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    lengths = pc.list_value_length(lists).cast(pa.int64())
    counts = to_numpy(pc.coalesce(lengths, from_numpy(np.zeros(1, np.int64))[0]))
    return decoded(lists.flatten()), counts


def _of_printed(text: pa.Array, find: Callable[[str], list[str]]) -> tuple[pa.Array, NDArray[Any]]:
    lists = [find(cell[1:-1]) for cell in text.to_pylist()]
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    return from_strings(item for items in lists for item in items), counts


def _items(item: re.Pattern[str], text: str) -> list[str]:
    return list(map(_unescaped, item.findall(text)))


def _unescaped(groups: tuple[str, str, str]) -> str:
    single, double, bare = groups
    if "\\" in single:
        return re.sub(r"\\([\\'])", r"\1", single)
    if "\\" in double:
        with contextlib.suppress(ValueError):  # JSON escapes every letter that is not ASCII
            return str(json.loads(f'"{double}"').encode(), "utf-8")
    return single or double or bare


def _of_separated(text: pa.Array, separator: str) -> tuple[pa.Array, NDArray[Any]]:
    if separator == " ":
        lists = pc.utf8_split_whitespace(text)
    else:
        lists = pc.split_pattern(text, separator.strip() or separator)
    items = stripped(lists.flatten())
    filled = ~is_empty(items)
    rows = to_numpy(pc.list_parent_indices(lists))[filled]
    return items.filter(from_numpy(filled)), np.bincount(rows, minlength=len(text))
