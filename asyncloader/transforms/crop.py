"""Cropping, and the padding that may come before it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from asyncloader.runtime.sample import get_rng
from asyncloader.transforms.base import Size, Transform, height_and_width, whole_numbers
from asyncloader.transforms.canvas import Canvas

Fill = float | Sequence[float]
PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]


class CenterCrop(Transform):
    """Keep the middle. An image smaller than `size` is padded with zeros."""

    def __init__(self, size: Size) -> None:
        self.size = height_and_width(size)

    def _apply(self, canvas: Canvas) -> None:
        (height, width), (rows, columns) = self.size, canvas.size
        if height > rows or width > columns:
            down, across = max(height - rows, 0), max(width - columns, 0)
            _pad(canvas, across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
            rows, columns = canvas.size
        canvas.crop(round((rows - height) / 2), round((columns - width) / 2), height, width)


class RandomCrop(Transform):
    """Keep a part at a random place.

    `padding` is one number, `(left and right, top and bottom)` or `(left, top, right, bottom)`.
    """

    _draws = True

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: PaddingMode = "constant",
    ) -> None:
        if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
            raise ValueError(
                f"padding_mode must be constant, edge, reflect or symmetric, not {padding_mode!r}"
            )
        self.size = height_and_width(size)
        sides = whole_numbers("padding", 0 if padding is None else padding, (1, 2, 4), least=0)
        self.padding = (sides * 4)[:4]
        self.pad_if_needed = pad_if_needed
        self.fill = tuple(np.ravel(fill).tolist()) if np.ndim(fill) else fill
        self.padding_mode = padding_mode

    def _apply(self, canvas: Canvas) -> None:
        left, top, right, bottom = self.padding
        if left or top or right or bottom:
            _pad(canvas, left, top, right, bottom, self.fill, self.padding_mode)
        (height, width), (rows, columns) = self.size, canvas.size
        if height > rows or width > columns:
            if not self.pad_if_needed:
                raise ValueError(
                    f"cannot crop {self.size} out of an image of size {canvas.size}; "
                    "resize it first, or pass pad_if_needed=True"
                )
            down, across = max(height - rows, 0), max(width - columns, 0)
            _pad(canvas, across, down, across, down, self.fill, self.padding_mode)
            rows, columns = canvas.size
        draw = get_rng().random
        top, left = int(draw() * (rows - height + 1)), int(draw() * (columns - width + 1))
        canvas.crop(top, left, height, width)


def _pad(
    canvas: Canvas,
    left: int,
    top: int,
    right: int,
    bottom: int,
    fill: Fill = 0,
    mode: PaddingMode = "constant",
) -> None:
    pixels = canvas.settle()
    *frames, rows, columns, channels = pixels.shape
    if mode == "constant":
        padded = np.zeros(
            (*frames, top + rows + bottom, left + columns + right, channels), pixels.dtype
        )
        if isinstance(fill, tuple) and len(fill) not in (1, canvas.channels):
            raise ValueError(f"fill={fill} does not fit an image of {canvas.channels} channel(s)")
        if fill:
            padded[..., : canvas.channels] = fill
        padded[..., top : top + rows, left : left + columns, :] = pixels
    else:
        widths = [(0, 0)] * len(frames) + [(top, bottom), (left, right), (0, 0)]
        padded = np.pad(pixels, widths, mode)
    canvas.replace(padded)
