"""Affine warps, which sample an image where Pillow's do."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel, subroutine

Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 3)]
BytesOut = Annotated[NDArray[np.uint8], array(np.uint8, 3, writable=True)]
Floats = Annotated[NDArray[np.float32], array(np.float32, 3)]
FloatsOut = Annotated[NDArray[np.float32], array(np.float32, 3, writable=True)]
Matrix = Annotated[NDArray[np.float64], array(np.float64, 1)]


@kernel
def warp_bytes(image: Bytes, matrix: Matrix, taps: int, fill: Bytes, out: BytesOut) -> None:
    _warp(image, matrix, taps, fill, out, True)


@kernel
def warp_floats(image: Floats, matrix: Matrix, taps: int, fill: Floats, out: FloatsOut) -> None:
    _warp(image, matrix, taps, fill, out, False)


@subroutine
def _warp(image: Any, matrix: Any, taps: int, fill: Any, out: Any, rounds: bool) -> None:
    """Fill `out` from `image`, both `(H, W, C)`, and from the pixel `fill` outside it.

    `matrix` takes a column and a row of `out` to a point on `image`, whose corner is at 0.
    `taps` is 1 for the nearest pixel, 2 for bilinear and 4 for bicubic.
    """
    height, width, channels = image.shape
    across, down = matrix[0], matrix[3]
    for row in range(out.shape[0]):
        row_x, row_y = matrix[1] * row + matrix[2], matrix[4] * row + matrix[5]
        for column in range(out.shape[1]):
            x, y = row_x + across * column, row_y + down * column
            if not (0 <= x < width and 0 <= y < height):
                for channel in range(channels):
                    out[row, column, channel] = fill[0, 0, channel]
                continue
            if taps == 1:
                for channel in range(channels):
                    out[row, column, channel] = image[int(y), int(x), channel]
                continue
            # The first pixels whose centres are past the point, and how far it is towards them.
            right, below = int(x + 0.5), int(y + 0.5)
            dx, dy = np.float32(x + 0.5 - right), np.float32(y + 0.5 - below)
            x1, x2 = _within(right - 1, width), _within(right, width)
            y1, y2 = _within(below - 1, height), _within(below, height)
            if taps == 2:
                for channel in range(channels):
                    upper = _linear(image[y1, x1, channel], image[y1, x2, channel], dx)
                    lower = _linear(image[y2, x1, channel], image[y2, x2, channel], dx)
                    value = upper + dy * (lower - upper)
                    out[row, column, channel] = value + np.float32(0.5) if rounds else value
                continue
            for channel in range(channels):
                total = 0.0
                for j in range(4):
                    source_row, weight = _within(below - 2 + j, height), _cubic(j - 1.0 - dy)
                    for i in range(4):
                        level = image[source_row, _within(right - 2 + i, width), channel]
                        total += weight * _cubic(i - 1.0 - dx) * level
                out[row, column, channel] = min(max(total + 0.5, 0.0), 255.0) if rounds else total


@subroutine
def _within(index: int, length: int) -> Any:
    # numba checks a signed index for counting from the end.
    return np.uint64(0 if index < 0 else length - 1 if index >= length else index)


@subroutine
def _linear(start: Any, end: Any, share: Any) -> Any:
    return np.float32(start) + share * (np.float32(end) - np.float32(start))


@subroutine
def _cubic(offset: Any) -> Any:
    """Keys' kernel with a = -1, which is sharper than the one for resizing."""
    distance = abs(offset)
    if distance < 1:
        return (distance - 2) * distance * distance + 1
    return ((5 - distance) * distance - 8) * distance + 4
