"""A batch back to one result for each sample."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from asyncloader.collate.nesting import members_of, parts_of, rebuild
from asyncloader.collate.tensors import is_tensor

_SCALARS = frozenset({int, float, bool, str, bytes, type(None)})


def split_batch(batch: Any, count: int, field: str = "output") -> list[Any]:
    """Split arrays, tensors and lists along their first axis, inside any tuples and mappings.

    Rows are copied, so that none is a view of the others. A field of another length is an error,
    and one that is None is None in every result.
    """
    parts = None if isinstance(batch, list) else parts_of(batch)
    if parts:
        keys = range(len(parts)) if isinstance(parts, tuple | range) else parts
        columns = [
            [None] * count if member is None else split_batch(member, count, f"{field}[{key!r}]")
            for key, member in zip(keys, members_of(parts), strict=True)
        ]
        return [_like(batch, list(row)) for row in zip(*columns, strict=True)]
    if not (isinstance(batch, list) or len(getattr(batch, "shape", ())) > 0):
        kind = type(batch).__name__ if parts is None else f"empty {type(batch).__name__}"
        raise TypeError(
            f"cannot split {field} ({kind}): it has no batch axis. Return an array, a tensor or a "
            "list with one row for each sample; a tuple or a dict holds several of those"
        )
    if len(batch) != count:
        raise ValueError(f"cannot split {field}: it has {len(batch)} rows for {count} samples")
    if isinstance(batch, list):
        return _owned_rows(batch, field)
    if is_tensor(batch):
        return [row.clone() for row in batch.detach()]
    array = np.asanyarray(batch)
    if array.ndim > 1:
        return list(map(type(array).__copy__, array))
    return _owned_rows(array, field) if array.dtype.kind in "OV" else list(array)


def _owned_rows(rows: Iterable[Any], field: str) -> list[Any]:
    try:
        return list(map(_owned, rows))
    except RecursionError:
        raise ValueError(
            f"cannot split {field}: a result holds itself, so its arrays cannot be copied out "
            "of the batch. Put it in an object of a plain class, which is passed on as it is"
        ) from None


def _owned(row: Any) -> Any:
    if type(row) in _SCALARS:
        return row
    if type(row) is list and _SCALARS.issuperset(map(type, row)):
        return row.copy()  # rather than a call for each number of a `tolist()`
    if isinstance(row, np.ndarray | np.void):
        return row.copy()  # even one with no base may be a buffer that the next call reuses
    if is_tensor(row):
        return row.detach().clone()
    parts = parts_of(row)
    return row if parts is None else _like(row, list(map(_owned, members_of(parts))))


def _like(container: Any, members: list[Any]) -> Any:
    if hasattr(container, "n_sequence_fields"):  # what torch's topk and max return
        return type(container)(members)
    return rebuild(container, members)
