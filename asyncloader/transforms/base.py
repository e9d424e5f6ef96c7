"""What the transforms of this package share."""

import numbers
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncloader.transforms.canvas import Canvas
from asyncloader.transforms.kinds import from_canvas, to_canvas

Size = int | Sequence[int]


class Transform(ABC):
    _draws = False
    """Whether it uses random numbers."""

    _moves_channels = False
    """Whether it puts them first, which tells that they are last until then."""

    def __call__(self, image: Any) -> Any:
        canvas = canvas_for([self], image)
        self._apply(canvas)
        return from_canvas(canvas, image)

    @abstractmethod
    def _apply(self, canvas: Canvas) -> None: ...

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(arguments)})"


def canvas_for(steps: Sequence[Transform], image: Any) -> Canvas:
    return to_canvas(image, floats_planar=not any(step._moves_channels for step in steps))


def whole_numbers(name: str, value: Size, counts: Sequence[int], least: int) -> tuple[int, ...]:
    """An argument that is one integer or several, as a tuple."""
    try:
        values = tuple(map(operator.index, [value] if isinstance(value, numbers.Real) else value))  # type: ignore[arg-type]
    except TypeError:
        values = ()
    if len(values) not in counts or min(values) < least:
        several = " or ".join(map(str, counts))
        raise ValueError(f"{name} must be {several} integers of at least {least}, not {value!r}")
    return values


def height_and_width(size: Size) -> tuple[int, int]:
    sides = whole_numbers("size", size, (1, 2), least=1)
    return sides[0], sides[-1]


def value_range(name: str, value: Sequence[float], low: float, high: float) -> tuple[float, float]:
    if np.shape(value) != (2,) or not low <= value[0] <= value[1] <= high:
        raise ValueError(f"{name} must be (min, max) between {low} and {high}, not {value!r}")
    return float(value[0]), float(value[1])
