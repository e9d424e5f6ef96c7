"""Changes of colour, in place, on `(frames, channels, pixels)`. A fourth channel stays as it is.

With `whole`, the values are those of bytes, and are rounded wherever Pillow rounds them.
"""

from typing import Annotated

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from asyncloader.kernels.compiler import array, borrowing, kernel

Planes = Annotated[NDArray[float32], array(float32, 3, writable=True)]

_ZERO, _ONE, _TWO, _THREE, _FOUR, _SIX = map(float32, (0, 1, 2, 3, 4, 6))
_WHITE, _BYTE = float32(255), float32(256)


@kernel
def stretch(planes: Planes, from_mean: bool, factor: float, whole: bool, bias: float) -> None:
    """Move away from black, or from each frame's mean grey. `bias` is added before flooring."""
    for frame in range(len(planes)):
        origin = _mean_grey(planes[frame], whole) if from_mean else _ZERO
        for channel in range(min(planes.shape[1], 3)):
            values = planes[frame, channel]
            for at in range(len(values)):
                values[at] = _moved(values[at], origin, factor, whole, bias)


@kernel
def saturate(planes: Planes, factor: float, whole: bool, bias: float) -> None:
    for frame in range(len(planes)):
        red, green, blue = planes[frame, 0], planes[frame, 1], planes[frame, 2]
        for at in range(len(red)):
            grey = _grey(red[at], green[at], blue[at], whole)
            red[at] = _moved(red[at], grey, factor, whole, bias)
            green[at] = _moved(green[at], grey, factor, whole, bias)
            blue[at] = _moved(blue[at], grey, factor, whole, bias)


@kernel
def turn_hue(planes: Planes, turn: float, whole: bool) -> None:
    shift = float32(int(turn * 255) % 256 if whole else turn * 6)
    for frame in range(len(planes)):
        reds, greens, blues = planes[frame, 0], planes[frame, 1], planes[frame, 2]
        for at in range(len(reds)):
            red, green, blue = reds[at], greens[at], blues[at]
            value = max(red, green, blue)
            chroma = value - min(red, green, blue)
            if red == value:
                hue = green - blue + (chroma * _SIX if green < blue else _ZERO)
            elif green == value:
                hue = blue - red + chroma * _TWO
            else:
                hue = red - green + chroma * _FOUR
            hue /= chroma or _ONE  # in sixths of a turn
            if whole:  # Pillow keeps hue and saturation in a byte each
                hue = np.floor(hue * float32(255 / 6)) + shift
                hue = (hue - _BYTE * np.floor(hue / _BYTE)) * float32(6 / 255)
                chroma = np.floor(chroma * _WHITE / (value or _ONE)) * value / _WHITE
            else:
                hue += shift
                hue -= _SIX * np.floor(hue / _SIX)
            reds[at] = _level(value, chroma, hue, whole)
            greens[at] = _level(value, chroma, hue - _TWO, whole)
            blues[at] = _level(value, chroma, hue - _FOUR, whole)


@borrowing
def _level(value: float32, chroma: float32, hue: float32, whole: bool) -> float32:
    """A channel's value, given the hue as seen from that channel's own."""
    distance = _THREE - abs(abs(hue) - _THREE)  # around the circle
    level = value - chroma * _clamped(distance - _ONE, _ONE)
    return np.rint(level) if whole else level


@borrowing
def _mean_grey(frame: NDArray[float32], whole: bool) -> float32:
    colour, count = len(frame) >= 3, frame.shape[1]
    levels, total = 0, 0.0  # a sum of whole numbers can be vectorised
    for at in range(count):
        grey = _grey(frame[0, at], frame[1, at], frame[2, at], whole) if colour else frame[0, at]
        if whole:
            levels += int(grey)
        else:
            total += float(grey)
    return float32(np.rint(levels / count) if whole else total / count)


@borrowing
def _grey(red: float32, green: float32, blue: float32, whole: bool) -> float32:
    grey = red * float32(0.299) + green * float32(0.587) + blue * float32(0.114)
    return np.rint(grey) if whole else grey


@borrowing
def _moved(value: float32, origin: float32, factor: float, whole: bool, bias: float) -> float32:
    moved = _clamped((value - origin) * float32(factor) + origin, _WHITE if whole else _ONE)
    return np.floor(moved + float32(bias)) if whole else moved


@borrowing
def _clamped(value: float32, most: float32) -> float32:
    return _ZERO if value < _ZERO else most if value > most else value
