"""Antialiased resizing of `(frames, rows, columns, channels)`: down the columns, then across."""

from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, kernel, subroutine
from asyncloader.kernels.filters import SOME_AXIS, Axis, taps
from asyncloader.kernels.floats import FloatPlanes, Terms, write_normalized
from asyncloader.kernels.lanes import (
    load,
    load_unchecked,
    multiply,
    multiply_add,
    prefetch,
    store,
    store_unchecked,
)

Bytes = Annotated[NDArray[np.uint8], array(np.uint8, 4)]
Floats = Annotated[NDArray[np.float32], array(np.float32, 4)]
NewBytes = Annotated[NDArray[np.uint8], array(np.uint8, 4, writable=True)]
NewFloats = Annotated[NDArray[np.float32], array(np.float32, 4, writable=True)]
Plan = Annotated[tuple[Axis, Axis], numba.typeof((SOME_AXIS, SOME_AXIS))]
"""For the rows and for the columns."""

_RUN = 64  # so many values of a row are summed at once,
_PIXEL = 4  # so many channels of a pixel,
_BAND = 4  # and so many rows share one reading of the columns' weights


@kernel
def resize_bytes(
    source: Bytes, plan: Plan, out: NewBytes, terms: Terms, planes: FloatPlanes
) -> None:
    """Fill `out`; RGB may gain or lose an unused fourth channel on the way.

    If there are `planes`, fill those with normalised floats. Then `out` has room for one frame,
    which stays in the CPU's cache. One kernel does both, since a second would compile for as long.
    """
    for frame in range(len(source)):
        _resize(source[frame], plan, out[0 if len(planes) else frame], np.float32)
        if len(planes):
            write_normalized(out[0], terms, planes[frame])


@kernel
def resize_floats(source: Floats, plan: Plan, out: NewFloats) -> None:
    for frame in range(len(source)):
        _resize(source[frame], plan, out[frame], np.float64)


@subroutine
def _resize(source: Any, plan: Plan, out: Any, precision: Any) -> None:
    (rows, columns, depth), (height, width, out_depth) = source.shape, out.shape
    tops, bottoms, row_weights = taps(plan[0], height, rows, precision)
    lefts, rights, column_weights = taps(plan[1], width, columns, precision)
    left, right = min(lefts[0], lefts[-1]), max(rights[0], rights[-1])
    for pixel in range(width):  # from columns of the source to places in `wide`
        lefts[pixel], rights[pixel] = (lefts[pixel] - left) * depth, (rights[pixel] - left) * depth
    length, stride = (right + 1 - left) * depth, columns * depth
    wide = np.zeros((_BAND, length + _RUN + _PIXEL), precision)
    narrow = np.zeros((_BAND, width * out_depth + _RUN + _PIXEL), precision)
    values, out_rows = source.reshape(-1)[left * depth :], out.reshape(height, -1)
    used = 0
    for top in range(0, height, _BAND):
        band = min(_BAND, height - top)
        for row in range(top, top + band):
            first, last = tops[row] * stride, bottoms[row] * stride
            # The CPU cannot foresee so many short streams by itself.
            coming = (
                bottoms[min(row + _BAND, height - 1)],
                bottoms[min(row + _BAND + 1, height - 1)],
            )
            for at in range(0, length, _RUN):
                later = coming[0] * stride
                while later < coming[1] * stride:
                    later += stride
                    prefetch(values, (later + at,))
                place, tap = first + at, used
                total = multiply(load(values, (place,), _RUN), row_weights[np.uint64(tap)])
                while place != last + at:
                    place, tap = place + stride, tap + 1
                    weight = row_weights[np.uint64(tap)]
                    total = multiply_add(load(values, (place,), _RUN), weight, total)
                store_unchecked(wide, (row - top, at), total)
            used += bottoms[row] - tops[row] + 1
        _blend_columns(wide, depth, lefts, rights, column_weights, narrow, out_depth)
        for line in range(band):
            for at in range(0, width * out_depth, _RUN):
                store(out_rows, (top + line, at), load_unchecked(narrow, (line, at), _RUN))


# The loops over taps below have no count that LLVM can tell. It would unroll one that had, which
# costs more than it saves on three or four taps.


@subroutine
def _blend_columns(
    wide: Any, depth: int, lefts: Any, rights: Any, weights: Any, narrow: Any, out_depth: int
) -> None:
    # Lanes beyond a pixel's channels spill into the next pixel, so that one is written later.
    for channel in range((out_depth - 1) // _PIXEL * _PIXEL, -1, -_PIXEL):
        tap = -1
        for pixel in range(len(lefts)):
            at, last, tap = lefts[pixel] + channel, rights[pixel] + channel, tap + 1
            weight = weights[np.uint64(tap)]
            first = multiply(load_unchecked(wide, (0, at), _PIXEL), weight)
            second = multiply(load_unchecked(wide, (1, at), _PIXEL), weight)
            third = multiply(load_unchecked(wide, (2, at), _PIXEL), weight)
            fourth = multiply(load_unchecked(wide, (3, at), _PIXEL), weight)
            while at != last:
                at, tap = at + depth, tap + 1
                weight = weights[np.uint64(tap)]
                first = multiply_add(load_unchecked(wide, (0, at), _PIXEL), weight, first)
                second = multiply_add(load_unchecked(wide, (1, at), _PIXEL), weight, second)
                third = multiply_add(load_unchecked(wide, (2, at), _PIXEL), weight, third)
                fourth = multiply_add(load_unchecked(wide, (3, at), _PIXEL), weight, fourth)
            at = pixel * out_depth + channel
            store_unchecked(narrow, (0, at), first)
            store_unchecked(narrow, (1, at), second)
            store_unchecked(narrow, (2, at), third)
            store_unchecked(narrow, (3, at), fourth)
