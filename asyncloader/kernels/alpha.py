"""Weighting RGBA colours by their alpha and back, in place, with Pillow's rounding."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel

Rgba = Annotated[NDArray[np.uint8], array(np.uint8, 1, writable=True)]


@kernel
def premultiply(values: Rgba) -> None:
    for pixel in range(len(values) // 4):
        alpha = values[4 * pixel + 3]
        for channel in range(3):
            product = np.uint16(values[4 * pixel + channel] * alpha + 128)
            values[4 * pixel + channel] = np.uint16(product + (product >> 8)) >> 8  # over 255
        values[4 * pixel + 3] = alpha  # a store without gaps can be vectorised


@kernel
def unpremultiply(values: Rgba) -> None:
    for pixel in range(len(values) // 4):
        alpha = values[4 * pixel + 3]
        divisor = np.float32(alpha or 255)
        for channel in range(3):
            colour = np.int32(np.float32(values[4 * pixel + channel]) * np.float32(255) / divisor)
            values[4 * pixel + channel] = min(int(colour), 255)
        values[4 * pixel + 3] = alpha
