"""Covering a random rectangle."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from asyncloader.transforms.arguments import probability, value_range
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import Canvas

_ATTEMPTS = 10


class Erasure(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    noise_seed: int = 0


class RandomErasing(FusedTransform):
    """At random, overwrite a rectangle of the image. Masks and boxes stay as they are.

    Args:
        p: The probability of applying it.
        scale: The range of the rectangle's share of the area.
        ratio: The range of its height over its width.
        value: A number, one for each channel, or `"random"` for standard normal noise, which needs
            a float image.
        inplace: It is ignored. The input is never changed.
    """

    _images_only = True

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | Literal["random"] | None = 0.0,
        inplace: bool = False,
    ) -> None:
        self.p = probability(p)
        self.scale = value_range("scale", scale, 0, 1)
        self.ratio = value_range("ratio", ratio, 1e-6, 1e6)
        self.value: tuple[float, ...] | None = None
        """None stands for noise, as in torchvision's v2."""
        if isinstance(value, str):
            if value != "random":
                raise ValueError(f'value must be numbers or "random", not {value!r}')
        elif value is not None:
            self.value = tuple(np.asarray(value, float).reshape(-1).tolist())

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> Erasure | None:
        """The rectangle, if there is to be one."""
        (rows, columns), draw = size, rng.random
        if draw() >= self.p:
            return None
        (least, most), (flattest, tallest) = self.scale, self.ratio
        for _ in range(_ATTEMPTS):
            area = rows * columns * (least + draw() * (most - least))
            ratio = flattest * (tallest / flattest) ** draw()
            height, width = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if height < rows and width < columns:
                top, left = int(draw() * (rows - height + 1)), int(draw() * (columns - width + 1))
                return Erasure(top, left, height, width, int(draw() * (1 << 53)))
        return None

    def _apply(self, canvas: Canvas, erasure: Erasure | None) -> None:
        if self.value is None and canvas.dtype.kind != "f":
            raise TypeError(
                f'value="random" is noise for floats, not for {canvas.dtype}; '
                "put ToTensor() before RandomErasing"
            )
        if self.value is not None and len(self.value) not in (1, canvas.channels):
            raise ValueError(
                f"value={self.value} does not fit an image of {canvas.channels} channel(s)"
            )
        if erasure is None:
            return
        top, left, height, width, seed = erasure
        if self.value is None:
            shape = canvas.channels, height, width
            planes = np.random.default_rng(seed).standard_normal(shape, np.float32)
        else:
            planes = np.array(self.value, canvas.dtype).reshape(-1, 1, 1)
        canvas.cover(np.s_[..., top : top + height, left : left + width], planes)
