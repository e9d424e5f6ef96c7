"""Fixed changes of colour, most of them made with some probability."""

import math
from abc import abstractmethod

import numpy as np

from asyncloader.transforms import levels
from asyncloader.transforms.arguments import probability, whole_number
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.color import ColorJitter
from asyncloader.transforms.filters import sharpen

change_colours = ColorJitter()._apply
"""Makes the changes that a draw of `ColorJitter` names."""


class Grayscale(FusedTransform):
    """Keep only the brightness. Alpha is dropped.

    Args:
        num_output_channels: 1, or 3 for three equal channels.
    """

    _images_only = True

    def __init__(self, num_output_channels: int = 1) -> None:
        if num_output_channels not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, not {num_output_channels!r}")
        self.num_output_channels = num_output_channels

    def _apply(self, canvas: Canvas, drawn: None) -> None:
        change_colours(canvas, {"saturation": 0.0})
        if canvas.channels != self.num_output_channels:
            canvas.replace(canvas.settle()[..., :1].repeat(self.num_output_channels, axis=-1))
            canvas.channels = self.num_output_channels


class _RandomEffect(FusedTransform):
    _draw_needs_size = False
    _images_only = True

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(p)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> bool:
        """Whether to make the change."""
        return rng.random() < self.p

    def _apply(self, canvas: Canvas, changes: bool) -> None:
        if changes:
            self._change(canvas)

    @abstractmethod
    def _change(self, canvas: Canvas) -> None: ...


class RandomGrayscale(_RandomEffect):
    """At random, give every colour channel the image's brightness.

    Args:
        p: The probability of applying it.
    """

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _change(self, canvas: Canvas) -> None:
        change_colours(canvas, {"saturation": 0.0})


class RandomSolarize(_RandomEffect):
    """At random, invert the bright values.

    It takes uint8, or floats in [0, 1], and leaves alpha as it is.

    Args:
        threshold: The lowest value that is inverted.
        p: The probability of applying it.
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        if not threshold >= 0:
            raise ValueError(f"threshold must be at least 0, not {threshold!r}")
        self.threshold = threshold
        super().__init__(p)

    def _change(self, canvas: Canvas) -> None:
        levels.solarize(canvas, self.threshold)


class RandomPosterize(_RandomEffect):
    """At random, keep only the highest bits of each value.

    It takes uint8, or floats in [0, 1], and leaves alpha as it is.

    Args:
        bits: How many of the eight bits to keep.
        p: The probability of applying it.
    """

    def __init__(self, bits: int, p: float = 0.5) -> None:
        self.bits = whole_number("bits", bits, 0, 8)
        super().__init__(p)

    def _change(self, canvas: Canvas) -> None:
        levels.posterize(canvas, self.bits)


class RandomEqualize(_RandomEffect):
    """At random, give each channel an even histogram.

    It takes uint8, or floats in [0, 1], and leaves alpha as it is.

    Args:
        p: The probability of applying it.
    """

    def _change(self, canvas: Canvas) -> None:
        levels.equalize(canvas)


class RandomAutocontrast(_RandomEffect):
    """At random, stretch each channel to the whole range.

    It takes uint8, or floats in [0, 1], and leaves alpha as it is.

    Args:
        p: The probability of applying it.
    """

    def _change(self, canvas: Canvas) -> None:
        levels.autocontrast(canvas)


class RandomAdjustSharpness(_RandomEffect):
    """At random, smooth or sharpen.

    It takes uint8, or floats in [0, 1], and leaves alpha as it is.

    Args:
        sharpness_factor: Below 1 it smooths, and above 1 it sharpens.
        p: The probability of applying it.
    """

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        if not 0 <= sharpness_factor < math.inf:
            raise ValueError(f"sharpness_factor must be at least 0, not {sharpness_factor!r}")
        self.sharpness_factor = sharpness_factor
        super().__init__(p)

    def _change(self, canvas: Canvas) -> None:
        sharpen(canvas, self.sharpness_factor)
