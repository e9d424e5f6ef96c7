"""An image or clip on its way through consecutive transforms."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader.media.images.jpeg import REDUCTIONS
from asyncloader.media.pixels import Pixels, copied, copy_pixels, owned
from asyncloader.runtime.deferred import Deferred
from asyncloader.runtime.memory import allocate
from asyncloader.transforms.levels import Levels, channels_first, channels_last
from asyncloader.transforms.resample import Box, InterpolationMode, resampling

_FLOAT32 = np.dtype(np.float32)
_FITS_IN_CACHE = 2560 << 10
_WORTH_FREEING = 1 << 20
_MOST_HELD = 4  # times the result's bytes


class Canvas(Deferred):
    """Pixels, and what is still to be done to them.

    Crops and flips only change the view. A resize, `ToTensor` and `Normalize` are only noted, so
    the result is written once, where it is wanted. The given pixels are never written to.
    """

    __slots__ = ("_cuts", "_pixels", "_resampling", "channels", "levels", "planar", "size")

    def __init__(self, pixels: Pixels, channels: int, planar: bool = False) -> None:
        """`pixels` is `(..., H, W, C)`; uint8 RGB may have a fourth, unused channel."""
        self._pixels = pixels
        self._resampling: Callable[[], Pixels] | None = None
        self._cuts: tuple[Any, ...] = ()  # views to take once resampled
        self.channels = channels
        self.size: tuple[int, int] = pixels.shape[-3:-1]
        """Height and width. After a decode at a smaller scale, still those of the full image."""
        self.planar = planar
        """Whether the result has its channels first."""
        self.levels: Levels | None = None
        self.dtype = pixels.dtype

    def replace(self, pixels: Pixels) -> None:
        """Go on with pixels that were made from those of `settle()`."""
        self._pixels, self.size = pixels, pixels.shape[-3:-1]

    def view(self, index: Any) -> None:
        if self._resampling:
            self._cuts += (index,)
        else:
            self._pixels = self._pixels[index]

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        before = self._pixels.nbytes
        self.view(np.s_[..., top : top + height, left : left + width, :])
        self.size = (height, width)
        if before > self._pixels.nbytes + _WORTH_FREEING:
            self._pixels = copied(self._pixels)  # or each waiting sample would hold a whole photo

    def resample(self, box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> None:
        pixels = self.settle()
        if self.size != pixels.shape[-3:-1]:
            factor = next(f for f in REDUCTIONS if -(-self.size[0] // f) == len(pixels))
            box = (box[0] / factor, box[1] / factor, box[2] / factor, box[3] / factor)
        self._resampling = resampling(pixels, self.channels, box, size, interpolation)
        self.size = size

    def set_levels(self, levels: Levels) -> None:
        self.levels, self.planar, self.dtype = levels, True, _FLOAT32

    def settle(self) -> Pixels:
        """Do all that is noted, for a step that needs the values themselves."""
        if self.levels:
            self._keep(channels_last(self.result()))
            self.levels = None
        elif self._resampling:
            self._keep(owned(self._resampled()))
        return self._pixels

    def deferred(self, *, may_hold_source: bool) -> Self:
        """Make ready to wait for a batch. A small source can wait with its resize not yet done."""
        self.shape = self._result_shape()
        if self._resampling:
            most = _MOST_HELD * math.prod(self.shape) * self.dtype.itemsize
            if not may_hold_source or self._pixels.nbytes > most:
                self._keep(owned(self._resampled()))
        return self

    def result(self) -> NDArray[Any]:
        if not self.planar:
            return owned(self._resampled()[..., : self.channels])
        out = allocate(self._result_shape(), self.dtype)
        self._write(out)
        return out

    @classmethod
    def write_all(cls, items: Sequence[Self], out: NDArray[Any]) -> None:
        # Each call into numpy hands the GIL over, so as many images as fit in cache share one.
        levels = items[0].levels
        if levels and all(item.levels is levels for item in items):
            step = max(_FITS_IN_CACHE // out[0].nbytes, 1)
            for start in range(0, len(items), step):
                group = slice(start, start + step)
                levels.write(map(cls._resampled, items[group]), out[group])
        else:
            for item, slot in zip(items, out, strict=True):
                item._write(slot)

    def _write(self, out: NDArray[Any]) -> None:
        pixels = self._resampled()
        if self.levels:
            self.levels.write([pixels], out[None])
        elif self.planar:
            out[...] = channels_first(pixels[..., : self.channels])
        else:
            copy_pixels(pixels[..., : self.channels], out)

    def _resampled(self) -> Pixels:
        """The pixels before `levels`, to be used at once: they may be in scratch memory."""
        if not self._resampling:
            return self._pixels
        pixels = self._resampling()
        for index in self._cuts:
            pixels = pixels[index]
        return pixels

    def _keep(self, pixels: Pixels) -> None:
        self._pixels, self._resampling, self._cuts = pixels, None, ()

    def _result_shape(self) -> tuple[int, ...]:
        frames, (height, width), channels = self._pixels.shape[:-3], self.size, self.channels
        return frames + ((channels, height, width) if self.planar else (height, width, channels))
