"""Random changes of colour.

The work is done on float planes. For uint8 it rounds wherever Pillow does, since over four
adjustments those roundings add up to more than a grey level.
"""

import math
import numbers
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from asyncloader.transforms.arguments import value_range
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.masks import PaletteCanvas
from asyncloader.transforms.normalization import channels_first, channels_last

Amount = float | Sequence[float] | None
Planes = NDArray[np.float32]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(3, 1, 1)
_CHANNEL_HUES = (0, 2, 4)  # in sixths of a turn
# Pillow's blend cuts fractions off before version 13.1, and rounds them from then on.
_ROUNDS = Image.blend(Image.new("L", (1, 1), 0), Image.new("L", (1, 1), 1), 0.5).tobytes() == b"\1"


class ColorJitter(FusedTransform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is `(min, max)`, or one number for that much either way. `hue` is in turns, up to 0.5.
    """

    _draw_needs_size = False
    _images_only = True

    def __init__(
        self, brightness: Amount = 0, contrast: Amount = 0, saturation: Amount = 0, hue: Amount = 0
    ) -> None:
        self.brightness = _bounds("brightness", brightness, 1, 0, math.inf)
        self.contrast = _bounds("contrast", contrast, 1, 0, math.inf)
        self.saturation = _bounds("saturation", saturation, 1, 0, math.inf)
        self.hue = _bounds("hue", hue, 0, -0.5, 0.5)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> dict[str, float]:
        """The amount of each change, by its argument's name, in the order to make them in."""
        names = list(_CHANGES)
        order = [names[position] for position in rng.permutation(4).tolist()]
        return {name: rng.uniform(*bounds) for name in order if (bounds := getattr(self, name))}

    def _apply(self, canvas: Canvas, changes: dict[str, float]) -> None:
        pixels = canvas.settle()
        whole = pixels.dtype == np.uint8
        if type(canvas) is PaletteCanvas or not (whole or pixels.dtype.kind == "f"):
            raise TypeError("ColorJitter takes uint8 or float colours, not indices or wider types")
        if canvas.channels not in (1, 3, 4):
            raise ValueError(f"ColorJitter takes 1, 3 or 4 channels, not {canvas.channels}")
        planes = channels_first(pixels[..., : canvas.channels]).astype(np.float32, order="C")
        for name, amount in changes.items():
            _CHANGES[name](planes[..., :3, :, :], amount, whole)  # alpha stays
        canvas.replace(channels_last(planes.astype(pixels.dtype, copy=False)))


def _bounds(
    name: str, amount: Amount, neutral: float, low: float, high: float
) -> tuple[float, float] | None:
    if isinstance(amount, numbers.Real):
        spread = float(amount)
        if not 0 <= spread <= high:
            raise ValueError(f"{name} must be between 0 and {high}, not {amount!r}")
        amount = (max(neutral - spread, low), neutral + spread)
    bounds = None if amount is None else value_range(name, amount, low, high)  # type: ignore[arg-type]
    return None if bounds == (neutral, neutral) else bounds


def _brighten(planes: Planes, factor: float, whole: bool) -> None:
    planes *= factor
    _limit(planes, whole)


def _add_contrast(planes: Planes, factor: float, whole: bool) -> None:
    mean = _grey(planes, whole).mean(axis=(-2, -1), keepdims=True)
    _move_from(mean.round() if whole else mean, planes, factor, whole)


def _saturate(planes: Planes, factor: float, whole: bool) -> None:
    if planes.shape[-3] == 3:
        _move_from(_grey(planes, whole), planes, factor, whole)


def _turn_hue(planes: Planes, turn: float, whole: bool) -> None:
    if planes.shape[-3] != 3:
        return
    red, green, blue = colours = [planes[..., channel, :, :] for channel in range(3)]
    value = planes.max(axis=-3)
    chroma = value - planes.min(axis=-3)
    # Selecting by multiplying is several times as fast as np.where on unpredictable masks.
    is_red = red == value
    is_green = (green == value) & ~is_red
    is_blue = ~(is_red | is_green)
    hue = is_red * (green - blue + (green < blue) * chroma * 6)
    hue += is_green * (blue - red + chroma * 2)
    hue += is_blue * (red - green + chroma * 4)
    hue /= chroma + (chroma == 0)
    if whole:  # Pillow keeps hue and saturation in a byte each
        hue = np.floor(hue * (255 / 6)) + int(turn * 255) % 256
        hue = (hue - 256 * np.floor(hue / 256)) * (6 / 255)
        chroma = np.floor(chroma * 255 / (value + (value == 0))) * value / 255
    else:
        hue += turn * 6
        hue -= 6 * np.floor(hue / 6)
    for colour, own_hue in zip(colours, _CHANNEL_HUES, strict=True):
        distance = 3 - np.abs(np.abs(hue - own_hue) - 3)  # around the circle
        np.subtract(value, chroma * np.clip(distance - 1, 0, 1), out=colour)
    if whole:
        np.rint(planes, out=planes)


def _grey(planes: Planes, whole: bool) -> Planes:
    if planes.shape[-3] == 1:
        return planes
    grey: Planes = (planes * _LUMA).sum(axis=-3, keepdims=True)
    return np.rint(grey, out=grey) if whole else grey


def _move_from(origin: Planes, planes: Planes, factor: float, whole: bool) -> None:
    planes -= origin
    planes *= factor
    planes += origin
    _limit(planes, whole)


def _limit(planes: Planes, whole: bool) -> None:
    np.clip(planes, 0, 255 if whole else 1, out=planes)
    if whole:
        if _ROUNDS:
            planes += 0.5
        np.floor(planes, out=planes)


_CHANGES = {
    "brightness": _brighten,
    "contrast": _add_contrast,
    "saturation": _saturate,
    "hue": _turn_hue,
}
