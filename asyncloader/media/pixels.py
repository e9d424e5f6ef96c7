"""Arrays of pixels, `(..., height, width, channels)`, and quick ways to copy them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from asyncloader.media.orientation import UPRIGHT, Orientation, Size

Pixels = NDArray[Any]


class Decoded(NamedTuple):
    """A whole image, upright."""

    pixels: Pixels
    """uint8 `(H, W, C)`. RGB that is bound for a resize may have a fourth, unused channel."""

    full_size: Size
    """The height and width that `pixels` has unless it was decoded at a smaller scale."""

    orientation: Orientation = UPRIGHT
    """The turn that was made, which the image's masks and boxes need too."""

    @classmethod
    def from_stored(cls, pixels: Pixels, stored_size: Size, orientation: Orientation) -> "Decoded":
        if orientation is UPRIGHT:
            return cls(pixels, stored_size)
        return cls(orientation.turn(pixels), orientation.turn_size(stored_size), orientation)

    @property
    def stored_size(self) -> Size:
        """The height and width in the file, before that turn."""
        return self.orientation.turn_size(self.full_size)


def check_size(height: int, width: int, max_pixels: int | None) -> None:
    if max_pixels is not None and height * width > max_pixels:
        raise ValueError(
            f"the image has {width} x {height} = {width * height:,} pixels, "
            f"more than max_pixels={max_pixels:,}"
        )


def copy_pixels(source: Pixels, out: Pixels) -> None:
    """`out[..., :C] = source`, for an `out` with contiguous rows and maybe one unused channel.

    numpy alone would loop over a pixel's few channels innermost, which takes ten times as long.
    """
    channels, room = source.shape[-1], out.shape[-1]
    in_rows = source.strides[-2:] == (channels * source.itemsize, source.itemsize)
    if in_rows and channels == room:
        out[...] = source
        return
    as_words = room == 4 and source.strides[-1] == source.itemsize == 1
    if as_words and channels == 4:
        out.view(np.uint32)[...] = source.view(np.uint32)
    elif as_words and in_rows:
        # Each word takes its fourth byte from the next pixel, so the last column goes apart.
        words = as_strided(source, (*source.shape[:-2], source.shape[-2] - 1, 4), source.strides)
        out[..., :-1, :].view(np.uint32)[...] = words.view(np.uint32)
        out[..., -1, :3] = source[..., -1, :]
    else:
        for channel in range(channels):
            out[..., channel] = source[..., channel]


def as_frames(pixels: Pixels) -> Pixels:
    """With exactly one axis before the last three."""
    return pixels[None] if pixels.ndim == 3 else pixels.reshape(-1, *pixels.shape[-3:])


def copied(pixels: Pixels) -> Pixels:
    out = np.empty(pixels.shape, pixels.dtype)
    copy_pixels(pixels, out)
    return out


def owned(pixels: Pixels) -> Pixels:
    """`pixels` as users get them: contiguous and writable."""
    return pixels if pixels.flags.carray else copied(pixels)
