"""Resizing that is noted now and done later, from only the pixels that it needs."""

import functools
import math
from abc import ABC, abstractmethod
from enum import Enum, StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from asyncloader import kernels
from asyncloader.media.pixels import Pixels, as_frames, copied
from asyncloader.transforms.frames import from_floats
from asyncloader.transforms.normalization import UNCHANGED, Normalization

Box = tuple[float, float, float, float]
"""Top, left, height and width."""


class InterpolationMode(StrEnum):
    """The filter that a resize or a warp uses.

    It is `NEAREST`, `NEAREST_EXACT`, `BILINEAR`, `BICUBIC`, `BOX`, `HAMMING` or `LANCZOS`.
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

    @classmethod
    def _missing_(cls, value: Any) -> "InterpolationMode | None":
        """Take torchvision's and Pillow's constants too."""
        if isinstance(value, int):
            if value > max(Image.Resampling):
                raise ValueError(f"{value} is no interpolation; two sides are size=(height, width)")
            return cls(Image.Resampling(value).name.lower())
        return cls(value.value) if isinstance(value, Enum) else None

    def __repr__(self) -> str:
        return f"InterpolationMode.{self.name}"


# Each filter's number in `kernels.filters`, and its reach in pixels of the coarser image.
_FILTERS = {
    InterpolationMode.BOX: (0, 0.5),
    InterpolationMode.BILINEAR: (1, 1.0),
    InterpolationMode.HAMMING: (2, 1.0),
    InterpolationMode.BICUBIC: (3, 2.0),
    InterpolationMode.LANCZOS: (4, 3.0),
}
_NO_PLANES = np.empty((0, 0, 0, 0), np.float32)


class Resampling(ABC):
    """A resize, with the crops and flips that follow it.

    Its methods take the whole image, or any part of it that covers `region()` if `corner` says
    where that part is. The results are the same to the bit.
    """

    __slots__ = ("columns", "corner", "rows")

    def __init__(self, rows: Any, columns: Any) -> None:
        self.rows, self.columns = rows, columns  # an entry for each one of the result
        self.corner = (0, 0)
        """The top and left, in the whole image, of the pixels that will be given."""

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.rows, self.columns = self.rows[top : top + height], self.columns[left : left + width]

    def flip(self, horizontally: bool) -> None:
        if horizontally:
            self.columns = self.columns[::-1]
        else:
            self.rows = self.rows[::-1]

    @abstractmethod
    def region(self) -> tuple[range, range]:
        """The rows and columns of the whole image that the result depends on."""

    @abstractmethod
    def apply(self, pixels: Pixels, channels: int, depth: int) -> Pixels:
        """New pixels. A `depth` of 4 allows uint8 RGB an unused fourth channel."""

    def write_floats(
        self, pixels: Pixels, channels: int, normalization: Normalization, out: NDArray[Any]
    ) -> None:
        normalization.write(self.apply(pixels, channels, channels), out)

    def _needed(self, pixels: Pixels) -> tuple[Pixels, tuple[int, int]]:
        """The region's pixels, and their corner."""
        (rows, columns), (top, left) = self.region(), self.corner
        part = pixels[..., rows.start - top : rows.stop - top, :, :]
        return part[..., columns.start - left : columns.stop - left, :], (rows[0], columns[0])


