"""Antialiased resampling of pixels, with Pillow's filters."""

import functools
import math
import threading
from collections.abc import Callable
from enum import Enum, StrEnum
from typing import Any

import numpy as np
from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions
from cykooz_resizer.rust_lib import PilImageWrapper, RustResizer
from PIL import Image

from asyncloader.media.pixels import Pixels, copy_pixels

Box = tuple[float, float, float, float]
"""Top, left, height and width."""


class InterpolationMode(StrEnum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

    @classmethod
    def _missing_(cls, value: Any) -> "InterpolationMode | None":
        """Take torchvision's and Pillow's constants too."""
        if isinstance(value, int):
            if value > max(Image.Resampling):
                raise ValueError(f"{value} is no interpolation; two sides are size=(height, width)")
            return cls(Image.Resampling(value).name.lower())
        return cls(value.value) if isinstance(value, Enum) else None

    def __repr__(self) -> str:
        return f"InterpolationMode.{self.name}"


_SIMD_FILTERS = {
    InterpolationMode.BILINEAR: FilterType.bilinear,
    InterpolationMode.BICUBIC: FilterType.catmull_rom,
    InterpolationMode.LANCZOS: FilterType.lanczos3,
}
# CMYK is Pillow's name for four channels of which none is alpha.
_MODES = {1: "L", 3: "CMYK", 4: "RGBA"}
_SCRATCH_BYTES = 8 << 20


class _ThreadScratch(threading.local):
    """One thread's resizer, and memory that stays in its CPU's cache from image to image."""

    def __init__(self) -> None:
        self.resizer = RustResizer()
        self.memory = np.empty(_SCRATCH_BYTES, np.uint8)
        self.target = functools.lru_cache(maxsize=1)(_new_target)


def resampling(
    pixels: Pixels, channels: int, box: Box, size: tuple[int, int], interpolation: InterpolationMode
) -> Callable[[], Pixels]:
    """A call that cuts out `box` and brings it to `size`, on any thread.

    uint8 RGB may come back with an unused channel. A read-only result lasts only until that
    thread's next such call.
    """
    top, left, height, width = box
    row, column = int(top), int(left)
    part = pixels[..., row : math.ceil(top + height), column : math.ceil(left + width), :]
    box = top, left, height, width = top - row, left - column, height, width
    whole = part.shape[-3:-1] == (height, width)
    if whole and size == (height, width):
        return part.view
    if part.dtype != np.uint8 or channels not in _MODES or interpolation not in _SIMD_FILTERS:
        return functools.partial(_with_pillow, part[..., :channels], box, size, interpolation)
    mode = _MODES[channels]
    options = _options(interpolation, mode)
    if not whole:
        options = options.copy().set_crop_box(left, top, width, height)
    # Read-only pixels come from a cache, and the resizer reads cold memory slower than a copy does.
    if pixels.shape[2:] == (len(mode),) and pixels.flags.carray:
        stride = pixels.shape[1] * len(mode)
        rest = pixels.reshape(-1)[row * stride + column * len(mode) :]
        if len(rest) >= len(part) * stride:  # Pillow wants the last row at full length too
            source = _lend(rest, mode, part.shape, stride)
            return functools.partial(_resize, source, mode, size, options)
    return functools.partial(_stage_and_resize, part, mode, size, options)


def _stage_and_resize(pixels: Pixels, mode: str, size: tuple[int, int], options: Any) -> Pixels:
    *frames, rows, columns, _ = pixels.shape
    scratch = _scratch.memory if rows * columns * len(mode) <= _SCRATCH_BYTES else None
    staged: Pixels = np.ndarray((rows, columns, len(mode)), np.uint8, scratch)
    source = _lend(staged, mode, staged.shape)
    if not frames:
        copy_pixels(pixels, staged)
        return _resize(source, mode, size, options)
    out = np.empty((*frames, *size, len(mode)), np.uint8)
    for frame in np.ndindex(*frames):
        copy_pixels(pixels[frame], staged)
        _scratch.resizer.resize_pil(source, _lend(out[frame], mode, size), options)
    return out


def _resize(source: PilImageWrapper, mode: str, size: tuple[int, int], options: Any) -> Pixels:
    worth_keeping = size[0] * size[1] * len(mode) <= _SCRATCH_BYTES
    out, target = (_scratch.target if worth_keeping else _new_target)(size, mode)
    _scratch.resizer.resize_pil(source, target, options)
    return out


@functools.cache
def _options(interpolation: InterpolationMode, mode: str) -> Any:
    algorithm = ResizeAlg.convolution(_SIMD_FILTERS[interpolation])
    return ResizeOptions(algorithm, use_alpha=mode == "RGBA").rust_options


def _new_target(size: tuple[int, int], mode: str) -> tuple[Pixels, PilImageWrapper]:
    pixels = np.empty((*size, len(mode)), np.uint8)
    pixels.flags.writeable = False
    return pixels, _lend(pixels, mode, size)


def _lend(memory: Any, mode: str, shape: tuple[int, ...], stride: int = 0) -> PilImageWrapper:
    """The one way to give the resizer memory without its copying that under the GIL."""
    image = Image.frombuffer(mode, (shape[1], shape[0]), memory, "raw", mode, stride, 1)
    return PilImageWrapper(image)


_scratch = _ThreadScratch()


def _with_pillow(
    pixels: Pixels, box: Box, size: tuple[int, int], interpolation: InterpolationMode
) -> Pixels:
    top, left, height, width = box
    method = Image.Resampling[interpolation.name.removesuffix("_EXACT")]

    def resized(plane: Pixels) -> Pixels:
        image = Image.fromarray(plane)
        return np.asarray(image.resize(size[::-1], method, (left, top, left + width, top + height)))

    *frames, rows, columns, channels = pixels.shape
    if method == Image.Resampling.NEAREST:  # picking keeps values of any type exact
        picks = resized(np.arange(rows * columns, dtype=np.int32).reshape(rows, columns))
        return pixels.reshape(*frames, rows * columns, channels).take(picks, axis=-2)
    out = np.empty((*frames, *size, channels), pixels.dtype)
    for *frame, channel in np.ndindex(*frames, channels):
        plane = (*frame, ..., channel)
        values = resized(pixels[plane].astype(np.float32))
        if out.dtype.kind in "iu":
            values = values.round().clip(np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
        out[plane] = values
    return out
