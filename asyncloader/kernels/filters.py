"""Which source pixels make each resized pixel, and with what weights. The filters are Pillow's."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import subroutine

Axis = tuple[float, float, int, int, int, int, int, float]
"""How rows or columns are resized:

- where the part that is resized starts in the whole image, and its length;
- the length that it gets;
- the first of those new pixels that is wanted, and 1 or -1 for the way on from there;
- where the source that is given starts in the whole image;
- the filter, and how far it reaches in pixels of the coarser image.
"""
SOME_AXIS = (0.0, 0.0, 0, 0, 0, 0, 0, 0.0)

BOX, BILINEAR, HAMMING, BICUBIC, LANCZOS = range(5)


@subroutine
def taps(axis: Axis, wanted: int, given: int, dtype: Any) -> tuple[NDArray[Any], ...]:
    """The first and the last source pixel of each wanted one, and all their weights in turn.

    Nothing outside the part has a say, as when it is cropped before it is resized.
    """
    start, length, size, first, step, origin, kind, reach = axis
    edge = int(start)
    room = math.ceil(start + length) - edge
    if length == size == room:
        kind, reach = BOX, 0.5
    scale = length / size
    stretch = max(scale, 1.0)
    reach *= stretch
    firsts, lasts = np.empty(wanted, np.int64), np.empty(wanted, np.int64)
    weights, used = np.empty(wanted * (int(2 * reach) + 2), dtype), 0
    for pixel in range(wanted):
        centre = start - edge + (first + pixel * step + 0.5) * scale
        low, high = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), room)
        firsts[pixel], lasts[pixel] = low + edge - origin, high - 1 + edge - origin
        if not 0 <= firsts[pixel] <= lasts[pixel] < given:
            raise ValueError("the pixels do not cover the region that is resized")
        total = 0.0
        for tap in range(high - low):
            weights[used + tap] = weight = _filter(kind, abs(low + tap - centre + 0.5) / stretch)
            total += weight
        for tap in range(high - low):
            weights[used + tap] /= total
        used += high - low
    return firsts, lasts, weights


@subroutine
def _filter(kind: int, distance: float) -> float:
    if kind == BILINEAR:
        return 1 - distance
    if kind == BICUBIC:  # Catmull-Rom
        if distance < 1:
            return (1.5 * distance - 2.5) * distance * distance + 1
        return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    if kind == BOX or distance == 0:
        return 1.0
    angle = math.pi * distance
    window = 0.54 + 0.46 * math.cos(angle) if kind == HAMMING else math.sin(angle / 3) * 3 / angle
    return math.sin(angle) / angle * window
