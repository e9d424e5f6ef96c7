"""From stored values to floats: the arithmetic of `ToTensor` and `Normalize`, in one pass."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asyncloader import kernels
from asyncloader.media.pixels import Pixels, as_frames


class Normalization:
    """`value / divisor + offset`, for each channel."""

    __slots__ = ("divisor", "offset", "terms")

    def __init__(self, divisor: ArrayLike, offset: ArrayLike | None = None) -> None:
        self.divisor = _per_channel(divisor)
        self.offset = None if offset is None else _per_channel(offset)
        # Dividing is slower than multiplying, but gives exactly torchvision's values.
        terms = [self.divisor] if self.offset is None else [1 / self.divisor, self.offset]
        self.terms = np.hstack(np.broadcast_arrays(*terms)).reshape(-1, len(terms))
        """The same, as the kernels take it."""

    def normalized(self, mean: ArrayLike, std: ArrayLike) -> Self:
        mean, std = _per_channel(mean), _per_channel(std)
        offset = 0 if self.offset is None else self.offset
        return type(self)(self.divisor * std, (offset - mean) / std)

    def write(self, pixels: Pixels, out: NDArray[Any]) -> None:
        """Fill float32 `(..., C, H, W)` from `(..., H, W, C)`, which may have an unused channel."""
        if pixels.dtype == np.uint8:
            kernels.floats.normalize(as_frames(pixels), self.terms, as_frames(out))
            return
        out[...] = channels_first(pixels)
        if self.offset is None:
            out /= self.divisor
        else:
            out *= 1 / self.divisor
            out += self.offset


def channels_first(pixels: Pixels) -> NDArray[Any]:
    return pixels.swapaxes(-1, -3).swapaxes(-1, -2)  # np.moveaxis takes ten times as long


def channels_last(planes: NDArray[Any]) -> Pixels:
    return planes.swapaxes(-1, -2).swapaxes(-1, -3)


def _per_channel(values: ArrayLike) -> NDArray[np.float32]:
    return np.asarray(values, np.float32).reshape(-1, 1, 1)


UNIT_RANGE = Normalization(255)
UNCHANGED = Normalization(1)
