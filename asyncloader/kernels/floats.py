"""From bytes with their channels last to normalised floats with their channels first."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel, subroutine
from asyncloader.kernels.lanes import add, divide, load_channel, multiply, store

AnyBytes = Annotated[NDArray[np.uint8], array(np.uint8, 4, "A")]
FloatPlanes = Annotated[NDArray[np.float32], array(np.float32, 4, "A", writable=True)]
Terms = Annotated[NDArray[np.float32], array(np.float32, 2)]
"""For each channel, or once for all: a divisor, or else a factor and an offset."""

_LANES = 16


@kernel
def normalize(source: AnyBytes, terms: Terms, out: FloatPlanes) -> None:
    for frame in range(len(out)):
        write_normalized(source[frame], terms, out[frame])


@subroutine
def write_normalized(image: NDArray[np.uint8], terms: Terms, out: NDArray[np.float32]) -> None:
    channels, rows, columns = out.shape
    if channels > image.shape[2] or rows != image.shape[0] or columns != image.shape[1]:
        raise ValueError("the image and its floats differ in shape")
    for row in range(rows):
        for channel in range(channels):
            own = min(channel, len(terms) - 1)
            first, last = terms[own, 0], terms[own, -1]
            for column in range(0, columns, _LANES):
                column = max(min(column, columns - _LANES), 0)  # overlap, to fill the lanes
                stored = load_channel(image, (row, column, channel), _LANES)
                if terms.shape[1] == 1:
                    values = divide(stored, first)
                else:
                    values = add(multiply(stored, first), last)
                store(out, (channel, row, column), values)
