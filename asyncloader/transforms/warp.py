"""Rotations and other affine warps."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncloader import kernels
from asyncloader.media.pixels import Pixels
from asyncloader.transforms.affine import Affine, Matrix, Pair, middle, rotation
from asyncloader.transforms.arguments import value_range
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.fills import Fills, image_and_mask_fills
from asyncloader.transforms.frames import contiguous, map_frames
from asyncloader.transforms.masks import MaskCanvas, PaletteCanvas
from asyncloader.transforms.resample import InterpolationMode
from asyncloader.transforms.sample import Field

Degrees = float | Sequence[float]

_TAPS = {
    InterpolationMode.NEAREST: 1,
    InterpolationMode.NEAREST_EXACT: 1,
    InterpolationMode.BILINEAR: 2,
    InterpolationMode.BICUBIC: 4,
}


class Warping(FusedTransform):
    """A transform that may warp its fields."""

    def __init__(self, interpolation: Any, fill: Fills) -> None:
        self.interpolation = InterpolationMode(interpolation)
        if self.interpolation not in _TAPS:
            raise ValueError(
                f"interpolation must be nearest, bilinear or bicubic, not {self.interpolation}"
            )
        self.fill, self.mask_fill = image_and_mask_fills(fill)

    def _warp(self, field: Field, affine: Affine) -> None:
        if not isinstance(field, Canvas):
            field.warp(affine)
            return
        fill = self.mask_fill if isinstance(field, MaskCanvas) else self.fill
        field.check_fill(fill)
        taps = 1 if isinstance(field, MaskCanvas | PaletteCanvas) else _TAPS[self.interpolation]
        blends_alpha = taps > 1 and field.channels == 4 and field.dtype == np.uint8
        pixels = field.as_array() if blends_alpha else field.settle()
        outside = np.zeros((1, 1, pixels.shape[-1]), pixels.dtype)
        outside[..., : field.channels] = fill
        if blends_alpha:  # so that transparent pixels lend no colour
            kernels.alpha.premultiply(pixels.reshape(-1))
        out = _warped(pixels, affine, taps, outside)
        if blends_alpha:
            kernels.alpha.unpremultiply(out.reshape(-1))
        field.replace(out)


def _warped(pixels: Pixels, affine: Affine, taps: int, outside: Pixels) -> Pixels:
    matrix, dtype = affine.inverse(), pixels.dtype
    if not any(entry % 1 for entry in matrix):  # a shift by whole pixels blends nothing
        taps = 1
    if taps == 1:  # a value of any type can be picked as its bytes
        pixels, outside = contiguous(pixels).view(np.uint8), outside.view(np.uint8)
    if pixels.dtype == np.uint8:
        warp: Any = kernels.warp.warp_bytes
    else:
        warp, outside = kernels.warp.warp_floats, outside.astype(np.float32)
    steps = _from_indices(matrix, taps)
    out = map_frames(pixels, affine.size, lambda frame, to: warp(frame, steps, taps, outside, to))
    return out.view(dtype)


def _from_indices(matrix: Matrix, taps: int) -> NDArray[np.float64]:
    """The same map from a pixel's column and row, whose centre is half a pixel further."""
    a, b, c, d, e, f = matrix
    entries = np.array((a, b, c + (a + b) / 2, d, e, f + (d + e) / 2))
    if taps == 1 and (b or d):
        # Pillow picks in 16-bit fixed point, which decides whole rows of ties in a shear.
        entries = np.floor(entries * 65536 + 0.5) / 65536
    return entries


class RandomRotation(Warping):
    """Rotate anticlockwise by a random angle.

    Args:
        degrees: The angle's range: `(min, max)`, or one number for that much either way.
        interpolation: Nearest, bilinear or bicubic, as an `InterpolationMode`.
        expand: Make the result large enough for the whole image.
        center: The `(x, y)` to turn around; by default, the middle.
        fill: The value for new pixels: a number, or one for each channel. `{Mask: 255, "others":
            0}` gives masks a value of their own.
    """

    _draw_needs_size = False

    def __init__(
        self,
        degrees: Degrees,
        interpolation: Any = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fills = 0,
    ) -> None:
        self.degrees = _angles("degrees", degrees)
        super().__init__(interpolation, fill)
        self.expand = expand
        self.center = _pair("center", center)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> float:
        """The angle."""
        return rng.uniform(*self.degrees)

    def _apply(self, field: Field, angle: float) -> None:
        self._warp(field, rotation(field.size, angle, self.center, self.expand))


class AffineDraw(NamedTuple):
    """The arguments of torchvision's `affine`."""

    angle: float
    translate: Pair
    scale: float
    shear: Pair


class RandomAffine(Warping):
    """Shear, rotate, scale and shift by random amounts.

    Args:
        degrees: The angle's range: `(min, max)`, or one number for that much either way.
        translate: The largest shift, as shares of the width and the height.
        scale: The range `(min, max)` of the scaling factor.
        shear: The range of the shear along x, given as `degrees` is. With four numbers, the last
            two are the range along y.
        interpolation: Nearest, bilinear or bicubic, as an `InterpolationMode`.
        fill: The value for new pixels: a number, or one for each channel. `{Mask: 255, "others":
            0}` gives masks a value of their own.
        center: The `(x, y)` to turn around; by default, the middle.
    """

    def __init__(
        self,
        degrees: Degrees,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Degrees | None = None,
        interpolation: Any = InterpolationMode.NEAREST,
        fill: Fills = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        self.degrees = _angles("degrees", degrees)
        self.translate = _pair("translate", translate)
        if not all(0 <= share <= 1 for share in self.translate or ()):
            raise ValueError(f"translate must be two shares between 0 and 1, not {translate!r}")
        self.scale = None if scale is None else value_range("scale", scale, 1e-6, 1e6)
        self.shear: tuple[float, ...] | None = None
        if shear is not None:
            along = np.reshape(shear, (2, 2)).tolist() if np.shape(shear) == (4,) else [shear]
            self.shear = tuple(angle for each in along for angle in _angles("shear", each))
        super().__init__(interpolation, fill)
        self.center = _pair("center", center)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> AffineDraw:
        across, down = self.translate or (0, 0)
        shear = (*(self.shear or ()), 0, 0, 0, 0)
        return AffineDraw(
            rng.uniform(*self.degrees),
            (
                round(rng.uniform(-across, across) * size[1]),
                round(rng.uniform(-down, down) * size[0]),
            ),
            rng.uniform(*self.scale) if self.scale else 1.0,
            (rng.uniform(shear[0], shear[1]), rng.uniform(shear[2], shear[3])),
        )

    def _apply(self, field: Field, drawn: AffineDraw) -> None:
        self._warp(field, Affine(field.size, self.center or middle(field.size), *drawn))


def _angles(name: str, degrees: Any) -> tuple[float, float]:
    if isinstance(degrees, numbers.Real):
        if not 0 <= float(degrees) < math.inf:
            raise ValueError(f"{name} must be (min, max) or at least 0, not {degrees!r}")
        degrees = -degrees, degrees
    return value_range(name, degrees, -1e6, 1e6)


def _pair(name: str, value: Sequence[float] | None) -> Pair | None:
    if value is None:
        return None
    if np.shape(value) != (2,) or not np.isfinite(value).all():
        raise ValueError(f"{name} must be two numbers, along x and along y, not {value!r}")
    return float(value[0]), float(value[1])
