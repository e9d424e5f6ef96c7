"""From stored values to floats: the arithmetic of `ToTensor` and `Normalize`, in one pass."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asyncloader.media.pixels import Pixels

_CHANNEL_MASKS = np.array([0xFF, 0xFF00, 0xFF0000], "<i4").reshape(3, 1, 1)
_CHANNEL_PLACES = np.array([1, 1 << 8, 1 << 16], np.float32).reshape(3, 1, 1)


class Levels:
    """`value / divisor + offset`, for each channel."""

    __slots__ = ("divisor", "gain", "offset", "word_gain")

    def __init__(self, divisor: ArrayLike, offset: ArrayLike | None = None) -> None:
        self.divisor = _per_channel(divisor)
        self.offset = None if offset is None else _per_channel(offset)
        self.gain = 1 / self.divisor
        self.word_gain = self.gain / _CHANNEL_PLACES if len(self.gain) in (1, 3) else None

    def normalized(self, mean: ArrayLike, std: ArrayLike) -> Self:
        mean, std = _per_channel(mean), _per_channel(std)
        offset = 0 if self.offset is None else self.offset
        return type(self)(self.divisor * std, (offset - mean) / std)

    def write(self, pixels: Pixels, out: NDArray[Any]) -> None:
        """Fill contiguous float32 `(..., C, H, W)` from `(..., H, W, C)`, or from padded RGB."""
        if pixels.shape[-1] == out.shape[-3]:
            out[...] = channels_first(pixels)
            self.apply(out)
        elif self.offset is None:
            self.write(pixels[..., :3], out)
        else:
            # Masking whole words splits the channels with SIMD, which a strided copy cannot use.
            # That leaves them scaled by powers of two, so the result is the same to the bit.
            words = np.ascontiguousarray(channels_first(pixels.view("<i4")))
            masked = np.bitwise_and(words, _CHANNEL_MASKS, out=out.view(np.int32))
            out.reshape(-1)[:] = masked.reshape(-1)  # in one dimension, numpy casts in place
            out *= self.word_gain
            out += self.offset

    def apply(self, values: NDArray[Any]) -> None:
        if self.offset is None:
            values /= self.divisor  # slower than multiplying, but exactly torchvision's values
        else:
            values *= self.gain
            values += self.offset


def channels_first(pixels: Pixels) -> NDArray[Any]:
    return pixels.swapaxes(-1, -3).swapaxes(-1, -2)  # np.moveaxis takes ten times as long


def channels_last(planes: NDArray[Any]) -> Pixels:
    return planes.swapaxes(-1, -2).swapaxes(-1, -3)


def _per_channel(values: ArrayLike) -> NDArray[np.float32]:
    return np.asarray(values, np.float32).reshape(-1, 1, 1)


UNIT_RANGE = Levels(255)
UNCHANGED = Levels(1)
