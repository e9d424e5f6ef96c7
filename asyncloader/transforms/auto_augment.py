"""Transforms that draw operations from a list: AutoAugment and its two simpler successors."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asyncloader.transforms import levels
from asyncloader.transforms.affine import Affine, middle, rotation
from asyncloader.transforms.arguments import whole_number
from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.effects import change_colours
from asyncloader.transforms.fills import Fills
from asyncloader.transforms.filters import sharpen
from asyncloader.transforms.masks import MaskCanvas
from asyncloader.transforms.policies import POLICY_BINS, AutoAugmentPolicy, sub_policies
from asyncloader.transforms.resample import InterpolationMode
from asyncloader.transforms.sample import Field
from asyncloader.transforms.warp import Warping

Operation = tuple[str, float]
"""torchvision's name for it, and its magnitude."""

_WARPS: dict[str, Callable[[tuple[int, int], float], Affine]] = {
    "ShearX": lambda size, slope: Affine(size, (0, 0), shear=(math.degrees(math.atan(slope)), 0)),
    "ShearY": lambda size, slope: Affine(size, (0, 0), shear=(0, math.degrees(math.atan(slope)))),
    "TranslateX": lambda size, pixels: Affine(size, middle(size), translate=(int(pixels), 0)),
    "TranslateY": lambda size, pixels: Affine(size, middle(size), translate=(0, int(pixels))),
    "Rotate": rotation,
}
_ENHANCEMENTS: dict[str, Callable[[Canvas, float], None]] = {
    "Brightness": lambda canvas, change: change_colours(canvas, {"brightness": 1 + change}),
    "Color": lambda canvas, change: change_colours(canvas, {"saturation": 1 + change}),
    "Contrast": lambda canvas, change: change_colours(canvas, {"contrast": 1 + change}),
    "Sharpness": lambda canvas, change: sharpen(canvas, 1 + change),
}
_COLOUR_CHANGES: dict[str, Callable[[Canvas, float], None]] = {
    **_ENHANCEMENTS,
    "Posterize": lambda canvas, bits: levels.posterize(canvas, int(bits)),
    "Solarize": lambda canvas, share: levels.solarize(canvas, share * levels.white(canvas)),
    "AutoContrast": lambda canvas, _: levels.autocontrast(canvas),
    "Equalize": lambda canvas, _: levels.equalize(canvas),
    "Invert": lambda canvas, _: levels.invert(canvas),
    "Identity": lambda canvas, _: None,
}
_DRAWN_NAMES = [name for name in (*_WARPS, *_COLOUR_CHANGES) if name != "Invert"]


class _Strongest(NamedTuple):
    """The magnitudes in the last bin."""

    slope: float
    shift: Callable[[int], float]  # in pixels, from the length of the image's side
    angle: float
    enhancement: float
    dropped_bits: int


class _DrawsOperations(Warping):
    _strongest = _Strongest(0.3, lambda side: 150 / 331 * side, 30, 0.9, 4)

    def _operation(
        self, name: str, level: int, bins: int, size: tuple[int, int], rng: np.random.Generator
    ) -> Operation:
        slope, shift, angle, enhancement, dropped_bits = self._strongest
        if name == "Posterize":
            return name, round(8 - level * dropped_bits / (bins - 1))
        if name == "Solarize":
            return name, _magnitude(1, 0, level, bins)
        if name in _ENHANCEMENTS:
            most = enhancement
        elif name in ("TranslateX", "TranslateY"):
            most = shift(size[name == "TranslateX"])
        elif name in _WARPS:
            most = angle if name == "Rotate" else slope
        else:
            return name, 0.0
        magnitude = _magnitude(0, most, level, bins)
        return name, -magnitude if rng.random() < 0.5 else magnitude

    def _apply(self, field: Field, operations: Sequence[Operation]) -> None:
        for name, magnitude in operations:
            if name in _WARPS:
                self._warp(field, _WARPS[name](field.size, magnitude))
            elif isinstance(field, Canvas) and not isinstance(field, MaskCanvas):
                _COLOUR_CHANGES[name](field, magnitude)


