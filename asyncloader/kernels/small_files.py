"""Reading many small files in one call, where Python would win the GIL back four times for each.

It calls the C library, and so is not for Windows.
"""

import os
from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel

Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 1)]
Room = Annotated[NDArray[np.uint8], array(np.uint8, 1, writable=True)]
Spans = Annotated[NDArray[np.int64], array(np.int64, 2)]
Ends = Annotated[NDArray[np.int64], array(np.int64, 1, writable=True)]

_types: Any = numba.types
_open = _types.ExternalFunction("open", _types.intc(_types.uintp, _types.intc))
_read = _types.ExternalFunction("read", _types.intp(_types.intc, _types.uintp, _types.uintp))
_read_at = _types.ExternalFunction(
    "pread", _types.intp(_types.intc, _types.uintp, _types.uintp, _types.int64)
)
_close = _types.ExternalFunction("close", _types.intc(_types.intc))
_FLAGS = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)


@kernel
def read(paths: Bytes, most: int, out: Room, ends: Ends) -> None:
    """Each path ends in a zero. `out` gets the files in turn, and `ends` where each one ends.

    A file is left empty if it has `most` bytes or more, or if anything goes wrong.
    """
    count, filled, start = 0, 0, 0
    for at in range(len(paths)):
        if paths[at]:
            continue
        descriptor = _open(paths[start:].ctypes.data, _FLAGS)
        if descriptor >= 0:
            end, limit = filled, min(filled + most, len(out))
            while end < limit:
                size = _read(descriptor, out[end:].ctypes.data, limit - end)
                if size <= 0:
                    filled = end if size == 0 else filled
                    break
                end += size
            _close(descriptor)
        ends[count], count, start = filled, count + 1, at + 1


@kernel
def read_parts(descriptor: int, spans: Spans, out: Room, ends: Ends) -> None:
    """The same for parts of one file, each a start and a stop. One that is cut is left empty."""
    filled = 0
    for number in range(len(spans)):
        start, size = spans[number, 0], spans[number, 1] - spans[number, 0]
        fits = 0 < size <= len(out) - filled
        if fits and _read_at(descriptor, out[filled:].ctypes.data, size, start) == size:
            filled += size
        ends[number] = filled
