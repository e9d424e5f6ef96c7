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

from asyncloader import kernels
from asyncloader.transforms.arguments import value_range
from asyncloader.transforms.base import FusedTransform
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.levels import colour_pixels
from asyncloader.transforms.normalization import UNCHANGED, channels_last

Amount = float | Sequence[float] | None

_NAMES = ("brightness", "contrast", "saturation", "hue")
# Pillow's blend cuts fractions off before version 13.1, and rounds them from then on.
_ROUNDS = Image.blend(Image.new("L", (1, 1), 0), Image.new("L", (1, 1), 1), 0.5).tobytes() == b"\1"
_BIAS = 0.5 if _ROUNDS else 0.0


class ColorJitter(FusedTransform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    It takes uint8, or floats in [0, 1], and leaves alpha as it is. Like torchvision's, it rounds as
    the installed Pillow does, which changed in 13.1.

    Args:
        brightness: The range of the factor: `(min, max)`, or one number for that much either side
            of 1.
        contrast: As for `brightness`.
        saturation: As for `brightness`.
        hue: The range of the shift, in turns of the colour wheel and up to 0.5: `(min, max)`, or
            one number for that much either way.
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
        order = [_NAMES[position] for position in rng.permutation(4).tolist()]
        return {name: rng.uniform(*bounds) for name in order if (bounds := getattr(self, name))}

    def _apply(self, canvas: Canvas, changes: dict[str, float]) -> None:
        pixels = colour_pixels(canvas)
        *frames, height, width, _ = pixels.shape
        planes = np.empty((*frames, canvas.channels, height, width), np.float32)
        UNCHANGED.write(pixels, planes)
        flat = planes.reshape(-1, canvas.channels, height * width)
        for name, amount in changes.items():
            _change(flat, name, amount, whole=pixels.dtype == np.uint8)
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


def _change(planes: NDArray[np.float32], name: str, amount: float, whole: bool) -> None:
    if name in ("brightness", "contrast"):
        kernels.color.stretch(planes, name == "contrast", amount, whole, _BIAS)
    elif planes.shape[1] == 1:  # grey has no saturation and no hue
        return
    elif name == "saturation":
        kernels.color.saturate(planes, amount, whole, _BIAS)
    else:
        kernels.color.turn_hue(planes, amount, whole)
