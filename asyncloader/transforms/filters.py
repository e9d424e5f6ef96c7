"""Blurring and sharpening."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncloader import kernels
from asyncloader.media.pixels import Pixels
from asyncloader.transforms.arguments import Size, value_range, whole_numbers
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.frames import map_frames
from asyncloader.transforms.levels import colour_pixels
from asyncloader.transforms.masks import PaletteCanvas

_SIGMAS_THAT_COUNT = 4.5  # weights further out add up to less than a hundred-thousandth


class GaussianBlur(FusedTransform):
    """Blur by a random amount.

    Args:
        kernel_size: An odd number, or two as `(width, height)`.
        sigma: The standard deviation: one number, or a range `(min, max)` to draw from.
    """

    _draw_needs_size = False
    _images_only = True

    def __init__(self, kernel_size: Size, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        sides = whole_numbers("kernel_size", kernel_size, (1, 2), least=1)
        if not all(side % 2 for side in sides):
            raise ValueError(f"kernel_size must be odd, not {kernel_size!r}")
        self.kernel_size = sides[0], sides[-1]
        is_fixed = isinstance(sigma, numbers.Real) or np.shape(sigma) == (1,)
        bounds: Any = np.ravel(sigma).tolist() * 2 if is_fixed else sigma
        self.sigma = value_range("sigma", bounds, 1e-6, 1e6)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> float:
        """The standard deviation."""
        return rng.uniform(*self.sigma)

    def _apply(self, canvas: Canvas, sigma: float) -> None:
        if type(canvas) is PaletteCanvas:
            raise TypeError("GaussianBlur takes colours, not a palette's indices")
        (width, height), (rows, columns) = self.kernel_size, canvas.size
        if height // 2 >= rows or width // 2 >= columns:
            raise ValueError(
                f"kernel_size={self.kernel_size} reaches across an image of size {canvas.size}"
            )
        canvas.replace(_convolved(canvas.settle(), _bell(height, sigma), _bell(width, sigma)))


def _bell(side: int, sigma: float) -> list[float]:
    reach = min(side // 2, math.ceil(_SIGMAS_THAT_COUNT * sigma - 0.5))
    heights = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(reach + 1)]
    total = 2 * sum(heights) - 1
    return [height / total for height in heights]


def sharpen(canvas: Canvas, factor: float) -> None:
    """Move away from a smoothed image, which is the result at 0. The border and alpha stay."""
    pixels = colour_pixels(canvas)
    if min(canvas.size) < 3:
        return
    # The smoothed image is the sum of 3 x 3 pixels and of four times the middle one, over 13.
    share = (1 - factor) / 13
    out = _convolved(pixels, [1, 1], [share, share], factor + 4 * share)
    rows, columns = (slice(None, None, side - 1) for side in canvas.size)
    out[..., rows, :, :], out[..., columns, :] = pixels[..., rows, :, :], pixels[..., columns, :]
    if canvas.channels == 4:
        out[..., 3] = pixels[..., 3]
    canvas.replace(out if out.dtype == np.uint8 else out.clip(0, 1))


def _convolved(
    pixels: Pixels, down: Sequence[float], across: Sequence[float], own_weight: float = 0.0
) -> Pixels:
    """The weights go from the middle outward."""
    height, width, channels = pixels.shape[-3:]
    module = kernels.convolve
    convolve: Any = module.convolve_bytes if pixels.dtype == np.uint8 else module.convolve_floats
    weights = np.array(down, np.float32), np.array(across, np.float32), own_weight
    scratch = np.empty((2, (width + 2 * len(across)) * channels), np.float32)

    def write(frame: Pixels, out: Pixels) -> None:
        convolve(frame.reshape(height, -1), channels, *weights, scratch, out.reshape(height, -1))

    return map_frames(pixels, (height, width), write)
