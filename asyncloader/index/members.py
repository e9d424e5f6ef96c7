"""The members of a column of structs, which a source names as in "objects.bbox"."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from asyncloader.index.arrays import from_numpy
from asyncloader.index.blocks import compact
from asyncloader.index.lists import is_list, items_and_counts
from asyncloader.index.source import Origin

MemberPath = tuple[str, ...]
"""The names that lead from a column to a member. It is empty for the column itself."""


def member_of(cells: pa.Array, path: MemberPath) -> pa.Array:
    """Of a list of structs, the list of their members. One that is missing is null."""
    if not path:
        return cells
    if is_list(cells.type):
        items, counts = items_and_counts(cells)
        starts = from_numpy(np.append(0, counts.cumsum()))
        return pa.LargeListArray.from_arrays(starts, member_of(items, path))
    if not pa.types.is_struct(cells.type) or (at := cells.type.get_field_index(path[0])) < 0:
        return pa.nulls(len(cells))
    return member_of(compact(cells.flatten()[at], repeating=False), path[1:])


def check_member(file: Origin, column: str, kinds: Iterable[pa.DataType], path: MemberPath) -> None:
    """One of the types of a column's blocks must have it, unless all the cells are empty."""
    found = dict.fromkeys(member for kind in kinds for member in _paths_in(kind))
    if found and path not in found:
        names = ", ".join(repr(".".join(other)) for other in found if other)
        others = f"its members are {names}" if names else "it holds no structs"
        raise file.error(None, f"column {column!r} has no member {'.'.join(path)!r}; {others}")


def _paths_in(kind: pa.DataType) -> Iterator[MemberPath]:
    while is_list(kind):
        kind = kind.value_type
    if not pa.types.is_null(kind):
        yield ()
    for member in kind if pa.types.is_struct(kind) else ():
        yield from ((member.name, *rest) for rest in [(), *_paths_in(member.type)])