@functools.lru_cache(maxsize=1024)
def _magnitude(first: float, last: float, level: int, bins: int) -> float:
    """Rounded as by `torch.linspace`, since a shift or a threshold can fall on a whole number."""
    first, last = float(np.float32(first)), float(np.float32(last))
    step = float(np.float32((last - first) / (bins - 1)))
    exact = first + step * level if level < bins // 2 else last - step * (bins - 1 - level)
    return float(np.float32(exact))


class TrivialAugmentWide(_DrawsOperations):
    """Apply one of 14 operations, at a random strength.

    Masks and boxes follow the shears, shifts and rotations.

    Args:
        num_magnitude_bins: How many strengths there are, from the weakest to the strongest.
        interpolation: Nearest, bilinear or bicubic, as an `InterpolationMode`.
        fill: The value for new pixels: a number, or one for each channel. `{Mask: 255, "others":
            0}` gives masks a value of their own.
    """

    _draw_needs_size = False
    _strongest = _Strongest(0.99, lambda side: 32, 135, 0.99, 6)

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Any = InterpolationMode.NEAREST,
        fill: Fills = None,
    ) -> None:
        self.num_magnitude_bins = whole_number("num_magnitude_bins", num_magnitude_bins, 2)
        super().__init__(interpolation, fill)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> list[Operation]:
        """The operations' names and magnitudes."""
        name, bins = _one_of(_DRAWN_NAMES, rng), self.num_magnitude_bins
        return [self._operation(name, _one_of(range(bins), rng), bins, size, rng)]


class RandAugment(_DrawsOperations):
    """Apply several operations, each chosen at random from 14.

    Masks and boxes follow the shears, shifts and rotations.

    Args:
        num_ops: How many operations to apply.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: How many strengths there are, from the weakest to the strongest.
        interpolation: Nearest, bilinear or bicubic, as an `InterpolationMode`.
        fill: The value for new pixels: a number, or one for each channel. `{Mask: 255, "others":
            0}` gives masks a value of their own.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = InterpolationMode.NEAREST,
        fill: Fills = None,
    ) -> None:
        bins = whole_number("num_magnitude_bins", num_magnitude_bins, 2)
        self.num_ops = whole_number("num_ops", num_ops, 0)
        self.magnitude = whole_number("magnitude", magnitude, 0, bins - 1)
        self.num_magnitude_bins = bins
        super().__init__(interpolation, fill)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> list[Operation]:
        """The operations' names and magnitudes."""
        level, bins = self.magnitude, self.num_magnitude_bins
        names = (_one_of(_DRAWN_NAMES, rng) for _ in range(self.num_ops))
        return [self._operation(name, level, bins, size, rng) for name in names]


class AutoAugment(_DrawsOperations):
    """Apply one of the 25 pairs of operations that were learned on the policy's dataset.

    Masks and boxes follow the shears, shifts and rotations.

    Args:
        policy: An `AutoAugmentPolicy`, or torchvision's constant.
        interpolation: Nearest, bilinear or bicubic, as an `InterpolationMode`.
        fill: The value for new pixels: a number, or one for each channel. `{Mask: 255, "others":
            0}` gives masks a value of their own.
    """

    def __init__(
        self,
        policy: Any = AutoAugmentPolicy.IMAGENET,
        interpolation: Any = InterpolationMode.NEAREST,
        fill: Fills = None,
    ) -> None:
        self.policy = AutoAugmentPolicy(policy)
        super().__init__(interpolation, fill)

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> list[Operation]:
        """The operations' names and magnitudes."""
        return [
            self._operation(name, level, POLICY_BINS, size, rng)
            for name, chance, level in _one_of(sub_policies(self.policy), rng)
            if rng.random() < chance
        ]


def _one_of(choices: Sequence[Any], rng: np.random.Generator) -> Any:
    return choices[int(rng.random() * len(choices))]  # `rng.integers` takes several times as long
