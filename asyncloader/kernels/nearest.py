"""Resizing without blending, for values of any type."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel
from asyncloader.kernels.lanes import load, load_unchecked, store, store_unchecked

Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 4)]
"""Frames, rows, columns, and a pixel's bytes."""
NewBytes = Annotated[NDArray[np.uint8], array(np.uint8, 4, writable=True)]
Picks = Annotated[NDArray[np.int32], array(np.int32, 1, "A")]

_RUN = 32


@kernel
def pick(source: Bytes, rows: Picks, columns: Picks, top: int, left: int, out: NewBytes) -> None:
    """The picks, which rise or fall, count in an image in which `source` is at `top` and `left`."""
    frames, height, width, depth = source.shape
    for picks, first, length in (rows, top, height), (columns, left, width):
        if not (0 <= picks[0] - first < length and 0 <= picks[-1] - first < length):
            raise ValueError("the pixels do not cover the region that is resized")
    starts = np.empty(len(columns), np.int64)
    for column in range(len(columns)):
        starts[column] = (columns[column] - left) * depth
    lines = source.reshape(frames * height, width * depth)
    new = out.reshape(frames * len(rows), len(columns) * depth)
    for at in range(len(new)):
        frame, row = divmod(at, len(rows))
        line = frame * height + rows[row] - top
        if row and rows[row] == rows[row - 1]:
            for start in range(0, new.shape[1], _RUN):
                store(new, (at, start), load(new, (at - 1, start), _RUN))
        elif depth == 1:
            for column in range(len(starts)):
                store_unchecked(new, (at, column), load_unchecked(lines, (line, starts[column]), 1))
        else:  # each copy spills into the next pixel, which is written later
            for column in range(len(starts)):
                for byte in range(0, depth, 8):
                    values = load(lines, (line, starts[column] + byte), 8)
                    store(new, (at, column * depth + byte), values)
