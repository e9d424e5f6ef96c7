"""Changes that give each level of a channel a new one. For uint8 they are Pillow's tables."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncloader import kernels
from asyncloader.media.pixels import Pixels
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.frames import contiguous
from asyncloader.transforms.masks import PaletteCanvas

Levels = NDArray[Any]

_LEVELS = np.arange(256)


def colour_pixels(canvas: Canvas) -> Pixels:
    """The settled pixels of an image whose colours are to be changed."""
    pixels = canvas.settle()
    if type(canvas) is PaletteCanvas or not (pixels.dtype == np.uint8 or pixels.dtype.kind == "f"):
        raise TypeError("changes of colour take uint8 or floats, not indices or wider types")
    if canvas.channels not in (1, 3, 4):
        raise ValueError(f"changes of colour take 1, 3 or 4 channels, not {canvas.channels}")
    return pixels


def white(canvas: Canvas) -> int:
    return 255 if canvas.dtype == np.uint8 else 1


def invert(canvas: Canvas) -> None:
    _change(canvas, 255 - _LEVELS, lambda values: 1 - values)


def solarize(canvas: Canvas, threshold: float) -> None:
    """Invert the levels from `threshold` up."""
    if threshold > 1 and canvas.dtype.kind == "f":
        raise ValueError(f"threshold={threshold} is for uint8 images; floats end at 1")

    def solarized(values: Levels) -> Levels:
        return np.where(values < threshold, values, white(canvas) - values)

    _change(canvas, solarized(_LEVELS), solarized)


def posterize(canvas: Canvas, bits: int) -> None:
    """Keep the highest `bits` of eight."""
    steps = 1 << bits
    table = _LEVELS & -(256 // steps)
    _change(canvas, table, lambda values: np.floor(values * steps).clip(0, steps - 1) / steps)


def autocontrast(canvas: Canvas) -> None:
    """Stretch each channel of each frame to the whole range."""
    tables = _LEVELS
    if canvas.dtype == np.uint8:
        low, high = _lowest_and_highest(_counts(colour_pixels(canvas)))
        stretched = (_LEVELS - low) * 255 // np.maximum(high - low, 1)
        tables = np.where(high > low, stretched.clip(0, 255), _LEVELS)
    _change(canvas, tables, _stretched)


def _stretched(values: Levels) -> Levels:
    low = values.min(axis=(-3, -2), keepdims=True)
    spread = values.max(axis=(-3, -2), keepdims=True) - low
    stretched: Levels = (values - low * (spread > 0)) / (spread + (spread == 0))
    return stretched.clip(0, 1)


def equalize(canvas: Canvas) -> None:
    """Give each channel of each frame an even histogram."""
    is_bytes = canvas.dtype == np.uint8
    _change(canvas, _even_tables(colour_pixels(canvas)) if is_bytes else _LEVELS, _equalized)


def _equalized(values: Levels) -> Levels:
    pixels = (values.clip(0, 1) * np.float32(255.999)).astype(np.uint8)  # as torchvision converts
    return _looked_up(pixels, _even_tables(pixels)) / np.float32(255)


def _even_tables(pixels: Pixels) -> Levels:
    counts = _counts(pixels)
    below = counts.cumsum(axis=-1) - counts
    step = (below * (counts > 0)).max(axis=-1, keepdims=True) // 255  # without the highest level
    even = (below + step // 2) // np.maximum(step, 1)
    return np.where(step > 0, np.minimum(even, 255), _LEVELS)


def _change(canvas: Canvas, tables: Levels, for_floats: Callable[[Levels], Levels]) -> None:
    pixels = colour_pixels(canvas)
    if pixels.dtype == np.uint8:
        canvas.replace(_looked_up(pixels, tables))
    else:
        out = pixels.copy(order="K")
        out[..., :3] = for_floats(pixels[..., :3])  # alpha stays
        canvas.replace(out)


def _looked_up(pixels: Pixels, tables: Levels) -> Pixels:
    """`tables` is one for all colours, or `(frames, colours, 256)`. A fourth channel stays."""
    source = _by_frame(pixels)
    all_tables = np.empty((len(source), source.shape[-1], 256), np.uint8)
    all_tables[:, :3], all_tables[:, 3:] = tables, _LEVELS
    out = np.empty_like(source)
    kernels.levels.look_up(source, all_tables, out)
    return out.reshape(pixels.shape)


def _counts(pixels: Pixels) -> NDArray[np.int64]:
    source = _by_frame(pixels)
    counts = np.zeros((len(source), min(source.shape[-1], 3), 256), np.int64)
    kernels.levels.count(source, counts)
    return counts


def _lowest_and_highest(counts: NDArray[np.int64]) -> tuple[Levels, Levels]:
    used = counts > 0
    return used.argmax(-1, keepdims=True), 255 - used[..., ::-1].argmax(-1, keepdims=True)


def _by_frame(pixels: Pixels) -> Pixels:
    height, width, channels = pixels.shape[-3:]
    return contiguous(pixels).reshape(-1, height * width, channels)
