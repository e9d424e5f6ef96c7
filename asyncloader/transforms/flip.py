"""Mirroring."""

import numpy as np

from asyncloader.transforms.arguments import probability
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.sample import Field


class _RandomFlip(FusedTransform):
    _draw_needs_size = False
    _horizontally: bool

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(p)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> bool:
        """Whether to flip."""
        return rng.random() < self.p

    def _apply(self, field: Field, flips: bool) -> None:
        if flips:
            field.flip(self._horizontally)


class RandomHorizontalFlip(_RandomFlip):
    """At random, swap left and right.

    Args:
        p: The probability of applying it.
    """

    _horizontally = True


class RandomVerticalFlip(_RandomFlip):
    """At random, swap top and bottom.

    Args:
        p: The probability of applying it.
    """

    _horizontally = False
