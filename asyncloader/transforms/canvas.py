"""An image or clip on its way through consecutive transforms."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader.media.pixels import Pixels, copied, copy_pixels, owned
from asyncloader.runtime.buffers import allocate
from asyncloader.runtime.deferred import Deferred
from asyncloader.transforms.levels import Levels, channels_first, channels_last

_FLOAT32 = np.dtype(np.float32)
_FITS_IN_CACHE = 256 << 10
_WORTH_FREEING = 1 << 20


class Canvas(Deferred):
    """Pixels, and what is still to be done to them.

    Crops and flips only change the view, and `ToTensor` and `Normalize` only note their
    arithmetic, so the result is written once, where it is wanted. The pixels that a canvas is
    given are never written to.
    """

    __slots__ = ("channels", "full_size", "levels", "pixels", "planar")

    def __init__(self, pixels: Pixels, channels: int, planar: bool = False) -> None:
        self.pixels = pixels
        """`(..., H, W, C)`. uint8 RGB may have a fourth, unused channel."""
        self.channels = channels
        self.planar = planar
        """Whether the result has its channels first."""
        self.levels: Levels | None = None
        self.full_size: tuple[int, int] | None = None
        """Set between a decode, which may have shrunk the image, and the resize that let it."""

    @property
    def size(self) -> tuple[int, int]:
        return self.full_size or self.pixels.shape[-3:-1]

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        whole = self.pixels
        self.pixels = whole[..., top : top + height, left : left + width, :]
        if whole.nbytes > self.pixels.nbytes + _WORTH_FREEING:
            self.pixels = copied(self.pixels)  # or each waiting sample would hold a whole photo

    def settle(self) -> Pixels:
        """Do the noted arithmetic now, for a step that needs the values themselves."""
        if self.levels:
            self.pixels, self.levels = channels_last(self.result()), None
        return self.pixels

    def deferred(self) -> Self:
        *frames, height, width, _ = self.pixels.shape
        channels = self.channels
        last = (channels, height, width) if self.planar else (height, width, channels)
        self.shape = (*frames, *last)
        self.dtype = _FLOAT32 if self.levels else self.pixels.dtype
        return self

    def result(self) -> NDArray[Any]:
        if not self.levels and not self.planar:
            return owned(self.pixels[..., : self.channels])
        out = allocate(self.deferred().shape, self.dtype)
        self._write(out)
        return out

    @classmethod
    def write_all(cls, items: Sequence[Self], out: NDArray[Any]) -> None:
        levels = items[0].levels
        together = _FITS_IN_CACHE // max(out[0].nbytes, 1)
        if levels and together > 1 and all(item.levels is levels for item in items):
            # On small images the calls cost more than the arithmetic, so several share them.
            for start in range(0, len(items), together):
                group = out[start : start + together]
                for item, slot in zip(items[start : start + together], group, strict=True):
                    slot[...] = channels_first(item.pixels[..., : item.channels])
                levels.apply(group)
        else:
            for item, slot in zip(items, out, strict=True):
                item._write(slot)

    def _write(self, out: NDArray[Any]) -> None:
        if self.levels:
            self.levels.write(self.pixels, out)
        elif self.planar:
            out[...] = channels_first(self.pixels[..., : self.channels])
        else:
            copy_pixels(self.pixels[..., : self.channels], out)
