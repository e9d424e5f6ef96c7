"""Running a kernel, which takes one frame of uint8 or float32, on any image or clip."""

from collections.abc import Callable
from typing import Any

import numpy as np

from asyncloader.media.pixels import Pixels, as_frames, copied


def contiguous(pixels: Pixels) -> Pixels:
    return pixels if pixels.flags.c_contiguous else copied(pixels)


def map_frames(
    pixels: Pixels, size: tuple[int, int], write: Callable[[Pixels, Pixels], Any]
) -> Pixels:
    """New pixels of this size, for each frame of which `write(frame, out)` is called."""
    is_bytes = pixels.dtype == np.uint8
    source = contiguous(pixels) if is_bytes else np.ascontiguousarray(pixels, np.float32)
    out = np.empty((*source.shape[:-3], *size, source.shape[-1]), source.dtype)
    for frame, slot in zip(as_frames(source), as_frames(out), strict=True):
        write(frame, slot)
    return out if is_bytes else from_floats(out, pixels.dtype)


def from_floats(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """For an integer type they are rounded, and clamped to its range."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        highest = float(limits.max) if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
        values = values.round().astype(np.float64).clip(limits.min, highest)
    return values.astype(dtype, copy=False)
