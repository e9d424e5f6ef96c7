"""Indices and counts as users give them."""

import operator
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def whole_number(name: str, value: Any, *, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return operator.index(value)


def checksum(array: NDArray[Any]) -> str:
    data = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f"{zlib.crc32(data):08x}"


def index_array(indices: Any) -> NDArray[Any]:
    """Indices as a one-axis array: int64 if they are integers, else the objects themselves."""
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    if hasattr(indices, "dtype"):
        array = np.asarray(indices)
        if array.ndim == 1 and array.dtype.kind in "iu":
            return array.astype(np.int64, copy=False)
        if array.dtype.kind == "b":
            raise TypeError("indices cannot be a mask of booleans; pass numpy.flatnonzero(mask)")
        indices = array.tolist()
    if all(kind is int or issubclass(kind, np.integer) for kind in set(map(type, indices))):
        return np.array(indices, np.int64)
    return np.fromiter(indices, object)
