"""Between Arrow, numpy and Python, by way of the buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas wherever it is installed, which takes longer
than reading most indexes. So does a compute function that is given a Python or numpy value.
"""

import datetime
import decimal
import itertools
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

EXACT_IN_FLOAT = 2**53
"""From here on, a float64 no longer tells an integer from the next."""

_PRINTABLE = (str, int, float, PurePath, datetime.date, decimal.Decimal, uuid.UUID)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """Numbers or booleans, without nulls."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def from_numpy(numbers: NDArray[Any], present: NDArray[np.bool_] | None = None) -> pa.Array:
    if numbers.dtype == bool:
        return from_numpy(numbers.view(np.uint8), present).cast(pa.bool_())
    validity = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def from_bytes(cells: Sequence[bytes]) -> pa.Array:
    buffers = [None, pa.py_buffer(_offsets(cells)), pa.py_buffer(b"".join(cells))]
    return pa.Array.from_buffers(pa.large_binary(), len(cells), buffers)


def from_strings(cells: Iterable[str]) -> pa.Array:
    data = from_bytes(list(map(str.encode, cells)))
    return data.cast(pa.string() if data.nbytes < 2**31 else pa.large_string())


def from_file_names(names: Sequence[str]) -> pa.Array:
    """As bytes, since a file's name need not be valid UTF-8."""
    encoding, errors = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
    return from_bytes([name.encode(encoding, errors) for name in names])


def from_values(values: Sequence[Any]) -> pa.Array:
    """Python's values in the type that they share. Single values that share none become text."""
    kinds = set(map(type, values))

    def all_are(kind: Any) -> bool:
        return all(issubclass(found, kind) for found in kinds)

    if any(hasattr(kind, "tolist") for kind in kinds):
        return from_values([v.tolist() if hasattr(v, "tolist") else v for v in values])
    if all_are(type(None)):
        return pa.nulls(len(values))
    if all_are(int) and -(2**63) <= min(values) <= max(values) < 2**63:
        return from_numpy(np.array(values, bool if all_are(bool) else np.int64))
    if all_are(int | float) and all(
        isinstance(v, float) or abs(v) < EXACT_IN_FLOAT for v in values
    ):
        return from_numpy(np.array(values, np.float64))
    if all_are(str):
        return from_strings(values)
    # pandas marks a missing text with NaN.
    present = np.array([not (v is None or (isinstance(v, float) and v != v)) for v in values])
    if not present.all():
        filled = from_values(list(itertools.compress(values, present)))
        return filled.take(from_numpy(present.cumsum() - 1, present))
    if all_are(bytes | bytearray):
        return from_bytes(values)
    if all_are(list | tuple):
        items = from_values(list(itertools.chain.from_iterable(values)))
        return pa.LargeListArray.from_arrays(from_numpy(_offsets(values)), items)
    if all_are(Mapping) and (fields := columns_of(values)):
        return pa.StructArray.from_arrays(map(from_values, fields.values()), map(str, fields))
    if all_are(_PRINTABLE):
        return from_strings(str(int(v) if isinstance(v, bool) else v) for v in values)
    raise TypeError(f"it holds {' and '.join(sorted(kind.__name__ for kind in kinds))}")


def columns_of(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def _offsets(cells: Sequence[Sized]) -> NDArray[np.int64]:
    offsets = np.zeros(len(cells) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, cells), np.int64, len(cells)), out=offsets[1:])
    return offsets
