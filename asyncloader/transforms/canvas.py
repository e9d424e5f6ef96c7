"""An image or clip on its way through consecutive transforms."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from asyncloader.media.images.jpeg import REDUCTIONS, Jpeg
from asyncloader.media.images.jpeg_part import decode_part
from asyncloader.media.images.webp_part import Webp, decode_webp_part
from asyncloader.media.pixels import Pixels, copied, copy_pixels, owned
from asyncloader.runtime.byte_images import ByteImages, Cover, finishes_on_device
from asyncloader.runtime.deferred import Deferred
from asyncloader.runtime.memory import allocate
from asyncloader.transforms.normalization import Normalization, channels_first, channels_last
from asyncloader.transforms.resample import Blending, Box, InterpolationMode, Resampling, resampling

Fill = float | Sequence[float]
Padding = Sequence[int]
"""Left, top, right and bottom."""
PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]

_MIRRORED = {True: np.s_[..., ::-1, :], False: np.s_[..., ::-1, :, :]}
_FLOAT32 = np.dtype(np.float32)
_NOT_DECODED = np.empty((0, 0, 0), np.uint8)
_WORTH_FREEING = 1 << 20
_MOST_HELD = 4  # times the result's bytes


class Canvas(Deferred):
    """Pixels, and what is still to be done to them.

    Crops and flips only change the view. A resize, `ToTensor` and `Normalize` are only noted, so
    the result is written once, where it is wanted. The given pixels are never written to.
    A JPEG or WebP is decoded when its pixels are first needed, and only where they are.
    """

    __slots__ = (
        "_covers",
        "_file",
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
        self._file: Jpeg | Webp | None = None  # that `_pixels` is yet to be decoded from
        self._resampling: Resampling | None = None
        self._covers: tuple[tuple[Any, NDArray[Any]], ...] = ()  # to write once normalised
        self._shared = False  # with another canvas, whose result must not be the same memory
        self.channels = channels
        self.size: tuple[int, int] = pixels.shape[-3:-1]
        """Height and width. After a decode at a smaller scale, still those of the full image."""
        self.planar = planar
        """Whether the result has its channels first."""
        self.normalization: Normalization | None = None
        self.dtype = pixels.dtype

    @classmethod
    def of_file(cls, file: Jpeg | Webp, channels: int) -> Self:
        canvas = cls(_NOT_DECODED, channels)
        canvas._file, canvas.size = file, file.full_size
        return canvas

    def replace(self, pixels: Pixels) -> None:
        """Go on with pixels that were made from those of `settle()`."""
        self._pixels, self.size = pixels, pixels.shape[-3:-1]

    def restart(self, other: "Canvas") -> None:
        """Go on with pixels that a user's code made from those of `as_array()`."""
        self.replace(other.settle())
        self.channels, self.dtype = other.channels, other.dtype

    def copy(self) -> Self:
        """Another canvas on the same pixels."""
        self._decode()  # whole, since two crops cost as much
        self._resample_now(self._padded_depth())  # once, for both
        other = copy.copy(self)
        other._shared = True
        return other

    def flip(self, horizontally: bool) -> None:
        self.settle_covers()
        if self._resampling:
            self._resampling.flip(horizontally)
        elif self._file:  # at its full size, since one that is reduced is resized first
            self._file = copy.copy(self._file)
            self._file.orientation = self._file.orientation.flipped(horizontally)
        else:
            self._pixels = self._pixels[_MIRRORED[horizontally]]

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.settle_covers()
        self.size = (height, width)
        if self._resampling:
            self._resampling.crop(top, left, height, width)
            return
        if self._file:
            row, column = self._decode((range(top, top + height), range(left, left + width)))
            top, left = top - row, left - column
        part = self._pixels[..., top : top + height, left : left + width, :]
        # Without the copy, each waiting sample would hold a whole photo.
        self._pixels = copied(part) if self._pixels.nbytes > part.nbytes + _WORTH_FREEING else part

    def resample(self, box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> None:
        factor = 1
        if self._file and not (self._resampling or self.normalization):
            factor = self._file.reduction
        elif self.size != (pixels := self.settle()).shape[-3:-1]:
            factor = next(f for f in REDUCTIONS if -(-self.size[0] // f) == len(pixels))
        if factor > 1:
            box = (box[0] / factor, box[1] / factor, box[2] / factor, box[3] / factor)
        if factor == 1 and box[2:] == size and box[0] % 1 == box[1] % 1 == 0:
            self.crop(int(box[0]), int(box[1]), *size)
        else:
            self._resampling, self.size = resampling(box, size, interpolation), size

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
        self.check_fill(fill)
        if fill:
            padded[..., : self.channels] = fill
        padded[..., top : top + rows, left : left + columns, :] = pixels
        self.replace(padded)

    def check_fill(self, fill: Fill) -> None:
        if isinstance(fill, tuple) and len(fill) not in (1, self.channels):
            raise ValueError(f"fill={fill} does not fit an image of {self.channels} channel(s)")
        if fill and self.dtype.kind in "iu":
            limits, values = np.iinfo(self.dtype), fill if isinstance(fill, tuple) else (fill,)
            if not all(limits.min <= value <= limits.max for value in values):
                raise ValueError(f"fill={fill} is outside the range of {self.dtype}")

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
        self._decode()
        if self.normalization:
            self._pixels, self._resampling = channels_last(self.result()), None
            self.normalization, self._covers = None, ()
        elif self._resampling:
            self._resample_now(self._padded_depth())
        return self._pixels

    def as_array(self) -> Pixels:
        """The values with their channels last, for code that may write to them."""
        return copied(self.settle()[..., : self.channels])

    def deferred(self, *, may_hold_source: bool) -> Self:
        """Make ready to wait for a batch. A small source can wait with its resize not yet done."""
        self._decode()
        self.shape = shape = self._result_shape()
        if self._resampling and not (
            may_hold_source
            and self._pixels.nbytes <= _MOST_HELD * math.prod(shape) * self.dtype.itemsize
        ):
            self._resample_now(self.channels)
        return self

    def result(self) -> NDArray[Any]:
        self._decode()
        if not self.planar:
            self._resample_now(self.channels)
            pixels = self._pixels[..., : self.channels]
            return copied(pixels) if self._shared else owned(pixels)
        out = allocate(self._result_shape(), self.dtype)
        self._write(out)
        return out

    def compute(self) -> NDArray[Any]:
        self._write(out := np.empty(self.shape, self.dtype))
        return out

    def as_batch(self) -> Any:
        """For a canvas whose frames are the images of a batch."""
        if not (finishes_on_device.get() and self._normalizes_like(self) and not self._covers):
            return self.result()
        assert self.normalization
        return ByteImages(copied(self._resized()), self.normalization.terms, [], None)

    @classmethod
    def stack(cls, items: Sequence[Self]) -> Any:
        first = items[0]
        if finishes_on_device.get() and all(item._normalizes_like(first) for item in items):
            return cls._stack_bytes(items)
        out = allocate((len(items), *first.shape), first.dtype)
        for item, slot in zip(items, out, strict=True):
            item._write(slot)
        return out

    @classmethod
    def _stack_bytes(cls, items: Sequence[Self]) -> ByteImages:
        *frames, channels, height, width = items[0].shape
        pixels = allocate((len(items), *frames, height, width, channels), np.uint8)
        covers, values = [], []
        for number, item in enumerate(items):
            copy_pixels(item._resized(), pixels[number])
            for part, planes in item._covers:
                covers.append(Cover((number, *part), planes.shape))
                values.append(planes.reshape(-1))
        assert items[0].normalization
        terms = items[0].normalization.terms
        return ByteImages(pixels, terms, covers, np.concatenate(values) if values else None)

    def _normalizes_like(self, other: "Canvas") -> bool:
        """Whether it holds bytes, which are to become floats in the same way as the other's."""
        own, others = self.normalization, other.normalization
        if not (own and others and self._pixels.dtype == np.uint8):
            return False
        return own is others or np.array_equal(own.terms, others.terms)

    def _write(self, out: NDArray[Any]) -> None:
        if self.normalization:
            if self._resampling:
                self._resampling.write_floats(self._pixels, self.channels, self.normalization, out)
            else:
                self.normalization.write(self._pixels, out)
            for part, planes in self._covers:
                out[part] = planes
        elif self.planar:
            out[...] = channels_first(self._resized())
        else:
            copy_pixels(self._resized(), out)

    def _resized(self) -> Pixels:
        pixels, channels = self._pixels, self.channels
        if self._resampling:
            pixels = self._resampling.apply(pixels, channels, channels)
        return pixels[..., :channels]

    def _decode(self, region: tuple[range, range] | None = None) -> tuple[int, int]:
        """Decode what a noted resize needs, or else `region` or all. Returns the pixels' corner."""
        file, resampling, corner = self._file, self._resampling, (0, 0)
        if not file:
            return corner
        self._file, region = None, resampling.region() if resampling else region
        if region and (part := _decode_part(file, *region)):
            self._pixels, corner = part
            if resampling:
                resampling.corner = corner
        else:
            self._pixels = file.decode().pixels
            if isinstance(resampling, Blending) and self._pixels.shape[:2] == file.full_size:
                resampling.magnify(file.reduction)  # in case it could not be decoded smaller
        return corner

    def _resample_now(self, depth: int) -> None:
        if self._resampling:
            self._pixels = self._resampling.apply(self._pixels, self.channels, depth)
            self._resampling = None

    def _padded_depth(self) -> int:
        """Later steps are quickest on RGB with a fourth byte."""
        return 4 if self.channels == 3 else self.channels

    def _result_shape(self) -> tuple[int, ...]:
        frames, (height, width), channels = self._pixels.shape[:-3], self.size, self.channels
        return frames + ((channels, height, width) if self.planar else (height, width, channels))


def _decode_part(
    file: Jpeg | Webp, rows: range, columns: range
) -> tuple[Pixels, tuple[int, int]] | None:
    if isinstance(file, Webp):
        return decode_webp_part(file, rows, columns)
    return decode_part(file, rows, columns)
