"""From pixels to what a model takes."""

import functools
from collections.abc import Sequence

import numpy as np

from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.normalization import UNCHANGED, UNIT_RANGE, Normalization


class ToTensor(FusedTransform):
    """uint8 `(H, W, C)` to a float32 array `(C, H, W)` in [0, 1]. Other types are not scaled."""

    _images_only = True
    _moves_channels = True

    def _apply(self, canvas: Canvas, drawn: None) -> None:
        canvas.set_normalization(
            canvas.normalization or (UNIT_RANGE if canvas.dtype == np.uint8 else UNCHANGED)
        )


class Normalize(FusedTransform):
    """`(image - mean) / std` for each channel. Its input stays as it is, whatever `inplace`."""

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
