"""Counting and replacing the levels of uint8 pixels, which come as `(frames, pixels, C)`."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel

Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 3)]
BytesOut = Annotated[NDArray[np.uint8], array(np.uint8, 3, writable=True)]
Counts = Annotated[NDArray[np.int64], array(np.int64, 3, writable=True)]


@kernel
def count(pixels: Bytes, counts: Counts) -> None:
    """Add to `counts`, which is `(frames, the first few channels, 256)`."""
    for frame in range(len(pixels)):
        for pixel in range(pixels.shape[1]):
            for channel in range(counts.shape[1]):
                counts[frame, channel, pixels[frame, pixel, channel]] += 1


@kernel
def look_up(pixels: Bytes, tables: Bytes, out: BytesOut) -> None:
    """`tables` is `(frames, C, 256)`."""
    for frame in range(len(pixels)):
        for channel in range(pixels.shape[2]):
            for pixel in range(pixels.shape[1]):
                out[frame, pixel, channel] = tables[frame, channel, pixels[frame, pixel, channel]]
