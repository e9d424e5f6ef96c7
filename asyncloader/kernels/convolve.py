"""Separable convolutions."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel, subroutine

Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 2)]
BytesOut = Annotated[NDArray[np.uint8], array(np.uint8, 2, writable=True)]
Floats = Annotated[NDArray[np.float32], array(np.float32, 2)]
FloatsOut = Annotated[NDArray[np.float32], array(np.float32, 2, writable=True)]
Weights = Annotated[NDArray[np.float32], array(np.float32, 1)]


@kernel
def convolve_bytes(
    image: Bytes,
    channels: int,
    down: Weights,
    across: Weights,
    own_weight: float,
    scratch: FloatsOut,
    out: BytesOut,
) -> None:
    _convolve(image, channels, down, across, own_weight, scratch, out, True)


@kernel
def convolve_floats(
    image: Floats,
    channels: int,
    down: Weights,
    across: Weights,
    own_weight: float,
    scratch: FloatsOut,
    out: FloatsOut,
) -> None:
    _convolve(image, channels, down, across, own_weight, scratch, out, False)


@subroutine
def _convolve(
    image: Any,
    channels: int,
    down: Any,
    across: Any,
    own_weight: float,
    scratch: Any,
    out: Any,
    rounds: bool,
) -> None:
    """Filter `image`, whose rows hold `W * channels` values, and add it `own_weight` times.

    The weights are symmetric, and are given from the middle outward. They reach less far than the
    image's sides, around which it is mirrored. `scratch` is two rows, with that reach on each side.
    """
    height, length = image.shape
    margin = (len(across) - 1) * channels
    line, middle, sums = scratch[0], scratch[0, margin:], scratch[1]
    for row in range(height):
        own, weight, share = image[row], down[0], np.float32(own_weight)
        for i in range(length):
            middle[i] = weight * np.float32(own[i])
        for reach in range(1, len(down)):
            above = image[abs(row - reach)]
            below = image[height - 1 - abs(height - 1 - row - reach)]
            weight = down[reach]
            for i in range(length):
                middle[i] += weight * (np.float32(above[i]) + np.float32(below[i]))

        last = margin + length - channels
        for offset in range(channels, margin + 1, channels):
            for channel in range(channels):
                line[margin - offset + channel] = line[margin + offset + channel]
                line[last + offset + channel] = line[last - offset + channel]

        weight = across[0]
        for i in range(length):
            sums[i] = weight * middle[i] + share * np.float32(own[i])
        for reach in range(1, len(across)):
            left, right = line[margin - reach * channels :], line[margin + reach * channels :]
            weight = across[reach]
            for i in range(length):
                sums[i] += weight * (left[i] + right[i])

        for i in range(length):
            level = min(max(sums[i] + np.float32(0.5), np.float32(0)), np.float32(255))
            out[row, i] = np.int32(level) if rounds else sums[i]