def resampling(box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> Resampling:
    """Cut out `box` and bring it to `size`, as Pillow does."""
    if interpolation in _FILTERS:
        return Blending(box, size, interpolation)
    top, left, height, width = box
    return Picking(_centres(top, height, size[0]), _centres(left, width, size[1]))


class Blending(Resampling):
    """Each new pixel is a weighted mean. `rows` and `columns` are ranges of the resized box."""

    __slots__ = ("_box", "_filter", "_size")

    def __init__(self, box: Box, size: tuple[int, int], interpolation: InterpolationMode) -> None:
        super().__init__(range(size[0]), range(size[1]))
        self._box, self._size, self._filter = box, size, _FILTERS[interpolation]

    def magnify(self, factor: int) -> None:
        """Take the same box from an image that is `factor` times as large."""
        top, left, height, width = self._box
        self._box = top * factor, left * factor, height * factor, width * factor

    def region(self) -> tuple[range, range]:
        (top, left, height, width), (_, reach) = self._box, self._filter
        return (
            _reached(top, height, self._size[0], self.rows, reach),
            _reached(left, width, self._size[1], self.columns, reach),
        )

    def apply(self, pixels: Pixels, channels: int, depth: int) -> Pixels:
        if pixels.dtype != np.uint8:
            return self._through_floats(pixels)
        out = np.empty((*pixels.shape[:-3], len(self.rows), len(self.columns), depth), np.uint8)
        has_alpha, corner = channels == 4, self.corner
        if has_alpha or not pixels.flags.c_contiguous:
            part, corner = self._needed(pixels)
            pixels = copied(part)
        if has_alpha:  # so that transparent pixels lend no colour
            kernels.alpha.premultiply(pixels.reshape(-1))
        kernels.resize.resize_bytes(
            as_frames(pixels), self._plan(corner), as_frames(out), UNCHANGED.terms, _NO_PLANES
        )
        if has_alpha:
            kernels.alpha.unpremultiply(out.reshape(-1))
        return out

    def write_floats(
        self, pixels: Pixels, channels: int, normalization: Normalization, out: NDArray[Any]
    ) -> None:
        if pixels.dtype != np.uint8 or channels == 4 or not pixels.flags.c_contiguous:
            super().write_floats(pixels, channels, normalization, out)
            return
        frame = np.empty((1, len(self.rows), len(self.columns), channels), np.uint8)
        kernels.resize.resize_bytes(
            as_frames(pixels), self._plan(self.corner), frame, normalization.terms, as_frames(out)
        )

    def _through_floats(self, pixels: Pixels) -> Pixels:
        part, corner = self._needed(pixels)
        shape = (*part.shape[:-3], len(self.rows), len(self.columns), part.shape[-1])
        source, out = np.require(part, np.float32, ["C", "A"]), np.empty(shape, np.float32)
        kernels.resize.resize_floats(as_frames(source), self._plan(corner), as_frames(out))
        return from_floats(out, pixels.dtype)

    def _plan(self, corner: tuple[int, int]) -> "kernels.resize.Plan":
        (top, left, height, width), (kind, reach) = self._box, self._filter
        rows, columns, size = self.rows, self.columns, self._size
        return (
            (float(top), float(height), size[0], rows.start, rows.step, corner[0], kind, reach),
            (
                float(left),
                float(width),
                size[1],
                columns.start,
                columns.step,
                corner[1],
                kind,
                reach,
            ),
        )


def _reached(start: float, length: float, size: int, wanted: range, reach: float) -> range:
    if len(wanted) == size:
        return range(int(start), math.ceil(start + length))
    scale = length / size
    margin = reach * max(scale, 1) + 1  # with a pixel to spare for rounding
    low, high = sorted(start + (pixel + 0.5) * scale for pixel in (wanted[0], wanted[-1]))
    return range(int(max(low - margin, start)), math.ceil(min(high + margin, start + length)))


class Picking(Resampling):
    """Each new pixel is an old one. `rows` and `columns` are int32 arrays that say which."""

    __slots__ = ()

    def region(self) -> tuple[range, range]:
        rows, columns = (sorted(picks[[0, -1]].tolist()) for picks in (self.rows, self.columns))
        return range(rows[0], rows[1] + 1), range(columns[0], columns[1] + 1)

    def apply(self, pixels: Pixels, channels: int, depth: int) -> Pixels:
        corner = self.corner
        if not pixels.flags.c_contiguous:
            part, corner = self._needed(pixels)
            pixels = copied(part)
        *frames, _, _, depth = pixels.shape
        out = np.empty((*frames, len(self.rows), len(self.columns), depth), pixels.dtype)
        source, new = as_frames(pixels).view(np.uint8), as_frames(out).view(np.uint8)
        kernels.nearest.pick(source, self.rows, self.columns, *corner, new)
        return out


def _centres(start: float, length: float, size: int) -> NDArray[np.int32]:
    return _centres_from(start % 1, length, size) + int(start)


@functools.lru_cache(maxsize=1024)
def _centres_from(offset: float, length: float, size: int) -> NDArray[np.int32]:
    """Pillow adds up its steps, and so rounds some centres that lie on an edge downwards."""
    steps = np.full(size, length / size)
    steps[0] = offset + steps[0] / 2
    return steps.cumsum().astype(np.int32)
