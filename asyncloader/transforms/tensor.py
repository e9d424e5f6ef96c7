"""From pixels to what a model takes."""

import functools
from collections.abc import Sequence

import numpy as np

from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.normalization import UNCHANGED, UNIT_RANGE, Normalization


class ToTensor(FusedTransform):
    """Turn uint8 `(H, W, C)` into a float32 numpy array `(C, H, W)` in [0, 1].

    A clip becomes `(T, C, H, W)`. Types other than uint8 are not scaled. For torch tensors, give
    the loader `output="torch"`.
    """

    _images_only = True
    _moves_channels = True

    def _apply(self, canvas: Canvas, drawn: None) -> None:
        canvas.set_normalization(
            canvas.normalization or (UNIT_RANGE if canvas.dtype == np.uint8 else UNCHANGED)
        )


class Normalize(FusedTransform):
    """Compute `(image - mean) / std` for each channel. Put it after `ToTensor`.

    Args:
        mean: One number, or one for each channel.
        std: One number, or one for each channel.
        inplace: It is ignored. The input is never changed.
    """

    _images_only = True

    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], inplace: bool = False
    ) -> None:
        self.mean = tuple(np.asarray(mean, float).reshape(-1).tolist())
        self.std = tuple(np.asarray(std, float).reshape(-1).tolist())
        if not all(self.std):
            raise ValueError(f"std must not hold a zero, but is {std!r}")

    def _apply(self, canvas: Canvas, drawn: None) -> None:
        if not canvas.planar or canvas.dtype.kind != "f":
            raise TypeError(
                f"Normalize takes floats with the channels first, not {canvas.dtype} with them "
                f"{'first' if canvas.planar else 'last'}; put ToTensor() before it"
            )
        canvas.settle_covers()
        canvas.set_normalization(
            _normalized(canvas.normalization, self.mean, self.std, canvas.channels)
        )


@functools.lru_cache(maxsize=64)
def _normalized(
    normalization: Normalization | None,
    mean: tuple[float, ...],
    std: tuple[float, ...],
    channels: int,
) -> Normalization:
    if not {len(mean), len(std)} <= {1, channels}:
        raise ValueError(f"mean={mean} and std={std} do not fit an image of {channels} channel(s)")
    return (normalization or UNCHANGED).normalized(mean, std)
