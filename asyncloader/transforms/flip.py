"""Mirroring."""

import numpy as np

from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.sample import Field


class _RandomFlip(FusedTransform):
    _draw_needs_size = False
    _horizontally: bool

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p must be a probability between 0 and 1, not {p!r}")
        self.p = p

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> bool:
        """Whether to flip."""
        return rng.random() < self.p

    def _apply(self, field: Field, flips: bool) -> None:
        if flips:
            field.flip(self._horizontally)


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right with probability `p`."""

    _horizontally = True


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom with probability `p`."""

    _horizontally = False
