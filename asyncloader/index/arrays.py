"""Between Arrow, numpy and Python, by way of the buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas wherever it is installed, which takes longer
than reading most indexes. So does a compute function that is given a Python or numpy value.
"""

import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """Numbers or booleans, without nulls."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def from_numpy(numbers: NDArray[Any]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, buffer])


def from_offsets(kind: pa.DataType, offsets: NDArray[Any], data: Any) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def from_bytes(cells: Sequence[bytes]) -> pa.Array:
    offsets = np.zeros(len(cells) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, cells), np.int64, len(cells)), out=offsets[1:])
    return from_offsets(pa.large_binary(), offsets, b"".join(cells))


def from_strings(cells: Sequence[str]) -> pa.Array:
    return from_bytes(list(map(str.encode, cells))).cast(pa.string())


def from_file_names(names: Sequence[str]) -> pa.Array:
    """As bytes, since a file's name need not be valid UTF-8."""
    encoding, errors = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
    return from_bytes([name.encode(encoding, errors) for name in names])


class GrowingArray:
    """Grows in place, so the peak of memory stays near the final size."""

    def __init__(self, dtype: type[np.integer[Any]]) -> None:
        self.dtype = np.dtype(dtype)
        self._length = 0
        self._memory: mmap.mmap | bytearray = bytearray()
        if sys.platform == "linux":  # where a mapping can grow, and then be filled without the GIL
            self._memory = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)

    def __len__(self) -> int:
        return self._length

    def extend(self, values: NDArray[Any]) -> None:
        start = self._length
        self._length += len(values)
        size = self._length * self.dtype.itemsize
        if isinstance(self._memory, bytearray):
            self._memory += bytes(size - len(self._memory))
        elif size > len(self._memory):
            self._memory.resize(1 << size.bit_length())
        self.values()[start:] = values

    def values(self) -> NDArray[Any]:
        """While this view lives, the array cannot grow."""
        return np.frombuffer(self._memory, self.dtype, self._length)
