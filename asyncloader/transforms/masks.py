"""Pixels whose values are indices, and must not be blended."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader.transforms.canvas import Canvas, Fill
from asyncloader.transforms.resample import Box, InterpolationMode, Picking


class PaletteCanvas(Canvas):
    """A Pillow image with a palette. It is resized as Pillow does."""

    __slots__ = ()

    def resample(self, box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> None:
        super().resample(box, size, InterpolationMode.NEAREST)


class MaskCanvas(Canvas):
    """A mask. It is resized as torchvision's v2 transforms do."""

    __slots__ = ("channels_last",)

    def __init__(self, mask: NDArray[Any], channels_last: bool) -> None:
        pixels = mask if channels_last else mask[..., None]
        super().__init__(pixels, pixels.shape[-1])
        self.channels_last = channels_last

    def resample(self, box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> None:
        top, left, height, width = map(int, box)
        centred = interpolation is InterpolationMode.NEAREST_EXACT
        rows, columns = _nearest(height, size[0], centred), _nearest(width, size[1], centred)
        self.settle()
        self._resampling, self.size = Picking(rows + top, columns + left), size

    def check_fill(self, fill: Fill) -> None:
        if isinstance(fill, tuple) and len(fill) not in (1, self.channels):
            raise ValueError(
                f'fill={fill} does not fit a mask; pass fill={{Mask: 0, "others": {fill}}}'
            )
        super().check_fill(fill)

    def result(self) -> NDArray[Any]:
        pixels = super().result()
        return pixels if self.channels_last else pixels[..., 0]


@functools.lru_cache(maxsize=1024)
def _nearest(before: int, after: int, centred: bool) -> NDArray[np.int32]:
    """The source of each new row or column, rounded in float32 as torch does."""
    places = np.arange(after, dtype=np.float32)
    if centred:
        places += 0.5
    places *= np.float32(before / after)
    sources: NDArray[np.int32] = np.minimum(places.astype(np.int32), before - 1)
    return sources
