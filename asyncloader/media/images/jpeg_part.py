"""Decoding only a part of a JPEG, to the very pixels that the whole has there."""

import numpy as np

from asyncloader import kernels
from asyncloader.kernels.background import BackgroundKernels
from asyncloader.media.images.jpeg import Jpeg, decode_or_complain
from asyncloader.media.orientation import UPRIGHT, Orientation, Size
from asyncloader.media.pixels import Pixels

Corner = tuple[int, int]
"""A top and a left."""
_Edges = tuple[int, int, int, int]  # top, left, bottom and right

# What cutting costs, as the bytes that libjpeg decodes in that time: some, and a share of the file.
_FIXED_COST, _SHARE_COST = 4000, 0.18
LEAST_BYTES = 2 * _FIXED_COST
"""A smaller file is seldom worth cutting."""
# libjpeg upsamples the colours of a sliver in another way, and its size would not tell the scale.
_LEAST_SIDE = 32

cutter = BackgroundKernels("jpeg_cut", "cut")


def decode_part(jpeg: Jpeg, rows: range, columns: range) -> tuple[Pixels, Corner] | None:
    """Pixels that cover these rows and columns of `jpeg.decode().pixels`, and their corner in it.

    Those outside of the rows and columns may differ. None if the file is unusual or damaged, or if
    the whole is decoded as quickly.
    """
    (height, width), factor, turn = jpeg.stored_size, jpeg.reduction, jpeg.orientation
    edges = rows.start, columns.start, rows.stop, columns.stop
    reduced_size = height // factor, width // factor  # it is turned only if they divide
    if turn is not UPRIGHT:
        edges = _turned(edges, turn.inverse(), turn.turn_size(reduced_size))
    top, bottom = _widened(edges[0] * factor, edges[2] * factor, height)
    left, right = _widened(edges[1] * factor, edges[3] * factor, width)
    spared = 1 - (bottom - top) * (right - left) / (height * width or 1)
    if (spared - _SHARE_COST) * len(jpeg.data) < _FIXED_COST or not cutter.is_ready():
        return None

    # libjpeg blends a pixel's colour with its neighbours', which must be there too.
    file = np.frombuffer(jpeg.data, np.uint8)
    part, (top, left, bottom, right) = kernels.jpeg_cut.cut(file, top, left, bottom, right, factor)
    if not len(part):
        return None
    pixels = decode_or_complain(part, jpeg.options(bottom - top, right - left))
    if isinstance(pixels, str):
        return None
    if turn is UPRIGHT:
        return pixels, (top // factor, left // factor)
    edges = top // factor, left // factor, bottom // factor, right // factor
    return turn.turn(pixels), _turned(edges, turn, reduced_size)[:2]


def _widened(start: int, stop: int, side: int) -> tuple[int, int]:
    stop = min(max(stop, start + _LEAST_SIDE), side)
    return max(min(start, stop - _LEAST_SIDE), 0), stop


def _turned(edges: _Edges, turn: Orientation, size: Size) -> _Edges:
    top, left, bottom, right = edges
    left, top, right, bottom = turn.turn_boxes(np.array([left, top, right, bottom]), size).tolist()
    return top, left, bottom, right
