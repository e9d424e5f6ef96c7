"""An image or clip on its way through consecutive transforms."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader.media.images.jpeg import REDUCTIONS
from asyncloader.media.pixels import Pixels, copied, copy_pixels, owned
from asyncloader.runtime.deferred import Deferred
from asyncloader.runtime.memory import allocate
from asyncloader.transforms.normalization import Normalization, channels_first, channels_last
from asyncloader.transforms.resample import Box, InterpolationMode, resampling

Fill = float | Sequence[float]
Padding = Sequence[int]
"""Left, top, right and bottom."""
PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]

_MIRRORED = {True: np.s_[..., ::-1, :], False: np.s_[..., ::-1, :, :]}
_FLOAT32 = np.dtype(np.float32)
_FITS_IN_CACHE = 2560 << 10
_WORTH_FREEING = 1 << 20
_MOST_HELD = 4  # times the result's bytes


class Canvas(Deferred):
    """Pixels, and what is still to be done to them.

    Crops and flips only change the view. A resize, `ToTensor` and `Normalize` are only noted, so
    the result is written once, where it is wanted. The given pixels are never written to.
    """

    __slots__ = (
        "_covers",
        "_cuts",
        "_pixels",
        "_resampling",
        "_shared",
        "channels",
        "normalization",
        "planar",
        "size",
    )

    def __init__(self, pixels: Pixels, channels: int, planar: bool = False) -> None:
        """`pixels` is `(..., H, W, C)`; uint8 RGB may have a fourth, unused channel."""
        self._pixels = pixels
        self._resampling: Callable[[], Pixels] | None = None
        self._cuts: tuple[Any, ...] = ()  # views to take once resampled
        self._covers: tuple[tuple[Any, NDArray[Any]], ...] = ()  # to write once normalised
        self._shared = False  # with another canvas, whose result must not be the same memory
        self.channels = channels
        self.size: tuple[int, int] = pixels.shape[-3:-1]
        """Height and width. After a decode at a smaller scale, still those of the full image."""
        self.planar = planar
        """Whether the result has its channels first."""
        self.normalization: Normalization | None = None
        self.dtype = pixels.dtype

    def replace(self, pixels: Pixels) -> None:
        """Go on with pixels that were made from those of `settle()`."""
        self._pixels, self.size = pixels, pixels.shape[-3:-1]

    def restart(self, other: "Canvas") -> None:
        """Go on with pixels that a user's code made from those of `as_array()`."""
        self.replace(other.settle())
        self.channels, self.dtype = other.channels, other.dtype

    def copy(self) -> Self:
        """Another canvas on the same pixels."""
        if self._resampling:  # once, for both
            self._keep(owned(self._resampled()))
        other = copy.copy(self)
        other._shared = True
        return other

    def flip(self, horizontally: bool) -> None:
        self._view(_MIRRORED[horizontally])

    def _view(self, index: Any) -> None:
        self.settle_covers()
        if self._resampling:
            self._cuts += (index,)
        else:
            self._pixels = self._pixels[index]

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        before = self._pixels.nbytes
        self._view(np.s_[..., top : top + height, left : left + width, :])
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

    def pad(self, padding: Padding, fill: Fill, mode: PaddingMode) -> None:
        left, top, right, bottom = padding
        pixels = self.settle()
        *frames, rows, columns, channels = pixels.shape
        if mode != "constant":
            widths = [(0, 0)] * len(frames) + [(top, bottom), (left, right), (0, 0)]
            self.replace(np.pad(pixels, widths, mode))
            return
        shape = (*frames, top + rows + bottom, left + columns + right, channels)
        padded = np.zeros(shape, pixels.dtype)
        if isinstance(fill, tuple) and len(fill) not in (1, self.channels):
            raise ValueError(f"fill={fill} does not fit an image of {self.channels} channel(s)")
        if fill:
            padded[..., : self.channels] = fill
        padded[..., top : top + rows, left : left + columns, :] = pixels
        self.replace(padded)

    def cover(self, part: Any, planes: NDArray[Any]) -> None:
        """Set a part of the values. Both are given with the channels first."""
        if self.normalization:
            self._covers += ((part, planes),)
        else:
            pixels = self.as_array()
            channels_first(pixels)[part] = planes
            self.replace(pixels)

    def settle_covers(self) -> None:
        """For a step that must move or change the covered parts too."""
        if self._covers:
            self.settle()

    def set_normalization(self, normalization: Normalization) -> None:
        self.normalization, self.planar, self.dtype = normalization, True, _FLOAT32

    def settle(self) -> Pixels:
        """Do all that is noted, for a step that needs the values themselves."""
        if self.normalization:
            self._keep(channels_last(self.result()))
            self.normalization, self._covers = None, ()
        elif self._resampling:
            self._keep(owned(self._resampled()))
        return self._pixels

    def as_array(self) -> Pixels:
        """The values with their channels last, for code that may write to them."""
        return copied(self.settle()[..., : self.channels])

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
            pixels = self._resampled()[..., : self.channels]
            return copied(pixels) if self._shared else owned(pixels)
        out = allocate(self._result_shape(), self.dtype)
        self._write(out)
        return out

    @classmethod
    def write_all(cls, items: Sequence[Self], out: NDArray[Any]) -> None:
        # Each call into numpy hands the GIL over, so as many images as fit in cache share one.
        normalization = items[0].normalization
        if normalization and all(item.normalization is normalization for item in items):
            step = max(_FITS_IN_CACHE // out[0].nbytes, 1)
            for start in range(0, len(items), step):
                group = slice(start, start + step)
                normalization.write(map(cls._resampled, items[group]), out[group])
            for item, slot in zip(items, out, strict=True):
                item._write_covers(slot)
        else:
            for item, slot in zip(items, out, strict=True):
                item._write(slot)

    def _write(self, out: NDArray[Any]) -> None:
        pixels = self._resampled()
        if self.normalization:
            self.normalization.write([pixels], out[None])
            self._write_covers(out)
        elif self.planar:
            out[...] = channels_first(pixels[..., : self.channels])
        else:
            copy_pixels(pixels[..., : self.channels], out)

    def _write_covers(self, out: NDArray[Any]) -> None:
        for part, planes in self._covers:
            out[part] = planes

    def _resampled(self) -> Pixels:
        """The pixels before `normalization`, to be used at once: they may be in scratch memory."""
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
