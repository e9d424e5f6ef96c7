"""Resizing by a random factor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncloader.transforms.arguments import Size, height_and_width, value_range
from asyncloader.transforms.resample import InterpolationMode
from asyncloader.transforms.resize import Rescaling
from asyncloader.transforms.sample import Field


class ScaleJitter(Rescaling):
    """Scale to fit `target_size`, times a random factor.

    Args:
        target_size: The size to fit. As in torchvision, it bounds the width first and the height
            second.
        scale_range: The range `(min, max)` of the factor.
        interpolation: An `InterpolationMode`, or torchvision's or Pillow's constant.
        antialias: It is ignored. Results are always antialiased, as torchvision's are for Pillow
            images.
    """

    def __init__(
        self,
        target_size: Size,
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Any = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        self.target_size = height_and_width(target_size)
        self.scale_range = value_range("scale_range", scale_range, 1e-6, 1e6)
        self.interpolation = InterpolationMode(interpolation)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> tuple[int, int]:
        """The new height and width."""
        factor = self._fitting_factor(*size) * rng.uniform(*self.scale_range)
        return max(int(size[0] * factor), 1), max(int(size[1] * factor), 1)

    def _apply(self, field: Field, size: tuple[int, int]) -> None:
        field.resample((0, 0, *field.size), size, self.interpolation)

    def _fitting_factor(self, height: int, width: int) -> float:
        return min(self.target_size[1] / height, self.target_size[0] / width)

    def _shrinkage(self, height: int, width: int) -> float:
        return 1 / (self._fitting_factor(height, width) * self.scale_range[1])

    def _shrinkage_key(self) -> str:
        return f"jitter {self.target_size} {self.scale_range[1]}"
