"""Transforms that change the scale."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncloader.transforms.arguments import Size, height_and_width, value_range, whole_numbers
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.resample import Box, InterpolationMode
from asyncloader.transforms.sample import Field

# The decoder shrinks with a cruder filter than ours. Leaving this much of the shrinking to ours
# keeps the result within a grey level of a full decode's.
_LEFT_TO_FILTER = 3
_CROP_ATTEMPTS = 10


class Rescaling(FusedTransform):
    """A transform that, if it comes first, lets a JPEG be decoded at a smaller scale."""

    interpolation: InterpolationMode

    @abstractmethod
    def _shrinkage(self, height: int, width: int) -> float:
        """By what factor it shrinks an image of this size, whatever it draws."""

    @abstractmethod
    def _shrinkage_key(self) -> str:
        """The arguments that `_shrinkage` depends on."""

    def _rescalings(self) -> Sequence["Rescaling"]:
        return [self]

    def _most_reduction(self, height: int, width: int) -> float:
        if self.interpolation is not InterpolationMode.BILINEAR:
            return 1  # sharper filters would show the difference
        return self._shrinkage(height, width) / _LEFT_TO_FILTER


class Resize(Rescaling):
    """Scale to a given size.

    Args:
        size: The result's `(height, width)`, or one number for its shorter side. With `None`, the
            longer side becomes `max_size`.
        interpolation: An `InterpolationMode`, or torchvision's or Pillow's constant.
        max_size: A limit for the longer side, if `size` is one number or `None`.
        antialias: It is ignored. Results are always antialiased, as torchvision's are for Pillow
            images.
    """

    def __init__(
        self,
        size: Size | None,
        interpolation: Any = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        self.size: tuple[int, ...] = ()
        if size is not None or not max_size:
            self.size = whole_numbers("size", 0 if size is None else size, (1, 2), least=1)
        if max_size is not None and (len(self.size) == 2 or max_size <= max(self.size, default=0)):
            raise ValueError(f"max_size={max_size} needs one smaller number as size, not {size!r}")
        self.interpolation = InterpolationMode(interpolation)
        self.max_size = max_size

    def _apply(self, field: Field, drawn: None) -> None:
        field.resample((0, 0, *field.size), self._output_size(*field.size), self.interpolation)

    def _output_size(self, height: int, width: int) -> tuple[int, int]:
        if len(self.size) == 2:
            return self.size
        short, long = sorted((height, width))
        if self.size:
            short, long = self.size[0], int(self.size[0] * long / short)
        if self.max_size and (long > self.max_size or not self.size):
            short, long = max(int(self.max_size * short / long), 1), self.max_size
        return (long, short) if width <= height else (short, long)

    def _shrinkage(self, height: int, width: int) -> float:
        rows, columns = self._output_size(height, width)
        return min(height / rows, width / columns)

    def _shrinkage_key(self) -> str:
        return f"resize {self.size} {self.max_size}"


class RandomResizedCrop(Rescaling):
    """Cut out a random part, and scale it to `size`.

    Args:
        size: The result's `(height, width)`, or one number for a square.
        scale: The range of the part's share of the area.
        ratio: The range of its width over its height.
        interpolation: An `InterpolationMode`, or torchvision's or Pillow's constant.
        antialias: It is ignored. Results are always antialiased, as torchvision's are for Pillow
            images.
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        self.size = height_and_width(size)
        self.scale = value_range("scale", scale, 0, math.inf)
        self.ratio = value_range("ratio", ratio, 1e-6, 1e6)
        self.interpolation = InterpolationMode(interpolation)

    def _apply(self, field: Field, box: Box) -> None:
        field.resample(box, self.size, self.interpolation)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> Box:
        """The part's top, left, height and width."""
        (rows, columns), draw = size, rng.random
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for _ in range(_CROP_ATTEMPTS):
            area = rows * columns * (least + draw() * (most - least))
            ratio = narrowest * (widest / narrowest) ** draw()
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= rows and 0 < width <= columns:
                top, left = int(draw() * (rows - height + 1)), int(draw() * (columns - width + 1))
                return top, left, height, width
        height, width = self._largest_part(rows, columns)
        return (rows - height) // 2, (columns - width) // 2, height, width

    def _largest_part(self, rows: int, columns: int) -> tuple[int, int]:
        height, width = round(columns / self.ratio[0]), round(rows * self.ratio[1])
        return min(rows, height or 1), min(columns, width or 1)

    def _most_reduction(self, height: int, width: int) -> float:
        if height < 2 * _LEFT_TO_FILTER * self.size[0]:  # too small to halve, as most photos are
            return 1
        return super()._most_reduction(height, width)

    def _shrinkage(self, height: int, width: int) -> float:
        # The error is an average over draws, so the rare smallest parts get half the margin.
        least, most = self.scale
        area = height * width * min(4 * least, (least + most) / 2)
        rows, columns = self._largest_part(height, width)
        return min(
            min(rows, math.sqrt(area / self.ratio[1])) / self.size[0],
            min(columns, math.sqrt(area * self.ratio[0])) / self.size[1],
        )

    def _shrinkage_key(self) -> str:
        return f"crop {self.size} {self.scale} {self.ratio}"
