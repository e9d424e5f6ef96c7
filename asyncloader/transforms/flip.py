"""Mirroring."""

from typing import Any

import numpy as np

from asyncloader.runtime.sample import get_rng
from asyncloader.transforms.base import Transform
from asyncloader.transforms.canvas import Canvas


class _RandomFlip(Transform):
    _draws = True
    _mirrored: Any

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p must be a probability between 0 and 1, not {p!r}")
        self.p = p

    def _apply(self, canvas: Canvas) -> None:
        if get_rng().random() < self.p:
            canvas.view(self._mirrored)


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right with probability `p`."""

    _mirrored = np.s_[..., ::-1, :]


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom with probability `p`."""

    _mirrored = np.s_[..., ::-1, :, :]
