"""From stored values to floats: the arithmetic of `ToTensor` and `Normalize`, in one pass."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asyncloader.media.pixels import Pixels

_CHANNEL_MASKS = np.array([0xFF, 0xFF00, 0xFF0000], "<i4").reshape(3, 1, 1)
_CHANNEL_PLACES = np.array([1, 1 << 8, 1 << 16], np.float32).reshape(3, 1, 1)


class Normalization:
    """`value / divisor + offset`, for each channel."""

    __slots__ = ("divisor", "offset")

    def __init__(self, divisor: ArrayLike, offset: ArrayLike | None = None) -> None:
        self.divisor = _per_channel(divisor)
        self.offset = None if offset is None else _per_channel(offset)

    def normalized(self, mean: ArrayLike, std: ArrayLike) -> Self:
        mean, std = _per_channel(mean), _per_channel(std)
        offset = 0 if self.offset is None else self.offset
        return type(self)(self.divisor * std, (offset - mean) / std)

    def write(self, images: Iterable[Pixels], out: NDArray[Any]) -> None:
        """Fill float32 `(N, ..., C, H, W)` from N times `(..., H, W, C)`."""
        may_mask = out.flags.c_contiguous
        masked = [_split(pixels, slot, may_mask) for pixels, slot in zip(images, out, strict=True)]
        if all(masked) == any(masked):
            self._scale(out, masked[0])
        else:
            for slot, is_masked in zip(out, masked, strict=True):
                self._scale(slot, is_masked)

    def _scale(self, values: NDArray[Any], masked: bool) -> None:
        divisor = self.divisor
        if masked:
            flat = values.reshape(-1)  # in one dimension, numpy casts in place
            flat[:] = flat.view(np.int32)
            divisor = divisor * _CHANNEL_PLACES  # powers of two, so no bit of the result changes
        if self.offset is None:
            values /= divisor  # slower than multiplying, but exactly torchvision's values
        else:
            values *= 1 / divisor
            values += self.offset


def _split(pixels: Pixels, out: NDArray[Any], may_mask: bool) -> bool:
    """Put each channel in its plane, as floats or, if the result is true, as masked words.

    RGB with a fourth byte can be masked with SIMD, which a strided copy cannot use.
    """
    channels = out.shape[-3]
    if pixels.shape[-1] == channels or not may_mask:
        out[...] = channels_first(pixels[..., :channels])
        return False
    words = np.ascontiguousarray(pixels.view("<i4")[..., None, :, :, 0])
    np.bitwise_and(words, _CHANNEL_MASKS, out.view(np.int32))
    return True


def channels_first(pixels: Pixels) -> NDArray[Any]:
    return pixels.swapaxes(-1, -3).swapaxes(-1, -2)  # np.moveaxis takes ten times as long


def channels_last(planes: NDArray[Any]) -> Pixels:
    return planes.swapaxes(-1, -2).swapaxes(-1, -3)


def _per_channel(values: ArrayLike) -> NDArray[np.float32]:
    return np.asarray(values, np.float32).reshape(-1, 1, 1)


UNIT_RANGE = Normalization(255)
UNCHANGED = Normalization(1)
