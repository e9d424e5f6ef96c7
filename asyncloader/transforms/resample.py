"""Antialiased resampling of pixels, with Pillow's filters."""

import math
import threading
from enum import Enum
from typing import Any

import numpy as np
from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image

from asyncloader.media.pixels import Pixels, copy_pixels

Box = tuple[float, float, float, float]
"""Top, left, height and width."""


class InterpolationMode(Enum):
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
        return str(self)


_SIMD_FILTERS = {
    InterpolationMode.BILINEAR: ResizeOptions(ResizeAlg.convolution(FilterType.bilinear)),
    InterpolationMode.BICUBIC: ResizeOptions(ResizeAlg.convolution(FilterType.catmull_rom)),
    InterpolationMode.LANCZOS: ResizeOptions(ResizeAlg.convolution(FilterType.lanczos3)),
}
# CMYK is Pillow's name for four channels of which none is alpha.
_MODES = {1: "L", 3: "CMYK", 4: "RGBA"}
_SCRATCH_BYTES = 8 << 20


class _Workbench(threading.local):
    def __init__(self) -> None:
        self.resizer = Resizer()
        self.scratch = np.empty(_SCRATCH_BYTES, np.uint8)


_workbench = _Workbench()


def resample(
    pixels: Pixels, channels: int, box: Box, size: tuple[int, int], interpolation: InterpolationMode
) -> Pixels:
    """Cut out `box` and bring it to `size`. uint8 RGB may come back with an unused channel."""
    top, left, height, width = box
    row, column = int(top), int(left)
    pixels = pixels[..., row : math.ceil(top + height), column : math.ceil(left + width), :]
    box = (top - row, left - column, height, width)
    if pixels.shape[-3:-1] == size == (height, width):
        return pixels.copy()
    if pixels.dtype == np.uint8 and channels in _MODES and interpolation in _SIMD_FILTERS:
        return _with_simd(pixels, _MODES[channels], box, size, _SIMD_FILTERS[interpolation])
    return _with_pillow(pixels[..., :channels], box, size, interpolation)


def _with_simd(
    pixels: Pixels, mode: str, box: Box, size: tuple[int, int], options: ResizeOptions
) -> Pixels:
    *frames, rows, columns, _ = pixels.shape
    top, left, height, width = box
    if (height, width) != (rows, columns):
        options = options.copy()
        options.crop_box = CropBox(left, top, width, height)
    # Staging pays even where the layout is right: the resizer reads cold memory slowly.
    shape = (rows, columns, len(mode))
    fits = rows * columns * len(mode) <= _SCRATCH_BYTES
    staged: Pixels = np.ndarray(shape, np.uint8, _workbench.scratch if fits else None)
    source = _pillow_view(staged, mode)
    out = np.empty((*frames, *size, len(mode)), np.uint8)
    for frame in np.ndindex(*frames) if frames else [()]:
        copy_pixels(pixels[frame], staged)
        _workbench.resizer.resize_pil(source, _pillow_view(out[frame], mode), options)
    return out


def _pillow_view(pixels: Any, mode: str) -> Image.Image:
    """The one way to give the resizer memory without its copying that under the GIL."""
    return Image.frombuffer(mode, pixels.shape[1::-1], pixels, "raw", mode, 0, 1)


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
