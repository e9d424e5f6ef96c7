"""A batch back to one result for each sample."""

from typing import Any

import numpy as np

from asyncloader.collate.nesting import members_of, parts_of, rebuild
from asyncloader.collate.tensors import is_tensor


def split_batch(batch: Any, count: int, field: str = "output") -> list[Any]:
    """Split arrays, tensors and lists along their first axis, inside any tuples and mappings.

    Rows are copied, so that none is a view of the others. A field of another length is an error.
    """
    parts = None if isinstance(batch, list) else parts_of(batch)
    if parts:
        keys = range(len(parts)) if isinstance(parts, tuple | range) else parts
        columns = [
            split_batch(member, count, f"{field}[{key!r}]")
            for key, member in zip(keys, members_of(parts), strict=True)
        ]
        return [rebuild(batch, list(row)) for row in zip(*columns, strict=True)]
    if not (isinstance(batch, list) or len(getattr(batch, "shape", ())) > 0):
        raise TypeError(
            f"cannot split {field}: it is a {type(batch).__name__} with no batch axis, "
            "not an array, a tensor, a list, or a tuple or dict of them"
        )
    if len(batch) != count:
        raise ValueError(f"cannot split {field}: it has {len(batch)} rows for {count} samples")
    if isinstance(batch, list):
        return [_owned(row) for row in batch]
    if is_tensor(batch):
        return [row.clone() for row in batch.detach()]
    array = np.asarray(batch)
    return list(array) if array.ndim == 1 and not array.dtype.names else [r.copy() for r in array]


def _owned(row: Any) -> Any:
    if isinstance(row, np.ndarray):
        return row if row.base is None else row.copy()
    if is_tensor(row):
        return row.detach().clone()
    parts = None if type(row) in (int, float, str) else parts_of(row)
    return row if parts is None else rebuild(row, list(map(_owned, members_of(parts))))
